"""Runs contenders in turn, each in a process of its own that is stopped while another is timed."""

import ctypes
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, Self
from unittest.mock import patch

import kgen
from kgen.runtime.cache import cached_file
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.host import host

ROUNDS = 5
TURN_SECONDS = 0.025

_NUMPY_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR"


@dataclass(frozen=True)
class Setting:
    target: str
    threads: int


@dataclass(frozen=True)
class Entry:
    """A contender, set up for one problem."""

    run: Callable[[], object]
    result: Callable[[], Any] | None  # the last run's output; None if it cannot be checked


class Problem(Protocol):
    def share_wrong(self, result: Any, exact: bool) -> float: ...


# Returns None if the library cannot express the problem.
Contender = Callable[[Any, Setting], Entry | None]


@dataclass(frozen=True)
class Outcome:
    microseconds: float
    share_wrong: float


def median_microseconds(run: Callable[[], object]) -> float:
    """Short calls are timed in bursts, so that the clock's own cost does not count."""
    start = time.perf_counter()
    run()
    if (seconds := time.perf_counter() - start) > TURN_SECONDS:
        return seconds * 1e6
    start = time.perf_counter()
    run()
    burst = range(1 + int(50e-6 / (time.perf_counter() - start)))
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in burst:
            run()
        times.append((time.perf_counter() - start) / len(burst))
    return statistics.median(times) * 1e6


def load_c(name: str, *flags: str) -> ctypes.CDLL:
    """One of the C files beside this one."""
    source, compiler = Path(__file__).with_name(name).read_text(), find_compiler()
    build = partial(compiler.compile, source, [*flags, "-fPIC", "-shared"])
    return ctypes.CDLL(str(cached_file((source, flags, compiler), ".so", build)))


def _hold_to(target: str) -> None:
    if load_c("hide_avx512.c").hide_avx512(target == "avxvnni"):
        raise SystemExit(
            "This machine cannot hide AVX-512 from the peers; benchmark its best target instead."
        )


def _numpy_settings(setting: Setting, held: bool) -> dict[str, str]:
    settings = {"OPENBLAS_NUM_THREADS": str(setting.threads)}
    if held:
        return settings | {"NPY_DISABLE_CPU_FEATURES": _NUMPY_AVX512, "OPENBLAS_CORETYPE": "Haswell"}
    return settings | ({"OPENBLAS_CORETYPE": "SkylakeX"} if setting.target.startswith("avx512") else {})


def _serve(name: str, contender: Contender, setting: Setting, held: bool, pipe: Connection) -> None:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-setting.threads :])
    os.environ["KGEN_TARGET"] = setting.target
    kgen.set_num_threads(setting.threads)
    if held:
        _hold_to(setting.target)
    entry = None
    while True:
        problem: Problem | None = pipe.recv()
        if problem is None:
            pipe.send(entry and median_microseconds(entry.run))
        elif entry := contender(problem, setting):
            entry.run()
            pipe.send(
                problem.share_wrong(entry.result(), exact=name.startswith("kgen")) if entry.result else 0.0
            )
        else:
            pipe.send(None)


class _Runner:
    def __init__(self, name: str, contender: Contender, setting: Setting) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        held = setting.target in ("avx2", "avxvnni") and setting.target != host().targets[-1]
        self.process = context.Process(target=_serve, args=(name, contender, setting, held, theirs))
        # NumPy reads these as it is imported, which is before the process can hide anything.
        with patch.dict(os.environ, _numpy_settings(setting, held)):
            self.process.start()
        theirs.close()

    def ask(self, problem: Problem | None) -> Any:
        """Sets a problem up and returns the share of wrong outputs; None takes a timed turn."""
        assert self.process.pid
        os.kill(self.process.pid, signal.SIGCONT)
        self._pipe.send(problem)
        answer = self._pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return answer


class Race:
    def __init__(self, contenders: Mapping[str, tuple[Contender, Setting]]) -> None:
        self._runners = {name: _Runner(name, *contender) for name, contender in contenders.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for runner in self._runners.values():
            runner.process.kill()

    def time(self, problem: Problem) -> dict[str, Outcome]:
        checks = {name: runner.ask(problem) for name, runner in self._runners.items()}
        wrong = {name: share for name, share in checks.items() if share is not None}
        turns = [{name: self._runners[name].ask(None) for name in wrong} for _ in range(ROUNDS)]
        return {name: Outcome(statistics.median(turn[name] for turn in turns), wrong[name]) for name in wrong}
