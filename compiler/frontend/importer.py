"""An ONNX model to a graph."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import onnx

from tunewell.compiler.dtypes import Array
from tunewell.compiler.errors import Error, naming
from tunewell.compiler.external.foreign import foreign_call
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.custom import custom_call, is_custom
from tunewell.compiler.frontend.decoders import decoder_shapes, decoder_values, for_generation
from tunewell.compiler.frontend.description import describe
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.functions import (
    Functions,
    instantiated,
    local_body,
    local_functions,
    standard_body,
)
from tunewell.compiler.frontend.halves import HALF_CODES, as_stored, computable, result_halves
from tunewell.compiler.frontend.knowledge import Knowledge
from tunewell.compiler.frontend.labels import is_string_cast, passed_on, unsupported
from tunewell.compiler.frontend.onnx_node import TAKE_NIBBLES, TAKE_SEQUENCES, OnnxNode
from tunewell.compiler.frontend.parameters import InputsNeeded, ValueNeeded, parameters_behind
from tunewell.compiler.frontend.scope import Scope, needed_nodes, reads, subgraphs
from tunewell.compiler.frontend.signatures import (
    DEFAULT_DOMAIN,
    ML_DOMAIN,
    NEWEST_OPSET,
    attribute_value,
    default_opset,
    defaults_of,
    full_name,
    schema_of,
)
from tunewell.compiler.frontend.sizes import Declared, input_shapes
from tunewell.compiler.frontend.survey import operator_nodes, refuse_unsupported
from tunewell.compiler.graph.matching import tensor_type
from tunewell.compiler.graph.nodes import Constant, Function, Node, Tuple, Var, name_origin
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape

# By name, the 16-bit float type that the model gives to a value that is computed as float32.
_Halves: TypeAlias = ChainMap[str, str | None]


def import_model(
    model: onnx.ModelProto,
    path: Path | None,
    dims: object,
    shapes: object,
    external: bool,
    known: Mapping[str, Array] | None = None,
    generate: bool = False,
) -> Function:
    """`path` is the model's file, beside which its external data lies. `known` has the values of
    the inputs that an `InputsNeeded` asked for. They stay inputs, and must get just those values.
    """
    graph, functions = model.graph, local_functions(model)
    outputs = tuple(dict.fromkeys(output.name for output in graph.output))
    if not outputs:
        raise Error("the model has no outputs; export it again")
    nodes = operator_nodes(graph, functions)
    if not external:
        refuse_unsupported(nodes)
    stated = any(each.domain in DEFAULT_DOMAIN for each in model.opset_import)
    are_others = nodes and all(is_custom(node) or node.domain == ML_DOMAIN for node in nodes)
    needs_no_opset = are_others or (functions and not stated)
    opset = NEWEST_OPSET if needs_no_opset else default_opset(model.opset_import)
    importer = _Importer(
        onnx.ModelProto(opset_import=model.opset_import), opset, functions, external
    )
    weights = {tensor.name for tensor in graph.initializer}
    sized = decoder_shapes if generate else partial(input_shapes, dims=dims, shapes=shapes)
    params = _params([each for each in graph.input if each.name not in weights], sized)
    given: dict[Node, Node] = {
        p: Constant(known[p.name]) for p in params if known and p.name in known
    }
    given |= decoder_values(params) if generate else {}
    scope = Scope(graph, path, Knowledge(given, generate))
    halves = ChainMap(_declared_halves(graph))
    scope.values |= {p.name: computable(p) for p in params}
    try:
        importer.convert_all(scope, halves)
    except Error as error:
        for node in importer.needed:
            if (names := parameters_behind(node, params, importer.outside)) is not None:
                raise InputsNeeded(str(error), names) from None
        raise
    declared = {each.name: each.type.tensor_type.elem_type for each in graph.output}
    results = []
    for name in outputs:
        result = _tensor(scope[name], f"the output {name!r}")
        meant = _dtype(result, halves.get(name))
        results.append(
            as_stored(result, HALF_CODES.get(declared[name]) if declared[name] else meant)
        )
    attrs = {"outputs": outputs, "model": describe(model, scope.labels)}
    if generate:  # What was assumed of its sizes holds for one token or more.
        return for_generation(Function(params, Tuple(tuple(results)), attrs))
    return Function(params, Tuple(tuple(scope.knowledge.checked(results))), attrs)


@dataclass(frozen=True, slots=True)
class _Importer:
    """`imports` is a model with nothing but the opsets of the nodes that are being converted."""

    imports: onnx.ModelProto
    opset: int
    functions: Functions
    external: bool
    is_in_function: bool = False  # Then its calls are named after the node that calls it.
    needed: list[Node] = field(default_factory=list)  # The value whose lack stopped the import
    outside: dict[Node, Node] = field(default_factory=dict)

    def convert_all(self, scope: Scope, halves: _Halves) -> None:
        nodes = needed_nodes(scope.graph)
        used = {name for node in nodes for name in reads(node) if name}
        used.update(output.name for output in scope.graph.output)
        for node in nodes:
            with naming(f"the {node.op_type} node {(title := node.name or node.output[0])!r}"):
                body = local_body(node, self.functions)
                read = (
                    scope.stored if body or full_name(node) in TAKE_NIBBLES else scope.__getitem__
                )
                inputs = [read(name) if name else None for name in node.input]
                call = _Call(node, inputs, used, scope, halves)
                if labels := passed_on(node, scope.labels):
                    scope.labels[node.output[0]] = labels
                if labels and is_string_cast(node):
                    results = call.named(inputs, None)
                else:
                    results = self._expand(call, body, {}) if body else self._operator(call)
                for name, result in results.items():
                    scope.values[name] = settled = scope.knowledge.settled(result)
                    if not self.is_in_function:
                        name_origin(settled, (title,))

    def _operator(self, call: "_Call") -> dict[str, Node]:
        node, inputs = call.node, call.inputs
        try:
            results = self._convert(call)
            for name in (n for n in node.output if n in call.used and n not in results):
                raise Error(f"its output {name!r} is not supported; export it without that")
        except Error as error:
            stand_ins = any(
                isinstance(n, Tuple) or n in call.scope.knowledge.nibbles for n in inputs
            )
            # Of nodes with sub-graphs, only one that we lack and that stands alone can go outside.
            stays = subgraphs(node) and (
                full_name(node) in CONVERTERS or set(reads(node)) != set(node.input)
            )
            if not self.external or stays or stand_ins:
                if isinstance(error, ValueNeeded):
                    self.needed.append(error.node)
                raise
            known = [each and call.scope.knowledge.value(each) for each in inputs]
            given = [a if data is None else data for a, data in zip(inputs, known, strict=True)]
            return call.named(foreign_call(node, self.imports, given), None)
        return results

    def _convert(self, call: "_Call") -> dict[str, Node]:
        node, scope, name = call.node, call.scope, full_name(call.node)
        if name not in TAKE_SEQUENCES:
            for position, each in enumerate(call.inputs):
                if each:
                    _tensor(each, f"its input {position}")
        attrs = {each.name: attribute_value(each, scope.path) for each in node.attribute}
        if is_custom(node):
            return call.named(custom_call(node, call.inputs, attrs), None)
        refuse_unsupported([node])
        schema = schema_of(node, self.opset, self.imports.opset_import)
        if schema and name not in CONVERTERS:
            types = [
                replace(tensor_type(each), dtype=dtype) if each and dtype else None
                for each, dtype in zip(call.inputs, call.dtypes, strict=True)
            ]
            body = standard_body(node, schema, self.opset, types)
            return replace(self, external=False)._expand(call, body, defaults_of(schema))
        view = OnnxNode(
            next(filter(None, node.output)),
            schema.since_version if schema else 1,
            call.inputs,
            len(node.output),
            attrs,
            {key: attribute_value(value, scope.path) for key, value in defaults_of(schema).items()},
            scope.knowledge,
            partial(self._subgraph, call),
            call.dtypes,
        )
        results = CONVERTERS[name](view)
        if view.unread:
            raise Error(
                f"its attribute {', '.join(view.unread)} is not supported; export it without"
            )
        scope.labels.update((node.output[n], labels) for n, labels in view.labels.items())
        return call.named(results if isinstance(results, Sequence) else [results], schema)

    def _expand(
        self, call: "_Call", body: onnx.FunctionProto, defaults: Mapping[str, onnx.AttributeProto]
    ) -> dict[str, Node]:
        """A function sees nothing of its caller but its inputs, and has opsets of its own."""
        node = call.node
        wanted = {a: f for a, f in zip(node.output, body.output, strict=False) if a in call.used}
        graph = instantiated(body, node, defaults, wanted.values())
        scope = Scope(graph, call.scope.path, call.scope.knowledge)
        halves: _Halves = ChainMap()
        for formal, actual, value in zip(body.input, node.input, call.inputs, strict=False):
            if value:
                scope.values[formal], halves[formal] = value, call.halves.get(actual)
        versions = {o.domain: o for o in (*self.imports.opset_import, *body.opset_import)}
        stated = any(each.domain in DEFAULT_DOMAIN for each in body.opset_import)
        opset = default_opset(body.opset_import) if stated else self.opset
        imports = onnx.ModelProto(opset_import=versions.values())
        inner = replace(self, imports=imports, opset=opset, is_in_function=True)
        inner.convert_all(scope, halves)
        call.halves.update((actual, halves.get(formal)) for actual, formal in wanted.items())
        named = ((actual, scope.labels.get(formal)) for actual, formal in wanted.items())
        call.scope.labels.update((actual, labels) for actual, labels in named if labels)
        return {actual: scope[formal] for actual, formal in wanted.items()}

    def _subgraph(
        self,
        call: "_Call",
        graph: onnx.GraphProto,
        args: Sequence[Node],
        captured: dict[Node, Var] | None,
    ) -> list[Node]:
        node, outer = call.node, call.scope
        scope = Scope(graph, outer.path, outer.knowledge, outer, captured)
        names = [each.name for each in graph.input if each.name not in scope.weights]
        if len(names) != len(args) or not graph.output:
            raise Error(f"its graph {graph.name!r} must take {len(args)} inputs, and have outputs")
        scope.values.update(zip(names, args, strict=True))
        # A body's last inputs are its node's last, and a Loop's outputs follow a condition.
        halves = call.halves.new_child(_declared_halves(graph))
        halves.update(zip(names[::-1], map(call.halves.get, node.input[::-1]), strict=False))
        try:
            self.convert_all(scope, halves)
        finally:
            self.outside.update((inner, value) for value, inner in (captured or {}).items())
        results = [each.name for each in graph.output]
        own = results[node.op_type == "Loop" :]
        call.halves.update(zip(node.output, map(halves.get, own), strict=False))
        for name in scope.labels.keys() & results:
            raise unsupported(name, scope.labels[name])
        if node.op_type == "Loop":  # It may carry sequences.
            return [scope[name] for name in results]
        return [_tensor(scope[name], f"its graph's output {name!r}") for name in results]


@dataclass(frozen=True, slots=True)
class _Call:
    """A node in its place. `used` holds every name that its graph reads."""

    node: onnx.NodeProto
    inputs: Sequence[Node | None]
    used: Collection[str]
    scope: Scope
    halves: _Halves

    @property
    def dtypes(self) -> list[str | None]:
        """The inputs' element types in the model."""
        pairs = zip(self.inputs, map(self.halves.get, self.node.input), strict=True)
        return [_dtype(each, half) if each else None for each, half in pairs]

    def named(
        self, results: Sequence[Node | None], schema: onnx.defs.OpSchema | None
    ) -> dict[str, Node]:
        """The results by name. Those that the model means as 16-bit floats are noted."""
        node = self.node
        if not subgraphs(node):
            checked = None if full_name(node) in TAKE_SEQUENCES else schema
            found = result_halves(node, checked, self.dtypes)
            self.halves.update(zip(node.output, found, strict=True))
        pairs = zip(node.output, results, strict=False)
        return {name: result for name, result in pairs if name and result}


def _dtype(node: Node, half: str | None) -> str | None:
    dtype = node.type.dtype if isinstance(node.type, TensorType) else None
    return (half or dtype) if dtype in ("float32", None) else dtype


def _tensor(node: Node, what: str) -> Node:
    if not isinstance(node.type, TensorType):
        raise Error(f"{what} is a sequence, which is not supported there; export it as tensors")
    return node


def _declared_halves(graph: onnx.GraphProto) -> dict[str, str | None]:
    codes = {each.name: each.type.tensor_type.elem_type for each in graph.input}
    codes |= {each.name: each.data_type for each in graph.initializer}
    return {name: HALF_CODES.get(code) for name, code in codes.items()}


def _params(
    inputs: Sequence[onnx.ValueInfoProto],
    sized: Callable[[Mapping[str, Declared]], Mapping[str, Shape]],
) -> tuple[Var, ...]:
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
    fixed = sized(declared)
    return tuple(Var(name, TensorType(shape, dtypes[name])) for name, shape in fixed.items())
