"""Seeded cases for any spec, checked against the reference. `kgen verify` and the tests share them."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np

from kgen.families.conv import ConvSpec
from kgen.families.spec import Spec
from kgen.verify.conv import ConvCase, draw_conv


def cases(spec: Spec, count: int, seed: int = 0) -> Iterator[ConvCase]:
    rng = np.random.default_rng([seed, crc32(repr(spec).encode())])
    assert isinstance(spec, ConvSpec)
    return (draw_conv(spec, rng) for _ in range(count))
