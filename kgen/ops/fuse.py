"""`kgen.fuse` and `kgen.erf`."""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial, update_wrapper
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from kgen.expression import ufuncs
from kgen.expression.captures import Guard, all_hold
from kgen.expression.evaluate import wide_erf
from kgen.expression.form import Expression
from kgen.expression.numbers import Number, apply, is_number
from kgen.expression.trace import Constants
from kgen.expression.traced import Traced
from kgen.families.fuse import FuseSpec
from kgen.ops.arrays import require_size
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.fuse import CudaFuseLaunch
from kgen.ops.cuda.operands import as_operand, as_output_operand
from kgen.ops.fuse_launch import FuseLaunch, cpu_launch
from kgen.ops.launch import WORTH_ALIGNING, remember
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.ops.tracing import Recording, Traceable, is_setting, record
from kgen.public import public
from kgen.runtime.bindings import address_of
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.cpu.team import launchers
from kgen.runtime.sources import source_of
from kgen.targets import CUDA

_spec_of = lru_cache(256)(FuseSpec.of)


class _AnyLaunch(Protocol):
    spec: FuseSpec

    def run(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]: ...


class _Plan(NamedTuple):
    recording: Recording
    launch: _AnyLaunch
    shortcut: "_Shortcut | None"


class _Shortcut(NamedTuple):
    """To the last small call again. C checks that the arguments are like that call's."""

    guards: list[Guard]
    allocate: Callable[[], Any]
    run: Callable[..., int]
    launch: FuseLaunch  # which keeps the job alive


def _shortcut_to(recording: Recording, launch: _AnyLaunch, result: Any) -> _Shortcut | None:
    is_plain = recording.takes_its_arguments and not recording.is_tuple and recording.guards is not None
    if not (is_plain and isinstance(launch, FuseLaunch) and result.nbytes < WORTH_ALIGNING):
        return None
    run = partial(launchers().launch_if_alike, address_of(launch.patterned_job))
    return _Shortcut(recording.guards or [], launch.allocators[0], run, launch)


def _tidied(name: str, value: Any) -> Any:
    """An array that a kernel can follow, or anything else that an argument may be."""
    if is_setting(value) or isinstance(value, int | float):
        return value
    array = as_operand(name, value)
    require_size(name, array.nbytes)
    if isinstance(array, ndarray) and not (array.dtype.isnative and array.flags.aligned):
        return array.astype(array.dtype.newbyteorder("="))
    return array


def _kind_of(value: Any) -> Any:
    return value if is_setting(value) else type(value)


def _layout_of(value: Any) -> Any:
    is_array = isinstance(value, ndarray | DeviceArray)
    return (type(value), value.shape, value.strides, value.dtype) if is_array else _kind_of(value)


