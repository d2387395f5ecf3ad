"""python -m benchmarks [SUITE]... [--target T] [--threads N] [--seed S]"""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks import (
    attention,
    conv,
    conversions,
    depthwise,
    dynamic,
    expressions,
    latency,
    matmul,
    scaling,
    unusual,
)
from benchmarks.race import Setting
from kgen.cli.options import TARGET
from kgen.runtime.cpu.host import choose_target

SUITES: dict[str, Callable[[Setting, int], None]] = {
    "conv": conv.main,
    "choice": conv.choice,
    "float-conv": conv.floats,
    "depthwise": depthwise.main,
    "matmul": matmul.unpacked,
    "linear": matmul.packed,
    "linear-16": matmul.halves,
    "linear-int8": matmul.quantized,
    "linear-dynamic": dynamic.main,
    "attention": attention.main,
    "expressions": expressions.main,
    "casts": conversions.casts,
    "quantize": conversions.quantization,
    "relayout": conversions.layouts,
    "unusual": unusual.main,
    "scaling": scaling.main,
    "latency": latency.main,
}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "--target",
    type=TARGET,
    help="Default: the best. With avx2 or avxvnni, the peers are held to that as well.",
)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--seed", type=int, help="Draws the fresh shapes. Default: a new one each run.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draws the conv suite there.")
def main(
    suites: tuple[str, ...], target: str | None, threads: int, seed: int | None, chart: Path | None
) -> None:
    """Time kgen beside its peers."""
    for suite in suites or SUITES:
        (SUITES | {"conv": partial(conv.main, chart=chart)})[suite](
            Setting(choose_target(target), threads), random.randrange(10_000) if seed is None else seed
        )


if __name__ == "__main__":
    main()
