"""Runs of neighbouring kernels that may be one, with what passes between them kept in cache."""

from collections.abc import Iterator, Sequence

from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.matching import is_call, operator_name
from tunewell.compiler.graph.nodes import Call
from tunewell.compiler.graph.nodeset import NodeSet
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.graph.subgraph import SubGraph
from tunewell.compiler.partition.implementations import is_depthwise, is_pointwise

_CHAINS = {
    ("conv", "pool"): "convolution and pool",
    ("pointwise", "pool"): "convolution and pool",
    ("conv", "depthwise"): "convolution and depthwise",
    ("pointwise", "depthwise"): "pointwise and depthwise",
    ("depthwise", "pointwise"): "depthwise and pointwise",
    ("pointwise", "depthwise", "pointwise"): "pointwise, depthwise and pointwise",
    ("matmul", "softmax", "matmul"): "attention",
    ("matmul", "softmax", "elementwise", "matmul"): "attention",
}
_BEGINNINGS = {roles[:length] for roles in _CHAINS for length in range(1, len(roles) + 1)}


def chains(groups: Sequence[SubGraph]) -> Iterator[tuple[str, list[int], SubGraph]]:
    """Each chain's name, the positions of its groups, and their union.

    Every group but the last feeds only the next, so the union has one exit too.
    """
    owners = {number: position for position, group in enumerate(groups) for number in group.nodes}
    roles = list(map(_role, groups))
    for start, group in enumerate(groups):
        members, union = [start], group
        while (pattern := tuple(roles[member] for member in members)) in _BEGINNINGS:
            if pattern in _CHAINS:
                yield _CHAINS[pattern], list(members), union
            union = _through_views(union)
            readers = {owners.get(number) for number in union.outputs}
            if len(readers) != 1 or (reader := readers.pop()) is None:
                break
            members.append(reader)
            union |= groups[reader]


def _through_views(group: SubGraph) -> SubGraph:
    while len(group.outputs) == 1 and is_call(group.graph.nodes[group.outputs[0]], "reshape"):
        group |= SubGraph(group.graph, NodeSet(group.outputs[0], 1))
    return group


def _role(group: SubGraph) -> str:
    anchor = max((group.graph.nodes[number] for number in group.nodes), key=kind_of)
    if not isinstance(anchor, Call):
        return ""
    match name := operator_name(anchor) or "":
        case "conv" if is_depthwise(anchor):
            return "depthwise"
        case "conv" if is_pointwise(anchor):
            return "pointwise"
        case "max_pool" | "average_pool":
            return "pool"
    return "elementwise" if kind_of(anchor) <= Kind.BROADCAST else name
