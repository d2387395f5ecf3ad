"""The team of threads that runs jobs."""

from functools import cache
from typing import Any

from kgen.codegen.files import TEAM
from kgen.runtime.bindings import declare_header, ffi
from kgen.runtime.cpu.libraries import Program, find_libraries
from kgen.runtime.sources import generated
from kgen.runtime.threads import follow_count


def team_program() -> Program:
    return Program(generated().units(TEAM))


@cache
def team() -> Any:
    """The library behind generated/runtime/team.h."""
    declare_header("runtime/team.h")
    (path,) = find_libraries([team_program()])
    library: Any = ffi.dlopen(str(path))
    follow_count(library.kgen_set_threads)
    return library
