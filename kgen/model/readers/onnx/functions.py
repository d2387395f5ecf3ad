"""Replaces each call of a model's local functions with the function's nodes.

onnx.inliner would drop the defaults of a function's attributes, and has no limit on what it makes.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import onnx

from kgen.errors import ModelError
from kgen.model.refusals import quoted


def standard_opset(imports: Any) -> int:
    return max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=0)


def _require_same_meaning(node: Any, function: Any, opset: int) -> None:
    """Its node is about to be read in the model's `opset`, and the function has one of its own."""
    own_opset = standard_opset(function.opset_import)
    if node.domain not in ("", "ai.onnx") or own_opset == opset:
        return
    with suppress(onnx.defs.SchemaError):
        ours, theirs = (onnx.defs.get_schema(node.op_type, version) for version in (opset, own_opset))
        if ours.since_version == theirs.since_version:
            return
    raise ModelError(
        f"its function {quoted(function.name)} has opset {own_opset}, in which "
        f"{quoted(node.op_type)} is not as in the model's {opset}; export it with one opset"
    )


def _body(call: Any, function: Any, number: int, opset: int) -> Iterator[Any]:
    """`number` tells this call's values from those of all others."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    declared = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
    has_more = len(call.input) > len(function.input) or len(call.output) > len(function.output)
    if has_more or not given.keys() <= declared:
        raise ModelError(f"a call gives {quoted(function.name)} more than it declares; mend the call")
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.input, strict=False))
    names |= {inner: outer for inner, outer in zip(function.output, call.output, strict=False) if outer}

    for inner in function.node:
        _require_same_meaning(inner, function, opset)
        # No name in a valid file has a NUL in it.
        inputs, outputs = (
            [names.get(name, f"{name}\0{number}") for name in side] for side in (inner.input, inner.output)
        )
        name = f"{call.name[:200] or function.name}/{inner.name or inner.op_type}"
        node = onnx.helper.make_node(
            inner.op_type, inputs, outputs, name, domain=inner.domain, overload=inner.overload
        )
        for attribute in inner.attribute:
            value = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if value is not None:
                node.attribute.append(value)
                node.attribute[-1].name = attribute.name
        yield node


def inlined_nodes(model: Any, opset: int, max_nodes: int, max_bytes: int) -> list[Any]:
    """A call counts as a node too, so the limits also stop a function that calls itself."""
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }
    nodes, waiting, count, size = [], list(reversed(model.graph.node)), 0, 0
    while waiting:
        count += 1
        if count + len(waiting) > max_nodes + 1 or size > max_bytes:
            raise ModelError(
                f"has over {max_nodes} nodes, or functions that expand to over 2 GiB; split it in several"
            )
        node = waiting.pop()
        if (function := functions.get((node.domain, node.op_type, node.overload))) is None:
            nodes.append(node)
            continue
        for inner in reversed(list(_body(node, function, count, opset))):
            waiting.append(inner)
            size += inner.ByteSize()
    return nodes
