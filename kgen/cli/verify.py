"""`kgen verify`."""

import sys
from pathlib import Path

import click

from kgen.cli.options import TARGET, family_option, matrix_option
from kgen.codegen.matrix import read_matrix
from kgen.families import family_named, needed_by_ops
from kgen.runtime.cpu.host import choose_target, host
from kgen.runtime.cpu.kernels import load_kernels
from kgen.targets import CUDA


@click.command()
@matrix_option
@family_option
@click.option("--target", type=TARGET, help="Default: the target that ops use on this machine.")
@click.option("--cases", "count", type=click.IntRange(1), default=8, show_default=True, help="Cases a row.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def verify(matrix: Path, family: str | None, target: str | None, count: int, seed: int) -> None:
    """Run a matrix's kernels on this machine, against the NumPy reference."""
    from kgen.verify import cases  # slow to import, so the other commands go without

    target = choose_target(target)
    if family and not family_named(family).runs_on(target):
        raise click.ClickException(family_named(family).absence(target))
    rows = [spec for spec in read_matrix(matrix).expand([target]) if family in (None, spec.family)]
    if lacking := [spec for spec in rows if not host().has_features(spec)]:
        click.echo(f"Left out: {len(lacking)} rows that need {', '.join(lacking[0].features)}.", err=True)
        rows = [spec for spec in rows if spec not in lacking]
    if not rows:
        raise click.ClickException(f"{matrix} has no {family} kernel for {target}")
    failures = []
    if target != CUDA:  # whose kernels NVRTC compiles
        load_kernels(needed_by_ops(rows))
    with click.progressbar(rows, label=f"Verifying {target}", file=sys.stderr) as progress:
        for spec in progress:
            for case in cases(spec, count, seed):
                if wrong := case.count_wrong(case.computed()):
                    failures.append(f"{spec.symbol}: {wrong} wrong outputs for {case}")
    if failures:
        raise click.ClickException(
            "\n".join([f"{len(failures)} cases differ from the reference:", *failures])
        )
    click.echo(f"{target}: {len(rows)} rows, {len(rows) * count} cases, all agree with the reference.")
