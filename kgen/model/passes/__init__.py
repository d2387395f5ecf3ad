"""The passes, which take a graph from what a reader gives to one in which each node is a kernel or a view."""

from kgen.model.graph import Graph
from kgen.model.layer_store import LayerStore
from kgen.model.passes.activations import fuse_activations
from kgen.model.passes.layers import make_layers
from kgen.model.passes.layout import lay_out
from kgen.model.passes.moves import clear_moves
from kgen.model.passes.padding import fuse_padding
from kgen.model.passes.quantize import fuse_quantization
from kgen.model.passes.residuals import fuse_residuals
from kgen.model.passes.tables import make_tables

_BEFORE_LAYERS = (
    clear_moves,
    make_tables,
    fuse_activations,
    fuse_quantization,
    make_tables,  # again, for those that change one 8-bit type to the other
    fuse_padding,
    lay_out,
)


def lower(graph: Graph, store: LayerStore) -> Graph:
    for run_pass in _BEFORE_LAYERS:
        graph = run_pass(graph)
    return fuse_residuals(make_layers(graph, store), store)
