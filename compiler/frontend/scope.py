"""The names of one ONNX graph, which may also use those of the graphs around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from math import prod
from pathlib import Path

import numpy as np
import onnx

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend.files import read_nibbles, read_tensor
from tunewell.compiler.frontend.halves import constant
from tunewell.compiler.frontend.knowledge import Knowledge
from tunewell.compiler.frontend.labels import Labels, strings, unsupported
from tunewell.compiler.graph.matching import is_call, narrow_weights
from tunewell.compiler.graph.nodes import Constant, Node, Tuple, Var


@dataclass(slots=True)
class Scope:
    """A loop's body is a closed function, and gets a parameter in `captured` for each value that
    it takes from outside. `path` is the model's file, beside which its external data lies."""

    graph: onnx.GraphProto
    path: Path | None
    knowledge: Knowledge
    outer: Scope | None = None
    captured: dict[Node, Var] | None = None
    values: dict[str, Node] = field(default_factory=dict)
    labels: dict[str, Labels] = field(default_factory=dict)
    weights: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = field(init=False)

    def __post_init__(self) -> None:
        self.weights = _weights(self.graph)

    def __getitem__(self, name: str) -> Node:
        if nibbles := self.knowledge.nibbles.get(node := self.stored(name)):
            raise Error(
                f"{name!r} is {nibbles.dtype}, which is supported only for weights that are "
                "dequantised or cast; quantise the activations to 8 bits"
            )
        return node

    def stored(self, name: str) -> Node:
        """The value of a name, which for a 4-bit tensor is a constant of its bytes."""
        if name not in self.values:
            if name in self.weights:
                with naming(f"the initializer {name!r}"):
                    self.values[name] = self._read(name, self.weights[name])
            elif self.outer:
                self.values[name] = self._from_outside(name, self.outer.stored(name))
                if name in self.outer.labels:
                    raise unsupported(name, self.outer.labels[name])
            else:
                raise Error(f"nothing in the model produces {name!r}; export it again")
        return self.values[name]

    def _read(self, name: str, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Node:
        is_text = getattr(tensor, "data_type", None) == onnx.TensorProto.STRING
        texts = getattr(tensor, "string_data", ())
        if is_text and 0 < len(texts) == prod(map(abs, tensor.dims)):
            self.labels[name] = strings(texts)
            return Constant(np.arange(len(texts)).reshape(np.abs(tensor.dims).astype(int)))
        if nibbles := read_nibbles(tensor, self.path):
            self.knowledge.nibbles[node := Constant(nibbles.data)] = nibbles
            return node
        return constant(read_tensor(tensor, self.path))

    def _from_outside(self, name: str, node: Node) -> Node:
        if self.captured is None or isinstance(node, Constant) or is_call(node, "sizes"):
            return node
        if isinstance(node, Tuple):  # A sequence
            return replace(node, fields=tuple(self._from_outside(name, x) for x in node.fields))
        if stored := narrow_weights(node):
            return constant(stored.data)
        if (data := self.knowledge.value(node)) is not None:
            return Constant(data)
        return self.captured.setdefault(node, Var(name, node.type))


def _weights(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}


def _given(graph: onnx.GraphProto) -> set[str]:
    return {each.name for each in graph.input}.union(_weights(graph))


def needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes behind the outputs, each after those that it reads."""
    nodes = list(graph.node)
    defined = Counter(name for node in nodes for name in node.output if name)
    defined.update(_given(graph))
    if twice := [name for name, count in defined.items() if count > 1]:
        raise Error(f"the model defines {twice[0]!r} twice; export it again")
    producer = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    sources: dict[int, list[int]] = {}
    stack = [producer[output.name] for output in graph.output if output.name in producer]
    while stack:
        if (n := stack.pop()) not in sources:
            sources[n] = [producer[name] for name in reads(nodes[n]) if name in producer]
            stack += sources[n]
    try:
        return [nodes[n] for n in TopologicalSorter(sources).static_order()]
    except CycleError:
        raise Error("the model's nodes form a cycle; export it again") from None


def subgraphs(node: onnx.NodeProto) -> Sequence[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the names that its sub-graphs take from outside."""
    yield from node.input
    for graph in subgraphs(node):
        own = _given(graph)
        own.update(name for inner in graph.node for name in inner.output)
        used = (
            *(name for inner in graph.node for name in reads(inner)),
            *(o.name for o in graph.output),
        )
        yield from (name for name in used if name not in own)
