"""A model's file on its way to programs for one target."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from kgen.errors import ModelError
from kgen.families.spec import Spec
from kgen.model.file import ModelFile, reader
from kgen.model.graph import BATCH, Graph
from kgen.model.layer_store import LayerStore
from kgen.model.operations import Layered
from kgen.model.passes import lower
from kgen.model.program import Program, bind, conv_shape
from kgen.model.refusals import Refusals
from kgen.model.sizes import DependsOnSizes, Dim, Size
from kgen.ops.candidates import Candidates, ConvShape

# A layer keeps the kernels that are best at one of these, and chooses among them at any other.
_SAMPLE_BATCHES = (1, 4, 32)


class LoweredModel:
    """One graph serves every batch. A file whose nodes depend on the batch is read again for each."""

    def __init__(
        self, file: ModelFile, target: str, machine: str | None = None, precision: str | None = None
    ) -> None:
        self.file, self.target, self.first_batch = file, target, file.input_shape[0]
        self._store = LayerStore(
            target, machine, sum(array.size for array in file.constants.values()), precision
        )
        self._graph: Graph | None = None  # for any batch
        if file.has_free_batch:
            with suppress(DependsOnSizes, Refusals):  # a refusal will be made again, with plain sizes
                self._graph = self._lowered(Size.free(BATCH))
        self._first_graph = self._graph or self._graph_for(self.first_batch)

    def graph(self, batch: int) -> Graph:
        return self._first_graph if batch == self.first_batch else self._graph or self._graph_for(batch)

    def _graph_for(self, batch: int) -> Graph:
        with self._at_batch(batch):
            return self._lowered(batch)

    def program(self, batch: int, *, runs: bool = False) -> Program:
        graph = self.graph(batch)
        with self._at_batch(batch):
            return bind(graph, {BATCH: batch}, self.target, runs=runs)

    def settle_kernels(self) -> list[Spec]:
        """All that its programs will call. No layer chooses another from now on."""
        programs = [self.program(self.first_batch)]
        if self.file.has_free_batch and not self._graph:
            with suppress(ModelError):
                programs.append(self.program(2))
        batches = _SAMPLE_BATCHES if self.file.has_free_batch else (self.first_batch,)
        steps = [step for program in programs for step in program.steps]
        specs = [step.call.spec for step in steps]
        shapes: dict[Candidates, set[ConvShape]] = {}
        for layer in (step.node.operation for step in steps if isinstance(step.node.operation, Layered)):
            shapes.setdefault(layer.candidates, set()).update(conv_shape(layer, {BATCH: n}) for n in batches)
        return specs + [spec for candidates in shapes for spec in candidates.keep_best(shapes[candidates])]

    def _lowered(self, batch: Dim) -> Graph:
        with np.errstate(all="ignore"):  # constants overflow as they would at run time
            return lower(reader().read_graph(self.file, batch), self._store)

    @contextmanager
    def _at_batch(self, batch: int) -> Iterator[None]:
        try:
            yield
        except Refusals as refusals:
            preface = f"at a batch of {batch}, " if self.file.has_free_batch else ""
            raise ModelError(f"{self.file.path}: {preface}{refusals}") from None
