"""The passes, which take a graph from what a reader gives to one in which each node is a kernel or a view."""

from kgen.model.graph import Graph
from kgen.model.layer_store import LayerStore
from kgen.model.passes.activations import fuse_activations
from kgen.model.passes.attention import fuse_attention
from kgen.model.passes.chains import fuse_chains
from kgen.model.passes.layers import make_layers
from kgen.model.passes.layout import lay_out
from kgen.model.passes.moves import dequantize_after_moves, move_after_epilogues
from kgen.model.passes.padding import fuse_padding
from kgen.model.passes.quantize import fuse_quantization
from kgen.model.passes.repeats import merge_quantizations, nest_concatenations
from kgen.model.passes.residuals import fuse_residuals
from kgen.model.passes.tables import make_tables
from kgen.model.passes.weights import fold_into_weights

_BEFORE_LAYERS = (
    merge_quantizations,
    dequantize_after_moves,
    fold_into_weights,
    fuse_attention,
    fuse_chains,
    move_after_epilogues,
    make_tables,
    fuse_activations,
    fuse_quantization,
    make_tables,  # again, for those that change one 8-bit type to the other
    fuse_padding,
    nest_concatenations,
    lay_out,
)


def lower(graph: Graph, store: LayerStore) -> Graph:
    for run_pass in _BEFORE_LAYERS:
        graph = run_pass(graph)
    return fuse_residuals(make_layers(graph, store), store)
