"""Operators that are defined by other ONNX nodes: by the standard, or by the model itself."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import onnx
from onnx import helper

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.custom import is_custom
from tunewell.compiler.frontend.files import type_proto
from tunewell.compiler.frontend.scope import subgraphs
from tunewell.compiler.frontend.signatures import DEFAULT_DOMAIN
from tunewell.compiler.graph.types import TensorType

Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]

_UNUSABLE = ("SequenceMap",)  # Its body is a loop that gives sequences.


@cache
def operators_with_bodies() -> frozenset[str]:
    """The standard operators that can be expanded."""
    return frozenset(
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not schema.domain and body_versions(schema) and schema.name not in _UNUSABLE
    )


def body_versions(schema: onnx.defs.OpSchema) -> list[int]:
    """The opsets that this version of an operator has a body for."""
    return sorted(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def standard_body(
    node: onnx.NodeProto,
    schema: onnx.defs.OpSchema,
    opset: int,
    types: Sequence[TensorType | None],
) -> onnx.FunctionProto:
    """The body for the model's opset, else the first later one, which means the same."""
    versions = body_versions(schema)
    if not versions:
        raise Error(f"it is not supported in opset {opset}; export the model with a later opset")
    version = max((each for each in versions if each <= opset), default=versions[0])
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        content = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        described = [_described(each).SerializeToString() for each in types]
        try:
            content = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), described
            )
        except (onnx.shape_inference.InferenceError, RuntimeError, ValueError, IndexError) as error:
            raise Error(f"ONNX rejects it ({error}); export the model again") from None
    body = onnx.FunctionProto.FromString(content)
    if not body.node:
        raise Error("ONNX does not define it for these attributes and inputs; export it again")
    if not body.opset_import:
        body.opset_import.append(helper.make_opsetid("", version))
    return body


def local_functions(model: onnx.ModelProto) -> Functions:
    functions = {_key(each.name, each.domain, each.overload): each for each in model.functions}
    if len(functions) < len(model.functions):
        raise Error("the model defines a function twice; export it again")
    return functions


def local_body(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    """The model's own definition, which neither a standard operator nor a user's gives way to."""
    if not functions or is_custom(node):
        return None
    is_standard = node.domain in DEFAULT_DOMAIN and node.op_type in CONVERTERS
    return None if is_standard else functions.get(_key(node.op_type, node.domain, node.overload))


def instantiated(
    body: onnx.FunctionProto,
    call: onnx.NodeProto,
    defaults: Mapping[str, onnx.AttributeProto],
    wanted: Iterable[str],
) -> onnx.GraphProto:
    """The body as a graph with the `wanted` outputs, for the call's attributes and inputs."""
    if len(call.input) > len(body.input) or any(call.output[len(body.output) :]):
        raise Error(
            f"its function takes {len(body.input)} inputs and gives {len(body.output)} outputs; "
            "export the model again"
        )
    attributes = {**defaults, **{a.name: a for a in (*body.attribute_proto, *call.attribute)}}
    if any(each.HasField("g") or each.graphs for each in attributes.values()):
        raise Error("a graph as a function's attribute is not supported; inline it (onnx.inliner)")
    given = [formal for formal, actual in zip(body.input, call.input, strict=False) if actual]
    graph = onnx.GraphProto(name=body.name, node=body.node)
    graph.input.extend(map(helper.make_empty_tensor_value_info, given))
    graph.output.extend(map(helper.make_empty_tensor_value_info, wanted))
    _bind(graph, attributes, set(body.input).difference(given))
    return graph


def _bind(
    graph: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], omitted: Collection[str]
) -> None:
    own = {each.name for part in (graph.input, graph.initializer) for each in part}
    omitted = set(omitted).difference(own, *(node.output for node in graph.node))
    for node in graph.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for position, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[position]
        for inner in subgraphs(node):
            _bind(inner, attributes, omitted)


def _key(name: str, domain: str, overload: str) -> tuple[str, str, str]:
    return name, "" if domain in DEFAULT_DOMAIN else domain, overload


def _described(kind: TensorType | None) -> onnx.TypeProto:
    if kind is None:
        return onnx.TypeProto()
    return type_proto(kind.dtype, [n if isinstance(n, int) else str(n) for n in kind.shape])
