"""Loads compiled kernels with cffi."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kgen.families.spec import Spec
from kgen.public import public
from kgen.runtime.bindings import TYPES_HEADER, declare, declare_header, ffi
from kgen.runtime.cpu.host import host, require_runnable
from kgen.runtime.cpu.libraries import Bundle, find_libraries
from kgen.runtime.sources import Sources, sources_of
from kgen.runtime.table import checked_folder, spec_named
from kgen.targets import CUDA, TARGETS


@public
class Kernel:
    """A compiled kernel, from `kgen.kernel`. Its C functions are attributes: `run` is `<symbol>_run`.

    Attributes:
        symbol: The prefix of its functions.
        ffi: Makes their arguments.
        lib: Has the header's constants.
    """

    def __init__(self, spec: Spec, sources: Sources, lib: Any) -> None:
        self.symbol, self.ffi, self.lib = spec.symbol, ffi, lib
        self._file, self._sources, self._functions = spec.file, sources, (*spec.functions, "call")

    @property
    def source(self) -> str:
        """Its C as one file, with all that it includes pasted in."""
        return self._sources.pasted(self._file)

    def __getattr__(self, name: str) -> Any:
        functions = vars(self).get("_functions", ())
        if name not in functions:
            raise AttributeError(f"the kernel has no function {name!r}; it has {', '.join(functions)}")
        return vars(self).setdefault(name, getattr(self.lib, f"{self.symbol}_{name}"))

    def __repr__(self) -> str:
        return f"kgen.kernel({self.symbol!r})"


_loaded: dict[str, Kernel] = {}  # by their spec's identity
_loaded_from_folders: dict[str, Kernel] = {}  # by the key of their bundle


def bundle_of(spec: Spec, sources: Sources | None = None) -> Bundle:
    units = (sources or sources_of(spec)).units(spec.file)
    return Bundle(units, TARGETS[spec.target].flags_on(host().machine))


def _require_loadable(spec: Spec) -> None:
    if spec.target == CUDA:
        raise ValueError(f"symbol: {spec.symbol} has no C functions; `kgen show` prints its CUDA source")
    require_runnable(spec.target)
    if not host().has_features(spec):
        raise ValueError(
            f"symbol: {spec.symbol} needs {', '.join(sorted(spec.features))}, which this CPU lacks"
        )


def _declare_functions(specs: Iterable[Spec]) -> None:
    declare_header(TYPES_HEADER)
    lines = []
    for spec in specs:
        lines += [f"kgen_{spec.interface}_{name}_fn {spec.symbol}_{name};" for name in spec.functions]
        lines.append(f"kgen_call_fn {spec.symbol}_call;")
    declare(*lines)


def load_kernels(specs: Iterable[Spec], shows_progress: bool = True) -> None:
    """For specs of one target. What they lack is compiled side by side."""
    missing = list({spec.identity: spec for spec in specs if spec.identity not in _loaded}.values())
    if not missing:
        return
    for spec in missing:
        _require_loadable(spec)
    paths = find_libraries([bundle_of(spec) for spec in missing], shows_progress)
    _declare_functions(missing)
    libraries = {path: ffi.dlopen(str(path)) for path in set(paths)}
    for spec, path in zip(missing, paths, strict=True):
        _loaded.setdefault(spec.identity, Kernel(spec, sources_of(spec), libraries[path]))


def kernel_of(spec: Spec) -> Kernel:
    if spec.identity not in _loaded:
        load_kernels([spec], shows_progress=False)
    return _loaded[spec.identity]


def _kernel_in(folder: Path, spec: Spec) -> Kernel:
    """The files are read again for each call, since they may have been generated again."""
    _require_loadable(spec)
    sources = Sources.of_folder(folder)
    if not sources.has(spec.file):
        raise ValueError(f"symbol: {folder} has no {spec.symbol}; add it to the matrix, and generate again")
    bundle = bundle_of(spec, sources)
    if bundle.key not in _loaded_from_folders:
        (path,) = find_libraries([bundle])
        _declare_functions([spec])
        _loaded_from_folders.setdefault(bundle.key, Kernel(spec, sources, ffi.dlopen(str(path))))
    return _loaded_from_folders[bundle.key]


@public
def kernel(symbol: str, folder: str | os.PathLike[str] | None = None) -> Kernel:
    """The kernel that a symbol names, compiled on first use.

    Args:
        symbol: Such as `kgen.lookup(...).symbol`. Without a folder it need not be in the default matrix.
        folder: What `kgen generate --out` wrote. The kernel is then compiled from that folder's own files.
    """
    if not isinstance(symbol, str):
        raise TypeError(f"symbol: got {type(symbol).__name__}; give a str, such as kgen.lookup(...).symbol")
    if folder is not None:
        return _kernel_in(checked_folder(folder), spec_named(symbol, checked_folder(folder)))
    return _loaded.get(symbol) or kernel_of(spec_named(symbol))
