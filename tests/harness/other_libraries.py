"""What other libraries do on a GPU, as far as kgen sees it: streams, arrays, graphs and their own modules."""

import ctypes
import struct
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from kgen import DeviceArray
from kgen.runtime.cuda.driver import LEGACY_STREAM, checked

_SPIN = """
struct spin_arguments { void *unused[2]; long long cycles; };
extern "C" __global__ void spin(const spin_arguments a) {
#ifdef __CUDA_ARCH__
  for (const long long start = clock64(); clock64() - start < a.cycles;) {}
#else
  (void)a;
#endif
}
"""


class Stream:
    """A new one, which does not wait for the legacy stream, or else the one with a given handle."""

    def __init__(self, gpu, handle=None):
        self.gpu, self.driver, self._is_own = gpu, gpu.driver, handle is None
        with gpu.current():
            self.ptr = handle or int(checked(*gpu.driver.cuStreamCreate(1)))

    def __del__(self):
        if self._is_own:
            self.driver.cuStreamDestroy(self.ptr)

    def copy(self, source, to):
        """Late, as the stand-in does anyway, so that a missing wait shows on a GPU too."""
        self.gpu.launch(self.gpu.prepare(_SPIN, "spin", 1, struct.pack("q", 30_000_000)), (0, 0), self.ptr)
        with self.gpu.current():
            checked(*self.driver.cuMemcpyDtoDAsync(to.address, source.address, source.nbytes, self.ptr))

    def finish(self):
        """Through an event, which kgen never waits for."""
        with self.gpu.current():
            event = checked(*self.driver.cuEventCreate(0))
            checked(*self.driver.cuEventRecord(event, self.ptr))
            checked(*self.driver.cuEventSynchronize(event))
            checked(*self.driver.cuEventDestroy(event))

    def read(self, array):
        self.finish()
        result = np.empty(array.shape, array.dtype)
        self.gpu.download(array.address, result.reshape(-1).view(np.uint8))
        return result

    @contextmanager
    def capturing(self):
        """It gives a function that, afterwards, replays the graph on a stream."""
        driver = self.driver

        def replay(stream):
            with self.gpu.current():
                checked(*driver.cuGraphLaunch(executable, stream.ptr))

        # Not within `current`, which would relax this thread's mode.
        driver.cuCtxPushCurrent(self.gpu.context)
        checked(
            *driver.cuStreamBeginCapture(self.ptr, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        )
        try:
            yield replay
        finally:
            graph = checked(*driver.cuStreamEndCapture(self.ptr))
            frees_on_launch = 1  # as PyTorch asks
            executable = checked(*driver.cuGraphInstantiate(graph, frees_on_launch))
            driver.cuCtxPopCurrent()


class Foreign:
    """An array with the CUDA array interface, and with a copy of `values`."""

    def __init__(self, gpu, values, stream=None, **changes):
        self._memory = gpu.constant(np.ravel(values).view(np.uint8))
        self.shape, self.dtype, self.nbytes = values.shape, values.dtype, values.nbytes
        self.address, self.stream = self._memory.address, stream
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address, False),
            "stream": stream and stream.ptr,
        } | changes


class Tensor:
    """As much of a PyTorch tensor on a GPU as kgen asks for."""

    is_cuda, requires_grad, layout = True, False, "strided"

    def __init__(self, gpu, values, element_strides=None, is_negated=False):
        self._gpu, self._values, self._strides, self._is_negated = gpu, values, element_strides, is_negated
        self._memory = gpu.constant(np.ravel(values, "K").view(np.uint8))
        self.shape, self.dtype, self.nbytes, self.address = (
            values.shape,
            values.dtype,
            values.nbytes,
            self.data_ptr(),
        )
        self.version = 0

    def data_ptr(self):
        return self._memory.address

    def get_device(self):
        return self._gpu.ordinal

    def is_contiguous(self):
        return self._strides is None

    def stride(self):
        return self._strides

    def is_neg(self):
        return self._is_negated

    def resolve_neg(self):
        return Tensor(self._gpu, -self._values)

    def is_inference(self):
        return False


_PYTORCHS_STREAMS = set()  # it never destroys one


class Libraries:
    """Puts an imitation of "torch" or "cupy" among the modules. Set `stream` to make one current."""

    def __init__(self, monkeypatch, name):
        self.stream, self._name = None, name
        cuda = SimpleNamespace(is_initialized=lambda: True, get_current_stream=self._current)
        library = SimpleNamespace(
            Tensor=Tensor,
            strided=Tensor.layout,
            cuda=cuda,
            _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: self._current(ordinal).ptr),
            jit=SimpleNamespace(is_tracing=lambda: False),
            autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=self._increment)),
        )
        for loaded in ("torch.cuda", "torch._dynamo", "torch.fx.experimental.proxy_tensor", "cupy.cuda"):
            monkeypatch.delitem(sys.modules, loaded, raising=False)
        if name:
            monkeypatch.setitem(sys.modules, name, library)
            monkeypatch.setitem(sys.modules, f"{name}.cuda", cuda)

    def _current(self, ordinal):
        if self._name == "torch":
            _PYTORCHS_STREAMS.add(self.stream)
        return self.stream or SimpleNamespace(ptr=0)

    @staticmethod
    def _increment(tensor):
        tensor.version += 1


def read_capsule(capsule):
    """The fields of a DLTensor, by the layout in dlpack.h."""
    get_name, get_pointer = ctypes.pythonapi["PyCapsule_GetName"], ctypes.pythonapi["PyCapsule_GetPointer"]
    get_name.restype, get_pointer.restype = ctypes.c_char_p, ctypes.c_void_p
    name = get_name(ctypes.py_object(capsule))
    start = get_pointer(ctypes.py_object(capsule), name)
    head = struct.calcsize("IIPPQ") if name == b"dltensor_versioned" else 0
    layout = struct.Struct("PiiiBBHPPQ")
    data, kind, ordinal, rank, code, bits, lanes, shape, _, offset = layout.unpack(
        ctypes.string_at(start + head, layout.size)
    )
    sizes = struct.unpack(f"{rank}q", ctypes.string_at(shape, 8 * rank))
    return {"address": data + offset, "device": (kind, ordinal), "type": (code, bits, lanes), "shape": sizes}


def legacy(gpu):
    return Stream(gpu, LEGACY_STREAM)


def uploaded(gpu, values):
    """One of kgen's own, on which nothing is pending."""
    array = DeviceArray.upload(gpu, values)
    legacy(gpu).finish()
    return array
