"""A model's layers with their kernels and packed weights, which all its graphs share."""

from kgen.model.graph import Origin
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer

_MAX_KEPT = 4  # for one origin


class LayerStore:
    def __init__(
        self, target: str, machine: str | None, weight_count: int, precision: str | None = None
    ) -> None:
        """`machine` is the architecture that the kernels are for, or None for this one."""
        self.target, self._machine = target, machine
        self.quantizes_products, self._rounds_products = precision == "int8", precision == "bfloat16"
        self._other_bytes = 4 * weight_count  # between what the direct kernels read and what Winograd's do
        self._latest: dict[Origin, list[Candidates]] = {}

    def candidates(self, layer: Layer, origin: Origin) -> Candidates:
        """An origin alone does not tell it: a node may have several, and weights may depend on sizes."""
        known = self._latest.get(origin, [])
        if found := next((each for each in known if each.layer.equals(layer)), None):
            return found
        new = Candidates(
            layer, other_bytes=self._other_bytes, machine=self._machine, rounds_products=self._rounds_products
        )
        self._latest[origin] = [new, *known][:_MAX_KEPT]
        return new
