"""Convolutions and matmuls that read the same input, such as Q, K and V, as one wider one."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tunewell.compiler.dtypes import FLOATS, HALVES
from tunewell.compiler.graph.dataflow import kind_of, number_nodes
from tunewell.compiler.graph.matching import is_call, scalar, shape_of
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    operands,
    origins,
    with_operands,
)
from tunewell.compiler.graph.registry import Kind
from tunewell.compiler.ops import call
from tunewell.compiler.ops.window import CHANNELS_FIRST
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.index import size_of

_MAX_BRANCHES = 8


@dataclass(frozen=True, slots=True, eq=False)
class _Merge:
    """`levels[0]` holds the branches' anchors, and each later level their next operators."""

    levels: Sequence[Sequence[Call]]


def combine_parallel(function: Function) -> Function:
    """The branches' epilogues merge too, and each branch becomes a slice of the result.

    Branches stay apart unless every slice is then free, as indexing inside its consumer.
    """
    graph = number_nodes(function)
    order = graph.nodes
    readers: dict[Node, list[Node]] = defaultdict(list)
    siblings: dict[Hashable, list[Call]] = defaultdict(list)
    for node, block in zip(order, graph.blocks, strict=True):
        for operand in operands(node):
            readers[operand].append(node)
        if is_call(node, "matmul", "conv") and (key := _family(node)):
            siblings[key, block].append(node)
    merges = {
        end: merge
        for anchors in siblings.values()
        if 1 < len(anchors) <= _MAX_BRANCHES and (merge := _merge(anchors, readers))
        for end in merge.levels[-1]
    }
    if not merges:
        return function

    new: dict[Node, Node] = {}
    slices: dict[Node, Node] = {}
    for node in order:
        if isinstance(node, Call) and node in merges and node not in slices:
            slices.update(_sliced(merges[node], new))
        new[node] = slices.get(node) or with_operands(node, [new[each] for each in operands(node)])
    return Function(function.params, new[function.body], function.attrs)


def _family(anchor: Call) -> Hashable:
    x, w, *_ = anchor.args
    if not isinstance(w, Constant) or not w.data.size or w.type.dtype not in FLOATS + HALVES:
        return None
    if anchor.attrs.get("groups", 1) != 1 or anchor.attrs.get("layout") == CHANNELS_FIRST:
        return None
    return anchor.callee, x, w.type.dtype, w.data.shape[:-1], frozenset(anchor.attrs.items())


def _merge(anchors: Sequence[Call], readers: Mapping[Node, Sequence[Node]]) -> _Merge | None:
    levels = [anchors]
    while True:
        steps = [(node, readers[node][0]) for node in levels[-1] if len(readers[node]) == 1]
        kinds = {_step(node, reader) for node, reader in steps}
        if len(steps) < len(anchors) or len(kinds) > 1 or None in kinds:
            break
        levels.append([reader for _, reader in steps if isinstance(reader, Call)])
    return _Merge(levels) if all(_is_indexed(end, readers) for end in levels[-1]) else None


def _step(source: Node, node: Node) -> Hashable:
    """Equal for elementwise operators that can be one. None if this cannot be merged at all."""
    if not isinstance(node, Call) or kind_of(node) > Kind.BROADCAST or node.type != source.type:
        return None
    others: list[Hashable] = []
    for arg in node.args:
        if arg is source:
            others.append("source")
        elif scalar(arg) is not None:
            others.append(repr(scalar(arg)))
        elif isinstance(arg, Constant) and arg.data.shape[-1] == shape_of(node)[-1]:
            others.append(arg.data.shape[:-1])
        else:
            return None
    return node.callee, frozenset(node.attrs.items()), *others


def _is_indexed(node: Node, readers: Mapping[Node, Sequence[Node]]) -> bool:
    """Whether a value goes, through data movement alone, into one kernel that can slice it."""
    while len(readers.get(node, ())) == 1:
        [node] = readers[node]
        if not is_call(node, "reshape", "transpose"):
            return is_call(node, "matmul", "conv", "concat")
    return False


def _sliced(merge: _Merge, new: Mapping[Node, Node]) -> dict[Node, Node]:
    source = merge.levels[0][0].args[0]
    value = new[source]
    for level in merge.levels:
        args = []
        for column in zip(*(node.args for node in level), strict=True):
            if column[0] is source:
                args.append(value)
            else:
                args.append(
                    fold(call("concat", *column, axis=-1)) if shape_of(column[0]) else column[0]
                )
        source, value = level[0], Call(level[0].callee, tuple(args), level[0].attrs, origins(level))
    ends = merge.levels[-1]
    stops = accumulate(size_of(shape_of(end)[-1]) for end in ends)
    return {
        end: call("slice", value, axis=-1, start=stop - shape_of(end)[-1], stop=stop)
        for end, stop in zip(ends, stops, strict=True)
    }
