"""Rule-based fusion: which operators share a kernel.

Every group has one exit, so groups never wait for each other and no operator is computed twice.
Only a quantised copy of that exit may leave beside it.
"""

from collections.abc import Callable, Container
from heapq import heapify, heappop, heappush

from tunewell.compiler.graph.dataflow import Dataflow, is_scalar
from tunewell.compiler.graph.extract import extract
from tunewell.compiler.graph.matching import is_call
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    Tuple,
    everywhere,
    operands,
    rewrite,
    with_operands,
)
from tunewell.compiler.graph.nodeset import NodeSet
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.subgraph import Limits, SubGraph
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.lowering.lower import lower_function
from tunewell.compiler.ops.attention import CHEAP
from tunewell.compiler.passes.casts import is_widening
from tunewell.compiler.te.tensor import operations
from tunewell.compiler.tir.expr import Load, children

LIMITS = Limits(exits=1, depth=24, inputs=160)
MAX_NODES = 64  # Depth alone does not bound a wide group, whose code would be slow to build.

# Opaque operators that read their input row by row, and so can compute it as they go.
ROW_WISE = frozenset({"softmax", "log_softmax", "layer_norm"})


def fusion_groups(graph: Dataflow) -> list[SubGraph]:
    """Disjoint groups that cover every call but the views. Anchors choose first."""
    groups: list[SubGraph] = []
    taken: set[int] = set()

    def keep(group: SubGraph) -> None:
        group = _without_leading_aliases(group)
        if any(_computes(graph.nodes[number]) for number in group.nodes):
            groups.append(group)
            taken.update(group.nodes)

    for number, kind in enumerate(graph.kinds):
        if kind is Kind.OUTPUT_FUSABLE:
            keep(around_anchor(graph, number, taken))
    # A view ends no kernel, since it is free behind one. A projection may: it drops dead results.
    for number, node in reversed(list(enumerate(graph.nodes))):
        if number not in taken and (_computes(node) or isinstance(node, Projection)):
            keep(ending_at(graph, number, taken))
    return _with_quantisers(groups)


def _with_quantisers(groups: list[SubGraph]) -> list[SubGraph]:
    """Dynamic quantisation joins the norm or the product that is its only input."""

    def calls(group: SubGraph, *names: str) -> bool:
        return any(is_call(group.graph.nodes[number], *names) for number in group.nodes)

    joined = dict(enumerate(groups))
    makers = {
        number: position
        for position, group in joined.items()
        if calls(group, "matmul", "attention", *ROW_WISE)
        for number in group.nodes
    }
    for position, group in enumerate(groups):
        if (
            calls(group, "dynamic_quantize")
            and len(group.inputs) == 1
            and group.inputs[0] in makers
        ):
            joined[makers[group.inputs[0]]] |= joined.pop(position)
    return list(joined.values())


def around_anchor(graph: Dataflow, anchor: int, taken: Container[int]) -> SubGraph:
    """An output-fusable call, the data movement in front of it, and its epilogue."""

    def follows(number: int) -> bool:
        source, result = graph.nodes[anchor].type, graph.nodes[number].type
        return (
            number not in taken
            and graph.kinds[number] <= Kind.BROADCAST
            and isinstance(source, TensorType)
            and isinstance(result, TensorType)
            and result.shape == source.shape
        )

    masks = _masks(graph, anchor)
    front = _grow_backwards(
        graph, anchor, lambda n: (n in masks and n not in taken) or _only_moves_data(graph, n)
    )
    # An epilogue holds all that reads the anchor before its exit, so it grows in post-order. It
    # is invalid in the middle of a diamond, and valid again where that closes.
    best = group = front
    while group.outputs and follows(group.outputs[0]) and len(group.nodes) < MAX_NODES:
        group |= _single(graph, group.outputs[0])
        if group.is_valid(LIMITS):
            best = group
    # What the epilogue widens for itself stays narrow until there.
    for number in best.inputs:
        readers = graph.consumers[number]
        own = all(reader in best.nodes and reader not in front.nodes for reader in readers)
        if (
            own
            and is_widening(graph.nodes[number])
            and (best | _single(graph, number)).is_valid(LIMITS)
        ):
            best |= _single(graph, number)
    return best


