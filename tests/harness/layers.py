"""Questions about the choice of a layer's kernel."""

from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer


def fastest(weight, side, other_bytes=0, **arguments):
    """The spec that a convolution runs on for one output image of that side. It need not run here."""
    candidates = Candidates(Layer.convolution(weight, **arguments), other_bytes=other_bytes)
    inputs = (side - 1) * candidates.specs[0].rows.stride + weight.shape[2]
    index, _, _ = candidates.describe((1, inputs, inputs, side, side, 0, 0))
    return candidates.specs[index]
