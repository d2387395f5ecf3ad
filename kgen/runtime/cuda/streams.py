"""Other libraries' streams, and the order between two of them."""

from sys import modules

from kgen.runtime.cuda.driver import LEGACY_STREAM, Gpu, checked

# By their handle. Each comes with an object that keeps it from being destroyed.
Streams = dict[int, object]


def pytorch_stream(ordinal: int) -> int:
    """PyTorch's public function takes longer than a launch. Triton also uses this one."""
    return modules["torch"]._C._cuda_getCurrentRawStream(ordinal) or LEGACY_STREAM


def current_streams(ordinal: int) -> Streams:
    """Those of PyTorch and CuPy in this thread, as far as they are in use."""
    streams: Streams = {}
    if "torch.cuda" in modules and getattr(modules["torch.cuda"], "is_initialized", bool)():
        streams[pytorch_stream(ordinal)] = None  # it never destroys one
    if hasattr(modules.get("cupy.cuda"), "get_current_stream"):
        stream = modules["cupy.cuda"].get_current_stream(ordinal)
        streams[stream.ptr or LEGACY_STREAM] = stream
    return streams


def capture_of(gpu: Gpu, stream: int) -> int | None:
    """The number of the graph that a stream is being captured into. The context must be current."""
    if stream == LEGACY_STREAM:
        return None
    status, is_capturing, number, *_ = gpu.driver.cuStreamGetCaptureInfo(stream)
    return int(number) if checked(status, is_capturing) else None


def order(gpu: Gpu, earlier: int, later: int) -> None:
    """Makes all further work on `later` wait for what `earlier` has been given so far."""
    driver = gpu.driver
    with gpu.current():
        # A graph cannot wait for what is outside it. Whoever replays it orders that.
        if capture_of(gpu, earlier) != capture_of(gpu, later):
            return
        event = checked(*driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            checked(*driver.cuEventRecord(event, earlier))
            checked(*driver.cuStreamWaitEvent(later, event, 0))
        finally:
            driver.cuEventDestroy(event)
