"""`kgen build` and `kgen cache`."""

import sys
from pathlib import Path

import click

from kgen.cli.model import MODEL, program_of
from kgen.cli.options import TARGET, matrix_option
from kgen.codegen.matrix import read_matrix
from kgen.codegen.render import render_standalone
from kgen.families.companions import with_companions
from kgen.paths import DEFAULT_MATRIX
from kgen.runtime.cache import cache_folder, cache_root
from kgen.runtime.compiler import find_compiler
from kgen.runtime.cpu import choose_target, host
from kgen.runtime.libraries import BUILT, build_ahead, files_of_cache, note_built_target, open_built_folder
from kgen.runtime.threads import get_num_threads, pool_source
from kgen.runtime.workers import side_by_side
from kgen.targets import TARGETS


def _can_build(name: str) -> bool:
    return name in TARGETS and TARGETS[name].builds_on(host().machine)


@click.command()
@matrix_option
@click.option("--model", type=MODEL, help="Build the kernels of this ONNX model instead.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The folder. Default: the cache."
)
@click.option(
    "--target",
    "targets",
    type=TARGET,
    multiple=True,
    help="Repeatable. Default: those that your matrix names for this architecture, or else the best.",
)
@click.option("--jobs", "-j", type=click.IntRange(1), help="Compilers at a time. Default: the thread count.")
def build(
    matrix: Path, model: Path | None, out: Path | None, targets: tuple[str, ...], jobs: int | None
) -> None:
    """Compile a matrix ahead of time, for machines with no compiler."""
    parsed = read_matrix(matrix)
    named = parsed.targets if parsed.names_targets and matrix != DEFAULT_MATRIX else ()
    targets = targets or tuple(filter(_can_build, named)) or named or (choose_target(),)
    for target in targets:
        if not _can_build(target):
            raise click.ClickException(
                f"{target} cannot be built here; give a CPU target for {host().machine}"
            )
    if model:
        specs = with_companions(step.spec for target in targets for step in program_of(model, target).steps)
    else:
        specs = with_companions(parsed.expand(targets))
    find_compiler()
    root = out or cache_root()
    folder = open_built_folder(root)

    texts = [(render_standalone(spec), TARGETS[spec.target].flags_on(host().machine)) for spec in specs]
    with click.progressbar(length=1 + len(texts), label="Compiling", file=sys.stderr) as progress:

        def build_one(text: tuple[str, tuple[str, ...]]) -> None:
            build_ahead(*text, folder)
            progress.update(1)

        side_by_side(build_one, [pool_source(), *texts], jobs or get_num_threads())
    for target in targets:
        note_built_target(target, folder)
    click.echo(
        f"{root}: {len(specs)} kernels for {', '.join(targets)}. KGEN_CACHE_DIR set to it serves them."
    )


def describe_folder(folder: Path) -> str:
    libraries = [*folder.glob("*.so"), *folder.glob("*.cubin")]
    megabytes = sum(library.stat().st_size for library in libraries) / 1e6
    return f"{folder} ({len(libraries)} libraries, {megabytes:.1f} MB)"


@click.command()
@click.option("--clear", is_flag=True, help="Remove the compiled kernels, also those from `kgen build`.")
def cache(clear: bool) -> None:
    """Show or clear the cache."""
    for path in files_of_cache() if clear else ():
        path.unlink(missing_ok=True)
        click.echo(f"removed {path}")
    click.echo(f"compiled on use  {describe_folder(cache_folder())}")
    click.echo(f"built ahead      {describe_folder(cache_root() / BUILT)}")
