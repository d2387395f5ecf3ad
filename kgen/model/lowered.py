"""A model's file on its way to programs for one target."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod

import numpy as np

from kgen.errors import ModelError
from kgen.families.spec import Spec
from kgen.model.blueprint import Blueprint, conv_shape
from kgen.model.file import ModelFile, reader
from kgen.model.graph import Value
from kgen.model.layer_store import LayerStore
from kgen.model.operands import Operand
from kgen.model.passes import lower
from kgen.model.program import Program
from kgen.model.refusals import Refusals
from kgen.model.sizes import Scope, value_of
from kgen.ops.candidates import Candidates, ConvShape
from kgen.ops.launch import remember
from kgen.ops.types import Array

Shapes = Sequence[tuple[int, ...]]  # of the inputs
_Pattern = tuple[tuple[int | str, ...], ...]  # the same, with names for the sizes that stay free

# For a batch, and for any other free size. A file is checked at the first. Each layer keeps the kernels that
# are best at one of them, and chooses among those at any other.
_SAMPLES = ((1, 128), (4, 256), (32, 256))
_MAX_READINGS = 16  # that are kept for one pattern


class LoweredModel:
    """One reading of the file serves all the sizes at which its assumptions hold."""

    def __init__(
        self, file: ModelFile, target: str, machine: str | None = None, precision: str | None = None
    ) -> None:
        self.file, self.target = file, target
        self.read_inputs: tuple[int, ...] = ()  # those whose values a reading needs
        weight_count = sum(array.size for array in file.constants.values())
        self._store = LayerStore(target, machine, weight_count, precision)
        self._blueprints: dict[Hashable, list[Blueprint]] = {}
        self.first: Blueprint | None = None  # at the first samples, if those suit the file
        self.first_specs: list[Spec] = []
        if all(each.shape is not None for each in file.inputs):
            try:
                self.first = self._read(self.sample_shapes(), None)
                self.first_specs = self._settle_kernels(self.first)
            except Refusals as refusals:
                if refusals.certain:
                    raise ModelError(f"{file.path}: {refusals.certain}") from None

    def sample_sizes(self, turn: int = 0) -> dict[str, int]:
        batch, other = _SAMPLES[turn]
        shapes = [each.shape or () for each in self.file.inputs]
        sizes = {size: other for shape in shapes for size in shape if isinstance(size, str)}
        return sizes | {shape[0]: batch for shape in shapes if len(shape) > 1 and isinstance(shape[0], str)}

    def sample_shapes(self, given: Mapping[str, int] | None = None) -> Shapes:
        sizes = self.sample_sizes() | dict(given or {})
        return [
            tuple(sizes[size] if isinstance(size, str) else size for size in each.shape or ())
            for each in self.file.inputs
        ]

    def program(self, shapes: Shapes, arrays: Sequence[Array | None], *, runs: bool = False) -> Program:
        """Only the `arrays` of the inputs that are read need be there."""
        pattern, sizes = self._free_sizes(shapes)
        try:
            for blueprint in self._blueprints.get((pattern, self.values_read(arrays)), ()):
                if blueprint.scope.holds_for(unknowns := blueprint.scope.unknowns(sizes.values())):
                    return Program(blueprint, unknowns, runs=runs)
            blueprint = self._read(shapes, arrays)
            return Program(blueprint, blueprint.scope.samples, runs=runs)
        except Refusals as refusals:
            preface = f"with inputs of {' and '.join(map(str, shapes))}, " if self.sample_sizes() else ""
            raise ModelError(f"{self.file.path}: {preface}{refusals}") from None

    def values_read(self, arrays: Sequence[Array | None] | None) -> Hashable:
        known = [(index, arrays[index]) for index in self.read_inputs] if arrays else []
        return tuple([(index, array.tobytes()) for index, array in known if array is not None])

    def empty_outputs(self, shapes: Shapes) -> list[Array] | None:
        """The results, if sizes of 0 make them all empty. A reading could not tell a Reshape's -1 there."""
        if not self.first:
            return None
        sizes: dict[int | str, int] = {}
        for each, shape in zip(self.file.inputs, shapes, strict=True):
            sizes |= dict(zip(each.shape or (), shape, strict=True))
        unknowns = self.first.scope.unknowns(sizes[name] for name in self.first.scope.names)
        outputs = [
            ([value_of(size, unknowns) for size in y.shape], y.dtype) for y in self.first.graph.outputs
        ]
        at_ones = self.first.scope.unknowns(sizes[name] or 1 for name in self.first.scope.names)
        is_empty = all(min(shape, default=1) == 0 for shape, _ in outputs) and self.first.scope.holds_for(
            at_ones
        )
        return [np.empty(shape, dtype) for shape, dtype in outputs] if is_empty else None

    def _free_sizes(self, shapes: Shapes) -> tuple[_Pattern, dict[str, int]]:
        """A size of 0 is not free. Nor is one name always one size, since files are careless with them."""
        pattern, sizes = [], dict[str, int]()
        for index, (each, shape) in enumerate(zip(self.file.inputs, shapes, strict=True)):
            named: list[int | str] = []
            for axis, size in enumerate(shape):
                name = "" if each.shape is None else each.shape[axis]
                if isinstance(name, str) and size and (not name or sizes.setdefault(name, size) != size):
                    sizes[name := f"\0{index} {axis}"] = size
                named.append(name if size else 0)
            pattern.append(tuple(named))
        return tuple(pattern), sizes

    def _read(self, shapes: Shapes, arrays: Sequence[Array | None] | None) -> Blueprint:
        """It reads again when a node asks for an input's value, or for a constant that free sizes decide."""
        (pattern, sizes), fixes_sizes = self._free_sizes(shapes), False
        while True:
            scope, inputs, operands = Scope(sizes), [], dict[str, Operand]()
            for index, (each, named) in enumerate(zip(self.file.inputs, pattern, strict=True)):
                shape = tuple(scope.size(size) if isinstance(size, str) else size for size in named)
                inputs.append(Value(tuple(map(int, shape)) if fixes_sizes else shape, each.dtype.name))
                operands[each.name] = inputs[-1]
                if not prod(shapes[index]):
                    operands[each.name] = np.empty(tuple(map(int, shape)), each.dtype)
                elif arrays and index in self.read_inputs and (array := arrays[index]) is not None:
                    operands[each.name] = array.reshape(tuple(map(int, shape))).copy()
            try:
                with np.errstate(all="ignore"):  # constants overflow as they would at run time
                    graph = reader().read_graph(self.file, tuple(inputs), operands, scope)
                    blueprint = Blueprint(lower(graph, self._store), scope, self.target)
                break
            except Refusals as refusals:
                wanted = {inputs.index(x) for x in refusals.wanted_inputs}
                self.read_inputs = tuple(sorted({*self.read_inputs, *wanted}))
                if wanted and arrays and all(arrays[index] is not None for index in wanted):
                    continue
                if wanted or fixes_sizes or not refusals.wants_sizes:
                    raise
                fixes_sizes = True
        key = (pattern, self.values_read(arrays))
        remember(self._blueprints, key, [blueprint, *self._blueprints.get(key, ())][:_MAX_READINGS])
        return blueprint

    def _settle_kernels(self, blueprint: Blueprint) -> list[Spec]:
        """All that its programs will call. No layer chooses another from now on."""
        scope, shapes = blueprint.scope, dict[Candidates, set[ConvShape]]()
        for turn in range(len(_SAMPLES)):
            sizes = self.sample_sizes(turn)
            unknowns = scope.unknowns(sizes[name] for name in scope.names)
            for layer in filter(None, (step.layer for step in blueprint.steps)):
                if min(shape := conv_shape(layer, unknowns)) >= 0:
                    shapes.setdefault(layer.candidates, set()).add(shape)
        specs = [step.call.spec for step in blueprint.steps if not step.layer]
        return specs + [spec for candidates in shapes for spec in candidates.keep_best(shapes[candidates])]
