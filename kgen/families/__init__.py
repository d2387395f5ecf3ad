"""The kernel families and their specs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from kgen.families.attention import AttentionSpec
from kgen.families.axes import Choice
from kgen.families.bfconv import BfconvSpec
from kgen.families.binary import BinarySpec
from kgen.families.cast import CastSpec
from kgen.families.conv import ConvSpec
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.dynamic import DynamicSpec
from kgen.families.fuse import FuseSpec
from kgen.families.layer import LayerSpec
from kgen.families.linear import LinearSpec
from kgen.families.matmul import MatmulSpec
from kgen.families.place import PlaceSpec
from kgen.families.pool import PoolSpec
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.families.recurrent import RecurrentSpec
from kgen.families.relayout import RelayoutSpec
from kgen.families.scan import ScanSpec
from kgen.families.softmax import SoftmaxSpec
from kgen.families.spec import Spec
from kgen.families.strassen import StrassenSpec
from kgen.families.table import TableSpec
from kgen.families.take import TakeSpec
from kgen.families.winograd import WinogradSpec

FAMILIES: dict[str, type[Spec]] = {
    spec.family: spec
    for spec in (
        ConvSpec,
        WinogradSpec,
        StrassenSpec,
        BfconvSpec,
        DepthwiseSpec,
        LinearSpec,
        DynamicSpec,
        MatmulSpec,
        AttentionSpec,
        FuseSpec,
        CastSpec,
        QuantizeSpec,
        DequantizeSpec,
        RelayoutSpec,
        BinarySpec,
        PoolSpec,
        PlaceSpec,
        TableSpec,
        SoftmaxSpec,
        TakeSpec,
        ScanSpec,
        RecurrentSpec,
    )
}

INTERFACES = list(dict.fromkeys(family.interface for family in FAMILIES.values()))


@cache
def alternatives(spec: LayerSpec) -> tuple[LayerSpec, ...]:
    """The kernels that a layer chooses among, with its own first."""
    families = [family for family in FAMILIES.values() if issubclass(family, LayerSpec)]
    return (spec, *(form for family in families for form in family.forms_of(spec)))


def needed_by_ops(specs: Iterable[Spec]) -> list[Spec]:
    """One spec for each kernel that ops with the parameters of `specs` may run."""
    found: dict[str, Spec] = {}
    waiting = list(specs)
    while waiting:
        if (spec := waiting.pop()).symbol not in found:
            found[spec.symbol] = spec
            waiting += [*spec.companions, *(alternatives(spec) if isinstance(spec, LayerSpec) else ())]
    return list(found.values())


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
