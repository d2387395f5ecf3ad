"""`kgen build` and `kgen cache`."""

from pathlib import Path

import click

from kgen.cli.model import MODEL, lowered_model, program_of, size_options
from kgen.cli.options import TARGET, matrix_option
from kgen.codegen.files import PLANNER, TEAM
from kgen.codegen.matrix import read_matrix
from kgen.families import needed_by_ops
from kgen.paths import DEFAULT_MATRIX
from kgen.runtime.cache import cache_folder, cache_root, entries_in
from kgen.runtime.cpu.built import BuiltFolder
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.host import choose_target, host
from kgen.runtime.cpu.kernels import bundle_of
from kgen.runtime.cpu.libraries import Bundle, build_library, compiler_for, runtime_bundle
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
@size_options
def build(
    matrix: Path,
    model: Path | None,
    out: Path | None,
    targets: tuple[str, ...],
    jobs: int | None,
    sizes: dict[str, int],
    values: dict[str, int],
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
        specs = []
        for lowered in (lowered_model(model, target) for target in targets):
            specs += needed_by_ops([*lowered.first_specs, *program_of(lowered, sizes, values).specs])
    else:
        specs = needed_by_ops(parsed.expand(targets))
    find_compiler()
    root = out or cache_root()
    (folder := BuiltFolder.of_cache(root)).create()

    def add(bundles: list[Bundle]) -> None:
        if bundles:
            compiler = compiler_for(bundles[0].target_flags)
            library = build_library(bundles, compiler, jobs=jobs, shows_progress=True)
            folder.add(library, [bundle.key for bundle in bundles])

    add([runtime_bundle(PLANNER)])
    add([runtime_bundle(TEAM)])
    for target in targets:
        add([bundle_of(spec) for spec in specs if spec.target == target])
        folder.note_target(target)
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
    built = BuiltFolder.of_cache()
    for path in [*entries_in(cache_folder()), *built.files] if clear else ():
        path.unlink(missing_ok=True)
        click.echo(f"removed {path}")
    click.echo(f"compiled on use  {describe_folder(cache_folder())}")
    click.echo(f"built ahead      {describe_folder(built.path)}")
