"""The order of kgen's work and other libraries' on a GPU, or on the stand-in, which runs all work late."""

import gc
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness.other_libraries import Foreign, Libraries, Stream, Tensor, legacy, read_capsule, uploaded

import kgen
from kgen import Conv2d, Quant
from kgen.runtime.cuda.driver import PER_THREAD_STREAM

ONES, ZEROS = np.ones((1, 4, 4, 16), np.float32), np.zeros((1, 4, 4, 16), np.float32)


def doubling():
    return Conv2d(np.full((16, 1, 1, 1), 2, np.float32), groups=16, device="cuda")


def a_chain_stays_on_its_inputs_stream(gpu, monkeypatch):
    Libraries(monkeypatch, None)
    side = Stream(gpu)
    x, ones = Foreign(gpu, ZEROS, side), Foreign(gpu, ONES)
    op = doubling()
    side.copy(ones, x)
    y = kgen.cast(op(x), "int32")
    assert y.__cuda_array_interface__["stream"] == side.ptr
    assert (side.read(y) == 2).all()


def get_waits_for_the_result(gpu, monkeypatch):
    x, ones = Foreign(gpu, ZEROS, Stream(gpu)), Foreign(gpu, ONES)
    x.stream.copy(ones, x)
    assert (kgen.cast(x, "int32").get() == 1).all()


def an_output_on_another_stream_is_ordered_both_ways(gpu, monkeypatch):
    x, y = Foreign(gpu, ONES, Stream(gpu)), Foreign(gpu, ZEROS, Stream(gpu))
    before, after = Foreign(gpu, ONES), Foreign(gpu, ZEROS)
    y.stream.copy(y, before)
    kgen.cast(x, "float32", out=y)
    x.stream.finish()
    assert (y.stream.read(before) == 0).all()

    x.stream.copy(before, x)
    kgen.cast(x, "float32", out=y)
    y.stream.copy(y, after)
    assert (y.stream.read(after) == 0).all()


def a_result_serves_the_current_stream_and_outlasts_its_work(gpu, monkeypatch):
    torch = Libraries(monkeypatch, "torch")
    x, ones, seen = Foreign(gpu, ZEROS, Stream(gpu)), Foreign(gpu, ONES), Foreign(gpu, ZEROS)
    torch.stream = Stream(gpu)
    for first_to_finish in (torch.stream, x.stream):
        x.stream.copy(ones, x)
        y = kgen.cast(x, "float32")
        assert y.__cuda_array_interface__["data"] == (y.address, False)
        torch.stream.copy(y, seen)
        del y
        first_to_finish.finish()
        assert (torch.stream.read(seen) == 1).all()


def dlpack_serves_a_stream_that_may_soon_be_gone(gpu, monkeypatch):
    x, ones, seen = Foreign(gpu, ZEROS, Stream(gpu)), Foreign(gpu, ONES), Foreign(gpu, ZEROS)
    x.stream.copy(ones, x)
    y, consumer = kgen.cast(x, "float32"), Stream(gpu)
    capsule = y.__dlpack__(stream=consumer.ptr)
    consumer.copy(y, seen)
    assert (consumer.read(seen) == 1).all()

    consumer.copy(y, x)
    del y, consumer, capsule
    assert (x.stream.read(x) == 1).all()


