"""Random small graphs, some of them invalid. Each equals onnx.reference, or raises ModelError."""

from collections import Counter

import numpy as np
import onnx
import pytest
from harness.random_graphs import RandomGraph, reference
from harness.tiers import first_is_quick

import kgen
from kgen.families import alternatives
from kgen.ops import candidates

GRAPHS = 150  # a seed


def outcome(graph, path):
    model = graph.untyped_model(*graph.outputs)
    onnx.save(model, path)
    try:
        ours = kgen.load(path)(graph.x)
    except kgen.ModelError:
        return "refused"
    expected = reference(model, graph.x)
    assert expected is not None, "kgen runs a graph that has no result"
    for y, right in zip(ours if isinstance(ours, tuple) else (ours,), expected, strict=True):
        assert (y.shape, y.dtype) == (right.shape, right.dtype)
        np.testing.assert_allclose(y, right, rtol=0, atol=1e-5 * max(1, np.abs(right).max(initial=0)))
    return "ran"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", first_is_quick(range(4)))
def test_each_is_right_or_refused(tmp_path, monkeypatch, seed):
    # The values make every direct sum exact. Winograd's on floats are not, and would break ties otherwise.
    monkeypatch.setattr(
        candidates, "alternatives", lambda spec: alternatives(spec) if spec.quantized else (spec,)
    )
    counts = Counter()
    for number in range(GRAPHS):
        graph = RandomGraph([seed, number])
        try:
            counts[graph.is_spoiled, outcome(graph, tmp_path / "model.onnx")] += 1
        except Exception as error:
            error.add_note(f"Graph {number}:\n{onnx.printer.to_text(graph.untyped_model(*graph.outputs))}")
            raise
    # A sound graph is refused only for a fixed batch, or for a limit that docs/models.md states.
    assert counts[False, "ran"] > 5 * counts[False, "refused"]
    assert counts[True, "refused"] > GRAPHS // 8
