"""What `kgen.load` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.axes import is_integer
from kgen.forking import lazy_property
from kgen.model.file import ModelFile
from kgen.model.lower import lower
from kgen.model.program import Program, Shape
from kgen.model.refusals import Refusals
from kgen.model.runner import PackedLayers, PackError, Runner
from kgen.ops.arrays import Array, as_array, require_size
from kgen.ops.pytorch import never_compiled
from kgen.runtime.cpu import choose_target, require_runnable

_REMEMBERED_BATCHES = 8


@dataclass(frozen=True)
class LayerReport:
    operator: str
    name: str
    output: str  # its dtype and shape
    symbol: str
    microseconds: float | None = None


def report(program: Program, times: Array | None = None) -> list[LayerReport]:
    return [
        LayerReport(
            step.operator,
            step.name,
            str(step.output),
            step.spec.symbol,
            None if times is None else float(times[index]),
        )
        for index, step in enumerate(program.steps)
    ]


class Model:
    """`model(x)` gives an array, or a tuple of several. It may be called from several threads at once."""

    def __init__(self, file: ModelFile, target: str | None = None) -> None:
        self._file, self._forced_target, self._target = file, target, choose_target(target)
        require_runnable(self._target)
        self._packed: PackedLayers = {}
        self._runners: dict[int, Runner] = {}
        self._first = self._runner(file.input_shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its nodes and constants, and is prepared again for the CPU where it arrives."""
        return Model, (self._file, self._forced_target)

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """A free batch is None."""
        batch, *rest = self._file.input_shape
        return (None if self._file.has_free_batch else batch, *rest)

    @property
    def input_dtype(self) -> np.dtype[Any]:
        return np.dtype(self._file.input_dtype)

    @property
    def layers(self) -> list[LayerReport]:
        """Each kernel call, at the model's own batch, or else at 1."""
        return report(self._first.program)

    @never_compiled
    def __call__(self, x: Any) -> Any:
        x = self._checked(x)
        if len(x):
            outputs = self._runner(len(x)).run(x)
        else:
            outputs = [np.empty(*output) for output in self._outputs_of_no_batch]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @never_compiled
    def profile(self, x: Any, repeats: int = 20) -> list[LayerReport]:
        """Each kernel call on `x`, with its median time."""
        x = self._checked(x)
        if not is_integer(repeats) or repeats < 1 or not len(x):
            raise ValueError(f"repeats, x: got {repeats!r} and a batch of {len(x)}; give at least 1 of each")
        runner = self._runner(len(x))
        return report(runner.program, runner.time_steps(x, repeats))

    def __repr__(self) -> str:
        return f"<kgen model of {self._file.path.name!r}: {len(self.layers)} kernel calls on {self._target}>"

    @lazy_property
    def _outputs_of_no_batch(self) -> list[tuple[Shape, str]]:
        """Each is empty along the axes that grow with the batch."""
        outputs, doubled = [], lower(self._file, self._target, 2)
        for one, two in zip(self._first.program.outputs, doubled.outputs, strict=True):
            shape = tuple(2 * size - next_size for size, next_size in zip(one.shape, two.shape, strict=False))
            if len(one.shape) != len(two.shape) or min(shape, default=1) != 0:
                raise ValueError(
                    "x: got an empty batch, of which this model's output is not empty; give images"
                )
            outputs.append((shape, one.dtype))
        return outputs

    def _checked(self, x: Any) -> Array:
        array, shape = as_array("x", x), self.input_shape
        if array.dtype != self._file.input_dtype:
            raise TypeError(f"x: got dtype {array.dtype}; this model takes {self._file.input_dtype}")
        if array.ndim != len(shape) or array.shape[1:] != shape[1:] or shape[0] not in (None, len(array)):
            raise ValueError(
                f"x: got shape {array.shape}; this model takes {str(shape).replace('None', 'N')}"
            )
        require_size("x", array.nbytes)
        return np.require(array, requirements=("C", "A"))

    def _runner(self, batch: int) -> Runner:
        if (runner := self._runners.get(batch)) is None:
            program = lower(self._file, self._target, batch)
            try:
                runner = Runner(program, self._packed)
            except PackError as error:
                (refusals := Refusals(self._file.path)).add(error.step.operator, error.step.name, error)
                raise refusals.error() from None
            if len(self._runners) >= _REMEMBERED_BATCHES:
                self._runners.clear()
            self._runners[batch] = runner
        return runner
