"""Compiles CUDA into the cache. This needs no GPU and no driver."""

from functools import cache
from pathlib import Path
from typing import Any

from kgen.errors import BuildError
from kgen.runtime.cache import cached_file

CUDA_EXTRA = 'install kgen with its cuda extra: pip install ".[cuda]"'


def _checked(status: Any, *results: Any, details: str = "") -> Any:
    if status:
        raise BuildError(f"NVRTC failed with {status.name}{details}")
    return results


@cache
def _toolchain() -> tuple[Any, str, str]:
    """NVRTC's functions, its version, and the folder that has cuda_fp16.h."""
    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory

        version = ".".join(map(str, _checked(*nvrtc.nvrtcVersion())))
    except (ImportError, RuntimeError) as error:
        raise BuildError(f"CUDA kernels need NVRTC ({error}); {CUDA_EXTRA}") from None
    if not (headers := find_nvidia_header_directory("cudart")):
        raise BuildError(f"CUDA kernels need the CUDA runtime's headers; {CUDA_EXTRA}")
    return nvrtc, version, headers


def header_folder() -> str:
    return _toolchain()[2]


def compile_cuda(source: str, architecture: str, output: str = "CUBIN") -> bytes:
    """The "CUBIN" or the "PTX" of `source` for an architecture such as "sm_90"."""
    nvrtc, _, headers = _toolchain()
    options = [f"--gpu-architecture={architecture}", f"--include-path={headers}", "--std=c++17"]
    (program,) = _checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        (size,) = _checked(*getattr(nvrtc, f"nvrtcGet{what}Size")(program))
        data = bytearray(size)
        _checked(*getattr(nvrtc, f"nvrtcGet{what}")(program, data))
        return bytes(data)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status:
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            _checked(status, details=f" for {architecture}:\n{log}")
        return fetch(output)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def build_cubin(source: str, architecture: str) -> Path:
    def build(path: Path) -> None:
        path.write_bytes(compile_cuda(source, architecture))

    return cached_file((source, architecture, _toolchain()[1:]), ".cubin", build)
