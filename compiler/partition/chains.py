"""Runs of neighbouring kernels that may be one, with what passes between them kept in cache.

A run begins with a matmul or a convolution, and ends with one or with a pool. Each kernel feeds
only the next, which needs only a band of that result for a band of its own.
"""

from collections.abc import Iterator, Sequence
from math import prod

from tunewell.compiler.graph.dataflow import kind_of
from tunewell.compiler.graph.extract import extract
from tunewell.compiler.graph.matching import is_call, operator_name
from tunewell.compiler.graph.nodes import Call, Constant
from tunewell.compiler.graph.nodeset import NodeSet
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.graph.subgraph import SubGraph
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.lowering.fusion import ROW_WISE
from tunewell.compiler.lowering.lower import lower_function
from tunewell.compiler.partition.implementations import is_depthwise, is_pointwise
from tunewell.compiler.schedule.rules.access import accesses
from tunewell.compiler.schedule.rules.register_model import is_window
from tunewell.compiler.te.tensor import Tensor, operations
from tunewell.compiler.tir.index import Var, index, typical
from tunewell.compiler.tir.nodes import Function
from tunewell.compiler.tir.region import Box

_MOST_KERNELS, _MOST_HEAVY = 4, 3
_CACHED_BYTES = 512 << 10


def chains(
    groups: Sequence[SubGraph], kernels: Sequence[Function]
) -> Iterator[tuple[str, list[int], SubGraph]]:
    """Each chain's name, the positions of its groups, and their union, which has one exit too.
    `kernels` has each group's own workload."""
    owners = {number: position for position, group in enumerate(groups) for number in group.nodes}
    links = {}
    for position, group in enumerate(groups):
        viewed = _through_views(group)
        readers = {owners.get(number) for number in viewed.outputs}
        is_passed_on = len(readers) == 1 and group.graph.result not in viewed.nodes
        reader = readers.pop() if is_passed_on else None
        if reader is None or not viewed.touches(groups[reader]):
            continue
        # Between two contractions, only a tensor that leaves the cache takes any time to speak of.
        is_large = sum(buffer.nbytes for buffer in kernels[position].outputs) > _CACHED_BYTES
        if is_large or not (_contracts(kernels[position]) and _contracts(kernels[reader])):
            links[position] = viewed, reader

    for start, group in enumerate(groups):
        members, union = [start], group
        is_open = group.kind is Kind.OUTPUT_FUSABLE and len(_anchor(group).args) > 1
        while is_open and members[-1] in links:
            viewed, reader = links[members[-1]]
            if not _reads_bands(following := groups[reader], viewed):
                break
            members.append(reader)
            union = union | viewed | following
            if following.kind is Kind.OUTPUT_FUSABLE:
                yield _name([groups[member] for member in members]), list(members), union
            # What else a heavy kernel reads would have to share the cache with the band.
            heavy = sum(groups[member].kind > Kind.BROADCAST for member in members)
            is_open = len(members) < _MOST_KERNELS and heavy < _MOST_HEAVY
            is_open &= following.kind <= Kind.BROADCAST or viewed.is_self_contained(
                _with_weights(following)
            )


def _contracts(kernel: Function) -> bool:
    """Whether a sum has an operand that all of a row's results share, unlike a window's."""
    sums = (block for block in kernel.blocks if block.reduce_axes and block.axes)
    return any(len(b.loads) > 1 and not is_window(accesses(b), b.axes[-1]) for b in sums)


def _through_views(group: SubGraph) -> SubGraph:
    while len(group.outputs) == 1 and is_call(group.graph.nodes[group.outputs[0]], "reshape"):
        group |= SubGraph(group.graph, NodeSet(group.outputs[0], 1))
    return group


def _with_weights(group: SubGraph) -> SubGraph:
    weights = (n for n in group.inputs if isinstance(group.graph.nodes[n], Constant))
    return SubGraph(group.graph, NodeSet.of([*group.nodes, *weights]))


def _reads_bands(reader: SubGraph, writer: SubGraph) -> bool:
    """Whether one row of the reader's result needs only a part of the writer's."""
    if reader.kind is Kind.OPAQUE and not is_call(_anchor(reader), *ROW_WISE):
        return False
    if not all(isinstance(reader.graph.nodes[n].type, TensorType) for n in reader.inputs):
        return False
    function = lower_function(extract(reader))
    *rows, columns = function.outputs[0].shape or (1,)
    row = Box((*(index(Var("row", size)) for size in rows), index(0)), (*[1] * len(rows), columns))
    needed: dict[Tensor, set[Box]] = {function.outputs[0]: {row} if rows else set()}
    for op in reversed(operations(function.outputs)):
        for box in {box for tensor, boxes in needed.items() if tensor.op is op for box in boxes}:
            for tensor, part in op.needed_regions(box).items():
                needed.setdefault(tensor, set()).add(part)
    passed = (x for x, n in zip(function.inputs, reader.inputs, strict=False) if n in writer.nodes)
    return bool(rows) and all(
        prod(map(typical, box.extents)) < tensor.size
        for tensor in passed
        for box in needed.get(tensor, ())
    )


def _anchor(group: SubGraph) -> Call:
    calls = (node for n in group.nodes if isinstance(node := group.graph.nodes[n], Call))
    return max(calls, key=kind_of)


def _name(members: Sequence[SubGraph]) -> str:
    *first, last = (_role(_anchor(group)) for group in members if group.kind > Kind.BROADCAST)
    return f"{', '.join(first)} and {last}"


def _role(anchor: Call) -> str:
    match name := operator_name(anchor) or "":
        case "conv" if is_depthwise(anchor):
            return "depthwise"
        case "conv":
            return "pointwise" if is_pointwise(anchor) else "convolution"
    return "pool" if name.endswith("_pool") else name
