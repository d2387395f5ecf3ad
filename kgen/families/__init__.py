"""The kernel families and their specs."""

import re
from contextlib import suppress

from kgen.families.axes import Choice
from kgen.families.cast import CastSpec
from kgen.families.conv import ConvSpec
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.matmul import LinearSpec, MatmulSpec
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.families.relayout import RelayoutSpec
from kgen.families.small import BinarySpec, PlaceSpec, PoolSpec, SoftmaxSpec, TableSpec
from kgen.families.spec import Spec
from kgen.families.strassen import StrassenSpec
from kgen.families.winograd import WinogradSpec

FAMILIES: dict[str, type[Spec]] = {
    spec.family: spec
    for spec in (
        ConvSpec,
        WinogradSpec,
        StrassenSpec,
        DepthwiseSpec,
        LinearSpec,
        MatmulSpec,
        CastSpec,
        QuantizeSpec,
        DequantizeSpec,
        RelayoutSpec,
        BinarySpec,
        PoolSpec,
        PlaceSpec,
        TableSpec,
        SoftmaxSpec,
    )
}


def family_named(name: object) -> type[Spec]:
    return FAMILIES[Choice(tuple(FAMILIES)).parse("family", name)]


def spec_of_symbol(symbol: str) -> Spec:
    """One of the specs that share `symbol`."""
    match = re.fullmatch(r"kgen_([a-z]+)_(\w+)_([a-z\d]+)", symbol)
    family = FAMILIES.get(match[1]) if match else None
    if match and family and (parameters := family.parse_variant(match[2])):
        with suppress(ValueError):
            spec = family.from_parameters({**parameters, "target": match[3]})
            if spec.symbol == symbol:
                return spec
    raise ValueError(f"symbol: got {symbol!r}, which names no kernel; `kgen list` shows symbols that do")
