"""Seeded small graphs of the operators that kgen runs, some of them spoiled.

Values are multiples of a power of two for as long as they are quantized, so that every sum is exact, and a
result that is a step off is wrong.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from harness.graphs import Graph
from kgen.verify.draw import pick


def reference(model, x):
    """The outputs, or None if onnx.reference has none."""
    try:
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, {"x": x})
    except Exception:
        return None


class RandomGraph(Graph):
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        super().__init__(["batch", pick(rng, 1, 3, 8, 16), *rng.integers(1, 8, 2).tolist()], opset=21)
        self.rng, self.is_exact = rng, True
        self.x = self.values(pick(rng, 1, 2, 3), *self.shape[1:])
        self.known = {"x": self.x}
        steps = [self.convolve] * 3 + [self.combine] * 2
        steps += [self.multiply, self.activate, self.pool, self.reshape, self.pad, self.join, self.by_batch]
        steps += [self.view] * 3 + [self.reduce, self.gather]
        is_quantized, name = rng.random() < 0.6, "x"
        for _ in range(rng.integers(1, 6)):
            if is_quantized and self.is_exact and rng.random() < 0.85:
                name = self.learn(self.requantized(name))
            name = self.learn(pick(rng, *steps)(name, self.known[name].shape) or name)
        if is_quantized and self.is_exact:
            name = self.learn(self.requantized(name))
        self.outputs = list({name: None, pick(rng, name, name, *self.known): None})
        self.drop_unused_nodes()
        self.is_spoiled = rng.random() < 0.4 and bool(self.nodes)
        if self.is_spoiled:
            self.spoil(pick(rng, *self.nodes))

    def drop_unused_nodes(self):
        """kgen does not look at them, and onnx.reference does."""
        used = set(self.outputs)
        for node in reversed(self.nodes):
            used.update(node.input if node.output[0] in used else ())
        self.nodes = [node for node in self.nodes if node.output[0] in used]

    def learn(self, name):
        (self.known[name],) = ReferenceEvaluator(self.untyped_model(name)).run(None, {"x": self.x})
        return name

    def values(self, *shape):
        return (self.rng.integers(-8, 9, shape) / 4).astype(np.float32)

    def quantization(self, channels=()):
        scale = 2.0 ** self.rng.integers(-3, 1, channels)
        dtype, middle = pick(self.rng, ("int8", 0), ("uint8", 128))
        return scale, (middle + self.rng.integers(-9, 9, channels)).astype(dtype)

    def requantized(self, x):
        shape = self.known[x].shape
        scale, zero_point = self.quantization(shape[1] if len(shape) > 1 and self.rng.random() < 0.1 else ())
        return self.DequantizeLinear(self.QuantizeLinear(x, scale, zero_point), scale, zero_point)

    def weights(self, shape, axis):
        if self.rng.random() < 0.3:
            return self.values(*shape) / 2
        scale, zero_point = self.quantization(pick(self.rng, (), shape[axis]))
        integers = self.rng.integers(-6, 7, shape) + 128 * (zero_point.dtype == np.uint8)
        return self.DequantizeLinear(integers.astype(zero_point.dtype), scale / 8, zero_point, axis=axis)

    def bias(self, outputs):
        steps, scale = self.rng.integers(-300, 300, outputs, np.int32), 2.0 ** self.rng.integers(-10, -3)
        return pick(self.rng, [], [steps * scale], [self.DequantizeLinear(steps, scale)])

    def convolve(self, x, shape):
        if len(shape) != 4:
            return None
        size, stride = pick(self.rng, (1, 1), (3, 1), (3, 2))
        groups, outputs = pick(self.rng, (1, pick(self.rng, 3, 8, 16)), (shape[1], shape[1]))
        pads = (self.rng.integers(0, 2, 4) + (size > min(shape[2:]))).tolist()
        padding = pick(self.rng, {"pads": pads}, {"auto_pad": pick(self.rng, "SAME_UPPER", "SAME_LOWER")})
        weight = self.weights((outputs, shape[1] // groups, size, size), 0)
        return self.Conv(x, weight, *self.bias(outputs), strides=[stride] * 2, group=groups, **padding)

    def multiply(self, x, shape):
        outputs = pick(self.rng, 1, 5, 16)
        if not shape:
            return None
        if self.rng.random() < 0.4:
            return self.MatMul(x, self.weights((shape[-1], outputs), 1))
        weight = self.weights((outputs, int(np.prod(shape[1:]))), 0)
        factors = {"alpha": pick(self.rng, 1.0, 0.5, -1.0), "beta": pick(self.rng, 1.0, 2.0, 0.0)}
        return self.Gemm(self.Flatten(x), weight, *self.bias(outputs), transB=1, **factors)

    def combine(self, x, shape):
        alike = [name for name, value in self.known.items() if value.shape == shape]
        part = [pick(self.rng, 1, size) for size in shape[self.rng.integers(len(shape) + 1) :]]
        operands = [x, pick(self.rng, pick(self.rng, *alike), self.values(*part))]
        return pick(self.rng, self.Add, self.Add, self.Mul)(*operands[:: pick(self.rng, 1, -1)])

    def activate(self, x, shape):
        if self.rng.random() < 0.7 or not shape:
            return pick(self.rng, lambda: self.Relu(x), lambda: self.Clip(x, *self.values(2)))()
        self.is_exact = False
        return pick(self.rng, self.Sigmoid, self.HardSwish, self.HardSigmoid, self.Softmax)(x)

    def pool(self, x, shape):
        if len(shape) != 4 or min(shape[2:]) < 2:
            return None
        window = {"kernel_shape": [2, pick(self.rng, 1, 2)], "strides": [2, pick(self.rng, 1, 2)]}
        if self.rng.random() < 0.7:
            window["pads"] = [pick(self.rng, 0, 1), 0, pick(self.rng, 0, 1), 0]
            return pick(self.rng, self.MaxPool, self.AveragePool)(x, **window)
        self.is_exact = False
        axes, keeps = pick(self.rng, [2, 3], [-1], [0], [1, 2]), pick(self.rng, 0, 1)
        return pick(self.rng, self.GlobalAveragePool, lambda x: self.ReduceMean(x, axes, keepdims=keeps))(x)

    def reshape(self, x, shape):
        if not shape:
            return None
        return pick(
            self.rng,
            lambda: self.Reshape(x, [0, -1]),
            lambda: self.Reshape(x, [-1, 1, 1, shape[-1]]),
            lambda: self.Reshape(x, shape[::-1]),  # which fixes the batch
            lambda: self.Flatten(x, axis=int(self.rng.integers(-len(shape), len(shape) + 1))),
            lambda: self.Squeeze(self.Unsqueeze(x, [1, -1]), [-1]),
        )()

    def pad(self, x, shape):
        pads = self.rng.integers(0, 2, (2, len(shape))) * (np.arange(len(shape)) >= pick(self.rng, 0, 2))
        return self.Pad(x, pads.reshape(-1), pick(self.rng, 0.0, 0.0, 1.25)) if shape else None

    def join(self, x, shape):
        other = pick(self.rng, *(name for name, value in self.known.items() if value.shape == shape))
        return self.Concat(x, other, axis=int(self.rng.integers(-len(shape), len(shape)))) if shape else None

    def view(self, x, shape):
        if not shape:
            return None
        axis = int(self.rng.integers(len(shape)))
        start, end, step = pick(self.rng, (shape[axis] // 2, 99, 1), (0, 99, 2), (-1, -99, -1), (0, 1, 1))
        repeats = self.rng.integers(1, 3, len(shape))
        return pick(
            self.rng,
            lambda: self.Transpose(x, perm=self.rng.permutation(len(shape)).tolist()),
            lambda: self.Slice(x, [start], [end], [axis], [step]),
            lambda: self.Expand(self.Unsqueeze(x, [axis]), [3, *[1] * (len(shape) - axis)]),
            lambda: self.Tile(x, repeats),
            lambda: self.Pad(x, np.tile(repeats - 1, 2), mode=pick(self.rng, "edge", "wrap")),
        )()

    def reduce(self, x, shape):
        axes = np.flatnonzero(self.rng.integers(0, 2, len(shape)))
        if not len(axes):
            return None
        self.is_exact = False
        reduced = pick(self.rng, self.ReduceSum, self.ReduceMax)(x, axes)
        return pick(self.rng, reduced, self.Sub(x, reduced))

    def gather(self, x, shape):
        if not shape:
            return None
        axis = int(self.rng.integers(len(shape)))
        indices = self.rng.integers(-shape[axis], shape[axis], pick(self.rng, (), (3,), (2, 2)))
        return pick(self.rng, lambda: self.Gather(x, indices, axis=axis), lambda: self.CumSum(x, axis))()

    def by_batch(self, x, shape):
        batch = self.Cast(self.Gather(self.Shape("x"), 0), to=TensorProto.FLOAT)
        return self.MatMul(x, self.Mul(self.values(shape[-1], 2), batch)) if shape else None

    def spoil(self, node):
        rng = self.rng
        lists = [attribute.ints for attribute in node.attribute if attribute.ints]
        numbers = [attribute for attribute in node.attribute if attribute.type == attribute.INT]
        constants = [tensor for tensor in self.constants if tensor.name in node.input]
        kind = rng.integers(8)
        if kind == 0 and lists:
            values = pick(rng, *lists)
            values[rng.integers(len(values))] = pick(rng, 0, -1, -2)
        elif kind == 1 and numbers:
            pick(rng, *numbers).i = pick(rng, -7, -1, 0, 2, 3, 9)
        elif kind in (2, 3, 4) and constants:
            array = numpy_helper.to_array(tensor := pick(rng, *constants))
            spoiled = pick(
                rng,
                array[None],
                array.reshape(-1)[1:],
                np.append(array, array),
                array.astype(pick(rng, "int16", "float16", "float64")),
                array + (array.dtype == np.int64) * rng.integers(-2, 3, array.shape).astype(array.dtype),
            )
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(spoiled), tensor.name))
        elif kind == 5:
            name, value = pick(
                rng,
                ("transA", 1),
                ("block_size", 2),
                ("allowzero", 1),
                ("mode", "edge"),
                ("output_dtype", 10),
            )
            node.attribute.append(helper.make_attribute(name, value))
        elif kind == 6:
            node.input.append(pick(rng, "x", self.constant(1.0)))
        else:
            pick(rng, lambda: node.input.pop(), lambda: setattr(node, "domain", "other"))()
