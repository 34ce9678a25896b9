"""Winograd's F(m, 3) for 3x3 convolutions of stride 1, channels last.

Each m x m tile of outputs takes (m + 2)^2 products for a pair of channels, in place of 9 m^2:
`A [(G g G') * (B d B')] A'`. The matrices come from interpolating at 0, infinity and pairs of
opposite points, and each row is spelled out, so that no zero or one is ever multiplied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import prod
from typing import Any, TypeAlias

from tunewell.compiler import te
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Pads, Shape
from tunewell.compiler.ops.indexing import chosen
from tunewell.compiler.ops.movement import padded
from tunewell.compiler.ops.reduction import reduced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import ceil_div, dim

Row: TypeAlias = tuple[Fraction, ...]

# The positive points for each tile size. Reciprocal ones near 1 keep rounding errors small.
POINTS = {2: ("1",), 4: ("2/3", "3/2"), 6: ("1", "1/2", "2")}
# An output's error follows the largest inputs of its tile, which may be this much larger than its
# own. Those of trained networks stay within about 30.
_UNEVEN = 64
_HUGE = 1e20  # From here on, the transforms might overflow.


@dataclass(frozen=True, slots=True)
class Matrices:
    data: tuple[Row, ...]
    weights: tuple[Row, ...]
    results: tuple[Row, ...]


@cache
def matrices(tile: int) -> Matrices:
    zero, one = Fraction(0), Fraction(1)
    points = [zero, *(sign * Fraction(point) for point in POINTS[tile] for sign in (1, -1))]
    others = [[other for other in points if other != point] for point in points]
    scales = [
        prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)
    ]
    weights = [
        tuple(p**k / scale for k in range(3)) for p, scale in zip(points, scales, strict=True)
    ]
    return Matrices(
        data=(*((*_with_roots(rest), zero) for rest in others), _with_roots(points)),
        weights=(*weights, (zero, zero, one)),
        results=tuple((*(p**i for p in points), Fraction(i == tile - 1)) for i in range(tile)),
    )


def _with_roots(roots: Sequence[Fraction]) -> Row:
    """The coefficients of the product of `x - root`, lowest power first."""
    row, zero = [Fraction(1)], Fraction(0)
    for root in roots:
        row = [low - root * high for low, high in zip([zero, *row], [*row, zero], strict=True)]
    return tuple(row)


def _dot(row: Sequence[Fraction], values: Sequence[Value]) -> Value:
    terms = sorted((t for t in zip(row, values, strict=True) if t[0]), key=lambda t: t[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * float(terms[0][0])
    for scale, value in terms[1:]:
        total = (
            total - value
            if scale == -1
            else total + (value if scale == 1 else value * float(scale))
        )
    return total


def _to_points(matrix: Sequence[Row], values: Sequence[Value]) -> list[Value]:
    """The rows for opposite points share their even and their odd powers."""

    @cache
    def part(monic: Row, parity: int) -> Value:
        return _dot(monic, values[parity::2])

    results = []
    for row in matrix:
        halves = [(row[parity::2], parity) for parity in (0, 1) if any(row[parity::2])]
        leads = [next(filter(None, reversed(half))) for half, _ in halves]
        parts = [
            part(tuple(scale / lead for scale in half), parity)
            for (half, parity), lead in zip(halves, leads, strict=True)
        ]
        results.append(_dot(leads, parts))
    return results


def _from_points(matrix: Sequence[Row], values: Sequence[Value]) -> list[Value]:
    """Even rows take the sums of opposite points' values, and odd rows their differences."""
    first, *paired, last = values
    pairs = list(zip(paired[::2], paired[1::2], strict=True))
    mixed = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _dot((row[0], *row[1:-1:2], row[-1]), (first, *mixed[power % 2], last))
        for power, row in enumerate(matrix)
    ]


def _weights_type(w: TensorType, *, tile: int) -> TensorType:
    return TensorType((tile + 2, tile + 2, *w.shape[2:]), w.dtype)


def _weights(result: Shape, w: Tensor, tile: int) -> Any:
    """`a` only looks numbers up, so that a kernel can make one row of points at a time."""
    matrix = matrices(tile).weights

    def body(a: Value, b: Value, ci: Value, co: Value) -> Value:
        g = [chosen(a, [te.const(float(row[i]), w.dtype) for row in matrix]) for i in range(3)]
        row = [
            g[0] * w[0, j, ci, co] + g[1] * w[1, j, ci, co] + g[2] * w[2, j, ci, co]
            for j in range(3)
        ]
        return chosen(b, _to_points(matrix, row))

    return te.compute(result, body, "weights")


def _space(shape: Shape, pads: Pads) -> Shape:
    return tuple(dim(size + sum(pair) - 2) for size, pair in zip(shape[1:3], pads, strict=True))


