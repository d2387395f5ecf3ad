"""The team of threads that runs jobs."""

from functools import cache
from typing import Any

from kgen.codegen.files import TEAM
from kgen.runtime.cpu.libraries import open_runtime
from kgen.runtime.threads import follow_count


@cache
def team() -> Any:
    """The library behind generated/runtime/team.h."""
    library = open_runtime(TEAM)
    follow_count(library.kgen_set_threads)
    return library
