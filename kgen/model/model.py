"""`kgen.load`, and the model that it returns."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kgen.families.axes import Choice, is_integer
from kgen.model.file import ModelFile, reader
from kgen.model.graph import BATCH
from kgen.model.lowered import LoweredModel
from kgen.model.operations import Layered
from kgen.model.program import Program, conv_shape
from kgen.model.runner import Arenas, Runner
from kgen.ops.arrays import as_array, require_size
from kgen.ops.launch import remember
from kgen.ops.pytorch import never_compiled
from kgen.ops.types import Array, HostArray
from kgen.public import public
from kgen.runtime.cpu.host import choose_target, require_runnable
from kgen.runtime.cpu.kernels import load_kernels
from kgen.runtime.threads import get_num_threads
from kgen.runtime.workers import side_by_side

Precision = Literal["bfloat16"] | None


@public
@dataclass(frozen=True)
class LayerReport:
    """One kernel call of a model.

    Attributes:
        operator: That of the node which it comes from.
        name: That node's name.
        output: The dtype and the shape of its result.
        symbol: Its kernel.
        microseconds: Its time, in a report from `Model.profile`.
    """

    operator: str
    name: str
    output: str
    symbol: str
    microseconds: float | None = None


def report(program: Program, times: Array | None = None) -> list[LayerReport]:
    return [
        LayerReport(
            *step.node.origin,
            str(program.tensors[step.node.output]),
            step.call.spec.symbol,
            None if times is None else float(times[index]),
        )
        for index, step in enumerate(program.steps)
    ]


@public
class Model:
    """An ONNX model, compiled and packed. It may be called from several threads at once.

    Args:
        path: As for `kgen.load`, which is the usual way to make one.
        target: The same.
        precision: The same.
    """

    @never_compiled
    def __init__(
        self,
        path: str | os.PathLike[str] | ModelFile,
        target: str | None = None,
        *,
        precision: Precision = None,
    ) -> None:
        if precision is not None:
            Choice(("bfloat16",)).parse("precision", precision)
        self._file: ModelFile = path if isinstance(path, ModelFile) else reader().read_file(path)
        self._forced_target, self._precision = target, precision
        require_runnable(target := choose_target(target))
        self._lowered, self._arenas = LoweredModel(self._file, target, precision=precision), Arenas()
        self._runners: dict[int, Runner] = {}
        load_kernels(self._lowered.settle_kernels())
        self._pack(self._lowered.first_batch)
        self._first = self._runner(self._lowered.first_batch)

    def __getstate__(self) -> dict[str, Any]:
        """It travels as its nodes and constants, and is prepared again for the CPU where it arrives."""
        nodes = [node.SerializeToString() for node in self._file.nodes]
        return vars(self._file) | {
            "path": str(self._file.path),
            "nodes": nodes,
            "target": self._forced_target,
            "precision": self._precision,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields: dict[str, Any] = state | {
            "path": Path(state["path"]),
            "nodes": list(map(reader().parse_node, state["nodes"])),
        }
        target, precision = fields.pop("target"), fields.pop("precision", None)
        Model.__init__(self, ModelFile(**fields), target, precision=precision)

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """A free batch is None."""
        batch, *rest = self._file.input_shape
        return (None if self._file.has_free_batch else batch, *rest)

    @property
    def input_dtype(self) -> np.dtype[Any]:
        """float32, int8 or uint8."""
        return np.dtype(self._file.input_dtype)

    @property
    def layers(self) -> list[LayerReport]:
        """Each kernel call, at the model's own batch, or else at 1."""
        return report(self._first.program)

    @never_compiled
    def __call__(self, x: HostArray) -> Array | tuple[Array, ...]:
        """The model's output for `x`, or a tuple if it has several."""
        array = self._checked(x)
        if len(array):
            outputs = self._runner(len(array)).run([array])
        else:
            outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs_of_no_batch]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @never_compiled
    def profile(self, x: HostArray, repeats: int = 20) -> list[LayerReport]:
        """Each kernel call on `x`, with its median time over `repeats` runs."""
        array = self._checked(x)
        if not is_integer(repeats) or repeats < 1 or not len(array):
            raise ValueError(
                f"repeats, x: got {repeats!r} and a batch of {len(array)}; give at least 1 of each"
            )
        runner = self._runner(len(array))
        return report(runner.program, runner.time_steps([array], repeats))

    def __repr__(self) -> str:
        calls = f"{len(self.layers)} kernel calls on {self._lowered.target}"
        return f"<kgen model of {self._file.path.name!r}: {calls}>"

    @cached_property
    def _outputs_of_no_batch(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """Each is empty along the axes that grow with the batch."""
        outputs, programs = [], (self._first.program, self._lowered.program(2))
        for one, two in zip(
            *([each.tensors[y] for y in each.graph.outputs] for each in programs), strict=True
        ):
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

    def _pack(self, batch: int) -> None:
        """On several threads. Binding would do it on one."""
        layers = [
            node.operation for node in self._lowered.graph(batch).nodes if isinstance(node.operation, Layered)
        ]
        side_by_side(
            lambda layer: layer.candidates.plan(conv_shape(layer, {BATCH: batch})), layers, get_num_threads()
        )

    def _runner(self, batch: int) -> Runner:
        return self._runners.get(batch) or remember(
            self._runners, batch, Runner(self._lowered.program(batch, runs=True), self._arenas)
        )


@public
def load(path: str | os.PathLike[str], *, target: str | None = None, precision: Precision = None) -> Model:
    """An ONNX model, compiled and packed. `model(x)` gives an array, or a tuple of several.

    Args:
        path: The .onnx file. Any external weights lie beside it.
        target: An instruction set, such as "avx2". The default is the best that this machine runs.
        precision: None computes what the file says. With "bfloat16", a float32 layer may round its inputs
            and weights to that type, where the CPU multiplies it faster.
    """
    return Model(path, target, precision=precision)