def _conv_type(x: TensorType, w: TensorType, *, tile: int, pads: Pads) -> TensorType:
    return TensorType((x.shape[0], *_space(x.shape, pads), w.shape[3]), x.dtype)


def _conv(result: Shape, x: Tensor, w: Tensor, tile: int, pads: Pads) -> Any:
    """`w` is transformed already, or is 3x3 and is transformed here. Its shape gives the groups."""
    size, rules = tile + 2, matrices(tile)
    batch, height, width, outputs = result
    down, across = ceil_div(height, tile), ceil_div(width, tile)
    tiles, inputs = batch * down * across, x.shape[3]
    extras = dim(down * tile - height), dim(across * tile - width)
    whole = [(before, after + extra) for (before, after), extra in zip(pads, extras, strict=True)]
    data = padded(x, ((0, 0), *whole, (0, 0)), 0)
    u = w if w.shape[0] == size else _weights((size, size, *w.shape[2:]), w, tile)

    def line(read: Callable[[int], Value]) -> list[Value]:
        return list(map(read, range(size)))

    def columns(t: Value, a: Value, j: Value, c: Value) -> Value:
        n, top, left = t // (down * across), t // across % down * tile, t % across * tile
        return chosen(a, _to_points(rules.data, line(lambda i: data[n, top + i, left + j, c])))

    half = te.compute((tiles, size, size, inputs), columns, "data_columns")
    v = te.compute(
        half.shape,
        lambda t, a, b, c: chosen(b, _to_points(rules.data, line(lambda j: half[t, a, j, c]))),
        "data",
    )
    ci, per_group = te.reduce_axis(w.shape[2], "ci"), outputs * w.shape[2] // inputs

    def product(t: Value, a: Value, b: Value, co: Value) -> Any:
        return te.sum(v[t, a, b, co // per_group * w.shape[2] + ci] * u[a, b, ci, co], ci)

    products = te.compute((tiles, size, size, outputs), product, "products")
    rows = te.compute(
        (tiles, tile, size, outputs),
        lambda t, i, b, co: chosen(
            i, _from_points(rules.results, line(lambda a: products[t, a, b, co]))
        ),
        "result_columns",
    )

    def element(n: Value, y: Value, z: Value, co: Value) -> Value:
        t = (n * down + y // tile) * across + z // tile
        return chosen(
            z % tile, _from_points(rules.results, line(lambda b: rows[t, y % tile, b, co]))
        )

    return te.compute(result, element, "conv")


def _uneven_type(x: TensorType, *, tile: int, pads: Pads, groups: int) -> TupleType:
    """Which images are uneven, whether any is, and whether any is not."""
    flag = TensorType((), "bool")
    return TupleType((TensorType((x.shape[0], 1, 1, 1), "bool"), flag, flag))


def _uneven(result: Shape, x: Tensor, tile: int, pads: Pads, groups: int) -> Any:
    """An image is uneven if a tile of it has a window that is far smaller than another, such as one
    of zeros, or has a value that is huge or not finite."""
    batch, (height, width) = x.shape[0], _space(x.shape, pads)
    down, across = ceil_div(height, tile), ceil_div(width, tile)
    channels = x.shape[3] // groups

    def size(i: Sequence[Value]) -> Any:
        return abs(x[i[0], i[2], i[3], i[1] * channels + i[4]])

    pixels = reduced(te.sum, size, (batch, groups, *x.shape[1:3], channels), [4], "pixels")
    around = padded(pixels, ((0, 0), (0, 0), *pads), 0)
    windows = te.compute(
        (batch, groups, height, width),
        lambda n, g, y, z: sum(around[n, g, y + i, z + j] for i in range(3) for j in range(3)),
        "windows",
    )

    def window(i: Sequence[Value]) -> Any:
        y, z = i[2] * tile + i[4], i[3] * tile + i[5]
        return windows[i[0], i[1], te.minimum(y, height - 1), te.minimum(z, width - 1)]

    tiles = (batch, groups, down, across, tile, tile)
    low, high = (reduced(pick, window, tiles, [4, 5], pick.__name__) for pick in (te.min, te.max))

    def is_uneven(i: Sequence[Value]) -> Any:
        return ~((high[i] <= low[i] * _UNEVEN) & (high[i] < _HUGE))

    images = reduced(te.max, is_uneven, tiles[:4], [1, 2, 3], "images")
    return (
        te.compute(result, lambda n, *_: images[n], "uneven"),
        reduced(te.max, lambda i: images[i], (batch,), [0], "any_uneven"),
        reduced(te.max, lambda i: ~images[i], (batch,), [0], "any_even"),
    )


UNEVEN_IMAGES = define("uneven_images", Kind.OPAQUE, _uneven_type, _uneven)
WINOGRAD_WEIGHTS = define("winograd_weights", Kind.OPAQUE, _weights_type, _weights)
WINOGRAD_CONV = define("winograd", Kind.OUTPUT_FUSABLE, _conv_type, _conv)
