"""`kgen generate`."""

import shlex
from collections import Counter
from pathlib import Path

import click

from kgen.cli.options import TARGET, force_option, matrix_option
from kgen.codegen.manifest import DEFAULT_SOURCE, Manifest, Source
from kgen.codegen.matrix import read_matrix
from kgen.codegen.ownership import objection
from kgen.codegen.render import render_folder
from kgen.codegen.writer import apply_changes, plan_changes, symbol_changes
from kgen.paths import DEFAULT_MATRIX, GENERATED, IN_CHECKOUT


def _command(matrix: Path, out: Path | None, targets: tuple[str, ...]) -> str:
    """The user's own, for a message."""
    words = ["kgen", "generate"]
    words += ["--matrix", str(matrix)] if matrix != DEFAULT_MATRIX else []
    words += ["--out", str(out)] if out else []
    return shlex.join([*words, *(word for target in targets for word in ("--target", target))])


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
@force_option
def generate(
    matrix: Path, out: Path | None, targets: tuple[str, ...], check: bool, diff: bool, force: bool
) -> None:
    """Expand a matrix into C files, a header and a dispatch table."""
    command, source = _command(matrix, out, targets), Source.of_matrix(matrix)
    if out is None:
        out = GENERATED if IN_CHECKOUT and matrix == DEFAULT_MATRIX else Path("generated")
        if matrix != DEFAULT_MATRIX and out.resolve() == GENERATED:
            raise click.UsageError("generated/ here is kgen's own; give --out for another matrix")
    parsed, before = read_matrix(matrix), Manifest.read(out)
    present = {name.partition("/")[0] for name in before.names}
    specs = parsed.expand(sorted({*targets, *present.intersection(parsed.targets)}) if targets else ())
    files = render_folder(specs, with_runtime=source.description == DEFAULT_SOURCE)
    changes = plan_changes(out, before, source, files)
    problem = None if force else objection(out, before, source, changes)

    if diff:
        click.echo("".join(line for change in changes for line in change.diff()), nl=False)
        for heading, symbols in zip(("added", "removed"), symbol_changes(changes), strict=True):
            click.echo(f"Symbols {heading}: {len(symbols)}" + "".join(f"\n  {symbol}" for symbol in symbols))
    if check and changes:
        listed = "".join(f"\n  {change.kind}: {change.name}" for change in changes)
        raise click.ClickException(problem or f"{out} is out of date; run `{command}`{listed}")
    if check:
        click.echo(f"{out} is up to date.")
    if not (check or diff):
        if problem:
            raise click.ClickException(problem)
        apply_changes(out, changes, click.echo)
        counts = Counter(change.kind for change in changes)
        click.echo(
            f"{out}: {len(specs)} rows, {len({spec.symbol for spec in specs})} kernels; "
            f"files: {counts['missing']} added, {counts['changed']} changed, {counts['orphaned']} removed."
        )
