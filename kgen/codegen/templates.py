"""The Jinja environment, and a target's macros as templates see them."""

from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kgen.families.matmul import MAX_BATCH_AXES
from kgen.forking import no_fork
from kgen.paths import TEMPLATES
from kgen.targets import BLOCK_THREADS, MAX_STRIDED_AXES, PACKS_PER_THREAD, TARGETS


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
    jinja.globals.update(
        BLOCK_THREADS=BLOCK_THREADS, PACKS_PER_THREAD=PACKS_PER_THREAD, MAX_STRIDED_AXES=MAX_STRIDED_AXES
    )
    jinja.globals.update(MAX_BATCH_AXES=MAX_BATCH_AXES)
    return jinja


class Isa:
    """The macros of a target's files. Each file sees the merged set as `isa`, so overrides reach it."""


@cache
def isa_of(target_name: str) -> Isa:
    isa, target = Isa(), TARGETS[target_name]
    for name in target.macros:
        with no_fork:
            template = environment().get_template(f"targets/{name}.jinja")
            macros: dict[str, Any] = vars(template.make_module({"isa": isa, "target": target}))
        vars(isa).update({key: value for key, value in macros.items() if not key.startswith("_")})
    return isa
