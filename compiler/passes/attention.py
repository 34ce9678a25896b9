"""Attention, from the matmuls, masks and softmax that converters and exporters write it with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from tunewell.compiler.dtypes import HALVES
from tunewell.compiler.graph.matching import (
    IsShared,
    is_call,
    operator_name,
    rewrite_with_uses,
    scalar,
    shape_of,
    tensor_type,
)
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.attention import ATTENTION, CHEAP, STEPS, by_group
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.index import volume

_MAX_STEPS = 12
_MAX_MASK_DEPTH = 16


@dataclass(slots=True)
class _Scores:
    """What happens to `q @ k`, in order. `batches` has the batch shape of each step that has a
    tensor among its operands, since an exporter may fold the heads into the batch in between."""

    product: Call
    is_folded: bool
    steps: list[str] = field(default_factory=list)
    operands: list[Node] = field(default_factory=list)
    batches: set[Shape] = field(default_factory=set)


def recognise_attention(function: Function) -> Function:
    def rule(node: Node, is_shared: IsShared) -> Node:
        found = is_call(node, "matmul") and _attention(node, is_shared)
        return found if found and found.type == node.type else node

    return rewrite_with_uses(function, rule)


def _attention(node: Call, is_shared: IsShared) -> Node | None:
    (weights, is_folded), v = _behind_views(node.args[0], is_shared), node.args[1]
    if is_shared(weights) or tensor_type(weights).dtype != "float32":
        return None
    if nan_to_zero := _is_nan_to_zero(weights):  # PyTorch's, for a row that is wholly masked.
        weights = _operands(weights)[2]
    source, sink = _before_softmax(weights, is_shared)
    if not (source and (scores := _scores(source, is_shared))):
        return None
    q, k = scores.product.args
    scores.batches |= {shape_of(sink)[:-2]} if sink else set()
    sizes = *shape_of(q), *shape_of(k), *shape_of(v)
    if isinstance(k, Constant) or isinstance(v, Constant) or 0 in sizes:
        return None
    if shape_of(k)[-1] != shape_of(v)[-2] or tensor_type(k).dtype != "float32":
        return None
    if tensor_type(q).dtype in HALVES:  # Learned queries, as in attention pooling.
        q = fold(call("cast", q, dtype="float32"))

    if is_folded := is_folded or scores.is_folded:
        # The three batches then stand for each other entry by entry, so none may be broadcast.
        first, last = shape_of(scores.product)[:-2], shape_of(node.args[0])[:-2]
        own = [shape_of(x)[:-2] for x in (q, k, v)]
        if len(scores.batches) > 1 or own != [first, first, last] or volume(first) != volume(last):
            return None
        batch = next(iter(scores.batches), first)
        q, k, v = (call("reshape", x, shape=(*batch, *shape_of(x)[-2:])) for x in (q, k, v))
    operands = [*map(_own_copy, scores.operands), *([sink] if sink else [])]
    attrs = {"steps": tuple(scores.steps), "has_sink": bool(sink), "nan_to_zero": nan_to_zero}
    grouped = _grouped(q, k, v, operands)
    result = Call(ATTENTION, grouped or (q, k, v, *operands), attrs)
    return call("reshape", result, shape=shape_of(node)) if grouped or is_folded else result


def _operands(node: Node) -> Sequence[Node]:
    return node.args if isinstance(node, Call) else ()


def _behind_views(node: Node, is_shared: IsShared) -> tuple[Node, bool]:
    """Past those that only rename the number of keys or reshape the batch, and whether one did."""
    is_folded = False
    while is_call(node, "reshape", "expect_shape") and not is_shared(node):
        new, old, folds = shape_of(node), shape_of(node.args[0]), is_call(node, "reshape")
        if not (new[-2:] == old[-2:] if folds else new[:-1] == old[:-1]):
            break
        node, is_folded = node.args[0], is_folded or folds
    return node, is_folded


def _is_nan_to_zero(node: Node) -> bool:
    if not is_call(node, "where"):
        return False
    test, zero, x = node.args
    return is_call(test, "not_equal") and test.args == (x, x) and scalar(zero) == 0


def _before_softmax(weights: Node, is_shared: IsShared) -> tuple[Node | None, Node | None]:
    """The scores, and the sink: a last column that takes a share of the weights and is cut off."""
    last = len(shape_of(weights)) - 1
    if is_call(weights, "softmax") and weights.attrs["axis"] == last:
        return weights.args[0], None
    if is_call(weights, "slice") and (weights.attrs["start"] or 0, weights.attrs["step"]) == (0, 1):
        joined, inner = _before_softmax(weights.args[0], is_shared)
        if joined and not inner and is_call(joined, "concat") and joined.attrs["axis"] == last:
            scores, sink, *others = (*joined.args, joined)
            if len(others) == 1 and scores.type == weights.type and shape_of(sink)[-1] == 1:
                return (None, None) if is_shared(weights.args[0]) else (scores, sink)
    return None, None


def _scores(node: Node, is_shared: IsShared, room: int = _MAX_STEPS) -> _Scores | None:
    node, is_folded = _behind_views(node, is_shared)
    if is_shared(node) or not room:
        return None
    if is_call(node, "matmul"):
        return _Scores(node, is_folded)
    for step, source, operands in _readings(node):
        if found := _scores(source, is_shared, room - 1):
            own, whole = shape_of(found.product)[-2:], shape_of(node)[-2:]
            if any(size == 1 != other for size, other in zip(own, whole, strict=True)):
                return None
            found.is_folded |= is_folded
            found.steps.append(step)
            found.operands += operands
            found.batches |= {shape_of(node)[:-2]} if any(map(shape_of, operands)) else set()
            return found
    return None


def _readings(node: Node) -> list[tuple[str, Node, Sequence[Node]]]:
    """The ways to see a node as a step: its name, the scores that it takes, and its operands."""
    name, args = operator_name(node) or "", _operands(node)
    if name == "where":
        return [("keep", args[1], (args[0], args[2])), ("drop", args[2], args[:2])]
    if name not in STEPS:
        return []
    swapped = [(name, args[1], args[:1])] if name in ("add", "multiply", "maximum") else []
    return [(name, args[0], args[1:]), *swapped]


def _own_copy(mask: Node) -> Node:
    """A mask that grows from vectors to a matrix is computed anew in each attention that reads it,
    where it then fuses and is never stored."""

    @cache
    def copied(node: Node, room: int) -> Node | None:
        if len(shape_of(node)) < 2 or 1 in shape_of(node)[-2:]:
            return node
        if not (room and is_call(node, *CHEAP)):
            return None
        args = [copied(arg, room - 1) for arg in node.args]
        return Call(node.callee, tuple(filter(None, args)), node.attrs) if all(args) else None

    return copied(mask, _MAX_MASK_DEPTH) or mask


def _grouped(q: Node, k: Node, v: Node, operands: Sequence[Node]) -> tuple[Node, ...] | None:
    """The arguments with an axis more, where keys and values are repeated for groups of heads."""
    # PyTorch folds the heads into the batch to transpose the keys.
    turned = k.args[0] if is_call(k, "reshape") else k
    rank = len(shape_of(turned))
    if not is_call(turned, "transpose") or shape_of(turned)[-2:] != shape_of(k)[-2:]:
        return None
    keys, values = _unrepeated(turned.args[0], shape_of(k)[:-2]), _unrepeated(v, shape_of(v)[:-2])
    if not (keys and values) or turned.attrs["order"] != (*range(rank - 2), rank - 1, rank - 2):
        return None
    heads, shared = shape_of(v)[1], shape_of(values)[1]
    if heads == shared or (shape_of(k)[1], shape_of(keys)[1]) != (heads, shared):
        return None
    shapes = list(map(shape_of, (q, *operands)))
    if any(len(shape) > 4 or shape[-3:-2] not in ((), (1,), (heads,)) for shape in shapes):
        return None
    q, *rest = (by_group(x, heads, shared) for x in (q, *operands))
    keys = call("transpose", keys, order=(0, 1, 2, 4, 3))
    return q, keys, values, *rest


def _unrepeated(node: Node, batch: Shape) -> Node | None:
    """The `[n, shared, 1, keys, size]` that is repeated for a `batch` of `[n, heads]`."""
    if is_call(node, "reshape") and is_call(spread := node.args[0], "broadcast_to"):
        whole, own = shape_of(spread), shape_of(spread.args[0])
        is_repeat = own == (*whole[:2], 1, *whole[3:]) and whole[3:] == shape_of(node)[-2:]
        if is_repeat and all(isinstance(n, int) and n for n in whole[1:3]):
            return spread.args[0] if batch == (whole[0], whole[1] * whole[2]) else None
    return None
