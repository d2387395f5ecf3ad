"""Every row of the default matrix against the reference, on every target and between guard pages."""

from collections import defaultdict

import pytest

from kgen.runtime.table import rows_for
from kgen.targets import TARGETS
from kgen.verify import cases

SPECS = defaultdict(list)
for target in TARGETS:
    for row in rows_for(target):
        SPECS[row.symbol].append(row.spec)


@pytest.mark.parametrize("symbol", SPECS)
def test_every_row(servers, symbol):
    for spec in SPECS[symbol]:
        for case in cases(spec, 5):
            servers(spec.target).check(case)
