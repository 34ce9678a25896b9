"""Random inputs on which a wrong schedule shows.

Values are non-zero, indices lie inside what they index, what reaches sqrt, log, pow or a divisor
is positive, and sums of products stay near one, so that no activation saturates. A weight with
a class is of that class. This is read off the workload as far as a simple analysis can. For the
rest there are several draws.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import inf, prod, sqrt

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES, SIGNED, Array, extremes
from tunewell.compiler.tir.expr import (
    COMPARISONS,
    Apply,
    Buffer,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    children,
    loads,
    walk,
)
from tunewell.compiler.tir.index import Index
from tunewell.compiler.tir.nodes import Function

# With fewer results than this, all of them might cancel to nearly nothing, and set no scale.
_FEW_RESULTS = 4
_REQUANTISED = 0.015  # It spreads a product of two random integers over a byte's range.


@dataclass(frozen=True, slots=True)
class _Draw:
    low: float
    high: float
    signed: bool
    largest_integer: int
    index_share: float


_DRAWS = (
    _Draw(0.1, 1.5, True, 100, 1),
    _Draw(0.1, 0.9, True, 2, 1 / 2),
    _Draw(0.1, 0.9, False, 2, 1 / 8),
    _Draw(1.1, 3.0, False, 1, 1 / 64),
    _Draw(0.001, 0.01, False, 1, 0),
)


def draws(workload: Function) -> Iterator[list[Array]]:
    """Sets of inputs, always the same ones. Each is for when those before left a domain."""
    rng = np.random.default_rng(0)
    bounds, positive, scales = index_bounds(workload), _positive(workload), _scales(workload)
    fields = _packed(workload)
    may_cancel = all(buffer.size >= _FEW_RESULTS for buffer in workload.outputs)

    def fill(buffer: Buffer, draw: _Draw) -> Array:
        shape, dtype = buffer.sized_shape, buffer.dtype
        if dtype == "bool":
            return np.asarray(rng.integers(2, size=shape), dtype)
        if buffer in bounds:
            end = min(bounds[buffer] * draw.index_share, extremes(dtype)[1])
            return np.asarray(rng.integers(max(int(end), 1), size=shape), dtype)
        if buffer in fields:
            return np.asarray(rng.integers(2**32, size=shape), dtype)
        if dtype in FLOATS + HALVES:
            values: Array = rng.random(shape, "float32")
            values *= (draw.high - draw.low) * scales.get(buffer, 1)
            values += draw.low * scales.get(buffer, 1)
        else:
            values = rng.integers(draw.largest_integer, size=shape) + 1
        if (
            draw.signed
            and may_cancel
            and dtype in FLOATS + HALVES + SIGNED
            and buffer not in positive
        ):
            values *= rng.integers(2, size=shape, dtype="int8") * 2 - 1
        return np.asarray(values, dtype)

    for draw in _DRAWS:
        filled = ((buffer.weight_class, fill(buffer, draw)) for buffer in workload.inputs)
        yield [kind.fitted(values) if kind else values for kind, values in filled]


def index_bounds(workload: Function) -> dict[Buffer, int]:
    """The inputs that hold indices, each with the smallest dimension that it indexes."""
    bounds: dict[Buffer, int] = {}
    for load in loads(value for block in workload.blocks for value in block.exprs):
        for position, size in zip(load.indices, load.buffer.sized_shape, strict=True):
            if not isinstance(position, Index):
                for buffer in _sources(workload, [position], _value_operands):
                    bounds[buffer] = int(min(size, bounds.get(buffer, inf)))
    return bounds


def _packed(workload: Function) -> set[Buffer]:
    """The weights whose words hold several fields, each of which must be drawn."""
    shifts = (
        e for b in workload.blocks for e in walk(b.exprs) if isinstance(e, Apply) and e.op == "shr"
    )
    words = (shift.args[0] for shift in shifts)
    return {
        w.buffer for w in words if isinstance(w, Load) and w.buffer.constant and w.dtype == "uint32"
    }


def _positive(workload: Function) -> list[Buffer]:
    operands = []
    for expr in walk(value for block in workload.blocks for value in block.exprs):
        match expr:
            case Apply("sqrt" | "log", [operand]) | Apply("div" | "rem", [_, operand]):
                operands.append(operand)
            case Apply("pow", [operand, power]) if not _is_multiple(power, 1):
                operands.append(operand)
    return _sources(workload, operands, _sign_operands)


def _scales(workload: Function) -> dict[Buffer, float]:
    """One factor of each sum of n products, a weight if there is one, is scaled by n ** -0.5.

    Integers cannot be, so it falls to the float that their sum is multiplied by.
    """
    scales: dict[Buffer, float] = {}
    terms = 1
    for block in workload.blocks:
        for expr in walk(block.values):
            match expr:
                case Apply("mul", [Cast(sums), factor], "float32") if sums.dtype == "int32":
                    own = _sources(workload, [factor], _value_operands)
                    scales |= dict.fromkeys(own, _REQUANTISED / sqrt(terms))
        if block.reducer and block.reducer.op == "add" and len(block.reads) > 1:
            terms = max(prod(axis.typical for axis in block.reduce_axes), 1)
            factors = [
                b for b in block.reads if b in workload.inputs and b.dtype in FLOATS + HALVES
            ]
            if factors := factors or _sources(workload, block.values, _value_operands):
                scales[max(factors, key=lambda b: (b.constant, b.size))] = 1 / sqrt(terms)
    return scales


def _sources(
    workload: Function, roots: Iterable[Expr], operands: Callable[[Expr], tuple[Expr, ...]]
) -> list[Buffer]:
    """The inputs that `roots` come from, by way of `operands` and of earlier blocks."""
    stored = {b: v for k in workload.blocks for b, v in zip(k.writes, k.values, strict=False)}
    stack, seen, read = list(roots), set(), set()
    while stack:
        expr = stack.pop()
        if expr in seen:
            continue
        seen.add(expr)
        if not isinstance(expr, Load):
            stack.extend(operands(expr))
        elif expr.buffer in stored:
            stack.append(stored[expr.buffer])
        else:
            read.add(expr.buffer)
    return [buffer for buffer in workload.inputs if buffer in read]


def _value_operands(expr: Expr) -> tuple[Expr, ...]:
    """The operands whose size shows in the result."""
    match expr:
        case Select(_, then, otherwise):
            return then, otherwise
        case Apply(op) if op in COMPARISONS:
            return ()
    return children(expr)


def _sign_operands(expr: Expr) -> tuple[Expr, ...]:
    """The operands that could make the result negative."""
    match expr:
        case Apply("exp" | "abs" | "sqrt"):
            return ()
        case Apply("mul", [left, right]) if _same(left, right):
            return ()
        case Apply("pow", [_, power]) if _is_multiple(power, 2):
            return ()
    return _value_operands(expr)


def _is_multiple(expr: Expr, step: int) -> bool:
    return isinstance(expr, Const) and expr.value % step == 0


def _same(left: Expr, right: Expr) -> bool:
    if left is right:
        return True
    match left, right:
        case Load(), Load():
            return (left.buffer, left.indices) == (right.buffer, right.indices)
        case Apply("sub", [Load() as a, Load() as b]), Apply("sub", [c, d]):
            return _same(a, c) and _same(b, d)
    return False