def _masks(graph: Dataflow, anchor: int) -> set[int]:
    """The cheap calls behind an attention's masks, which it can compute for each score."""
    node, found = graph.nodes[anchor], set[int]()
    pending = list(node.args[3:]) if is_call(node, "attention") else []
    while pending and len(found) < MAX_NODES:
        if is_call(each := pending.pop(), *CHEAP) and graph.numbers[each] not in found:
            found.add(graph.numbers[each])
            pending += each.args
    return found


def ending_at(graph: Dataflow, last: int, taken: Container[int]) -> SubGraph:
    """A node, and the producers that its kind lets it compute on the way."""
    node = graph.nodes[last]
    if graph.kinds[last] <= Kind.REDUCTION:
        highest = Kind.INJECTIVE
    elif isinstance(node, Call) and getattr(node.callee, "name", None) in ROW_WISE:
        highest = Kind.BROADCAST
    elif is_call(node, "dynamic_quantize", "quantize_rows"):  # A pass finds the values' range.
        highest = Kind.INJECTIVE
    else:
        return _single(graph, last)
    return _grow_backwards(graph, last, lambda n: n not in taken and graph.kinds[n] <= highest)


def _grow_backwards(graph: Dataflow, last: int, accepts: Callable[[int], bool]) -> SubGraph:
    """Take each accepted producer that nothing outside reads.

    Later nodes come first, so both arms of a diamond are in before their source is asked.
    """
    group = _single(graph, last)
    asked = set(graph.producers[last])
    waiting = [-number for number in asked]
    heapify(waiting)
    while waiting and len(group.nodes) < MAX_NODES:
        number = -heappop(waiting)
        if isinstance(graph.nodes[number], Constant) or not accepts(number):
            continue
        if (grown := group | _single(graph, number)).is_valid(LIMITS):
            group = grown
            for source in set(graph.producers[number]) - asked:
                asked.add(source)
                heappush(waiting, -source)
    return group


def _without_leading_aliases(group: SubGraph) -> SubGraph:
    """A view or projection of an input is free outside, and leaves the kernel simpler indices."""
    graph = group.graph
    kept: set[int] = set()
    for number in group.nodes:
        node = graph.nodes[number]
        if _computes(node) or isinstance(node, Tuple) or kept.intersection(graph.producers[number]):
            kept.add(number)
    return SubGraph(graph, NodeSet.of(kept), attrs=group.attrs)


def _single(graph: Dataflow, number: int) -> SubGraph:
    return SubGraph(graph, NodeSet(number, 1), attrs={"primitive": True})


def _computes(node: Node) -> bool:
    """Whether a node needs a kernel. Views, tuples and projections only name memory."""
    return isinstance(node, Call) and not (isinstance(node.callee, Operator) and node.callee.view)


def _only_moves_data(graph: Dataflow, number: int) -> bool:
    """Whether each element of the result is an element of the operand, found by arithmetic on
    its position. Reading through a pad or a gather would put a test in the anchor's inner loop."""
    node = graph.nodes[number]
    if not isinstance(node, Call) or graph.kinds[number] > Kind.INJECTIVE or len(node.args) != 1:
        return False
    return all(
        isinstance(value, Load) and not children(value)
        for operation in operations(lower_function(extract(_single(graph, number))).outputs)
        for block in operation.blocks
        for value in block.values
    )


def unshare_weights(function: Function) -> tuple[Function, dict[Node, Node]]:
    """Give each use of a weight a node, and so a parameter, of its own. Also gives the originals.

    Two weights that happen to be equal are merged by an earlier pass, and that must not change
    a kernel's workload. Each use can then have its own layout, too.
    """
    originals: dict[Node, Node] = {}

    def unshare(node: Node) -> Node:
        own = list(operands(node))
        for position, operand in enumerate(own):
            if isinstance(operand, Constant) and not is_scalar(operand):
                own[position] = Constant(operand.data)
                originals[own[position]] = operand
        return with_operands(node, own)

    return everywhere(function, lambda each: rewrite(each, unshare)), originals
