"""The memory of results. It is allocated and freed in the order of a stream, so the host does not wait."""

import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from kgen.runtime.cuda.driver import LEGACY_STREAM, PER_THREAD_STREAM, Gpu, checked
from kgen.runtime.cuda.streams import Streams, capture_of, current_streams, order


def _for_any_thread(stream: int) -> int:
    """The legacy stream waits for each thread's default stream, and they for it."""
    return LEGACY_STREAM if stream == PER_THREAD_STREAM else stream


@dataclass(eq=False)
class _Allocation:
    gpu: Gpu
    address: int
    stream: int
    capture: int | None  # that it was allocated in
    streams: Streams  # its own, and those that it was handed to
    has_unknown_stream: bool = False


# What could not be freed, since that would have become part of a graph.
_postponed: deque[_Allocation] = deque()


def _free(allocation: _Allocation) -> None:
    gpu, stream = allocation.gpu, allocation.stream
    with gpu.current():
        captures = {capture_of(gpu, other) for other in allocation.streams | current_streams(gpu.ordinal)}
        if captures - {None, allocation.capture}:
            _postponed.append(allocation)
            return
        outlived_capture = allocation.capture not in (None, capture_of(gpu, stream))
        if allocation.has_unknown_stream or outlived_capture:
            checked(*gpu.driver.cuCtxSynchronize())
        for other in allocation.streams.keys() - {stream}:
            order(gpu, other, stream)
        (status,) = gpu.driver.cuMemFreeAsync(allocation.address, stream)
        # A graph's memory exists only once the graph has run.
        if not outlived_capture:
            checked(status)


class Memory:
    """Freed with this object, after all work that its streams have been given by then."""

    def __init__(self, gpu: Gpu, size: int, stream: int, keeper: object) -> None:
        """`keeper` keeps the stream from being destroyed."""
        with suppress(IndexError):  # another thread may be quicker
            for _ in range(len(_postponed)):
                _free(_postponed.popleft())
        with gpu.current():
            self.address = int(checked(*gpu.driver.cuMemAllocAsync(size, stream)))
            capture = capture_of(gpu, stream)
        self.stream, self.keeper = _for_any_thread(stream), keeper
        self._allocation = _Allocation(gpu, self.address, self.stream, capture, {self.stream: keeper})
        # At exit, other libraries may have shut down already.
        weakref.finalize(self, _free, self._allocation).atexit = False

    def hand_to(self, streams: Streams) -> None:
        """They wait for what it holds, and it is not freed before they are done."""
        for stream, keeper in streams.items():
            if stream != self.stream:
                order(self._allocation.gpu, self.stream, stream)
                self._allocation.streams[_for_any_thread(stream)] = keeper

    def hand_to_unknown(self, stream: int | None) -> None:
        """The same for a stream that may be gone when this is freed. Freeing then waits for the device."""
        if stream:
            order(self._allocation.gpu, self.stream, stream)
        self._allocation.has_unknown_stream = True
