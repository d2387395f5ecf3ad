"""python -m benchmarks.models MODEL.onnx...: whole models against their peers."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from os import environ
from pathlib import Path
from typing import Any

import click
import numpy as np

import kgen
from benchmarks.peers.openvino import openvino_request
from benchmarks.race import Entry, Outcome, Race, Setting
from kgen.cli.options import TARGET
from kgen.model.file import reader
from kgen.ops.types import Array
from kgen.runtime.cpu.host import choose_target

_LOAD = "import sys, time, kgen; start = time.time(); kgen.load(sys.argv[1]); print(time.time() - start)"


def _session(path: Path, threads: int, exact: bool = False, optimized: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


@dataclass(frozen=True)
class Network:
    path: Path
    examples: Path  # an .npz file with each input by its name, or an .npy file with a batch of the only one

    def feeds(self) -> list[dict[str, Array]]:
        """The first is timed."""
        if self.examples.suffix == ".npz":
            return [dict(np.load(self.examples))]
        (only,) = reader().read_file(self.path).inputs
        return [{only.name: photo[None]} for photo in np.load(self.examples)]

    def entry(self, run: Callable[[dict[str, Array]], Any]) -> Entry:
        """`run` gives all the outputs, of which the first is checked."""
        feeds = self.feeds()
        return Entry(partial(run, feeds[0]), lambda: np.concatenate([run(each)[0].ravel() for each in feeds]))

    def share_wrong(self, result: Array, exact: bool) -> float:
        """The relative L2 distance from ONNX Runtime with every optimization off."""
        plain = self.entry(_session(self.path, 1, optimized=False))
        assert plain.result
        expected = plain.result()
        return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def kgen_model(network: Network, setting: Setting, precision: Any = None) -> Entry:
    model = kgen.load(network.path, precision=precision)
    if len(model.outputs) > 1:
        return network.entry(lambda feeds: model(**feeds))
    return network.entry(lambda feeds: [model(**feeds)])


def ort_model(network: Network, setting: Setting, exact: bool) -> Entry:
    return network.entry(_session(network.path, setting.threads, exact))


def openvino_model(network: Network, setting: Setting, precision: str) -> Entry | None:
    if not (request := openvino_request(network.path, setting, precision)):
        return None
    return network.entry(lambda feeds: request.infer(feeds, share_inputs=True))


def _speed_up(outcomes: dict[str, Outcome], bfloat16: bool) -> float:
    """A right peer is at most twice as far off as kgen, ONNX Runtime's exact mode, or the type allows."""
    allowed = 2 * max(
        outcomes["kgen"].share_wrong, outcomes["ORT exact"].share_wrong, 0.05 if bfloat16 else 1e-4
    )
    peers = [outcome for name, outcome in outcomes.items() if not name.startswith("kgen")]
    return (
        min(peer.microseconds for peer in peers if peer.share_wrong <= allowed)
        / outcomes["kgen"].microseconds
    )


def _examples_of(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{path.stem}.*.npz"))


def _load_seconds(path: Path, target: str) -> list[float]:
    """In a new process, with the import of onnx: on an empty cache, then at best on a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        settings = environ | {"KGEN_CACHE_DIR": cache, "KGEN_TARGET": target}
        command = [sys.executable, "-c", _LOAD, str(path)]
        times = [
            float(subprocess.run(command, env=settings, capture_output=True, check=True).stdout)
            for _ in range(4)
        ]
    return [times[0], min(times[1:])]


def _mixed_batches(path: Path, photos: Path) -> float:
    """Batches from 1 to 32 from four threads: their time in a random order, over that in a sorted one."""
    kgen.set_num_threads(1)
    x, batches = np.resize(images := np.load(photos), (32, *images.shape[1:])), np.arange(1, 33).repeat(4)

    def seconds(order: Array) -> float:
        model, start = kgen.load(path), time.perf_counter()
        with ThreadPoolExecutor(4) as callers:
            list(callers.map(lambda batch: model(x[:batch]), order))
        return time.perf_counter() - start

    return seconds(np.random.default_rng(0).permutation(batches)) / seconds(batches)


@click.command()
@click.argument("models", type=Path, nargs=-1)
@click.option(
    "--photos", type=Path, help="An .npy file with a batch of inputs, for the models that have no .npz."
)
@click.option("--target", type=TARGET, help="Default: the best.")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--loading", is_flag=True, help="Also time kgen.load.")
@click.option("--batches", is_flag=True, help="Also time batches in a random order, which must be free.")
@click.option(
    "--precision",
    type=click.Choice(["bfloat16", "int8"]),
    help="That of kgen.load. OpenVINO takes bfloat16 too.",
)
def main(
    models: tuple[Path, ...],
    photos: Path,
    target: str | None,
    threads: int,
    loading: bool,
    batches: bool,
    precision: str | None,
) -> None:
    """NAME.onnx runs on each NAME.*.npz beside it. A cell has milliseconds, and the first output's error."""
    setting = Setting(choose_target(target), threads)
    contenders: dict[str, Any] = {
        "kgen": (partial(kgen_model, precision=precision), setting),
        "ORT exact": (partial(ort_model, exact=True), setting),
        "ORT default": (partial(ort_model, exact=False), setting),
        "OpenVINO": (partial(openvino_model, precision="f32"), setting),
    }
    if precision == "bfloat16":
        contenders["OpenVINO"] = (partial(openvino_model, precision="bf16"), setting)
    if threads > 1:
        contenders["kgen, 1 thread"] = (contenders["kgen"][0], Setting(setting.target, 1))
    with Race(contenders) as race:
        for network in (Network(path, each) for path in models for each in _examples_of(path) or [photos]):
            path, outcomes = network.path, race.time(network)
            cells = [
                f"{name} {o.microseconds / 1e3:.3g} ({o.share_wrong:.2%})" for name, o in outcomes.items()
            ]
            cells.append(f"speed-up {_speed_up(outcomes, precision == 'bfloat16'):.2f}")
            if loading:
                cells.append(
                    "loads in {:.1f} s cold, {:.2f} s warm".format(*_load_seconds(path, setting.target))
                )
            if batches:
                cells.append(f"mixed batches take {_mixed_batches(path, photos):.2f} times as long")
            print(f"{path.name} on {network.examples.name}".ljust(45), " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
