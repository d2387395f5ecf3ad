"""`kgen verify`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import click

from kgen.cli.options import TARGET, family_option
from kgen.families import family_named
from kgen.runtime.cpu import choose_target
from kgen.runtime.loader import kernel
from kgen.runtime.table import rows_for
from kgen.runtime.threads import get_num_threads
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
    with ThreadPoolExecutor(get_num_threads()) as builders:
        symbols = dict.fromkeys(row.symbol for row in rows if target != CUDA)
        builds = {symbol: builders.submit(kernel, symbol) for symbol in symbols}
        with click.progressbar(rows, label=f"Verifying {target}", file=sys.stderr) as progress:
            for row in progress:
                if row.symbol in builds:
                    builds[row.symbol].result()
                for case in cases(row.spec, count, seed):
                    if wrong := case.count_wrong(case.computed()):
                        failures.append(f"{row.symbol}: {wrong} wrong outputs for {case}")
    if failures:
        raise click.ClickException(
            "\n".join([f"{len(failures)} cases differ from the reference:", *failures])
        )
    click.echo(f"{target}: {len(rows)} rows, {len(rows) * count} cases, all agree with the reference.")
