"""Devices and their kernels.

PyCUDA opens a device and holds what stays on it. It takes no stream that it did not make, and gives no handle
of a function, so all that happens on a caller's stream goes through cuda-bindings.
"""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.errors import CudaError
from kgen.forking import no_fork
from kgen.runtime.cuda.nvrtc import CUDA_EXTRA, build_cubin
from kgen.targets import BLOCK_THREADS

Bytes = NDArray[np.uint8]

# How the driver, DLPack and the CUDA array interface name the two default streams.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2

_MAX_ARGUMENT_BYTES = 1 << 15


@cache
def _drivers() -> tuple[Any, Any]:
    try:
        with no_fork:
            import pycuda.driver as pycuda
            from cuda.bindings import driver
    except ModuleNotFoundError as error:
        raise CudaError(f"CUDA needs the package {error.name}; {CUDA_EXTRA}") from None
    except ImportError as error:
        raise CudaError(f"CUDA needs an NVIDIA driver, and none could be loaded: {error}") from None
    try:
        pycuda.init()
    except pycuda.Error as error:
        raise CudaError(f"the NVIDIA driver has no GPU to offer: {error}") from None
    return pycuda, driver


def checked(status: Any, result: Any = None) -> Any:
    """The result of a call through cuda-bindings."""
    if status:
        meaning = _drivers()[1].cuGetErrorString(status)[1] or b"an unknown error"
        raise CudaError(f"the CUDA driver answered {status.name}: {meaning.decode()}")
    return result


@dataclass(frozen=True, eq=False)
class Constant:
    """Bytes that any stream may read. They are freed with this object, which waits for the device."""

    address: int


@dataclass(frozen=True, slots=True)
class Start:
    """An entry point with its grid and all its arguments but the first few words, which are addresses."""

    function: Any
    blocks: int
    format: Struct
    other_arguments: bytes


class _Arguments(threading.local):
    """Where a thread puts a launch's arguments. The driver copies them, through a list of pointers."""

    def __init__(self) -> None:
        self.memory = np.empty(_MAX_ARGUMENT_BYTES, np.uint8).data
        self._pointers = np.array([np.asarray(self.memory).ctypes.data], np.uintp)
        self.address = self._pointers.ctypes.data


_arguments = _Arguments()


class Gpu:
    """One device, in its primary context, which PyTorch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        self._pycuda, self.driver = _drivers()
        device = self._pycuda.Device(ordinal)
        self.ordinal, self.name = ordinal, str(device.name())
        self.architecture = "sm_{}{}".format(*device.compute_capability())
        self._context = device.retain_primary_context()
        self.context = self.driver.CUcontext(self._context.handle)
        self._modules: dict[str, Any] = {}  # by their source. They stay, since a kernel may be running.
        self._function = cache(self._load)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Within it the context is current, and a capture does not forbid calls that are not part of it."""
        driver = self.driver
        checked(*driver.cuCtxPushCurrent(self.context))
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = checked(*driver.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            yield
        except self._pycuda.Error as error:
            raise CudaError(str(error)) from None
        finally:
            driver.cuThreadExchangeStreamCaptureMode(mode)
            driver.cuCtxPopCurrent()

    @contextmanager
    def _current_in_pycuda(self) -> Iterator[None]:
        """PyCUDA's memory needs the context on PyCUDA's own stack too."""
        with self.current():
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()

    def constant(self, data: Bytes) -> Constant:
        with self._current_in_pycuda():
            allocation = self._pycuda.mem_alloc(data.size)
        constant = Constant(int(allocation))
        weakref.finalize(constant, self._free, allocation)
        self.upload(constant.address, data)
        # The copy may still be on its way, and only the default streams would wait for it.
        self.wait_for(LEGACY_STREAM)
        return constant

    def _free(self, allocation: Any) -> None:
        with self._current_in_pycuda():
            allocation.free()

    def upload(self, address: int, data: Bytes) -> None:
        """On the legacy stream, like `download`."""
        with self.current():
            self._pycuda.memcpy_htod(address, data)

    def download(self, address: int, data: Bytes) -> None:
        with self.current():
            self._pycuda.memcpy_dtoh(data, address)

    def wait_for(self, stream: int) -> None:
        with self.current():
            checked(*self.driver.cuStreamSynchronize(stream))

    def _load(self, source: str, name: str) -> Any:
        with self.current():
            if source not in self._modules:
                cubin = build_cubin(source, self.architecture).read_bytes()
                self._modules[source] = checked(*self.driver.cuModuleLoadData(cubin))
            return checked(*self.driver.cuModuleGetFunction(self._modules[source], name.encode()))

    def prepare(self, source: str, name: str, blocks: int, other_arguments: bytes, words: int = 2) -> Start:
        return Start(
            self._function(source, name), blocks, Struct(f"{words}P{len(other_arguments)}s"), other_arguments
        )

    def launch(self, start: Start, words: Sequence[int], stream: int) -> None:
        driver, arguments = self.driver, _arguments
        start.format.pack_into(arguments.memory, 0, *words, start.other_arguments)
        driver.cuCtxPushCurrent(self.context)
        try:
            (status,) = driver.cuLaunchKernel(
                start.function, start.blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, arguments.address, 0
            )
        finally:
            driver.cuCtxPopCurrent()
        if status:
            checked(status)


class _Gpus(dict[int, Gpu]):
    def __missing__(self, ordinal: int) -> Gpu:
        with no_fork:  # also so that a device is opened once
            return self.get(ordinal) or self.setdefault(ordinal, Gpu(ordinal))


gpus = _Gpus()  # by their ordinal


def current_gpu() -> Gpu:
    """That of this thread, or else the first."""
    _, driver = _drivers()
    has_context = int(checked(*driver.cuCtxGetCurrent()))
    return gpus[int(checked(*driver.cuCtxGetDevice())) if has_context else 0]


def gpu_holding(address: int) -> Gpu:
    _, driver = _drivers()
    ask, names = driver.cuPointerGetAttribute, driver.CUpointer_attribute
    gpu = gpus[checked(*ask(names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))]
    # Memory from a pool has no context. Another context's default stream is not ordered with ours.
    if int(checked(*ask(names.CU_POINTER_ATTRIBUTE_CONTEXT, address))) not in (0, int(gpu.context)):
        raise CudaError(
            "the array is not in its device's primary context; with PyCUDA, import pycuda.autoprimaryctx "
            "rather than pycuda.autoinit"
        )
    return gpu
