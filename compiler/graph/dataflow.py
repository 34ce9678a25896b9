"""A function's nodes, numbered in post-order, with what sub-graphs ask of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    If,
    Node,
    Projection,
    Tuple,
    operands,
    post_order,
)
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.types import TensorType, TupleType, Type, tensors


@dataclass(frozen=True, slots=True, eq=False)
class BasicBlock:
    """Nodes that run together or not at all: the function's own, or one branch of an `If`."""

    parent: BasicBlock | None = field(default=None, repr=False)
    nesting: int = 0


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Dataflow:
    """Each sequence has one entry for each node. The function's result is the last."""

    function: Function
    nodes: Sequence[Node]
    numbers: Mapping[Node, int]
    producers: Sequence[Sequence[int]]  # in the order of the operands, each once
    consumers: Sequence[Sequence[int]]  # in increasing order, each once
    kinds: Sequence[Kind]
    blocks: Sequence[BasicBlock]

    @property
    def result(self) -> int:
        return len(self.nodes) - 1


def number_nodes(function: Function) -> Dataflow:
    nodes = post_order([function.body])
    numbers = {node: number for number, node in enumerate(nodes)}
    producers = [[numbers[operand] for operand in dict.fromkeys(operands(node))] for node in nodes]
    consumers: list[list[int]] = [[] for _ in nodes]
    for number, sources in enumerate(producers):
        for source in sources:
            consumers[source].append(number)
    kinds = list(map(kind_of, nodes))
    return Dataflow(function, nodes, numbers, producers, consumers, kinds, _basic_blocks(nodes))


def is_scalar(node: Node) -> bool:
    """Whether this is a constant that is inlined. Its rank decides that, never its data."""
    return isinstance(node, Constant) and node.data.ndim == 0


def kind_of(node: Node) -> Kind:
    match node:
        case Constant():
            return Kind.ELEMENTWISE
        case Call(Operator() as operator):
            # No kernel can be given outputs whose size is known only once it has run.
            # And a view that must be checked says more than its kernel could prove.
            checked = operator.view and node.requirements
            unknown = operator.shape_needs and _is_dynamic(node.type)
            return Kind.OPAQUE if checked or unknown else operator.kind
        case Tuple() if _is_flat(node.type):
            return Kind.INJECTIVE
        case Projection(source) if _is_flat(source.type):
            return Kind.INJECTIVE
    return Kind.OPAQUE


def _is_dynamic(whole: Type) -> bool:
    return not all(tensor.is_fixed for tensor in tensors(whole))


def _is_flat(whole: Type) -> bool:
    return isinstance(whole, TupleType) and all(isinstance(f, TensorType) for f in whole.fields)


def _basic_blocks(nodes: Sequence[Node]) -> list[BasicBlock]:
    """Each node lies in the innermost block that holds all of its uses."""
    blocks = {nodes[-1]: BasicBlock()}
    for node in reversed(nodes):
        block = blocks[node]
        for position, operand in enumerate(operands(node)):
            branch = isinstance(node, If) and position > 0
            use = BasicBlock(block, block.nesting + 1) if branch else block
            blocks[operand] = _enclosing(blocks.get(operand, use), use)
    return [blocks[node] for node in nodes]


def _enclosing(first: BasicBlock, second: BasicBlock) -> BasicBlock:
    while first is not second:
        if first.nesting < second.nesting:
            first, second = second, first
        assert first.parent is not None
        first = first.parent
    return first
