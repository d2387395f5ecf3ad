"""The C of matmul and Linear against the reference, on every target and between guard pages."""

from itertools import product

import numpy as np
import pytest

from kgen import Quant
from kgen.families.linear import LinearSpec
from kgen.families.matmul import MatmulSpec
from kgen.targets import TARGETS
from kgen.verify import cases
from kgen.verify.matmul import LinearCase, MatmulCase


def normal(*shape, order="C", dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype, order=order)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (MatmulSpec, {"activation": "clamp"}),
        (MatmulSpec, {"dtype": "float16", "activation": "prelu"}),
        (LinearSpec, {"dtype": "uint8", "activation": "relu6"}),
        (LinearSpec, {"dtype": "float32", "weights": "bfloat16"}),
    ],
    ids=["float32", "float16", "uint8", "mixed"],
)
def test_seeded_shapes(remote, kind, parameters):
    for case in cases(kind(target=remote.target, **parameters), 60):
        remote.check(case)


def test_every_remaining_height_and_width(remote):
    dot = TARGETS[remote.target].dot("float")
    heights = [*range(1, 2 * dot.tile.pixels + 1), 4 * dot.tile.pixels + 1]
    for rows, columns in product(heights, range(1, dot.tile.vectors * dot.lanes + 2)):
        order = "CF"[columns % 2]
        remote.check(MatmulCase(remote.target, normal(rows, 50), normal(50, columns, order=order)))


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize(
    "size",
    [(3, 2, 4200), (101, 1030, 35), (2, 40000, 5), (4200, 33, 3), (39, 1030, 470), (470, 260, 60)],
    ids=str,
)
def test_more_than_one_block(remote, orders, size):
    rows, depth, columns = size
    a, b = normal(rows, depth, order=orders[0]), normal(depth, columns, order=orders[1])
    remote.check(MatmulCase(remote.target, a, b, normal(columns), transpose_out=orders[0] == "F"))


@pytest.mark.parametrize(
    "size", [(3, 7, 4200), (30, 4200, 20), (2, 170000, 17), (101, 9, 4200), (39, 2100, 260)], ids=str
)
def test_more_than_one_block_of_weights_that_have_an_excess(remote, size):
    rows, depth, columns = size
    rng = np.random.default_rng(size)
    weight = rng.integers(0, 256, (columns, depth, 1, 1), np.uint8) * (rng.random((depth, 1, 1)) < 0.1)
    arguments = {"weight": weight, "input_quant": Quant(1, -3), "weight_quant": Quant(1, 2)}
    remote.check(
        LinearCase(remote.target, "nhwc", rng.integers(-128, 128, (rows, 1, 1, depth), np.int8), arguments)
    )


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("rows", [1, 5, 30])
def test_an_infinity_stays_one_and_stays_in_its_row(remote, orders, rows):
    for columns, place in product([1, 19], [0, 30, 36]):
        a, b = np.ones((rows, 37), np.float32, orders[0]), np.ones((37, columns), np.float32, orders[1])
        a[0, place] = np.inf
        result = remote.result(MatmulCase(remote.target, a, b))
        assert np.isposinf(result[0]).all()
        assert (result[1:] == 37).all()


@pytest.mark.parametrize("rows", [1, 40])
def test_products_do_not_saturate(remote, rows):
    for columns, (x, w, answer) in product(
        range(1, 34), [(np.uint8(255), 127, 129540), (np.int8(-128), -128, 65536)]
    ):
        arguments = {"weight": np.full((columns, 4, 1, 1), w, np.int8), "input_quant": Quant(1, 0, x.dtype)}
        assert (
            remote.result(LinearCase(remote.target, "nhwc", np.full((rows, 1, 1, 4), x), arguments)) == answer
        ).all()
