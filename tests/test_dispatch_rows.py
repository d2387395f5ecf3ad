"""Every row of the default matrix against the reference, on every target and between guard pages."""

from collections import defaultdict
from dataclasses import replace

import pytest

from kgen.runtime.table import rows_for
from kgen.verify import cases

SPECS = defaultdict(list)
for row in rows_for("portable"):
    SPECS[f"{row.spec.family}-{row.spec.variant}"].append(row.spec)


@pytest.mark.parametrize("kernel", SPECS)
def test_every_row(remote, kernel):
    for spec in SPECS[kernel]:
        for case in cases(replace(spec, target=remote.target), 5):
            remote.check(case)
