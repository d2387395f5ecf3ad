"""Folds each residual Add into the layer before it, which then adds to the shortcut where that lies."""

from collections import Counter
from dataclasses import replace

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.program import Buffer, Program, Step, Tensor
from kgen.ops.activations import Clamp, Residual
from kgen.ops.quant import Quant, c_quant
from kgen.targets import TARGETS

# A layer refuses scales with which a sum, or the inverse of its scale, could overflow. These are well inside.
_MIN_SCALE, _MAX_SCALE, _MAX_GAIN = 2.0**-100, 2.0**100, 2.0**20


def _can_add(step: Step, add: Step, term: str) -> bool:
    """Whether `step` can take on `add`, whose field `term` has the quantization of its result."""
    if not step.layer or step.layer.activation is not None or step.spec.family == "depthwise":
        return False
    if quants := step.layer.quantization:
        a, b, total = (add.fields[key]["scale"] for key in "aby")
        # A file may dequantize with another scale than it has quantized with.
        is_read_as_written = quants.output and c_quant(quants.output) == add.fields[term]
        if not is_read_as_written or total < _MIN_SCALE or max(a, b) > min(_MAX_SCALE, _MAX_GAIN * total):
            return False
    # Parts of a vector are slow to load.
    return len(step.layer.weight) // step.layer.groups % TARGETS[step.spec.target].lanes == 0


def _fused(layer: Step, add: Step, addend: str) -> Step:
    """`addend` names the field of `add` that has the shortcut's quantization."""
    assert layer.layer
    quants = [
        Quant(add.fields[key]["scale"], add.fields[key]["zero_point"], add.output.dtype)
        for key in (addend, "y")
        if add.output.dtype in BYTE_DTYPES
    ]
    residual = Residual(Clamp(add.fields["min"], add.fields["max"]), *quants)
    return replace(
        layer,
        operator=f"{layer.operator}+{add.operator}",
        spec=replace(layer.spec, activation="residual"),  # type: ignore[call-arg]
        layer=replace(layer.layer, activation=residual),
        output=add.output,
    )


def _is_plain_add(step: Step) -> bool:
    is_add = step.spec.family == "binary" and step.spec.parameters["operation"] == "add"
    return is_add and all(x.buffer.size == step.output.buffer.size for x in step.inputs)


def fuse_residuals(program: Program) -> None:
    readers = Counter(x.buffer for step in program.steps for x in step.inputs)
    readers.update(y.buffer for y in program.outputs)
    unread = readers.copy()
    steps: dict[Step, None] = {}  # in order
    writers: dict[Buffer, Step] = {}
    merged: dict[Buffer, Buffer] = {}  # from a shortcut to the sum that overwrites it

    for step in program.steps:
        unread.subtract(x.buffer for x in step.inputs)
        for own, other in [(0, 1), (1, 0)] if _is_plain_add(step) else []:
            result, shortcut = step.inputs[own].buffer, step.inputs[other].buffer
            layer = writers.get(result)
            if not (layer and _can_add(layer, step, "ab"[own]) and readers[result] == 1):
                continue
            # The layer moves to the Add's place, so its input must last until there.
            source = layer.inputs[0].buffer
            is_spent = shortcut in writers and not unread[shortcut] and shortcut is not source
            if is_spent and source not in merged:
                del steps[layer]
                merged[shortcut] = step.output.buffer
                step = _fused(layer, step, "ab"[other])
                break
        steps[step] = None
        writers[step.output.buffer] = step

    for shortcut, total in reversed(merged.items()):
        merged[shortcut] = merged.get(total, total)

    def moved(x: Tensor) -> Tensor:
        return replace(x, buffer=merged.get(x.buffer, x.buffer))

    program.steps = [
        replace(step, inputs=tuple(map(moved, step.inputs)), output=moved(step.output)) for step in steps
    ]
