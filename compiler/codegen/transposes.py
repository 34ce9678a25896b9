"""Vectors whose lanes lie far apart, where unrolled steps read each lane's neighbours too.

Each lane's four elements are loaded at once, and shuffles make four vectors of them. The builder
shares that work among the steps.
"""

from collections.abc import Sequence

from tunewell.compiler.codegen.builder import Builder, Value, vector_literal

STEPS = 4


def transposed(b: Builder, rows: Sequence[Value], step: int) -> Value:
    """Element `step` of each of `rows`, whose number is four times a power of two."""
    # Shuffles within groups of four lanes are the cheap ones, and joining is part of a load.
    p, q, r, s = (_joined(b, rows[first::STEPS]) for first in range(STEPS))
    half, quarter = step // 2 * 2, step % 2 * 2
    pairs = [_mixed(b, x, y, (half, 4 + half, half + 1, 5 + half)) for x, y in ((p, q), (r, s))]
    return _mixed(b, pairs[0], pairs[1], (quarter, quarter + 1, 4 + quarter, 5 + quarter))


def _joined(b: Builder, parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    low, high = _joined(b, parts[:middle]), _joined(b, parts[middle:])
    return _shuffled(b, low, high, range(2 * low.lanes))


def _mixed(b: Builder, x: Value, y: Value, pattern: Sequence[int]) -> Value:
    """`pattern` numbers a group of `x` from 0 and the same group of `y` from 4."""
    order = [
        start + at % STEPS + at // STEPS * x.lanes
        for start in range(0, x.lanes, STEPS)
        for at in pattern
    ]
    return _shuffled(b, x, y, order)


def _shuffled(b: Builder, x: Value, y: Value, order: Sequence[int]) -> Value:
    text = f"shufflevector {x}, {y}, {vector_literal(order, 'int32')}"
    return b.pure(text, x.dtype, len(order), x, y)
