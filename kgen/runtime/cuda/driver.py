"""The only module that talks to the CUDA driver: through PyCUDA, and through cuda-bindings for the
streams and pointers of other libraries, which PyCUDA cannot take."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.errors import CudaError
from kgen.runtime.cuda.nvrtc import CUDA_EXTRA, build_cubin
from kgen.targets import BLOCK_THREADS

# How the CUDA array interface and the driver both name the legacy default stream, on which kgen works.
DEFAULT_STREAM = 1


@cache
def _drivers() -> tuple[Any, Any]:
    try:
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


def _checked(status: Any, result: Any = None) -> Any:
    if status:
        raise CudaError(f"the CUDA driver answered {status.name}")
    return result


@dataclass(frozen=True, eq=False)
class Memory:
    """Freed with this object. The driver first waits for the device to finish."""

    address: int


class Gpu:
    """One device, in its primary context, which PyTorch and CuPy use too."""

    def __init__(self, ordinal: int) -> None:
        self._pycuda, self._driver = _drivers()
        device = self._pycuda.Device(ordinal)
        self._architecture = "sm_{}{}".format(*device.compute_capability())
        self._context = device.retain_primary_context()
        self.context_handle: int = self._context.handle
        self._functions: dict[str, Any] = {}
        weakref.finalize(self, self._release, self._functions.clear)

    @contextmanager
    def _current(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        except self._pycuda.Error as error:
            raise CudaError(str(error)) from None
        finally:
            self._context.pop()

    def allocate(self, size: int) -> Memory:
        with self._current():
            allocation = self._pycuda.mem_alloc(size)
        memory = Memory(int(allocation))
        weakref.finalize(memory, self._release, allocation.free)
        return memory

    def _release(self, free: Callable[[], None]) -> None:
        """Left to itself, PyCUDA warns and leaks outside the thread that retained the context."""
        with self._current():
            free()

    def upload(self, data: NDArray[np.uint8]) -> Memory:
        memory = self.allocate(data.size)
        with self._current():
            self._pycuda.memcpy_htod(memory.address, data)
        return memory

    def download(self, address: int, data: NDArray[np.uint8]) -> None:
        with self._current():
            self._pycuda.memcpy_dtoh(data, address)

    def launch(self, source: str, name: str, blocks: int, arguments: bytes) -> None:
        with self._current():
            if name not in self._functions:
                module = self._pycuda.module_from_buffer(build_cubin(source, self._architecture).read_bytes())
                # If another thread was quicker, its kernel may be running and must stay loaded.
                self._functions.setdefault(name, module.get_function(name).prepare([f"{len(arguments)}s"]))
            self._functions[name].prepared_call((blocks, 1, 1), (BLOCK_THREADS, 1, 1), arguments)

    def order(self, earlier: int, later: int) -> None:
        """Makes all further work on the stream `later` wait for what `earlier` has been given so far."""
        driver = self._driver
        with self._current():
            event = _checked(*driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                _checked(*driver.cuEventRecord(event, earlier))
                _checked(*driver.cuStreamWaitEvent(later, event, 0))
            finally:
                driver.cuEventDestroy(event)


_gpu = cache(Gpu)
_opening = threading.Lock()  # so that a device has one Gpu


def find_gpu(address: int = 0) -> Gpu:
    """The device that holds `address`; without one, this thread's current device, or else the first."""
    _, driver = _drivers()
    if address:
        names = driver.CUpointer_attribute
        ordinal = _checked(*driver.cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
        context = int(_checked(*driver.cuPointerGetAttribute(names.CU_POINTER_ATTRIBUTE_CONTEXT, address)))
    else:
        has_context = int(_checked(*driver.cuCtxGetCurrent()))
        ordinal, context = _checked(*driver.cuCtxGetDevice()) if has_context else 0, 0
    with _opening:
        device = _gpu(int(ordinal))
    # Memory from a pool has no context. Another context's default stream is not ordered with ours.
    if context not in (0, device.context_handle):
        raise CudaError(
            "the array is not in its device's primary context; with PyCUDA, import pycuda.autoprimaryctx "
            "rather than pycuda.autoinit"
        )
    return device
