"""Small models like published ones. Each gives its graph, its outputs, and inputs of several sizes."""

import numpy as np
from onnx import TensorProto, helper

from harness.graphs import Graph

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def dense(g, x, inputs, outputs):
    return g.Add(g.MatMul(x, g.random(outputs, inputs).T), g.random(outputs))


def spelled_layer_norm(g, x, size):
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-12))
    return g.Add(g.Mul(g.Div(centred, deviation), g.random(size)), g.random(size))


def spelled_gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5)


def encoder():
    g = Graph(["batch", "tokens"], "int64")
    mask, sizes = g.input("mask", ["batch", "tokens"], "int64"), g.Shape("x")
    positions = g.Range(0, g.Gather(sizes, 1), 1)
    x = g.Add(g.Gather(g.random(50, 24), "x"), g.Gather(g.random(200, 24), positions))
    x = spelled_layer_norm(g, x, 24)
    heads = g.Reshape(dense(g, x, 24, 72), g.Concat(sizes, [3, 2, -1], axis=0))
    q, k, v = (g.Gather(g.Transpose(heads, perm=[2, 0, 3, 1, 4]), index) for index in range(3))
    hidden = g.Mul(g.Sub(1.0, g.Cast(g.Unsqueeze(mask, [1, 2]), to=TensorProto.FLOAT)), -1e4)
    scores = g.Add(g.Div(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 12**0.5), hidden)
    mixed = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3]), [0, 0, 24])
    y = spelled_layer_norm(g, g.Add(dense(g, spelled_gelu(g, dense(g, mixed, 24, 40)), 40, 24), x), 24)
    feeds = [
        {"x": RNG.integers(-50, 50, shape), "mask": RNG.integers(0, 2, shape) | (np.arange(shape[1]) == 0)}
        for shape in [(2, 7), (1, 1), (3, 33)]
    ]
    return g, [y, g.ArgMax(y, axis=1, keepdims=0)], feeds


def detector():
    g = Graph(["batch", "height", "width", 3], "uint8")
    pixels = g.Cast(g.Transpose("x", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = g.conv(g.Div(g.Sub(pixels, 100 + g.random(3, 1, 1)), 60 + g.random(3, 1, 1)), 3, 8, 3, 2)
    features = [g.Relu(g.BatchNormalization(x, *g.random(3, 8), 1 + abs(g.random(8))))]
    for count in (1, 2, 3):
        joined = g.Concat(*features, axis=1) if count > 1 else features[0]
        features.append(g.Tanh(g.Mul(g.Slice(joined, [-8], [99], [1]), g.conv(g.Abs(joined), 8 * count, 8))))
    fine = g.conv(g.Concat(*features, axis=1), 32, 8)
    coarse = g.Resize(
        g.PRelu(g.conv(fine, 8, 8, 3, 2), g.random(8, 1, 1)), "", [1.0, 1, 2, 2], mode="nearest"
    )
    y = g.ConvTranspose(g.Add(fine, coarse), g.random(8, 2, 3, 3), g.random(2), strides=[2, 2], pads=[1] * 4)
    sizes = g.Concat(g.Slice(g.Shape(y), [0], [2]), g.Slice(g.Shape("x"), [1], [3]), axis=0)
    feeds = [{"x": RNG.integers(0, 256, (*shape, 3), np.uint8)} for shape in [(1, 12, 20), (2, 32, 8)]]
    return g, [g.Resize(y, "", "", sizes, mode="linear")], feeds


def listener():
    g = Graph([None, None])
    state, rate = g.input("state", [1, None, 20]), g.input("rate", [], "int64")
    sound = g.Unsqueeze(g.Pad("x", [0, 0, 0, 5], mode="reflect"), [1])
    before = len(g.nodes)
    branches = {}
    for name, stride in (("then_branch", 8), ("else_branch", 4)):
        frames = g.Relu(g.Conv(sound, g.random(6, 1, 16), strides=[stride]))
        branches[name] = helper.make_graph(
            g.nodes[before:], name, [], [helper.make_empty_tensor_value_info(frames)]
        )
        g.nodes[before:] = [helper.make_node("Identity", ["x"], [f"{name}{index}"]) for index in range(2)]
        before += 2  # those take the places, so that no name comes twice
    frames = g.Transpose(g.If(g.Equal(rate, 16000), **branches), perm=[2, 0, 1])
    weights = (g.random(80, 6)[None], g.random(80, 20)[None], g.random(1, 160))
    turns, hidden, cell = g.several("LSTM", 3, frames, *weights, "", state, state, hidden_size=20)
    weights = (g.random(18, 20).reshape(2, 9, 20), g.random(2, 9, 3), g.random(2, 18))
    y = g.GRU(
        g.Squeeze(turns, [1]), *weights, hidden_size=3, direction="bidirectional", linear_before_reset=1
    )
    feeds = [
        {"x": normal(batch, length), "state": normal(1, batch, 20), "rate": np.array(rate)}
        for batch, length, rate in [(1, 64, 16000), (3, 40, 8000), (2, 90, 16000)]
    ]
    return g, [y, hidden, cell], feeds
