"""Replaces a call of a function with its nodes: one of the model's own, or ONNX's for an operator.

onnx.inliner would drop the defaults of a function's attributes, and has no limit on what it makes.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import onnx

from kgen.errors import ModelError
from kgen.model.refusals import Unsupported, quoted

_MAX_DEPTH = 30


def standard_opset(imports: Any) -> int:
    return max((entry.version for entry in imports if entry.domain in ("", "ai.onnx")), default=0)


def means_the_same(node: Any, opset: int, other_opset: int) -> bool:
    with suppress(onnx.defs.SchemaError):
        ours, theirs = (onnx.defs.get_schema(node.op_type, version) for version in (opset, other_opset))
        return bool(ours.since_version == theirs.since_version)
    return False


def _require_same_meaning(node: Any, function: Any, opset: int) -> None:
    """Its node is about to be read in the model's `opset`, and the function has one of its own."""
    own_opset = standard_opset(function.opset_import)
    if node.domain not in ("", "ai.onnx") or own_opset == opset or means_the_same(node, opset, own_opset):
        return
    raise ModelError(
        f"its function {quoted(function.name)} has opset {own_opset}, in which "
        f"{quoted(node.op_type)} is not as in the model's {opset}; export it with one opset"
    )


def branches_of(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read_by(nodes: Iterable[Any]) -> set[str]:
    """With those that their branches take from around them."""
    names = set()
    for node in nodes:
        names.update(node.input)
        for branch in branches_of(node):
            own = [
                *(each.name for each in (*branch.initializer, *branch.input)),
                *(name for inner in branch.node for name in inner.output),
            ]
            names |= {*names_read_by(branch.node), *(each.name for each in branch.output)}.difference(own)
    return names - {""}


def _rename(node: Any, rename: Callable[[str], str], given: dict[str, Any]) -> None:
    """Also gives it the attributes that it takes from the call."""
    node.input[:], node.output[:] = list(map(rename, node.input)), list(map(rename, node.output))
    for attribute in list(node.attribute):
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            node.attribute.remove(attribute)
        elif attribute.HasField("g"):
            for each in (*attribute.g.initializer, *attribute.g.input, *attribute.g.output):
                each.name = rename(each.name)
            for inner in attribute.g.node:
                _rename(inner, rename, given)


def _body(call: Any, function: Any, given: dict[str, Any], label: object) -> Iterator[Any]:
    """`label` tells this call's values from those of all others."""
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.input, strict=False))
    names |= {inner: outer for inner, outer in zip(function.output, call.output, strict=False) if outer}
    for inner in function.node:
        (node := onnx.NodeProto()).CopyFrom(inner)
        node.name = f"{call.name[:200] or function.name}/{inner.name or inner.op_type}"
        # No name in a valid file has a NUL in it.
        _rename(node, lambda name: names.get(name, f"{name}\0{label}"), given)
        yield node


def _local_body(call: Any, function: Any, number: int, opset: int) -> Iterator[Any]:
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    declared = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
    has_more = len(call.input) > len(function.input) or len(call.output) > len(function.output)
    if has_more or not given.keys() <= declared:
        raise ModelError(f"a call gives {quoted(function.name)} more than it declares; mend the call")
    for inner in function.node:
        _require_same_meaning(inner, function, opset)
    return _body(call, function, given, number)


def has_standard_body(operator: str) -> bool:
    if not isinstance(operator, str) or not onnx.defs.has(operator):
        return False
    schema: Any = onnx.defs.get_schema(operator)
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def standard_body(call: Any, schema: Any, opset: int, types: list[Any]) -> tuple[list[Any], int]:
    """The nodes by which ONNX defines an operator, for inputs of `types`, and their opset."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    if not versions:
        raise Unsupported(f"kgen does not have it at opset {opset}", "export the model with a later one")
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        given_types = [each.SerializeToString() for each in types]
        data = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), given_types
        )
    if not (function := onnx.FunctionProto.FromString(data)).node:
        raise Unsupported("ONNX gives no definition of it for these inputs")
    defaults = {
        name: each.default_value for name, each in schema.attributes.items() if each.default_value.type
    }
    given = defaults | {attribute.name: attribute for attribute in call.attribute}
    return list(_body(call, function, given, "".join(call.output))), standard_opset(function.opset_import)


def inlined_nodes(model: Any, opset: int, max_nodes: int, max_bytes: int) -> list[Any]:
    """A call counts as a node too, so the limits also stop a function that calls itself."""
    functions = {
        (function.domain, function.name, function.overload): function for function in model.functions
    }
    count = size = 0

    def inlined(given: Any, depth: int) -> list[Any]:
        nonlocal count, size
        nodes, waiting = [], list(reversed(given))
        while waiting:
            count += 1
            if count + len(waiting) > max_nodes + 1 or size > max_bytes or depth > _MAX_DEPTH:
                raise ModelError(
                    f"has over {max_nodes} nodes, functions that expand to over 2 GiB, or branches over "
                    f"{_MAX_DEPTH} deep; split it in several"
                )
            node = waiting.pop()
            if (function := functions.get((node.domain, node.op_type, node.overload))) is not None:
                body = list(_local_body(node, function, count, opset))
                waiting += reversed(body)
                size += sum(inner.ByteSize() for inner in body)
                continue
            for branch in branches_of(node):
                inner_nodes = inlined(branch.node, depth + 1)
                del branch.node[:]
                branch.node.extend(inner_nodes)
            nodes.append(node)
        return nodes

    return inlined(model.graph.node, 0)
