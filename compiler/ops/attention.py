"""`softmax(f(q @ k)) @ v` with an online softmax, so that no score matrix is stored.

The keys are cut into blocks. For each query, a block gives its top score, the sum of its weights
below that top, and its weighted values. Two such results merge by rescaling the one with the lower
top. That is associative, so it is an ordinary reduction over the blocks.

`f` is a list of steps, each with its operands. Those at its end that only add or replace scores are
the mask, and a block that the mask hides from a query is not read.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunewell.compiler import te
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape, broadcast, check_broadcasts_to, same_size
from tunewell.compiler.ops.indexing import read_broadcast
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import Dim, ceil_div, dim, index, maximum, minimum

# Each step's number of operands, and what it makes of a score and of those.
STEPS: Mapping[str, tuple[int, Callable[..., Value]]] = {
    "multiply": (1, operator.mul),
    "divide": (1, operator.truediv),
    "maximum": (1, te.maximum),
    "tanh": (0, te.tanh),
    "add": (1, operator.add),
    "subtract": (1, operator.sub),
    "keep": (2, lambda score, where, fill: te.select(where, score, fill)),
    "drop": (2, lambda score, where, fill: te.select(where, fill, score)),
}
_MASKING = ("add", "subtract", "keep", "drop")
# The operators that a mask may be made of, if it is to be computed again wherever it is read.
CHEAP = (
    *("add", "subtract", "multiply", "minimum", "maximum", "where", "cast", "less", "less_equal"),
    *("equal", "not_equal", "logical_and", "logical_or", "logical_not"),
    *("broadcast_to", "reshape", "expect_shape", "slice"),
)

_BLOCK, _MASKED_BLOCK, _WIDEST_VECTOR = 512, 256, 16
_MOST_BLOCKS = 64  # Each merge rounds, so longer rows get longer blocks.
_LOWEST = float(np.finfo("float32").min)
# Exporters write the lowest float for minus infinity. No scores short of overflow bridge this gap.
_HIDING_GAP = 3e38
_EXP2 = (
    1.0,
    0.693146978,
    0.240222421,
    0.0555073374,
    0.00967151281,
    0.00132647272,
)  # A minimax fit.
_ROUNDER = 1.5 * 2**23 + 127  # Adding this leaves a float's biased exponent in the low bits.


def by_group(x: Node, heads: Dim, shared: Dim) -> Node:
    """An axis more for the heads that share a key, which then broadcasts and is not copied."""
    if heads == shared or not shape_of(x):
        return x
    batch, own, *rest = (1,) * (4 - len(shape_of(x))) + shape_of(x)
    split = (shared, heads // shared) if own == heads else (own, 1)
    return call("reshape", x, shape=(batch, *split, *rest))


def _attention_type(
    q: TensorType,
    k: TensorType,
    v: TensorType,
    *operands: TensorType,
    steps: Sequence[str] = (),
    has_sink: bool = False,
    nan_to_zero: bool = False,
) -> TensorType:
    """A sink, which is the last operand, is one more score in each row, with a value of zero."""
    same_size(q.shape[-1], k.shape[-2])
    same_size(k.shape[-1], v.shape[-2])
    for each in operands:
        check_broadcasts_to(each.shape[-1:], k.shape[-1:])
    sides = (q.shape[:-1], (*k.shape[:-2], 1), *(each.shape[:-1] for each in operands))
    return TensorType((*broadcast(broadcast(*sides), (*v.shape[:-2], 1)), v.shape[-1]), q.dtype)


@dataclass(frozen=True, slots=True)
class _Keys:
    """`total` keys, in `blocks` of `size`. A single block has no axis of its own."""

    total: Dim
    blocks: tuple[Dim, ...]
    size: Dim

    @property
    def share(self) -> Value:
        """The weights are normalised only at the end. This factor keeps sums from overflowing."""
        return 1 / Value(index(self.total)).astype("float32")

    def at(self, place: Sequence[Value], read: Callable[[Value], Value], past_end: float) -> Value:
        """`place` ends in a block and a position in it."""
        key = place[-2] * self.size + place[-1] if self.blocks else place[-1]
        if not self.blocks or self.blocks[0] * self.size == self.total:
            return read(key)
        return te.select(key < self.total, read(key), past_end)

    def split(self, element: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        """What comes before the block and the last axis, and those."""
        return element[: -1 - len(self.blocks)], element[-1 - len(self.blocks) :]

    def rows(self, shape: Shape, read: Callable[..., Value], name: str) -> Tensor:
        """A row for each key, by block, from `read(batch, key, column)`."""

        def body(*element: Value) -> Value:
            batch, place = self.split(element[:-1])
            return self.at(place, lambda key: read(batch, key, element[-1]), 0)

        rows: Tensor = te.compute((*shape[:-1], *self.blocks, self.size, shape[-1]), body, name)
        return rows


def _cut(total: Dim, most: int) -> _Keys:
    """Blocks of whole vectors, as even as they can be."""
    if isinstance(total, int) and total <= most:
        return _Keys(total, (), total)
    count = minimum(index(total) // (most + 1) + 1, index(_MOST_BLOCKS))
    vectors = maximum((count + ceil_div(total, _WIDEST_VECTOR) - 1) // count, index(1))
    return _Keys(total, (dim(count),), dim(vectors * _WIDEST_VECTOR))


def _attention(
    result: Shape,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *operands: Tensor,
    steps: Sequence[str],
    has_sink: bool,
    nan_to_zero: bool,
) -> Any:
    by_query = any(x.ndim > 1 and 1 not in x.shape[-2:] for x in operands)
    rows, keys = result[:-1], _cut(k.shape[-1], _MASKED_BLOCK if by_query else _BLOCK)
    remaining = iter(operands)
    program = [(step, [next(remaining) for _ in range(STEPS[step][0])]) for step in steps]
    scores = _scores(rows, q, k, keys, program)
    top, total, sums = _by_block(result, scores, v, keys)
    if keys.blocks:
        top, total, sums = _merged(result, (top, total, sums), _seen(rows, keys, program))

    def body(*element: Value) -> Value:
        row = element if keys.blocks else element[:-1]
        weight = total[row]
        if has_sink:
            sink = read_broadcast(operands[-1], (*element[:-1], Value(index(0))), (*rows, 1))
            weight += te.exp(sink - top[row]) * keys.share
        value = sums[element] * (1 / weight)
        if nan_to_zero:
            return te.select(weight > 0, value, 0)
        return value if isinstance(keys.total, int) else te.select(Value(keys.total) > 0, value, 0)

    return te.compute(result, body, "attention")


_Program = Sequence[tuple[str, Sequence[Tensor]]]


def _apply(program: _Program, score: Value, element: Sequence[Value], shape: Shape) -> Value:
    for step, operands in program:
        score = STEPS[step][1](score, *(read_broadcast(x, element, shape) for x in operands))
    return score


def _scores(rows: Shape, q: Tensor, k: Tensor, keys: _Keys, program: _Program) -> Tensor:
    depth, by_key = q.shape[-1], (*keys.blocks, keys.size)
    padded = keys.rows((*k.shape[:-2], depth), lambda batch, key, d: k[*batch, d, key], "keys")
    batch, d = broadcast(q.shape[:-2], k.shape[:-2]), te.reduce_axis(depth, "k")

    def product(*element: Value) -> Any:
        (*outer, i), place = keys.split(element)
        query = read_broadcast(q, (*outer, i, d), (*batch, *q.shape[-2:]))
        return te.sum(
            query * read_broadcast(padded, (*outer, *place, d), (*batch, *by_key, depth)), d
        )

    products = te.compute((*batch, q.shape[-2], *by_key), product, "products")

    def score(*element: Value) -> Value:
        row, place = keys.split(element)
        own, whole = read_broadcast(products, element, (*rows, *by_key)), (*rows, keys.total)
        return keys.at(place, lambda key: _apply(program, own, (*row, key), whole), -np.inf)

    scores: Tensor = te.compute((*rows, *by_key), score, "scores")
    return scores


def _by_block(result: Shape, scores: Tensor, v: Tensor, keys: _Keys) -> tuple[Tensor, ...]:
    """A NaN among the scores need not be the top, since it reaches the sums as a weight."""
    j, shape = te.reduce_axis(keys.size, "key"), scores.shape[:-1]
    top = te.compute(shape, lambda *i: te.reduce(_higher, _LOWEST, scores[*i, j], j), "top")
    weights = te.compute(
        scores.shape, lambda *i: _decay(scores[i] - top[i[:-1]], keys.share), "exp"
    )
    total = te.compute(shape, lambda *i: te.sum(weights[*i, j], j), "total")
    values = keys.rows((*v.shape[:-2], result[-1]), lambda b, at, d: v[*b, at, d], "values")
    whole = (*result[:-2], *keys.blocks, keys.size, result[-1])

    def weighted(*element: Value) -> Any:
        (*batch, _), (*block, d) = keys.split(element)
        value = read_broadcast(values, (*batch, *block, j, d), whole)
        return te.sum(weights[*element[:-1], j] * value, j)

    return top, total, te.compute((*shape, result[-1]), weighted, "weighted")


def _decay(gap: Value, factor: Value | int) -> Value:
    """factor * exp(gap) for a gap of 0 or less, in half the instructions: 2^n * 2^f, with f within
    a half. Its error is that of rounding the gap. Where exp(gap) would be subnormal, it is 0."""
    power = gap * math.log2(math.e)
    power = te.select(power < -127, -127, power)
    biased = power + _ROUNDER
    fraction, result = power - (biased - _ROUNDER), te.const(_EXP2[-1], "float32") * factor
    for coefficient in _EXP2[-2::-1]:
        result = result * fraction + coefficient * factor
    return result * (biased.view("uint32") << 23).view("float32")


def _higher(a: Value, b: Value) -> Value:
    return te.select(b > a, b, a)


def _seen(rows: Shape, keys: _Keys, program: _Program) -> Callable[..., Value] | None:
    """Whether the mask lets a row see any key of a block. It is worked out once for all heads."""
    start = max((n for n, (step, _) in enumerate(program, 1) if step not in _MASKING), default=0)
    shapes = [x.shape for _, operands in program[start:] for x in operands]
    if all(shape[-1:] in ((), (1,)) for shape in shapes):
        return None
    outer, j = broadcast(*(shape[:-1] for shape in shapes)), te.reduce_axis(keys.size, "key")
    outer = (1,) * (len(rows) - len(outer)) + outer
    zero, whole = te.const(0, "float32"), (*outer, keys.total)

    def highest(block: Value, *row: Value) -> Any:
        def mask(key: Value) -> Value:
            return _apply(program[start:], zero, (*row, key), whole)

        return te.max(keys.at((block, j), mask, -np.inf), j)

    tops, b = te.compute((*keys.blocks, *outer), highest, "mask"), te.reduce_axis(keys.blocks[0])
    best = te.compute(outer, lambda *row: te.max(tops[b, *row], b), "mask_top")

    def seen(row: Sequence[Value], block: Value) -> Value:
        top = read_broadcast(tops, (block, *row), (*keys.blocks, *rows))
        if any(step in _MASKING for step, _ in program[:start]):  # It may hide the best block.
            return top != -np.inf
        return (top != -np.inf) & ~(read_broadcast(best, row, rows) - top >= _HIDING_GAP)

    return seen


def _merged(result: Shape, parts: Sequence[Tensor], seen: Callable[..., Value] | None) -> Any:
    (top, total, sums), nothing = parts, (_LOWEST, 0, 0)
    b = te.reduce_axis(top.shape[-1], "block")

    def merge(left: Sequence[Value], right: Sequence[Value]) -> tuple[Value, ...]:
        rises, fall = right[0] > left[0], _decay(-abs(right[0] - left[0]), 1)
        first, second = te.select(rises, fall, 1), te.select(rises, 1, fall)
        sums = (x * first + y * second for x, y in zip(left[1:], right[1:], strict=True))
        return _higher(left[0], right[0]), *sums

    def body(*element: Value) -> Any:
        *row, d = element
        own = [top[*row, b], total[*row, b], sums[*row, b, d]]
        if seen:
            counts = seen(row, b)
            own = [te.select(counts, x, other) for x, other in zip(own, nothing, strict=True)]
        return te.reduce(merge, nothing, own, b)

    return te.compute(result, body, "merged")


ATTENTION = define("attention", Kind.OUTPUT_FUSABLE, _attention_type, _attention)
