"""`kgen list`, `kgen show` and `kgen info`."""

from itertools import groupby
from pathlib import Path

import click

from kgen.cli.build import describe_folder
from kgen.cli.model import MODEL, layer_table, size_options
from kgen.cli.options import TARGET, family_option
from kgen.errors import BuildError
from kgen.runtime.cache import cache_folder
from kgen.runtime.cpu.host import choose_target, host, require_runnable
from kgen.runtime.cpu.libraries import compiler_for
from kgen.runtime.cuda.nvrtc import compile_cuda
from kgen.runtime.sources import source_of
from kgen.runtime.table import all_rows, rows_for, spec_named
from kgen.runtime.threads import get_num_threads
from kgen.targets import CUDA, TARGETS


def _cell(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _print_table(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@click.command("list")
@family_option
@click.option("--target", type=TARGET, help="The rows on this target. Default: all of the dispatch table.")
@click.option("--model", type=MODEL, help="List this ONNX model's layers and their kernels instead.")
@click.option("--profile", is_flag=True, help="With --model: run it, and show each layer's time.")
@size_options
def list_rows(
    family: str | None,
    target: str | None,
    model: Path | None,
    profile: bool,
    sizes: dict[str, int],
    values: dict[str, int],
) -> None:
    """List the dispatch rows and their symbols, or a model's layers."""
    if model:
        table, dequantized = layer_table(model, target, profile, sizes, values)
        _print_table(table)
        if dequantized:
            click.echo(f"Quantized layers that run in float32: {dequantized}")
        return
    if profile or sizes or values:
        raise click.UsageError("--profile, --size and --value need --model")
    rows = [row for row in (rows_for(target) if target else all_rows()) if family in (None, row.spec.family)]
    for name, group in groupby(rows, key=lambda row: row.spec.family):
        members = list(group)
        table = [["family", *members[0].spec.parameters, "symbol"]]
        table += [[name, *map(_cell, row.spec.parameters.values()), row.symbol] for row in members]
        _print_table(table)


@click.command()
@click.argument("symbol")
@click.option("--asm", is_flag=True, help="Print the assembly that the compiler makes of it; for CUDA, PTX.")
def show(symbol: str, asm: bool) -> None:
    """Print a kernel as one C file, with its headers pasted in."""
    spec = spec_named(symbol)
    text = source_of(spec)
    if asm and spec.target == CUDA:
        text = compile_cuda(text, "sm_90", "PTX").rstrip(b"\0").decode()
    elif asm:
        target = TARGETS[spec.target]
        flags = target.flags_on(host().machine)
        try:
            text = compiler_for(flags).assemble(text, flags)
        except BuildError as error:
            if target.builds_on(host().machine):
                raise
            raise BuildError(
                f"{target.name} needs CC set to a compiler for {target.machine}; {error}"
            ) from None
    click.echo(text, nl=False)


@click.command()
def info() -> None:
    """Show the CPU, the target, the compiler and the cache."""
    target = choose_target()
    if target != CUDA:
        require_runnable(target)
    try:
        compiler = compiler_for(() if target == CUDA else TARGETS[target].flags_on(host().machine))
        compiler_line = f"{' '.join(compiler.command)} ({compiler.version.partition(chr(10))[0]})"
    except BuildError as error:
        compiler_line = str(error)
    click.echo(f"CPU       {host().machine} {' '.join(sorted(host().features))}")
    click.echo(f"target    {target} (runs {', '.join(host().targets)})")
    click.echo(f"threads   {get_num_threads()}")
    click.echo(f"compiler  {compiler_line}")
    click.echo(f"cache     {describe_folder(cache_folder())}")
