"""`kgen verify`."""

import sys

import click

from kgen.cli.options import TARGET, family_option
from kgen.families import family_named, needed_by_ops
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.cpu.kernels import load_kernels
from kgen.runtime.table import rows_for
from kgen.targets import CUDA


@click.command()
@family_option
@click.option("--target", type=TARGET, help="Default: the target that ops use on this machine.")
@click.option("--cases", "count", type=click.IntRange(1), default=8, show_default=True, help="Cases a row.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def verify(family: str | None, target: str | None, count: int, seed: int) -> None:
    """Run this machine's kernels against the NumPy reference."""
    from kgen.verify import cases  # slow to import, so the other commands go without

    target = choose_target(target)
    rows = [row for row in rows_for(target) if family in (None, row.spec.family)]
    if not rows:
        raise click.ClickException(family_named(family).absence(target))
    failures = []
    if target != CUDA:  # whose kernels NVRTC compiles
        load_kernels(needed_by_ops(row.spec for row in rows))
    with click.progressbar(rows, label=f"Verifying {target}", file=sys.stderr) as progress:
        for row in progress:
            for case in cases(row.spec, count, seed):
                if wrong := case.count_wrong(case.computed()):
                    failures.append(f"{row.symbol}: {wrong} wrong outputs for {case}")
    if failures:
        raise click.ClickException(
            "\n".join([f"{len(failures)} cases differ from the reference:", *failures])
        )
    click.echo(f"{target}: {len(rows)} rows, {len(rows) * count} cases, all agree with the reference.")
