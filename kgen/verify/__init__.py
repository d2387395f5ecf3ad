"""Seeded cases for any spec, checked against the reference. `kgen verify` and the tests share them."""

from collections.abc import Callable, Iterator
from typing import Any
from zlib import crc32

import ml_dtypes  # noqa: F401 - cases name bfloat16
import numpy as np

from kgen.families.spec import Spec
from kgen.verify.attention import AttentionCase, draw_attention
from kgen.verify.conv import ConvCase, draw_conv
from kgen.verify.conversions import ConversionCase, draw_cast, draw_quantization, draw_relayout
from kgen.verify.fuse import FuseCase, draw_fuse
from kgen.verify.matmul import DynamicCase, MatmulCase, draw_dynamic, draw_linear, draw_matmul
from kgen.verify.model_ops import (
    ModelOpCase,
    draw_binary,
    draw_place,
    draw_pool,
    draw_recurrent,
    draw_scan,
    draw_softmax,
    draw_table,
    draw_take,
)
from kgen.verify.residual import ResidualCase, draw_residual

Case = (
    AttentionCase
    | ConvCase
    | ConversionCase
    | DynamicCase
    | MatmulCase
    | ResidualCase
    | ModelOpCase
    | FuseCase
)

_DRAW: dict[str, Callable[[Any, np.random.Generator], Case]] = {
    "conv": draw_conv,
    "winograd": draw_conv,
    "strassen": draw_conv,
    "bfconv": draw_conv,
    "depthwise": draw_conv,
    "linear": draw_linear,
    "dynamic": draw_dynamic,
    "matmul": draw_matmul,
    "attention": draw_attention,
    "fuse": draw_fuse,
    "cast": draw_cast,
    "quantize": draw_quantization,
    "dequantize": draw_quantization,
    "relayout": draw_relayout,
    "binary": draw_binary,
    "pool": draw_pool,
    "place": draw_place,
    "table": draw_table,
    "softmax": draw_softmax,
    "take": draw_take,
    "scan": draw_scan,
    "recurrent": draw_recurrent,
}


def cases(spec: Spec, count: int, seed: int = 0) -> Iterator[Case]:
    rng = np.random.default_rng([seed, crc32(repr(spec).encode())])
    draw: Callable[..., Case] = (
        draw_residual if spec.parameters.get("activation") == "residual" else _DRAW[spec.family]
    )
    return (draw(spec, rng) for _ in range(count))
