"""`kgen export`, and what other commands do with a model."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from kgen.cli.options import TARGET, force_option
from kgen.codegen.manifest import Manifest, Source
from kgen.codegen.ownership import objection
from kgen.codegen.writer import apply_changes, plan_changes
from kgen.errors import ModelError
from kgen.model.file import reader
from kgen.model.lowered import LoweredModel, Shapes
from kgen.model.model import load, report
from kgen.model.program import Program
from kgen.model.refusals import quoted
from kgen.ops.types import Array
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


def _assignments(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    if wrong := [text for text in given if not re.fullmatch(r".+=-?[0-9]{1,18}", text)]:
        raise click.BadParameter(f"got {wrong[0]!r}; give NAME=N, with a whole number")
    return {name: int(number) for name, _, number in (text.rpartition("=") for text in given)}


def size_options[T: Callable[..., None]](command: T) -> T:
    assignment: dict[str, Any] = {"metavar": "NAME=N", "multiple": True, "callback": _assignments}
    command = click.option(
        "--value", "values", help="Fixes an input that decides a shape or a branch. Repeatable.", **assignment
    )(command)
    return click.option("--size", "sizes", help="Fixes a free size. Repeatable.", **assignment)(command)


def _inputs_of(
    lowered: LoweredModel, sizes: dict[str, int], values: dict[str, int]
) -> tuple[Shapes, list[Array | None]]:
    """The shapes of its inputs, and the arrays of those that `values` names."""
    inputs, free = lowered.file.inputs, lowered.sample_sizes()
    for option, given, known in (
        ("--size", sizes, list(free)),
        ("--value", values, [x.name for x in inputs]),
    ):
        if unknown := given.keys() - set(known):
            names = ", ".join(map(quoted, known)) or "none"
            raise click.UsageError(f"{option}: the model has no {unknown.pop()!r}; it has {names}")
    if min(sizes.values(), default=1) < 1 or any(x.shape is None for x in inputs):
        raise click.UsageError("each size must be at least 1, and the file must state the axes of each input")
    shapes = lowered.sample_shapes(sizes)
    return shapes, [
        np.broadcast_to(np.array(values[x.name], x.dtype), shape) if x.name in values else None
        for x, shape in zip(inputs, shapes, strict=True)
    ]


def program_of(lowered: LoweredModel, sizes: dict[str, int], values: dict[str, int]) -> Program:
    shapes, arrays = _inputs_of(lowered, sizes, values)
    try:
        return lowered.program(shapes, arrays)
    except ModelError:
        if unknown := [lowered.file.inputs[at].name for at in lowered.read_inputs if arrays[at] is None]:
            raise click.UsageError(
                f"the input {quoted(unknown[0])} decides what runs; fix it with --value"
            ) from None
        raise


def layer_table(
    path: Path, target: str | None, profile: bool, sizes: dict[str, int], values: dict[str, int]
) -> tuple[list[list[str]], int]:
    """Also how many layers have quantized weights, and run on floats."""
    program = program_of(lowered := lowered_model(path, choose_target(target)), sizes, values)
    layers = report(program)
    if profile:
        rng, feeds = np.random.default_rng(0), dict[str, Any]()
        for x, shape, array in zip(lowered.file.inputs, *_inputs_of(lowered, sizes, values), strict=True):
            # Zeros are in range as indices.
            feeds[x.name] = (
                (rng.normal(size=shape) * (x.dtype.kind == "f")).astype(x.dtype) if array is None else array
            )
        layers = load(path, target=target).profile(feeds)
    # A name is the file's text, which could hold a terminal's control codes.
    table = [[layer.operator, repr(layer.name)[1:-1], layer.output, layer.symbol] for layer in layers]
    table.insert(0, ["operator", "node", "output", "symbol"])
    if profile:
        times = [layer.microseconds or 0 for layer in layers]
        table.append(["total", "", "", ""])
        for line, cell in zip(table, ["µs", *(f"{time:.1f}" for time in [*times, sum(times)])], strict=True):
            line.append(cell.rjust(9))
    return table, sum(step.layer.is_dequantized for step in program.blueprint.steps if step.layer)


def _sizes_to_export(lowered: LoweredModel, sizes: dict[str, int], batch: int | None) -> dict[str, int]:
    """Only a batch has a default."""
    samples = lowered.sample_sizes()
    batches = {name: batch or 1 for name, size in samples.items() if size == 1}
    first_size = next(iter((lowered.file.inputs and lowered.file.inputs[0].shape) or ()), 1)
    if batch and not batches and batch != first_size:
        raise click.UsageError(f"{lowered.file.path} has a fixed batch of {first_size}")
    if missing := [name for name in samples if name not in batches | sizes]:
        raise click.UsageError(f"fix each free size with --size NAME=N: {', '.join(map(quoted, missing))}")
    return batches | sizes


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
@size_options
@force_option
def export(
    model: Path,
    out: Path,
    target: str | None,
    name: str,
    batch: int | None,
    sizes: dict[str, int],
    values: dict[str, int],
    force: bool,
) -> None:
    """Write an ONNX model as a C library."""
    if out.resolve() == GENERATED:
        raise click.UsageError("generated/ here is kgen's own; give another --out")
    lowered = lowered_model(model, target := choose_target(target))
    sizes = _sizes_to_export(lowered, sizes, batch)
    program, (_, arrays) = program_of(lowered, sizes, values), _inputs_of(lowered, sizes, values)
    fixed = {index: array for index, array in enumerate(arrays) if array is not None}
    from kgen.model.export import export as render

    source, before = Source.of_model(model, name), Manifest.read(out)
    changes = plan_changes(out, before, source, render(program, target, name, fixed))
    if not force and (problem := objection(out, before, source, changes)):
        raise click.ClickException(problem)
    apply_changes(out, changes, click.echo)
    symbols = [spec.symbol for spec in program.specs]
    click.echo(f"{out}: {len(symbols)} calls of {len(set(symbols))} kernels for {target}.")
