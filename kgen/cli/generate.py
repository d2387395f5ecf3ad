"""`kgen generate`."""

from collections import Counter
from pathlib import Path

import click

from kgen.cli.options import TARGET, matrix_option
from kgen.codegen.matrix import read_matrix
from kgen.codegen.render import render_folder
from kgen.codegen.writer import apply_changes, plan_changes, symbol_changes, written_before
from kgen.paths import DEFAULT_MATRIX, GENERATED, IN_CHECKOUT


@click.command()
@matrix_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write. Default: generated/.",
)
@click.option(
    "--target",
    "targets",
    type=TARGET,
    multiple=True,
    help="Generate for this target, and those of the matrix that the folder has already. Repeatable.",
)
@click.option("--check", is_flag=True, help="Write nothing; fail if a file is changed, missing or orphaned.")
@click.option("--diff", is_flag=True, help="Write nothing; print what would change.")
def generate(matrix: Path, out: Path | None, targets: tuple[str, ...], check: bool, diff: bool) -> None:
    """Expand a matrix into C files, a header and a dispatch table."""
    if out is None:
        out = GENERATED if IN_CHECKOUT and matrix == DEFAULT_MATRIX else Path("generated")
        if matrix != DEFAULT_MATRIX and out.resolve() == GENERATED:
            raise click.UsageError("generated/ here is kgen's own; give --out for another matrix")
    parsed = read_matrix(matrix)
    present = {name.partition("/")[0] for name in written_before(out)}
    specs = parsed.expand(sorted({*targets, *present.intersection(parsed.targets)}) if targets else ())
    changes = plan_changes(out, render_folder(specs))

    if diff:
        click.echo("".join(line for change in changes for line in change.diff()), nl=False)
        for heading, symbols in zip(("added", "removed"), symbol_changes(changes), strict=True):
            click.echo(f"Symbols {heading}: {len(symbols)}" + "".join(f"\n  {symbol}" for symbol in symbols))
    if check and changes:
        listed = "".join(f"\n  {change.kind}: {change.name}" for change in changes)
        raise click.ClickException(f"{out} is out of date; run `kgen generate`{listed}")
    if check:
        click.echo(f"{out} is up to date.")
    if not (check or diff):
        apply_changes(out, changes)
        counts = Counter(change.kind for change in changes)
        click.echo(
            f"{out}: {len(specs)} rows, {len({spec.symbol for spec in specs})} kernels; "
            f"files: {counts['missing']} added, {counts['changed']} changed, {counts['orphaned']} removed."
        )