SCENARIOS = [
    a_chain_stays_on_its_inputs_stream,
    get_waits_for_the_result,
    an_output_on_another_stream_is_ordered_both_ways,
    a_result_serves_the_current_stream_and_outlasts_its_work,
    dlpack_serves_a_stream_that_may_soon_be_gone,
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_order(gpu, monkeypatch, scenario):
    for _ in range(2):  # the first round loads kernels, which takes so long that it would hide a missing wait
        scenario(gpu, monkeypatch)


class DroppingDriver:
    """Notes each line of kgen that waits, and leaves out the waits of one."""

    def __init__(self, driver):
        self._driver, self.lines, self.dropped = driver, set(), None

    def __getattr__(self, name):
        if name not in ("cuStreamWaitEvent", "cuStreamSynchronize", "cuCtxSynchronize"):
            return getattr(self._driver, name)
        frame = sys._getframe(1)
        frame = frame.f_back if frame.f_code.co_name in ("order", "wait_for") else frame
        line = (Path(frame.f_code.co_filename).name, frame.f_lineno)
        self.lines.add(line)
        return (lambda *arguments: (0,)) if line == self.dropped else getattr(self._driver, name)


def test_removing_any_one_wait_fails_a_scenario(gpu, stand_in, monkeypatch):
    driver = DroppingDriver(gpu.driver)
    monkeypatch.setattr(gpu, "driver", driver)

    def fails(scenario):
        with pytest.MonkeyPatch.context() as patch:
            try:
                scenario(gpu, patch)
            except AssertionError:
                stand_in.faults()
                return True
            return bool(stand_in.faults())

    assert not any(map(fails, SCENARIOS))
    waits = r"\b(order|wait_for|cuCtxSynchronize)\("
    assert driver.lines == {
        (path.name, number)
        for path in Path(kgen.__file__).parent.glob("*/cuda/*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if re.search(waits, line) and "def " not in line
    }
    for line in sorted(driver.lines):
        driver.dropped = line
        assert any(map(fails, SCENARIOS)), line
    driver.dropped = None
    gc.collect()
    stand_in.faults()


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_calls_follow_the_current_stream(gpu, monkeypatch, library):
    libraries, x = Libraries(monkeypatch, library), uploaded(gpu, ONES)
    libraries.stream = Stream(gpu)
    y, handle = kgen.cast(x, "int8"), libraries.stream.ptr
    assert y.stream == handle
    libraries.stream = None  # which would destroy it, but for the result
    assert (kgen.cast(y, "int32").stream, y.get().sum()) == (1, ONES.size)


def test_a_result_keeps_the_stream_that_its_input_named(gpu, monkeypatch):
    Libraries(monkeypatch, None)
    y = kgen.cast(kgen.cast(Foreign(gpu, ONES, Stream(gpu)), "int8"), "int32")
    gc.collect()
    assert (y.get() == 1).all()


def test_a_result_of_a_threads_own_stream_serves_other_threads(gpu):
    x, ones = Foreign(gpu, ZEROS, Stream(gpu, PER_THREAD_STREAM)), Foreign(gpu, ONES)

    def work():
        x.stream.copy(ones, x)
        return kgen.cast(x, "int8")

    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(work).result().get() == 1).all()


def test_threads_share_an_op_and_free_its_results(gpu):
    op = doubling()

    def work(value):
        return kgen.cast(op(Foreign(gpu, value * ONES, Stream(gpu))), "int64"), op(value * ONES)

    with ThreadPoolExecutor(8) as pool:
        for value, (on_gpu, on_cpu) in enumerate(pool.map(work, range(100))):
            assert (on_gpu.get() == 2 * value).all()
            assert (on_cpu == 2 * value).all()


def test_tensors_are_used_on_pytorchs_stream(gpu, monkeypatch):
    torch, values = Libraries(monkeypatch, "torch"), np.arange(6, dtype=np.int32).reshape(2, 3)
    torch.stream = Stream(gpu)
    y = Tensor(gpu, np.zeros((3, 2), np.float32))
    assert kgen.cast(Tensor(gpu, values.T, (1, 3)), "float32", out=y) is y
    assert (torch.stream.read(y).tolist(), y.version) == (values.T.tolist(), 1)
    negated = kgen.cast(Tensor(gpu, values, is_negated=True), "int8")
    assert (negated.stream, negated.get().tolist()) == (torch.stream.ptr, (-values).tolist())
    y.layout = "sparse"
    with pytest.raises(TypeError, match="layout sparse"):
        kgen.cast(y, "int8")


def test_a_graph_replays_calls_with_their_own_memory_and_scales(gpu, monkeypatch):
    torch, op, scales = Libraries(monkeypatch, "torch"), doubling(), 2.0 ** -np.arange(16)
    x, y = Tensor(gpu, ZEROS), Tensor(gpu, np.zeros(ONES.shape, np.uint8))
    earlier, values = uploaded(gpu, ONES), [Foreign(gpu, value * ONES) for value in (1, 3)]
    torch.stream = Stream(gpu)
    dropped = kgen.cast(x, "int8")
    with torch.stream.capturing() as replay:
        del dropped
        kgen.quantize(op(x), Quant(scales, dtype="uint8", axis=-1), out=y)
        kept = op(earlier)
    for number in range(300):  # so that kgen forgets that call
        kgen.cast(np.ones(number), "int8")
    torch.stream = Stream(gpu)
    for value, source in zip((1, 3), values, strict=True):
        torch.stream.copy(source, x)
        replay(torch.stream)
        assert (kept.get() == 2).all()
        assert (torch.stream.read(y) == np.minimum(2 * value / scales, 255)).all()
    assert (op(earlier).get() == 2).all()


def test_a_capture_takes_in_the_streams_that_have_joined_it(gpu):
    x, y, ones = Foreign(gpu, ZEROS, Stream(gpu)), Foreign(gpu, ZEROS, Stream(gpu)), Foreign(gpu, ONES)
    op, driver = doubling(), gpu.driver
    with x.stream.capturing() as replay:
        event = driver.cuEventCreate(0)[1]
        driver.cuEventRecord(event, x.stream.ptr)
        driver.cuStreamWaitEvent(y.stream.ptr, event, 0)
        driver.cuEventDestroy(event)
        y.stream.copy(ones, x)
        op(x, y)
    replay(x.stream)
    assert (x.stream.read(y) == 2).all()


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize(
    ("dtype", "code"), [("bfloat16", 4), ("float16", 2), ("bool", 6), ("int64", 0), ("uint8", 1)]
)
def test_dlpack_names_the_device_and_the_type(gpu, dtype, code, max_version):
    y = kgen.cast(uploaded(gpu, ONES), dtype)
    assert y.__dlpack_device__() == (2, gpu.ordinal)
    assert read_capsule(y.__dlpack__(max_version=max_version, copy=False)) == {
        "address": y.address,
        "device": (2, gpu.ordinal),
        "type": (code, 8 * y.dtype.itemsize, 1),
        "shape": ONES.shape,
    }


def test_a_capsule_keeps_its_memory(gpu, stand_in):
    y = kgen.cast(uploaded(gpu, ONES), "int8")
    capsule = y.__dlpack__(stream=-1)
    stand_in.journal()
    del y
    assert stand_in.journal() == []
    del capsule
    assert stand_in.journal() == ["host waits", "free"]


def test_dlpack_of_nothing_and_what_it_refuses(gpu):
    y = kgen.cast(uploaded(gpu, ONES[:0]), "int8")
    assert read_capsule(y.__dlpack__())["shape"] == (0, 4, 4, 16)
    for request in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match="only in place"):
            y.__dlpack__(**request)


def test_with_out_a_call_only_launches(gpu, stand_in):
    side, op = Stream(gpu), doubling()
    x, y, q = Foreign(gpu, ONES, side), Foreign(gpu, ONES, side), Foreign(gpu, ONES.astype(np.int8), side)
    turned = Foreign(gpu, ONES, side, strides=(0, 64, 256, 4))
    stand_in.journal()
    for source in (x, turned):
        op(source, y)
        kgen.cast(source, "int8", out=q)
        kgen.quantize(source, Quant(0.37), out=q)
        kgen.quantize(source, Quant(np.arange(1, 17), axis=3), out=q)
    assert [line.split()[::3] for line in stand_in.journal()] == [["launch", str(side.ptr)]] * 8

    kgen.cast(op(x), "int8")
    assert {line.split()[0] for line in stand_in.journal()} == {"allocate", "launch", "free"}
    legacy(gpu).finish()
