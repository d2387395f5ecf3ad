"""Writes a program out as a C library. Nothing in it is named after anything in the model's file."""

import re
from math import isinf, prod
from typing import Any

import numpy as np

from kgen.codegen.render import CMAKE, Files, render_kernels, render_text
from kgen.families.dtypes import BYTE_DTYPES, DTYPES
from kgen.families.epilogue import DENSE_ACTIVATIONS
from kgen.model.lower import OPERATORS
from kgen.model.memory import plan_arena
from kgen.model.program import Program, Step, Tensor
from kgen.model.room import packed_bound, workspace_bound
from kgen.ops.arrays import Array
from kgen.ops.geometry import LAYOUTS
from kgen.targets import OPTIMIZATION, TARGETS

_BYTES_PER_LINE = 256
_TAKEN_NAMES = ("kgen", "weights", "example", "math")
# The fields that hold an enum, and its members in order.
_ENUMS = {"layout": LAYOUTS, "source": LAYOUTS, "to": LAYOUTS, "activation": DENSE_ACTIVATIONS}
_ENUMS |= {"type": BYTE_DTYPES, "weight_type": BYTE_DTYPES}
# An escape has three digits, so that no digit after it can join it.
_ESCAPES = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)
]


def _string_lines(array: Array) -> list[str]:
    text = array.astype(array.dtype.newbyteorder("<")).tobytes().decode("latin-1")
    return [
        text[at : at + _BYTES_PER_LINE].translate(_ESCAPES) for at in range(0, len(text), _BYTES_PER_LINE)
    ]


class _Writer:
    def __init__(self, program: Program, name: str) -> None:
        self._name, self.arena = name, plan_arena(program)
        several = len(program.outputs) > 1
        self.ports = {"input": program.input}
        self.ports |= {f"output{index if several else ''}": y for index, y in enumerate(program.outputs)}
        self.constants: dict[str, tuple[str, list[str]]] = {}

    def _constant(self, label: str, array: Array) -> str:
        symbol = f"{self._name}_{label}"
        self.constants[symbol] = (f"{array.dtype} [{']['.join(map(str, array.shape))}]", _string_lines(array))
        return f"(const void *){symbol}"

    def _literal(self, key: str, value: Any, index: int) -> str:
        if isinstance(value, np.ndarray):
            return self._constant(f"{key}_{index}", value)
        if isinstance(value, dict):
            return (
                "{"
                + ", ".join(f".{name} = {text}" for name, text in self._fields(value, index).items())
                + "}"
            )
        if isinstance(value, tuple):
            return "{" + ", ".join(map(str, value)) + "}"
        if key in _ENUMS:
            return f"KGEN_{_ENUMS[key][value].upper()}"
        if isinstance(value, float):
            number = np.float32(value)
            return (
                "NAN"
                if np.isnan(number)
                else "-" * (value < 0) + "INFINITY"
                if isinf(number)
                else f"{number!s}f"
            )
        return str(value).lower()

    def _fields(self, fields: dict[str, Any], index: int) -> dict[str, str]:
        return {key: self._literal(key, value, index) for key, value in fields.items()}

    def _place(self, tensor: Tensor, label: str) -> str:
        if tensor.buffer.constant is not None:
            return self._constant(label, tensor.buffer.constant)
        ports = (name for name, port in self.ports.items() if port.buffer is tensor.buffer)
        return next(ports, None) or f"TENSOR({self.arena.offsets[tensor.buffer]})"

    def describe(self, step: Step, index: int) -> dict[str, Any]:
        before, is_known = len(self.constants), set(step.operator.split("+")) <= OPERATORS.keys()
        tensors = (*step.inputs, step.output)
        return {
            "summary": f"{step.operator if is_known else step.spec.family}, to {step.output}",
            "symbol": step.spec.symbol,
            "c_type": step.c_type,
            "fields": self._fields(step.fields, index),
            "layer": step.layer and self._fields(step.layer.c_fields(), index),
            "places": [
                self._place(tensor, f"operand{place}_{index}") for place, tensor in enumerate(tensors)
            ],
            "constants": list(self.constants)[before:],
        }


def export(program: Program, target: str, name: str) -> Files:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name) or name in _TAKEN_NAMES:
        raise ValueError(
            f"name: got {name!r}; give up to 32 of a-z, 0-9 and _, starting with a letter, "
            f"and none of {', '.join(_TAKEN_NAMES)}"
        )
    writer, layers = _Writer(program, name), [step for step in program.steps if step.layer]
    context = {
        "name": name,
        "target": TARGETS[target],
        "flags": OPTIMIZATION,
        "steps": [writer.describe(step, index) for index, step in enumerate(program.steps)],
        "constants": writer.constants,
        "kernels": sorted({step.spec.file for step in program.steps}),
        "ports": [
            {
                "name": port,
                "dtype": y.dtype,
                "c_type": DTYPES[y.dtype].c_type,
                "shape": y.shape,
                "size": prod(y.shape),
            }
            for port, y in writer.ports.items()
        ],
        "sizes": {
            "tensors": writer.arena.size,
            "packed": max(1, sum(map(packed_bound, layers))),
            "workspace": max(map(workspace_bound, layers), default=1),
        },
    }
    templates = {f"{name}.h": "model.h", f"{name}.c": "model.c"} | {
        file: file for file in ("weights.c", "example.c", CMAKE)
    }
    files = {file: render_text(f"model/{template}", **context) for file, template in templates.items()}
    return render_kernels(step.spec for step in program.steps) | files
