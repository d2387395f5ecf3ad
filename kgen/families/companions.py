"""The other kernels that an op may choose in place of the one that its parameters name."""

from collections.abc import Iterable, Iterator

from kgen.families.conv import ConvSpec
from kgen.families.matmul import LinearSpec, MatmulSpec
from kgen.families.spec import Spec
from kgen.families.strassen import StrassenSpec
from kgen.families.winograd import WinogradSpec


def _companions(spec: Spec) -> Iterator[Spec]:
    parameters = spec.parameters
    if isinstance(spec, WinogradSpec | StrassenSpec):
        parameters.pop("tile", None)
        parameters["filter"] = spec.filter
        yield from with_companions([ConvSpec(**parameters)])
    elif isinstance(spec, ConvSpec) and spec.family == "conv":
        yield from (*WinogradSpec.forms_of(spec), *StrassenSpec.forms_of(spec))
        if (spec.filter, spec.stride) == ((1, 1), (1, 1)):
            yield LinearSpec(
                **{key: value for key, value in parameters.items() if key in ("target", *LinearSpec.axes)}
            )
    elif isinstance(spec, LinearSpec):
        weights = parameters.pop("weights")
        if spec.quantized:
            yield from (ConvSpec(filter=(1, 1), **parameters), *StrassenSpec.forms_of(spec))
        elif spec.activation != "residual":
            yield MatmulSpec(target=spec.target, dtype=spec.dtype, activation=spec.activation)
        if weights != "same":
            yield from with_companions([LinearSpec(**parameters | {"dtype": weights, "output": weights})])


def with_companions(specs: Iterable[Spec]) -> list[Spec]:
    """One spec for each symbol."""
    return list({each.symbol: each for spec in specs for each in (spec, *_companions(spec))}.values())