@public
class Fused(Traceable):
    """A NumPy function as one kernel, from `kgen.fuse`.

    It takes the function's arguments, and `out=`: an array for the result, or a tuple with one for each.
    """

    def __init__(self, function: Callable[..., Any], target: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"function: got {type(function).__name__}; give a function of NumPy arrays")
        update_wrapper(self, function, updated=())
        self._target = target
        self._plans: dict[Hashable, _Plan] = {}  # by the layouts of the arguments
        self._recordings: dict[Hashable, Recording] = {}  # by their dtypes and ranks
        self._constants: dict[Hashable, Constants] = {}
        self._launches: dict[Hashable, _AnyLaunch] = {}  # by the expression and the layouts of its operands
        self._last: _AnyLaunch | None = None
        self._shortcut: _Shortcut | None = None

    @property
    def _last_spec(self) -> FuseSpec:
        if not self._last:
            raise ValueError("the kernel depends on the arguments' dtypes; call the function first")
        return self._last.spec

    @property
    def symbol(self) -> str:
        """The generated kernel that ran last."""
        return self._last_spec.symbol

    @property
    def source(self) -> str:
        """That kernel's source as one file, with all that it includes pasted in."""
        return source_of(self._last_spec)

    def __call__(self, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if is_compiling():
            return uncompiled(self.__call__)(*arguments, out=out, **keywords)
        if (shortcut := self._shortcut) and not keywords:
            guards, allocate, run, _ = shortcut
            for read, value in guards:
                if read() is not value:
                    break
            else:
                result = allocate() if out is None else out
                if not run(*arguments, result):
                    return result
        return self._call_by_plan(arguments, out, keywords)

    def _call_by_plan(self, arguments: tuple[Any, ...], out: Any, keywords: dict[str, Any]) -> Any:
        key: list[Any] = []
        if keywords:
            arguments, key = (*arguments, *keywords.values()), [tuple(keywords)]
        for each in arguments:
            key.append((each.shape, each.strides, each.dtype) if type(each) is ndarray else _kind_of(each))
        outs = () if out is None else out if type(out) is tuple else (out,)
        for each in outs:
            key.append((each.shape, each.strides, each.dtype, "out") if type(each) is ndarray else type(each))

        plan = self._plans.get(tuple(key))
        if not (plan and all_hold(plan.recording.guards)):
            return self._call_anew(arguments, tuple(keywords), out, tuple(key))
        recording, launch, self._shortcut = plan
        self._last = launch
        inputs = arguments if recording.takes_its_arguments else [feed(arguments) for feed in recording.feeds]
        results = launch.run(inputs, outs)
        return tuple(results) if recording.is_tuple else results[0]

    def _call_anew(self, given: Sequence[Any], keywords: tuple[str, ...], out: Any, key: Hashable) -> Any:
        positional = len(given) - len(keywords)
        if any(isinstance(each, Traced | Number) for each in given):
            if out is not None:
                raise TypeError("cannot trace a call with out=; use its result")
            return self.__wrapped__(
                *given[:positional], **dict(zip(keywords, given[positional:], strict=True))
            )
        names = [*(f"argument {index + 1}" for index in range(positional)), *keywords]
        arguments = list(map(_tidied, names, given))
        recording = self._recording_for(arguments, keywords)
        wanted = len(recording.dropped) if recording.is_tuple else None
        if out is not None and (len(out) if type(out) is tuple else None) != wanted:
            advice = f"a tuple of {wanted} arrays" if wanted else "one array"
            raise TypeError(f"out: give {advice}, as the function returns")
        given_outs = () if out is None else out if wanted else (out,)
        outs = [as_output_operand(each) for each in given_outs]
        fed = [feed(arguments) for feed in recording.feeds]
        inputs = [_tidied("an array that the function holds", each) for each in fed]
        self._last = launch = self._launch_for(recording, inputs, outs)
        results, self._shortcut = launch.run(inputs, outs), None

        # What had to be converted comes this way again.
        if all(map(_is_as_given, [*arguments, *outs, *inputs], [*given, *given_outs, *fed])):
            shortcut = None if keywords else _shortcut_to(recording, launch, results[0])
            remember(self._plans, key, _Plan(recording, launch, shortcut))
        return out if out is not None else tuple(results) if recording.is_tuple else results[0]

    def _recording_for(self, arguments: Sequence[Any], keywords: tuple[str, ...]) -> Recording:
        kinds = [
            (len(each.shape), each.dtype) if hasattr(each, "strides") else _kind_of(each)
            for each in arguments
        ]
        key = (keywords, *kinds)
        recording = self._recordings.get(key)
        if recording and all_hold(recording.guards):
            return recording
        constants = self._constants.get(key) or remember(self._constants, key, Constants())
        return remember(self._recordings, key, record(self.__wrapped__, arguments, keywords, constants))

    def _launch_for(self, recording: Recording, inputs: Sequence[Any], outs: Sequence[Any]) -> _AnyLaunch:
        form: Expression = recording.form
        key = (form.digest, recording.dropped, *map(_layout_of, inputs), *map(_layout_of, outs))
        if launch := self._launches.get(key):
            return launch
        on_gpu = any(isinstance(each, DeviceArray) for each in (*inputs, *outs))
        spec = _spec_of(form, CUDA if on_gpu else choose_target(self._target))
        if spec.target == CUDA:
            return remember(self._launches, key, CudaFuseLaunch(spec, inputs))
        return remember(self._launches, key, cpu_launch(spec, recording.dropped, inputs, outs))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """It travels as its function does, and is traced again where it arrives."""
        function, name = self.__wrapped__, getattr(self, "__qualname__", "<unnamed>")
        try:
            has_its_name = attrgetter(name)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            has_its_name = False
        if has_its_name and self.__module__ != "__main__":
            return name
        if has_its_name:
            function.__qualname__ = f"{name}.__wrapped__"  # where pickle finds it
        return Fused, (function, self._target)

    def __repr__(self) -> str:
        return f"<kgen.fuse of {getattr(self, '__qualname__', self.__wrapped__)}>"


def _is_as_given(operand: Any, given: Any) -> bool:
    return operand is given and not isinstance(operand, DeviceArray)


@public
def fuse(function: Callable[..., Any], *, target: str | None = None) -> Fused:
    """Turns a NumPy function into one kernel, which makes one pass over memory. It may be a decorator.

    Args:
        function: Of arrays and Python numbers, giving an array or a tuple of them. It may compute on
            elements, and reduce along the last axis. It is traced once for each set of dtypes and ranks.
        target: An instruction set, such as "avx2". The default is the best that this machine runs.
    """
    return Fused(function, target)


@public
def erf(x: Any) -> Any:
    """The error function, which NumPy lacks. It works inside `kgen.fuse` and activations, and on arrays.

    Args:
        x: An array, or a number. float64 is computed by Python's `math.erf`, and other types in float32.
    """
    if isinstance(x, Traced):
        return x.call(ufuncs.UFUNCS["erf"], x)
    if is_number(x):
        return apply(math.erf, x)
    return wide_erf(x) if isinstance(x, ndarray) and x.dtype == np.float64 else _fused_erf(x)


_fused_erf = Fused(erf)
