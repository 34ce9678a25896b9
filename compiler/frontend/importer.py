"""An ONNX model to a graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from tunewell.compiler.dtypes import Array, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.external.foreign import foreign_call
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.custom import custom_call, is_custom
from tunewell.compiler.frontend.files import element_type, read_tensor
from tunewell.compiler.frontend.knowledge import Knowledge
from tunewell.compiler.frontend.naming import naming
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.frontend.parameters import InputsNeeded, ValueNeeded, parameters_behind
from tunewell.compiler.frontend.scope import Scope, needed_nodes, reads, subgraphs
from tunewell.compiler.frontend.sizes import Declared, input_shapes
from tunewell.compiler.graph.nodes import Constant, Function, Node, Tuple, Var
from tunewell.compiler.graph.passes.matching import tensor_type
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call

OLDEST_OPSET = 7
# The converters were checked against the specification up to this opset.
NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
MAX_NESTING = 8  # A loop's body may be imported several times, and so those inside it too.
_DEFAULT_DOMAIN = ("", "ai.onnx")
_HALF_CODES: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}


def import_model(
    model: onnx.ModelProto,
    path: Path | None,
    dims: object,
    shapes: object,
    external: bool,
    known: Mapping[str, Array] | None = None,
) -> Function:
    """`path` is the model's file, beside which its external data lies. `known` has the values of
    the inputs that an `InputsNeeded` asked for. They stay inputs, and must get just those values.
    """
    outputs = tuple(dict.fromkeys(output.name for output in model.graph.output))
    if not outputs:
        raise Error("the model has no outputs; export it again")
    nodes = list(_all_nodes(model.graph, 0))
    if not external:
        _refuse_unsupported(nodes)
    opset = NEWEST_OPSET if nodes and all(map(is_custom, nodes)) else _opset(model)
    importer = _Importer(model, opset, external)
    weights = {tensor.name for tensor in model.graph.initializer}
    params = _params([each for each in model.graph.input if each.name not in weights], dims, shapes)
    given: dict[Node, Node] = {
        p: Constant(known[p.name]) for p in params if known and p.name in known
    }
    scope = Scope(model.graph, path, Knowledge(given))
    scope.values |= {p.name: _as_type(p, computed_as(tensor_type(p).dtype)) for p in params}
    try:
        importer.convert_all(scope)
    except Error as error:
        for node in importer.needed:
            if (names := parameters_behind(node, params, importer.outside)) is not None:
                raise InputsNeeded(str(error), names) from None
        raise
    declared = {each.name: each.type.tensor_type.elem_type for each in model.graph.output}
    results = (_as_type(scope[name], _HALF_CODES.get(declared[name])) for name in outputs)
    body = Tuple(tuple(scope.knowledge.checked(list(results))))
    return Function(params, body, {"outputs": outputs})


def _as_type(node: Node, dtype: str | None) -> Node:
    """A model's 16-bit floats are float32 everywhere but in its inputs and its outputs."""
    return node if dtype in (None, tensor_type(node).dtype) else call("cast", node, dtype=dtype)


@dataclass(frozen=True, slots=True)
class _Importer:
    model: onnx.ModelProto
    opset: int
    external: bool
    needed: list[Node] = field(default_factory=list)  # The value whose lack stopped the import
    outside: dict[Node, Node] = field(default_factory=dict)

    def convert_all(self, scope: Scope) -> None:
        nodes = needed_nodes(scope.graph)
        used = {name for node in nodes for name in reads(node)}
        used.update(output.name for output in scope.graph.output)
        for node in nodes:
            with naming(f"the {node.op_type} node {node.name or node.output[0]!r}"):
                inputs = [scope[name] if name else None for name in node.input]
                try:
                    results = self._convert(node, inputs, scope)
                    for name in used.intersection(filter(None, node.output[len(results) :])):
                        raise Error(f"its output {name!r} is not supported; export it without that")
                except Error as error:
                    if not self.external or subgraphs(node):
                        if isinstance(error, ValueNeeded):
                            self.needed.append(error.node)
                        raise
                    known = [each and scope.knowledge.value(each) for each in inputs]
                    given = [
                        a if data is None else data for a, data in zip(inputs, known, strict=True)
                    ]
                    results = foreign_call(node, self.model, given)
                settled = map(scope.knowledge.settled, results)
                scope.values.update(zip(node.output, settled, strict=False))

    def _subgraph(
        self,
        outer: Scope,
        graph: onnx.GraphProto,
        args: Sequence[Node],
        captured: dict[Node, Var] | None,
    ) -> list[Node]:
        scope = Scope(graph, outer.path, outer.knowledge, outer, captured)
        names = [each.name for each in graph.input if each.name not in scope.weights]
        if len(names) != len(args) or not graph.output:
            raise Error(f"its graph {graph.name!r} must take {len(args)} inputs, and have outputs")
        scope.values.update(zip(names, args, strict=True))
        try:
            self.convert_all(scope)
        finally:
            self.outside.update((inner, node) for node, inner in (captured or {}).items())
        return [scope[output.name] for output in graph.output]

    def _convert(
        self, node: onnx.NodeProto, inputs: Sequence[Node | None], scope: Scope
    ) -> Sequence[Node]:
        if is_custom(node):
            attrs = {each.name: _attribute(each, scope.path) for each in node.attribute}
            return custom_call(node, inputs, attrs)
        _refuse_unsupported([node])
        version, defaults = self._definition(node)
        view = OnnxNode(
            next(filter(None, node.output)),
            version,
            inputs,
            len(node.output),
            {attribute.name: _attribute(attribute, scope.path) for attribute in node.attribute},
            {name: _attribute(value, scope.path) for name, value in defaults.items() if value.type},
            scope.knowledge,
            partial(self._subgraph, scope),
        )
        results = CONVERTERS[_full_name(node)](view)
        if view.unread:
            raise Error(
                f"its attribute {', '.join(view.unread)} is not supported; export it without"
            )
        return results if isinstance(results, Sequence) else [results]

    def _definition(self, node: onnx.NodeProto) -> tuple[int, dict[str, onnx.AttributeProto]]:
        """The version of the node's operator, and its attributes' defaults."""
        if node.domain not in _DEFAULT_DOMAIN:
            return 1, {}
        if not onnx.defs.has(node.op_type, self.opset):
            raise Error(
                f"opset {self.opset} has no such operator; export the model with a later opset"
            )
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        _check_signature(node, schema)
        return schema.since_version, {
            n: each.default_value for n, each in schema.attributes.items()
        }


def _all_nodes(graph: onnx.GraphProto, nesting: int) -> Iterator[onnx.NodeProto]:
    if nesting > MAX_NESTING:
        raise Error(f"the model nests graphs more than {MAX_NESTING} deep; flatten it")
    for node in needed_nodes(graph):
        yield node
        for inner in subgraphs(node):
            yield from _all_nodes(inner, nesting + 1)


def _full_name(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in _DEFAULT_DOMAIN else f"{node.domain}.{node.op_type}")


def _refuse_unsupported(nodes: Sequence[onnx.NodeProto]) -> None:
    names = {_full_name(node) for node in nodes if not is_custom(node)}
    if unsupported := sorted(names.difference(CONVERTERS)):
        raise Error(
            f"the model has unsupported operators: {', '.join(unsupported)}; export it without "
            "them (docs/operators.md lists those that are supported), write them with "
            'te.register, or leave them to ONNX Runtime with external=["onnxruntime"]'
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
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return read_tensor(value, path)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
