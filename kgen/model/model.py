"""`kgen.load`, and the model that it returns."""

import os
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kgen.families.axes import Choice, is_integer
from kgen.model.arguments import checked_inputs
from kgen.model.file import ModelArray, ModelFile, reader
from kgen.model.lowered import LoweredModel
from kgen.model.program import Program
from kgen.model.runner import Arenas, Runner
from kgen.model.sizes import Dim, name_of
from kgen.ops.pytorch import never_compiled
from kgen.ops.types import Array, HostArray
from kgen.public import public
from kgen.runtime.cpu.host import choose_target, require_runnable
from kgen.runtime.cpu.kernels import load_kernels

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_RUNNERS = 64

Precision = Literal["bfloat16", "int8"] | None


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
            program.describe(step.node.output),
            spec.symbol,
            None if times is None else float(times[index]),
        )
        for index, (step, spec) in enumerate(zip(program.blueprint.steps, program.specs, strict=True))
    ]


def _named(size: Dim, declared: ModelArray, axis: int) -> int | str:
    if isinstance(size, int):
        return size
    (given,) = (declared.shape or ())[axis : axis + 1] or (0,)
    return name_of(size) or (given if isinstance(given, str) else f"{declared.name}_{axis}")


@public
class Model:
    """An ONNX model, compiled and packed. It may be called from several threads at once.

    Args:
        source: As for `kgen.load`, which is the usual way to make one.
        target: The same.
        precision: The same.
    """

    @never_compiled
    def __init__(
        self,
        source: "str | os.PathLike[str] | bytes | ModelProto | ModelFile",
        target: str | None = None,
        *,
        precision: Precision = None,
    ) -> None:
        if precision is not None:
            Choice(("bfloat16", "int8")).parse("precision", precision)
        self._file: ModelFile = source if isinstance(source, ModelFile) else reader().read_file(source)
        self._forced_target, self._precision = target, precision
        require_runnable(target := choose_target(target))
        self._lowered, self._arenas = LoweredModel(self._file, target, precision=precision), Arenas()
        self._runners: dict[Hashable, Runner] = {}
        self._first: Program | None = None
        if self._lowered.first:
            load_kernels(self._lowered.first_specs)
            self._first = self._lowered.program(self._lowered.sample_shapes(), (), runs=True)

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
        (file := object.__new__(ModelFile)).__setstate__(fields)
        Model.__init__(self, file, target, precision=precision)

    @property
    def inputs(self) -> list[ModelArray]:
        """In the file's order."""
        return list(self._file.inputs)

    @property
    def outputs(self) -> list[ModelArray]:
        """The same. They are as the file declares them if the values of an input decide their shapes."""
        if not (first := self._lowered.first):
            return list(self._file.outputs)
        return [
            ModelArray(
                each.name,
                np.dtype(y.dtype),
                tuple(_named(size, each, axis) for axis, size in enumerate(y.shape)),
            )
            for each, y in zip(self._file.outputs, first.graph.outputs, strict=True)
        ]

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """That of the first input, with None for a free size."""
        return tuple(size if isinstance(size, int) else None for size in self.inputs[0].shape or ())

    @property
    def input_dtype(self) -> np.dtype[Any]:
        """That of the first input."""
        return self.inputs[0].dtype

    @property
    def layers(self) -> list[LayerReport]:
        """Each kernel call, with a free batch at 1 and any other free size at 128.

        If those do not suit the model, or it reads an input's values, they are those of its first call.
        """
        return report(self._first) if self._first else []

    @never_compiled
    def __call__(
        self, /, *inputs: HostArray | float, **named: HostArray | float
    ) -> Array | tuple[Array, ...]:
        """The model's output, or a tuple if it has several. Inputs come in the file's order, or by name."""
        arrays = checked_inputs(self._file.inputs, inputs, named)
        outputs = None
        if not all(array.size for array in arrays):
            outputs = self._lowered.empty_outputs([array.shape for array in arrays])
        outputs = outputs or self._runner(arrays).run(arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @never_compiled
    def profile(self, x: HostArray | dict[str, HostArray], repeats: int = 20) -> list[LayerReport]:
        """Each kernel call, with its median time over `repeats` runs. Several inputs come as a dict."""
        arrays = checked_inputs(self._file.inputs, *(((), x) if isinstance(x, dict) else ((x,), {})))
        if not is_integer(repeats) or repeats < 1:
            raise ValueError(f"repeats: got {repeats!r}; give at least 1")
        runner = self._runner(arrays)
        return report(runner.program, runner.time_steps(arrays, repeats))

    def __repr__(self) -> str:
        calls = f"{len(self.layers)} kernel calls on {self._lowered.target}"
        return f"<kgen model of {self._file.path.name!r}: {calls}>"

    def _runner(self, arrays: list[Array]) -> Runner:
        shapes = tuple([array.shape for array in arrays])
        if runner := self._runners.get((shapes, self._lowered.values_read(arrays))):
            return runner
        runner = Runner(self._lowered.program(shapes, arrays, runs=True), self._arenas)
        if len(self._runners) >= _MAX_RUNNERS:
            self._runners.clear()
        # Making it may have added to the inputs that are read.
        self._runners[shapes, self._lowered.values_read(arrays)] = runner
        self._first = self._first or runner.program
        return runner


@public
def load(
    source: "str | os.PathLike[str] | bytes | ModelProto",
    *,
    target: str | None = None,
    precision: Precision = None,
) -> Model:
    """An ONNX model, compiled and packed. Calling it on its inputs gives an array, or a tuple of several.

    Args:
        source: The path of the .onnx file, beside which any external weights lie; its bytes; or a ModelProto.
        target: An instruction set, such as "avx2". The default is the best that this machine runs.
        precision: None computes what the file says. With "bfloat16", a float32 layer may round its inputs
            and weights to that type, where the CPU multiplies it faster. With "int8", each float32 product
            with a constant matrix runs as `Linear.quantized` does.
    """
    return Model(source, target, precision=precision)
