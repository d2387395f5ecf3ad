"""python -m benchmarks.gpu: all that needs a GPU, within eight minutes and in one report."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click

_KERNEL_TESTS = "tests/test_cuda_kernels.py"
_TESTS = [
    "tests/test_cuda_device.py",
    "tests/test_cuda_streams.py",
    "tests/test_cuda_runtime.py",
    "tests/test_cuda_fuse.py",
    _KERNEL_TESTS,
]
_SANITIZED = "views or known_answers or padded_channels or marching or more_scales or outside_the_matrix"


class Stage(NamedTuple):
    title: str
    seconds: int  # at most, on a GPU
    command: list[str]


def _stages(rehearse: bool) -> list[Stage]:
    def module(name: str) -> list[str]:
        name = f"benchmarks.gpu.{name}"
        return [sys.executable, "-m", *(["harness.stand_in", name, "--rehearse"] if rehearse else [name])]

    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    every_row = [] if rehearse else ["--gpu", "-m", "not slow"]
    # cuda-bindings asks the driver for newer entry points, and the sanitizer would count each refusal.
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    sanitized = [*pytest, _KERNEL_TESTS, "-k", _SANITIZED]
    workers = str(min(12, os.cpu_count() or 1))
    return [
        Stage("Tests", 120, [*pytest, "-n", workers, *every_row, *_TESTS]),
        Stage("Race", 100, module("race")),
        Stage("Expressions", 50, module("expressions")),
        Stage("Tiles", 80, module("tiles")),
        Stage("Host", 25, ["env", "STAND_IN_IS_IDLE=1", *module("host")] if rehearse else module("host")),
        Stage("Machine code", 25, module("sass")),
        Stage("Sanitizer", 70, sanitized if rehearse else [*sanitizer, *sanitized, "--gpu"]),
    ]


def run_stage(stage: Stage, seconds: float | None) -> tuple[str, str]:
    """Its outcome, and what it printed until then."""
    path = os.pathsep.join(filter(None, ["tests", os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    environment.setdefault("KGEN_CACHE_DIR", str(Path(".cache").absolute()))  # which the tests use too
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                stage.command, stdout=output, stderr=subprocess.STDOUT, env=environment, process_group=0
            )
        except OSError as error:
            return "did not start", str(error)
        try:
            outcome = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return outcome, output.read()


@click.command()
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), default="gpu-report.md", show_default=True
)
@click.option("--rehearse", is_flag=True, help="Runs on the tests' stand-in driver, with tiny arrays.")
@click.option("--only", multiple=True, help="The title of a stage to run. Repeatable.")
def main(report: Path, rehearse: bool, only: tuple[str, ...]) -> None:
    """Test, race and tune the CUDA kernels. A stage that fails does not stop the others."""
    note = "A rehearsal on the stand-in driver. Only the host's times and the machine code mean anything.\n\n"
    text, spare, all_passed = "# GPU report\n\n" + note * rehearse, 0.0, True
    for stage in _stages(rehearse):
        if only and stage.title not in only:
            continue
        start = time.monotonic()
        outcome, printed = run_stage(stage, None if rehearse else stage.seconds + spare)
        taken = time.monotonic() - start
        spare, all_passed = max(0.0, spare + stage.seconds - taken), all_passed and outcome == "passed"
        section = f"## {stage.title}: {outcome} after {taken:.0f} s\n\n```\n{printed.strip()}\n```\n\n"
        click.echo(section, nl=False)
        report.write_text(text := text + section)
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
