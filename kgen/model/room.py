"""Upper bounds of what a layer's kernel packs and needs as workspace.

The kernel alone knows the exact sizes, and an export may be for a CPU that this machine is not.
"""

from math import ceil

from kgen.families.conv import ConvSpec
from kgen.families.winograd import WinogradSpec
from kgen.model.program import Step
from kgen.targets import TARGETS

_HEAD = 2 << 10
_CONSTANT_VECTORS = 10  # beside each vector of weights


def _up(count: int, unit: int) -> int:
    return ceil(count / unit) * unit


def packed_bound(step: Step) -> int:
    assert step.layer
    spec, target, groups = step.spec, TARGETS[step.spec.target], step.layer.groups
    outputs, rows, columns, inputs = map(int, step.layer.weight.shape)
    panel = target.lanes * target.tile.vectors
    size = target.dot_bits // 8 if step.layer.quantization else 4
    if spec.family == "depthwise":
        # For 8 bits: up to three passes, over a copy of the filter for each offset in a band.
        lines = 3 * (rows + 2 * target.dot_depth) if step.layer.quantization else rows
        return _HEAD + _up(outputs, target.lanes) * 4 * (lines * columns + _CONSTANT_VECTORS + 16)
    if isinstance(spec, WinogradSpec):
        per_output = 2 * spec.products[0] * _up(inputs, 2)
        return _HEAD + (_up(outputs, target.lanes) + 2) * (per_output + 4 * _CONSTANT_VECTORS)
    if spec.family == "strassen":
        return _HEAD + _up(outputs, 2 * target.lanes) * (7 * _up(inputs, 4) // 2 + 4 * _CONSTANT_VECTORS)
    # Every tap may be padded to a folded step, and a panel of ones may follow each group.
    per_output = size * rows * columns * _up(inputs, 4 * target.dot_depth) + 16 * _CONSTANT_VECTORS
    return _HEAD + groups * (_up(outputs // groups, panel) + target.lanes) * per_output


def workspace_bound(step: Step) -> int:
    assert step.layer
    spec, channels = step.spec, step.layer.input_channels + 64
    if not isinstance(spec, ConvSpec):
        return 4 << 20
    if isinstance(spec, WinogradSpec):
        rows, columns = spec.split_rows, spec.split_columns
        transformed = 36 * 24 * len(rows.pieces) * len(columns.pieces)
        return (2 << 20) + 2 * channels * (transformed + rows.reach * 3 * columns.reach)
    if spec.family == "strassen":
        return (1 << 19) + 48 * channels
    # The least that is staged is what a few dozen outputs of one row read.
    width = 48 * spec.columns.stride + 2 * spec.columns.reach
    if spec.family == "depthwise":
        return (1 << 20) + 4 * 256 * (4 * spec.rows.step + spec.rows.taps + 8) * 3 * width
    staged = 4 * channels * (spec.rows.taps + spec.rows.stride) * max(width, 48 * spec.columns.taps)
    return (1 << 20) + min(staged, (8 << 20) + 8 * channels * spec.rows.reach * spec.columns.reach)
