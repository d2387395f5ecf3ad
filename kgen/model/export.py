"""Writes a program out as a C library. Nothing in it is named after anything in the model's file."""

import re
from typing import Any

from kgen.codegen.files import CMAKE, COMMON, Files
from kgen.codegen.render import c_sources, render_library, render_text
from kgen.families.dtypes import DTYPES
from kgen.families.layer import LayerSpec
from kgen.model.graph import Value
from kgen.model.memory import ALIGNMENT
from kgen.model.operations import Layered
from kgen.model.program import Program, Step
from kgen.model.readers.onnx.graph import OPERATORS
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer
from kgen.ops.types import Array
from kgen.runtime.bindings import Struct
from kgen.targets import OPTIMIZATION, TARGETS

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
    return packed + -packed % ALIGNMENT, workspace


class _Writer:
    def __init__(self, program: Program, name: str) -> None:
        self._program, self._name, graph = program, name, program.graph
        several = len(graph.outputs) > 1
        self.ports = {graph.inputs[0]: "input"}
        self.ports |= {y: f"output{index if several else ''}" for index, y in enumerate(graph.outputs)}
        self.constants: dict[str, tuple[str, list[str]]] = {}
        self.sizes = {"tensors": program.arena.size, "workspace": 1, "packed": 0}

    def _constant(self, label: str, array: Array) -> str:
        symbol = f"{self._name}_{label}"
        self.constants[symbol] = (f"{array.dtype} [{']['.join(map(str, array.shape))}]", _string_lines(array))
        return symbol

    def _fields(self, struct: Struct, type_name: str, index: int) -> dict[str, Any]:
        def constant(field: str, array: Array) -> str:
            return f"(const void *){self._constant(f'{field}_{index}', array)}"

        return struct.fields_as(type_name, constant)

    def _place(self, value: Value | None, label: str) -> str:
        arena = self._program.arena
        if value is None:
            return "NULL"
        if value in arena.offsets:
            return f"TENSOR({arena.offsets[value]})"
        if value.constant is not None:
            return f"(void *){self._constant(label, value.constant)}"
        port = self.ports[arena.outside[value]]
        return "(void *)input" if port == "input" else port

    def describe(self, step: Step, index: int) -> dict[str, Any]:
        spec, operation, operator = step.call.spec, step.node.operation, step.node.origin.operator
        is_known, before = set(operator.split("+")) <= OPERATORS.keys(), len(self.constants)
        result = self._program.tensors[step.node.output]
        described: dict[str, Any] = {
            "summary": f"{operator if is_known else spec.family}, to {result}",
            "spec": spec,
            "parameters": self._fields(step.call.parameters, spec.parameters_type, index),
            "buffers": [self._place(value, f"operand{at}_{index}") for at, value in enumerate(step.buffers)],
            "layer": None,
        }
        workspace = step.job.workspace_size
        if isinstance(operation, Layered) and isinstance(spec, LayerSpec):
            layer, start = operation.candidates.layer, self.sizes["packed"]
            packed, workspace = _room_of(layer, spec, step.call.parameters.pointer.shape)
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


def export(program: Program, target: str, name: str) -> Files:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name) or name in _TAKEN_NAMES:
        raise ValueError(
            f"name: got {name!r}; give up to 32 of a-z, 0-9 and _, starting with a letter, "
            f"and none of {', '.join(_TAKEN_NAMES)}"
        )
    writer, library = _Writer(program, name), render_library(step.call.spec for step in program.steps)
    context = {
        "name": name,
        "target": TARGETS[target],
        "flags": OPTIMIZATION,
        "steps": [writer.describe(step, index) for index, step in enumerate(program.steps)],
        "constants": writer.constants,
        "sources": c_sources(library, COMMON) + c_sources(library, target),
        "ports": [
            {"name": port, "c_type": DTYPES[value.dtype].c_type, "tensor": program.tensors[value]}
            for value, port in writer.ports.items()
        ],
        "sizes": writer.sizes,
    }
    templates = {f"{name}.h": "model.h", f"{name}.c": "model.c"} | {
        file: file for file in ("weights.c", "example.c", CMAKE)
    }
    return library | {file: render_text(f"model/{template}", context) for file, template in templates.items()}
