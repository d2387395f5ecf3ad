"""Legal shapes far from the usual ones, in float32, against the better of PyTorch and NumPy."""

import random
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

import kgen
from benchmarks.peers.torch import import_torch
from benchmarks.race import Entry, Setting
from benchmarks.report import compare
from kgen.ops.types import Array
from kgen.reference.layer import conv2d

Shape = tuple[int, ...]


def _sides(shape: Shape) -> str:
    return "×".join(map(str, shape))


def _normal(*shapes: Shape) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


class Case:
    """The tests hold kgen to its bounds. Here a thousandth tells a right answer from a wrong one."""

    def expected(self) -> Array:
        raise NotImplementedError

    def share_wrong(self, result: Array, exact: bool) -> float:
        expected = self.expected()
        return float(np.mean(np.abs(result - expected) > np.abs(expected).max() / 1000))


@dataclass(frozen=True)
class Convolution(Case):
    """Its padding keeps the image's size. All get NHWC, and PyTorch may also have NCHW."""

    images: Shape
    outputs: int
    filter: int
    dilation: int = 1

    def __str__(self) -> str:
        return f"{self.filter}×{self.filter} d{self.dilation}, {_sides(self.images)}→{self.outputs}"

    @cached_property
    def operands(self) -> list[Array]:
        return _normal(self.images, (self.outputs, self.images[3], self.filter, self.filter))

    @property
    def window(self) -> dict[str, Any]:
        return {"dilation": self.dilation, "padding": self.filter // 2 * self.dilation}

    def expected(self) -> Array:
        return conv2d(self.operands[0], self.operands[1], **self.window)

    def kgen(self) -> Entry:
        run = partial(kgen.Conv2d(self.operands[1], **self.window), self.operands[0])
        return Entry(run, run)

    def numpy(self) -> None:
        return None

    def torch(self, torch: Any, in_its_order: bool) -> Entry:
        order = torch.contiguous_format if in_its_order else torch.channels_last
        x, weight = torch.from_numpy(self.operands[0]).permute(0, 3, 1, 2), torch.from_numpy(self.operands[1])
        x, weight = (each.contiguous(memory_format=order) for each in (x, weight))
        run = partial(torch.conv2d, x, weight, **self.window)
        return Entry(run, lambda: run().permute(0, 2, 3, 1).numpy())


@dataclass(frozen=True)
class Product(Case):
    a: Shape
    b: Shape
    step: int = 1  # both operands are every so many rows and columns of larger ones

    def __str__(self) -> str:
        return f"{_sides(self.a)} by {_sides(self.b)}" + (f", every {self.step}" if self.step > 1 else "")

    @cached_property
    def operands(self) -> list[Array]:
        if self.step == 1:
            return _normal(self.a, self.b)
        larger = [(*shape[:-2], *(self.step * side for side in shape[-2:])) for shape in (self.a, self.b)]
        return [each[..., :: self.step, :: self.step] for each in _normal(*larger)]

    def expected(self) -> Array:
        return np.asarray(np.matmul(*self.operands, dtype=np.float64))

    def kgen(self) -> Entry:
        run = partial(kgen.matmul, *self.operands)
        return Entry(run, run)

    def numpy(self) -> Entry:
        run = partial(np.matmul, *self.operands)
        return Entry(run, run)

    def torch(self, torch: Any, in_its_order: bool) -> Entry | None:
        run = partial(torch.matmul, *map(torch.from_numpy, self.operands))
        return None if in_its_order else Entry(run, lambda: run().numpy())


@dataclass(frozen=True)
class Relayout(Case):
    images: Shape

    def __str__(self) -> str:
        return f"NHWC to NCHW, {_sides(self.images)}"

    def expected(self) -> Array:
        return _normal(self.images)[0].transpose(0, 3, 1, 2)

    def kgen(self) -> Entry:
        run = partial(kgen.relayout, *_normal(self.images), "nhwc", "nchw")
        return Entry(run, run)

    def numpy(self) -> Entry:
        run = self.expected().copy
        return Entry(run, run)

    def torch(self, torch: Any, in_its_order: bool) -> Entry | None:
        run = partial(torch.from_numpy(self.expected()).clone, memory_format=torch.contiguous_format)
        return None if in_its_order else Entry(run, lambda: run().numpy())


AnyCase = Convolution | Product | Relayout

LISTED: list[AnyCase] = [
    Convolution((1, 33, 33, 256), 256, 3, dilation=36),
    Convolution((1, 33, 33, 256), 256, 3, dilation=12),
    Convolution((1, 1, 8000, 64), 64, 3),
    Convolution((2048, 1, 1, 64), 64, 3),
    Convolution((1, 128, 128, 64), 1, 1),
    Product((20000, 2, 2), (20000, 2, 2)),
    Product((20000, 4, 4), (20000, 4, 1)),
    Product((20000, 1, 3), (20000, 3, 1)),
    Product((200000,), (200000, 3)),
    Product((8, 8), (8, 8), step=2),
    Relayout((50000, 1, 1, 8)),
]


def _draw(rng: random.Random) -> tuple[AnyCase, int]:
    """A case, and its multiplications or its elements."""

    def size(most: int) -> int:
        return rng.choice([1, rng.randint(2, 5), rng.randint(6, 40), rng.randint(41, most)])

    images = (size(5000), size(5000), size(5000), size(1000))
    kind = rng.choice([Convolution, Convolution, Product, Product, Relayout])
    if kind is Relayout:
        return Relayout(images), 10 * prod(images)
    if kind is Convolution:
        outputs, taps = size(500), rng.choice([1, 3, 3, 5, 9])
        case = Convolution(
            images, outputs, taps, rng.choice([1, 1, 2, rng.randint(3, 40)]) if taps > 1 else 1
        )
        return case, prod(images) * outputs * taps**2
    batch, rows, depth, columns = size(20000), size(100000), size(100000), size(100000)
    b = (depth, columns) if rng.random() < 0.3 else (batch, depth, columns)
    return Product((batch, rows, depth), b), batch * rows * depth * columns


def fresh_cases(seed: int, count: int = 30) -> list[AnyCase]:
    rng, cases = random.Random(seed), list[AnyCase]()
    while len(cases) < count:
        case, work = _draw(rng)
        if 3e4 < work < 3e7:
            cases.append(case)
    return cases


def _kgen(case: AnyCase, setting: Setting) -> Entry:
    return case.kgen()


def _numpy(case: AnyCase, setting: Setting) -> Entry | None:
    return case.numpy()


def _torch(case: AnyCase, setting: Setting, in_its_order: bool = False) -> Entry | None:
    return case.torch(import_torch(setting), in_its_order)


def main(setting: Setting, seed: int) -> None:
    compare(
        {"Unusual shapes, listed": LISTED, f"Unusual shapes from seed {seed}": fresh_cases(seed)},
        _kgen,
        {"NumPy": _numpy, "PyTorch": _torch, "PyTorch, NCHW": partial(_torch, in_its_order=True)},
        setting,
    )
