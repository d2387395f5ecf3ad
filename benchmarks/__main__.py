"""python -m benchmarks [SUITE]... [--target T] [--threads N] [--seed S]"""

import random

import click

from benchmarks import conv, conversions, depthwise, latency, matmul
from benchmarks.race import Setting
from kgen.cli.options import TARGET
from kgen.runtime.cpu import choose_target

SUITES = {
    "conv": conv.main,
    "float-conv": conv.floats,
    "depthwise": depthwise.main,
    "matmul": matmul.unpacked,
    "linear": matmul.packed,
    "linear-16": matmul.halves,
    "linear-int8": matmul.quantized,
    "casts": conversions.casts,
    "quantize": conversions.quantization,
    "relayout": conversions.layouts,
    "latency": latency.main,
}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "--target", type=TARGET, help="Default: the best. With avx2, the peers are held to AVX2 as well."
)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--seed", type=int, help="Draws the fresh shapes. Default: a new one each run.")
def main(suites: tuple[str, ...], target: str | None, threads: int, seed: int | None) -> None:
    """Time kgen beside its peers."""
    for suite in suites or SUITES:
        SUITES[suite](
            Setting(choose_target(target), threads), random.randrange(10_000) if seed is None else seed
        )


if __name__ == "__main__":
    main()
