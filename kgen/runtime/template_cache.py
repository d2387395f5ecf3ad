"""Keeps Jinja's compiled templates in the cache. Compiling them takes longer than rendering a kernel."""

import sys
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket, BytecodeCache

from kgen.codegen.templates import environment
from kgen.runtime.cache import cache_folder, file_name, install, is_whole, require_trusted
from kgen.runtime.cpu.built import BuiltFolder


def _path_of(bucket: Bucket) -> Path:
    settings = (
        bucket.environment.trim_blocks,
        bucket.environment.lstrip_blocks,
        jinja2.__version__,
        sys.version,
    )
    return cache_folder() / file_name((bucket.key, bucket.checksum, settings), ".template")


class TemplateCache(BytecodeCache):
    """Where the cache cannot be used, templates are simply compiled again."""

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            require_trusted((path := _path_of(bucket)).parent)
            if is_whole(path):
                bucket.bytecode_from_string(path.read_bytes())

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            # A folder from `kgen build` stays as it is until something is compiled.
            if not BuiltFolder.of_cache().path.exists():
                cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            require_trusted((path := _path_of(bucket)).parent)
            install(bucket.bytecode_to_string(), path)


def keep_compiled_templates() -> None:
    environment().bytecode_cache = TemplateCache()
