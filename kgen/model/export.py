"""Writes a program out as a C library. Nothing in it is named after anything in the model's file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kgen.codegen.files import CMAKE, COMMON, Files
from kgen.codegen.render import c_sources, render_library, render_text
from kgen.families.dtypes import DTYPES
from kgen.families.layer import LayerSpec
from kgen.families.spec import Spec
from kgen.model.blueprint import ARENA, FIRST_ARRAY
from kgen.model.graph import Value
from kgen.model.operations import Layered
from kgen.model.program import Program
from kgen.model.readers.onnx.operators import OPERATORS
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer
from kgen.ops.types import Array
from kgen.runtime.bindings import Struct, ffi
from kgen.targets import OPTIMIZATION, TARGETS

_ALIGNMENT = 64
_BYTES_PER_LINE = 256
_TAKEN_NAMES = ("kgen", "weights", "example", "math")
# An escape has three digits, so that no digit after it can join it.
_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)
]


def _string_lines(array: Array) -> list[str]:
    text = array.astype(array.dtype.newbyteorder("<")).tobytes().decode("latin-1")
    return [
        text[at : at + _BYTES_PER_LINE].translate(_ESCAPES) for at in range(0, len(text), _BYTES_PER_LINE)
    ]


def _room_of(layer: Layer, spec: LayerSpec, shape: Any) -> tuple[int, int]:
    """The bytes of its packed weights and of its workspace, on any architecture that its target has."""
    packed, workspace = 0, 0
    for machine in TARGETS[spec.target].machines:
        candidates = Candidates(layer, (spec,), machine=machine)
        _, _, job = candidates.describe(shape)
        packed, workspace = max(packed, candidates.packed_size(0)), max(workspace, job.workspace_size)
    return packed + -packed % _ALIGNMENT, workspace


def _port_names(kind: str, arrays: Sequence[int]) -> dict[int, str]:
    """By their places among the model's inputs and outputs."""
    return {array: f"{kind}{index if len(arrays) > 1 else ''}" for index, array in enumerate(arrays)}


class _Writer:
    def __init__(self, program: Program, name: str, fixed: dict[int, Array]) -> None:
        self._program, self._name, self._fixed = program, name, fixed
        graph = program.blueprint.graph
        given = [index for index in range(len(graph.inputs)) if index not in fixed]
        results = range(len(graph.inputs), len(graph.inputs) + len(graph.outputs))
        self.inputs, self.outputs = _port_names("input", given), _port_names("output", results)
        self.constants: dict[str, tuple[str, list[str]]] = {}
        self.sizes = {"tensors": program.arena_size, "workspace": 1, "packed": 0}
        self._owners, self._symbols = graph.owners(), dict[Value, str]()
        self._places = iter(program.places[0 : program.blueprint.place_count])

    def _constant(self, label: str, array: Array) -> str:
        symbol = f"{self._name}_{label}"
        self.constants[symbol] = (f"{array.dtype} [{']['.join(map(str, array.shape))}]", _string_lines(array))
        return symbol

    def _fields(self, struct: Struct, type_name: str, index: int) -> dict[str, Any]:
        def constant(field: str, array: Array) -> str:
            return f"(const void *){self._constant(f'{field}_{index}', array)}"

        return struct.fields_as(type_name, constant)

    def _place(self, value: Value | None, label: str) -> str:
        """That of the next buffer."""
        place, program = next(self._places), self._program
        if value is None:
            return "NULL"
        if place.base == ARENA:
            return f"TENSOR({place.offset})"
        if (array := place.base - FIRST_ARRAY) in self._fixed:
            start, offset = self._constant(label, self._fixed[array]), place.offset
        elif array >= 0:
            start, offset = (self.inputs | self.outputs)[array], place.offset
        else:
            if (owner := self._owners[value]) not in self._symbols:
                self._symbols[owner] = self._constant(label, program.elements_of(owner))
            start, offset = (
                self._symbols[owner],
                program.value_of(value.offset) * np.dtype(value.dtype).itemsize,
            )
        return f"(char *){start} + {offset}" if offset else f"(void *){start}"

    def describe(self, index: int, spec: Spec) -> dict[str, Any]:
        step = self._program.blueprint.steps[index]
        operation, operator = step.node.operation, step.node.origin.operator
        is_known, before = set(operator.split("+")) <= OPERATORS.keys(), len(self.constants)
        parameters = Struct(
            ffi.cast(f"{spec.parameters_type} *", self._program.block + step.parameters_at), step.arrays
        )
        result = self._program.describe(step.node.output)
        described: dict[str, Any] = {
            "summary": f"{operator if is_known else spec.family}, to {result}",
            "spec": spec,
            "parameters": self._fields(parameters, spec.parameters_type, index),
            "buffers": [self._place(value, f"operand{at}_{index}") for at, value in enumerate(step.buffers)],
            "layer": None,
        }
        workspace = self._program.jobs[index].workspace_size
        if isinstance(operation, Layered) and isinstance(spec, LayerSpec):
            layer, start = operation.candidates.layer, self.sizes["packed"]
            packed, workspace = _room_of(layer, spec, parameters.pointer.shape)
            described["layer"] = self._fields(
                Struct.of("kgen_conv_layer", layer.c_fields()), "kgen_conv_layer", index
            )
            described["parameters"] = {
                "packed": f"PACKED({start})",
                "shape": described["parameters"]["shape"],
            }
            described["packed"] = {"start": start, "size": packed}
            self.sizes["packed"] += packed
        self.sizes["workspace"] = max(self.sizes["workspace"], workspace)
        return described | {"constants": list(self.constants)[before:]}


def export(program: Program, target: str, name: str, fixed: dict[int, Array]) -> Files:
    """The inputs in `fixed` become constants, so that a caller cannot give values that the code ignores."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name) or name in _TAKEN_NAMES:
        raise ValueError(
            f"name: got {name!r}; give up to 32 of a-z, 0-9 and _, starting with a letter, "
            f"and none of {', '.join(_TAKEN_NAMES)}"
        )
    graph, specs = program.blueprint.graph, program.specs
    writer, library = _Writer(program, name, fixed), render_library(specs)
    arrays = (*graph.inputs, *graph.outputs)
    ports = [
        {
            "name": port,
            "c_type": DTYPES[arrays[at].dtype].c_type,
            "dtype": arrays[at].dtype,
            "shape": program.shape_of(arrays[at]),
            "size": program.size_of(arrays[at]),
        }
        for at, port in (writer.inputs | writer.outputs).items()
    ]
    if not all(port["size"] for port in ports):
        raise ValueError("sizes: an input or an output is empty, and C has no such array; give other sizes")
    context = {
        "name": name,
        "target": TARGETS[target],
        "flags": OPTIMIZATION,
        "steps": [writer.describe(index, spec) for index, spec in enumerate(specs)],
        "constants": writer.constants,
        "sources": c_sources(library, COMMON) + c_sources(library, target),
        "inputs": ports[: len(writer.inputs)],
        "outputs": ports[len(writer.inputs) :],
        "sizes": writer.sizes,
    }
    templates = {f"{name}.h": "model.h", f"{name}.c": "model.c"} | {
        file: file for file in ("weights.c", "example.c", CMAKE)
    }
    return library | {file: render_text(f"model/{template}", context) for file, template in templates.items()}
