"""Builds a library of any C through kgen's cache."""

from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.libraries import Bundle, build_library
from kgen.runtime.sources import Sources


def library_of(source, flags=()):
    units = Sources({"answer.c": source}.get).units("answer.c")
    return build_library([Bundle(units)], find_compiler(), flags)
