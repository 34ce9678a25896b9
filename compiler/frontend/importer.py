"""An ONNX model to a graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import onnx

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error
from tunewell.compiler.external.foreign import foreign_call
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.files import element_type, read_tensor
from tunewell.compiler.frontend.naming import naming
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.frontend.sizes import Declared, input_shapes
from tunewell.compiler.graph.nodes import (
    Constant,
    Function,
    Node,
    Tuple,
    Var,
    operands,
    with_operands,
)
from tunewell.compiler.graph.passes.fold import fold
from tunewell.compiler.graph.types import TensorType

OLDEST_OPSET = 7
# The converters were checked against the specification up to this opset.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
_DEFAULT_DOMAIN = ("", "ai.onnx")


def import_model(
    model: onnx.ModelProto, path: Path | None, dims: object, shapes: object, external: bool
) -> Function:
    """`path` is the model's file, beside which its external data lies."""
    graph = model.graph
    outputs = tuple(dict.fromkeys(output.name for output in graph.output))
    if not outputs:
        raise Error("the model has no outputs; export it again")
    if graph.sparse_initializer:
        raise Error("sparse initializers are not supported; export the model with dense ones")
    nodes = _needed_nodes(graph, outputs)
    if not external:
        _refuse_unsupported(nodes)
    opset = _opset(model)

    weights = {tensor.name: tensor for tensor in graph.initializer}
    params = _params([each for each in graph.input if each.name not in weights], dims, shapes)
    values: dict[str, Node] = {param.name: param for param in params}

    def lookup(name: str) -> Node:
        if name not in values:
            if name not in weights:
                raise Error(f"nothing in the model produces {name!r}; export it again")
            with naming(f"the initializer {name!r}"):
                values[name] = Constant(read_tensor(weights[name], path))
        return values[name]

    used = {name for node in nodes for name in node.input}.union(outputs)
    folded: dict[Node, Node] = {}
    for node in nodes:
        with naming(f"the {node.op_type} node {node.name or node.output[0]!r}"):
            inputs = [lookup(name) if name else None for name in node.input]
            try:
                results = _convert(node, inputs, opset, path, folded)
                for name in used.intersection(filter(None, node.output[len(results) :])):
                    raise Error(f"its output {name!r} is not supported; export it without that")
            except Error:
                if not external:
                    raise
                known = [each and _value_of(folded, each) for each in inputs]
                given = [
                    each if data is None else data for each, data in zip(inputs, known, strict=True)
                ]
                results = foreign_call(node, model, given)
            values.update(zip(node.output, results, strict=False))
    return Function(params, Tuple(tuple(map(lookup, outputs))), {"outputs": outputs})


def _needed_nodes(graph: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes behind the outputs, each after those that it reads."""
    nodes = list(graph.node)
    defined = Counter(name for node in nodes for name in node.output if name)
    defined.update({each.name for part in (graph.input, graph.initializer) for each in part})
    if twice := [name for name, count in defined.items() if count > 1]:
        raise Error(f"the model defines {twice[0]!r} twice; export it again")
    producer = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    reads: dict[int, list[int]] = {}
    stack = [producer[name] for name in outputs if name in producer]
    while stack:
        if (n := stack.pop()) not in reads:
            reads[n] = [producer[name] for name in nodes[n].input if name in producer]
            stack += reads[n]
    try:
        return [nodes[n] for n in TopologicalSorter(reads).static_order()]
    except CycleError:
        raise Error("the model's nodes form a cycle; export it again") from None


def _refuse_unsupported(nodes: Sequence[onnx.NodeProto]) -> None:
    names = {
        node.op_type if node.domain in _DEFAULT_DOMAIN else f"{node.domain}.{node.op_type}"
        for node in nodes
    }
    if unsupported := sorted(map(str, names.difference(CONVERTERS))):
        raise Error(
            f"the model has unsupported operators: {', '.join(unsupported)}; export it without "
            "them (docs/operators.md lists those that are supported), or leave them to ONNX "
            'Runtime with external=["onnxruntime"]'
        )


def _opset(model: onnx.ModelProto) -> int:
    version = max((o.version for o in model.opset_import if o.domain in _DEFAULT_DOMAIN), default=0)
    if not OLDEST_OPSET <= version <= NEWEST_OPSET:
        raise Error(
            f"the model's opset is {version or 'not stated'}; export or convert it "
            f"(onnx.version_converter) to one from {OLDEST_OPSET} to {NEWEST_OPSET}"
        )
    return int(version)


def _params(inputs: Sequence[onnx.ValueInfoProto], dims: object, shapes: object) -> tuple[Var, ...]:
    dtypes: dict[str, str] = {}
    declared: dict[str, Declared] = {}
    for each in inputs:
        with naming(f"the input {each.name!r}"):
            if not each.type.HasField("tensor_type"):
                raise Error("it is not a tensor; export the model with tensors as inputs")
            tensor = each.type.tensor_type
            dtypes[each.name] = element_type(tensor.elem_type)
        sizes = [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
            for d in tensor.shape.dim
        ]
        declared[each.name] = sizes if tensor.HasField("shape") else None
    fixed = input_shapes(declared, dims, shapes)
    return tuple(Var(name, TensorType(shape, dtypes[name])) for name, shape in fixed.items())


def _convert(
    node: onnx.NodeProto,
    inputs: Sequence[Node | None],
    opset: int,
    path: Path | None,
    folded: dict[Node, Node],
) -> Sequence[Node]:
    _refuse_unsupported([node])
    if not onnx.defs.has(node.op_type, opset):
        raise Error(f"opset {opset} has no such operator; export the model with a later opset")
    schema = onnx.defs.get_schema(node.op_type, opset)
    _check_signature(node, schema)
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    view = OnnxNode(
        schema.since_version,
        inputs,
        len(node.output),
        {attribute.name: _attribute(attribute, path) for attribute in node.attribute},
        {name: _attribute(default, path) for name, default in defaults.items() if default.type},
        partial(_value_of, folded),
    )
    results = CONVERTERS[node.op_type](view)
    if view.unread:
        raise Error(f"its attribute {', '.join(view.unread)} is not supported; export it without")
    return results if isinstance(results, Sequence) else [results]


def _check_signature(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    given = {attribute.name: attribute.type for attribute in node.attribute}
    known: Mapping[str, Any] = schema.attributes
    faults = [f"the attribute {name} is unknown" for name in given if name not in known]
    for name, attribute in known.items():
        if name not in given and attribute.required:
            faults.append(f"the attribute {name} is missing")
        elif name in given and given[name] != int(attribute.type):
            faults.append(f"the attribute {name} has the wrong type")
    if not schema.min_input <= len(node.input) <= schema.max_input:
        faults.append(f"it cannot take {len(node.input)} inputs")
    if faults:
        raise Error(f"{', and '.join(faults)} in this opset; export the model again")


def _attribute(attribute: onnx.AttributeProto, path: Path | None) -> Any:
    if attribute.ref_attr_name:
        raise Error(f"its attribute {attribute.name} has no value; export the model again")
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return read_tensor(value, path)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _value_of(folded: dict[Node, Node], root: Node) -> Array | None:
    """Fold just what an argument such as a shape needs. `folded` remembers earlier work."""
    stack = [root]
    while stack:
        node = stack[-1]
        if waiting := [operand for operand in operands(node) if operand not in folded]:
            stack += waiting
        elif stack.pop() not in folded:
            folded[node] = fold(with_operands(node, [folded[each] for each in operands(node)]))
    result = folded[root]
    return result.data if isinstance(result, Constant) else None
