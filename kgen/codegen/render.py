"""Renders specs into files: a kernel's own, and those that it shares with others."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from kgen.codegen.files import (
    CMAKE,
    COMMON,
    LINK_UNITS,
    NOTICE,
    PLANNER,
    PUBLIC_HEADER,
    TABLE,
    TEAM,
    Files,
)
from kgen.codegen.templates import environment, isa_of
from kgen.families import FAMILIES, INTERFACES
from kgen.families.spec import Spec
from kgen.forking import no_fork
from kgen.targets import CUDA, OPTIMIZATION, TARGETS


def render_text(template: str, context: Mapping[str, Any]) -> str:
    names = {"notice": NOTICE, "link_units": LINK_UNITS, "families": FAMILIES, "interfaces": INTERFACES}
    with no_fork:  # Jinja's caches have locks
        text = environment().get_template(f"{template}.jinja").render(context, **names)
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n") + "\n"


def _name_of(variant: Any) -> str:
    return variant if isinstance(variant, str) else str(variant.name)


@dataclass(frozen=True)
class _File:
    path: str
    template: str
    target: str | None = None  # None for plain C, which is the same for all targets
    variants: tuple[tuple[str, Any], ...] = ()  # the values that its template sees

    @classmethod
    def shared(cls, template: str, target: str | None, variants: dict[str, Any]) -> "_File":
        stem, suffix = posixpath.splitext(template)
        name = "_".join([stem, *map(_name_of, variants.values())]) + suffix
        is_at_home = target is None and name.startswith((f"{COMMON}/", "runtime/"))
        return cls(
            name if is_at_home else f"{target or COMMON}/{name}", template, target, (*variants.items(),)
        )

    def with_suffix(self, suffix: str) -> "_File":
        path, template = (posixpath.splitext(name)[0] + suffix for name in (self.path, self.template))
        return replace(self, path=path, template=template)


@cache
def _rendered(file: _File) -> tuple[str, list[_File]]:
    """Its text, and the files that it includes."""
    included: list[_File] = []

    def include_line(other: _File) -> str:
        included.append(other)
        return f'#include "{posixpath.relpath("/" + other.path, "/" + posixpath.dirname(file.path))}"'

    def include(target: str | None, template: str, **variants: Any) -> str:
        return include_line(_File.shared(template, target, variants))

    def exported(function: str) -> str:
        parts = [function, *(_name_of(value) for _, value in file.variants), file.target]
        return "_".join(["kgen", *filter(None, parts)])

    context: dict[str, Any] = {
        "include_common": partial(include, None),
        "include_own": lambda suffix: include_line(file.with_suffix(suffix)),
        "exported": exported,
        "guard": "KGEN_" + re.sub(r"\W", "_", file.path).upper(),
        **dict(file.variants),
    }
    if file.target is None:
        return render_text(file.template, context), included
    context["include"] = partial(include, file.target)
    if file.target == CUDA:
        return render_text(f"{CUDA}/{file.template}", {"target": {"name": CUDA}, **context}), included
    context |= {"target": TARGETS[file.target], "isa": isa_of(file.target)}
    return render_text(file.template, context), included


def _with_includes(roots: Iterable[_File]) -> Files:
    files: Files = {}
    waiting = list(roots)
    while waiting:
        if (file := waiting.pop()).path not in files:
            files[file.path], included = _rendered(file)
            waiting += included
    return files


def _one_per_symbol(specs: Iterable[Spec]) -> list[Spec]:
    return list({spec.symbol: spec for spec in specs}.values())


def render_kernels(specs: Iterable[Spec]) -> Files:
    """The files of `specs`, and all that those include."""
    roots = []
    for spec in _one_per_symbol(specs):
        template = f"{spec.template_folder}/kernel{posixpath.splitext(spec.file)[1]}"
        roots.append(_File(spec.file, template, spec.target, (("spec", spec),)))
    return _with_includes(roots)


def render_library(specs: Iterable[Spec]) -> Files:
    """The same, with the header that declares the kernels for CPUs."""
    kernels = _one_per_symbol(specs)
    on_cpu = [spec for spec in kernels if spec.target != CUDA]
    header = {PUBLIC_HEADER: render_text(PUBLIC_HEADER, {"kernels": on_cpu})} if on_cpu else {}
    return header | render_kernels(kernels)


def c_sources(files: Files, folder: str) -> list[str]:
    return sorted(path for path in files if path.startswith(f"{folder}/") and path.endswith(".c"))


def render_folder(specs: list[Spec], with_runtime: bool = False) -> Files:
    """All that `kgen generate` writes for `specs`. The default matrix also brings the C of the ops."""
    files = render_library(specs) | {TABLE: render_text(TABLE, {"specs": specs})}
    if targets := sorted({spec.target for spec in specs} - {CUDA}):
        sources = {folder: c_sources(files, folder) for folder in (COMMON, *targets)}
        context = {"targets": [TARGETS[name] for name in targets], "sources": sources, "flags": OPTIMIZATION}
        files[CMAKE] = render_text(CMAKE, context)
    if with_runtime:
        files |= _with_includes([_File(PLANNER, PLANNER), _File(TEAM, TEAM)])
    return files
