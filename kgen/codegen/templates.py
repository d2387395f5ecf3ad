"""The Jinja environment, and a target's macros as templates see them."""

import json
from functools import cache
from textwrap import wrap
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kgen.codegen.literals import c_literal
from kgen.codegen.row_code import FuseCode
from kgen.codegen.schedules import TileSchedule, sweep_widths
from kgen.codegen.statements import ActivationCode, ThreadCode
from kgen.expression.form import MAX_OPERANDS
from kgen.expression.text import lines_of
from kgen.families.dtypes import C_TYPES, Q8
from kgen.families.fuse import MAX_FUSE_AXES
from kgen.families.matmul import MAX_BATCH_AXES
from kgen.families.winograd import LEAST_FLOAT_TERMS
from kgen.forking import no_fork
from kgen.paths import TEMPLATES
from kgen.targets import BLOCK_THREADS, FUSE_PACK, MAX_STRIDED_AXES, PACKS_PER_THREAD, TABLE_ENTRIES, TARGETS
from kgen.targets.macros import OPTIONAL, groups_of


def _plus(address: str, offset: int | str, unit: int | str = "") -> str:
    """`address + offset * unit`, without what adds nothing."""
    if offset == 0:
        return address
    return f"{address} + {offset} * {unit}" if unit else f"{address} + {offset}"


def _c_comment(lines: list[str]) -> str:
    return "\n".join(f"//   {part}" for line in lines for part in wrap(line, 110))


def _fail(message: str) -> None:
    raise LookupError(message)


@cache
def environment() -> Environment:
    jinja = Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    jinja.filters.update(plus=_plus, c_literal=c_literal, c_type=C_TYPES.__getitem__)
    jinja.filters.update(
        expression_text=lines_of, c_comment=_c_comment, enumerate=enumerate, json_text=json.dumps
    )
    jinja.globals.update(ActivationCode=ActivationCode, FuseCode=FuseCode, ThreadCode=ThreadCode)
    jinja.globals.update(fail=_fail, q8=Q8, TileSchedule=TileSchedule, sweep_widths=sweep_widths)
    jinja.globals.update(
        BLOCK_THREADS=BLOCK_THREADS,
        PACKS_PER_THREAD=PACKS_PER_THREAD,
        MAX_STRIDED_AXES=MAX_STRIDED_AXES,
        TABLE_ENTRIES=TABLE_ENTRIES,
        FUSE_PACK=FUSE_PACK,
        MAX_OPERANDS=MAX_OPERANDS,
        MAX_FUSE_AXES=MAX_FUSE_AXES,
        MAX_BATCH_AXES=MAX_BATCH_AXES,
        LEAST_FLOAT_TERMS=LEAST_FLOAT_TERMS,
    )
    return jinja


class Isa:
    """The macros of a target's files. Each file sees the merged set as `isa`, so overrides reach it."""

    def __init__(self, target_name: str) -> None:
        self._target_name, self._macros = target_name, dict[str, Any]()
        target = TARGETS[target_name]
        for name in target.macros:
            with no_fork:
                template = environment().get_template(f"targets/{name}.jinja")
                defined = vars(template.make_module({"isa": self, "target": target}))
            self._macros |= {key: value for key, value in defined.items() if not key.startswith("_")}
        self._groups = groups_of(target_name, self._macros)

    def has(self, group: str) -> bool:
        if group not in OPTIONAL:
            raise LookupError(f"kgen/targets/macros.py lists no group {group!r}")
        return group in self._groups

    def __getattr__(self, name: str) -> Any:
        # Jinja would take an AttributeError or a LookupError for "undefined", which a test could hide.
        if name not in self._macros:
            raise NameError(f"{self._target_name} has no macro {name!r}; kgen/targets/macros.py lists them")
        return self._macros[name]

    __getitem__ = __getattr__


isa_of = cache(Isa)
