"""Turning sub-graphs into functions and calls of them, and back."""

from collections.abc import Iterable, Sequence

from tunewell.compiler.graph.dataflow import Dataflow
from tunewell.compiler.graph.nodes import (
    Call,
    Function,
    Node,
    Projection,
    Tuple,
    Var,
    operands,
    rewrite,
    with_operands,
)
from tunewell.compiler.graph.subgraph import SubGraph, are_disjoint, evaluation_order


def extract(subgraph: SubGraph) -> Function:
    """A valid sub-graph as a function from its inputs to its exit, or to a tuple of its exits."""
    graph = subgraph.graph
    inputs = [graph.nodes[number] for number in subgraph.inputs]
    params = tuple(Var(f"p{position}", node.type) for position, node in enumerate(inputs))
    new: dict[Node, Node] = dict(zip(inputs, params, strict=True))
    _rebuild(graph, subgraph.nodes, subgraph.nested, new)
    exits = tuple(new[graph.nodes[number]] for number in subgraph.exits)
    return Function(params, exits[0] if len(exits) == 1 else Tuple(exits), subgraph.attrs)


def partition(graph: Dataflow, subgraphs: Sequence[SubGraph]) -> Function:
    """The graph with each of these valid, disjoint sub-graphs replaced by a call, in one sweep."""
    if not are_disjoint(subgraphs):
        raise ValueError("the sub-graphs overlap")
    new: dict[Node, Node] = {}
    _rebuild(graph, range(len(graph.nodes)), subgraphs, new)
    whole = graph.function
    return Function(whole.params, new[whole.body], whole.attrs)


def inline_calls(function: Function) -> Function:
    """The function with each call of a function replaced by that one's body."""

    def inline(node: Node) -> Node:
        match node:
            case Call(Function() as callee, args):
                bound: dict[Node, Node] = dict(zip(callee.params, args, strict=True))
                return rewrite(inline_calls(callee), lambda inner: bound.get(inner, inner)).body
            case Projection(Tuple(fields), position):
                return fields[position]
        return node

    return rewrite(function, inline)


def _rebuild(
    graph: Dataflow, numbers: Iterable[int], parts: Sequence[SubGraph], new: dict[Node, Node]
) -> None:
    """Add these nodes' replacements to `new`. What it lacks, such as a scalar, stays as it is."""
    order = evaluation_order(graph, numbers, parts)
    if order is None:
        raise ValueError("the sub-graphs wait for each other")
    for step in order:
        if isinstance(step, int):
            node = graph.nodes[step]
            new[node] = with_operands(node, [new.get(old, old) for old in operands(node)])
            continue
        call = Call(extract(step), tuple(new[graph.nodes[number]] for number in step.inputs))
        for position, number in enumerate(step.exits):
            new[graph.nodes[number]] = call if len(step.exits) == 1 else Projection(call, position)
