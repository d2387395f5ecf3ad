"""`kgen export`, and what other commands do with a model."""

from pathlib import Path

import click
import numpy as np

from kgen.cli.options import TARGET, force_option
from kgen.codegen.manifest import Manifest, Source
from kgen.codegen.ownership import objection
from kgen.codegen.writer import apply_changes, plan_changes
from kgen.model.file import reader
from kgen.model.lowered import LoweredModel
from kgen.model.model import load, report
from kgen.model.program import Program
from kgen.paths import GENERATED
from kgen.runtime.cpu.host import choose_target, host
from kgen.targets import CUDA, TARGETS

MODEL = click.Path(exists=True, dir_okay=False, path_type=Path)


def lowered_model(path: Path, target: str) -> LoweredModel:
    """For any CPU target, whether or not this machine runs it."""
    if target == CUDA:
        raise click.UsageError("models run on CPUs; give another --target")
    return LoweredModel(
        reader().read_file(path), target, None if target in host().targets else TARGETS[target].machine
    )


def program_of(path: Path, target: str, batch: int | None = None) -> Program:
    lowered = lowered_model(path, target)
    if batch and not lowered.file.has_free_batch and batch != lowered.first_batch:
        raise click.UsageError(f"{path} has a fixed batch of {lowered.first_batch}")
    lowered.settle_kernels()  # so that it has the very kernels of kgen.load
    return lowered.program(batch or lowered.first_batch)


def layer_table(path: Path, target: str | None, profile: bool) -> list[list[str]]:
    if profile:
        model = load(path, target=target)
        x = np.random.default_rng(0).normal(size=[size or 1 for size in model.input_shape])
        layers = model.profile(x.astype(np.float32).astype(model.input_dtype))
    else:
        layers = report(program_of(path, choose_target(target)))
    # A name is the file's text, which could hold a terminal's control codes.
    table = [[layer.operator, repr(layer.name)[1:-1], layer.output, layer.symbol] for layer in layers]
    table.insert(0, ["operator", "node", "output", "symbol"])
    if profile:
        times = [layer.microseconds or 0 for layer in layers]
        table.append(["total", "", "", ""])
        for line, cell in zip(table, ["µs", *(f"{time:.1f}" for time in [*times, sum(times)])], strict=True):
            line.append(cell.rjust(9))
    return table


@click.command()
@click.argument("model", type=MODEL)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="The folder to write."
)
@click.option("--target", type=TARGET, help="Any CPU target. Default: this machine's best.")
@click.option(
    "--name", default="model", show_default=True, help="Of the library, and the prefix of its functions."
)
@click.option("--batch", type=click.IntRange(1), help="For a model whose batch is free. Default: 1.")
@force_option
def export(model: Path, out: Path, target: str | None, name: str, batch: int | None, force: bool) -> None:
    """Write an ONNX model as a C library."""
    if out.resolve() == GENERATED:
        raise click.UsageError("generated/ here is kgen's own; give another --out")
    program = program_of(model, target := choose_target(target), batch)
    from kgen.model.export import export as render

    source, before = Source.of_model(model, name), Manifest.read(out)
    changes = plan_changes(out, before, source, render(program, target, name))
    if not force and (problem := objection(out, before, source, changes)):
        raise click.ClickException(problem)
    apply_changes(out, changes, click.echo)
    kernels = {step.call.spec.symbol for step in program.steps}
    click.echo(f"{out}: {len(program.steps)} calls of {len(kernels)} kernels for {target}.")
