"""Winograd's F(m, 3) for 3x3 convolutions of stride 1, channels last.

Each m x m tile of outputs takes (m + 2)^2 products for a pair of channels, in place of 9 m^2:
`A [(G g G') * (B d B')] A'`. The matrices come from interpolating at 0, infinity and pairs of
opposite points, and each row is spelled out, so that no zero or one is ever multiplied.

On bytes, all three matrices are whole numbers, and the transformed operands fit 16 bits. Sums wrap
around in 32 bits, and come out as a known multiple of the result. Its odd factor has an inverse,
so a result is exact as long as the power of two leaves it room.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, reduce
from math import inf, lcm, prod
from operator import mul
from typing import Any, TypeAlias

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Pads, Shape, sum_dtype
from tunewell.compiler.ops.indexing import chosen, product
from tunewell.compiler.ops.movement import padded
from tunewell.compiler.ops.reduction import reduced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import ceil_div, dim

Row: TypeAlias = tuple[Fraction, ...]

# The positive points for each tile size. Reciprocal ones near 1 keep rounding errors small.
POINTS = {2: ("1",), 4: ("2/3", "3/2"), 6: ("1", "1/2", "2")}
INTEGER_POINTS = {2: ("1",), 4: ("1", "2")}
_LARGEST_GAIN = 15  # A row of weights may add up to this much, since 15 * 15 * 128 fits 16 bits.
# An output's error follows the largest inputs of its tile, which may be this much larger than its
# own. Those of trained networks stay within about 30.
_UNEVEN = 64
_LEAST_CHANNELS, _WIDEST_VECTOR = 8, 16
_HUGE = 1e20  # From here on, the transforms might overflow.


@dataclass(frozen=True, slots=True)
class Matrices:
    data: tuple[Row, ...]
    weights: tuple[Row, ...]
    results: tuple[Row, ...]
    multiple: int = 1  # The results come out so many times too large.

    @property
    def shift(self) -> int:
        return (self.multiple & -self.multiple).bit_length() - 1


@cache
def matrices(tile: int) -> Matrices:
    return _interpolating(tile, POINTS[tile])


@cache
def integer_matrices(tile: int) -> Matrices:
    rules = _interpolating(tile, INTEGER_POINTS[tile])
    common = lcm(*(scale.denominator for row in rules.weights for scale in row))
    # What a row of weights has no room for goes into its column of the results' matrix.
    rests = [-(-sum(map(abs, row)) * common // _LARGEST_GAIN) for row in rules.weights]
    pairs = zip(rules.weights, rests, strict=True)
    weights = tuple(tuple(scale * common / rest for scale in row) for row, rest in pairs)
    results = tuple(tuple(map(mul, row, rests)) for row in rules.results)
    return Matrices(rules.data, weights, results, common**2)


def _rules(tile: int, dtype: str) -> Matrices:
    return matrices(tile) if dtype in FLOATS else integer_matrices(tile)


def _interpolating(tile: int, positive: Sequence[str]) -> Matrices:
    zero, one = Fraction(0), Fraction(1)
    points = [zero, *(sign * Fraction(point) for point in positive for sign in (1, -1))]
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
    total = terms[0][1] if terms[0][0] == 1 else _times(terms[0][1], terms[0][0])
    for scale, value in terms[1:]:
        total = (
            total - value
            if scale == -1
            else total + (value if scale == 1 else _times(value, scale))
        )
    return total


def _times(value: Value, scale: Fraction) -> Value:
    assert value.dtype in FLOATS or scale.denominator == 1
    return value * (float(scale) if value.dtype in FLOATS else int(scale))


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


def suits(outputs: int, inputs: int, kernel: Sequence[int], attrs: Mapping[str, Any]) -> bool:
    """Whether a convolution has a shape for it. `inputs` are those of one group."""
    return (
        tuple(kernel) == (3, 3)
        and {*attrs["strides"], *attrs["dilations"]} <= {1}
        and (attrs["groups"] == 1 or outputs // attrs["groups"] % _WIDEST_VECTOR == 0)
        and min(outputs, inputs) >= _LEAST_CHANNELS
    )


def _weights_type(w: TensorType, *, tile: int) -> TensorType:
    return TensorType((tile + 2, tile + 2, *w.shape[2:]), _transformed(w.dtype))


def _transformed(dtype: str) -> str:
    return dtype if dtype in FLOATS else "int16"


def _weights(result: Shape, w: Tensor, tile: int) -> Any:
    """`a` only looks numbers up, so that a kernel can make one row of points at a time."""
    matrix, dtype = _rules(tile, w.dtype).weights, _transformed(w.dtype)
    number = float if dtype in FLOATS else int

    def body(a: Value, b: Value, ci: Value, co: Value) -> Value:
        g = [chosen(a, [te.const(number(row[i]), dtype) for row in matrix]) for i in range(3)]
        taps = [[w[i, j, ci, co].astype(dtype) for i in range(3)] for j in range(3)]
        row = [g[0] * top + g[1] * middle + g[2] * bottom for top, middle, bottom in taps]
        whole = [_dot(each, row) for each in matrix]  # Sharing parts would take fractions.
        return chosen(b, _to_points(matrix, row) if dtype in FLOATS else whole)

    return te.compute(result, body, "weights")


def _space(shape: Shape, pads: Pads) -> Shape:
    return tuple(dim(size + sum(pair) - 2) for size, pair in zip(shape[1:3], pads, strict=True))


def _conv_type(
    x: TensorType, w: TensorType, border: TensorType | None = None, *, tile: int, pads: Pads
) -> TensorType:
    return TensorType((x.shape[0], *_space(x.shape, pads), w.shape[3]), sum_dtype(w, w))


def _conv(
    result: Shape, x: Tensor, w: Tensor, border: Tensor | None = None, *, tile: int, pads: Pads
) -> Any:
    """`w` is transformed already, or is 3x3 and is transformed here. Its shape gives the groups."""
    size, rules = tile + 2, _rules(tile, x.dtype)
    batch, height, width, outputs = result
    down, across = ceil_div(height, tile), ceil_div(width, tile)
    tiles, inputs = batch * down * across, x.shape[3]
    extras = dim(down * tile - height), dim(across * tile - width)
    whole = [(before, after + extra) for (before, after), extra in zip(pads, extras, strict=True)]
    data = padded(x, ((0, 0), *whole, (0, 0)), border[0] if border else 0)
    u = w if w.shape[0] == size else _weights((size, size, *w.shape[2:]), w, tile)

    def line(read: Callable[[int], Value]) -> list[Value]:
        return list(map(read, range(size)))

    def columns(t: Value, a: Value, j: Value, c: Value) -> Value:
        n, top, left = t // (down * across), t // across % down * tile, t % across * tile
        column = line(lambda i: data[n, top + i, left + j, c].astype(u.dtype))
        return chosen(a, _to_points(rules.data, column))

    half = te.compute((tiles, size, size, inputs), columns, "data_columns")
    v = te.compute(
        half.shape,
        lambda t, a, b, c: chosen(b, _to_points(rules.data, line(lambda j: half[t, a, j, c]))),
        "data",
    )
    ci, per_group = te.reduce_axis(w.shape[2], "ci"), outputs * w.shape[2] // inputs

    def point(t: Value, a: Value, b: Value, co: Value) -> Any:
        return te.sum(product(v[t, a, b, co // per_group * w.shape[2] + ci], u[a, b, ci, co]), ci)

    products = te.compute((tiles, size, size, outputs), point, "products")
    rows = te.compute(
        (tiles, tile, size, outputs),
        lambda t, i, b, co: chosen(
            i, _from_points(rules.results, line(lambda a: products[t, a, b, co]))
        ),
        "result_columns",
    )

    def element(n: Value, y: Value, z: Value, co: Value) -> Value:
        t = (n * down + y // tile) * across + z // tile
        sums = _from_points(rules.results, line(lambda b: rows[t, y % tile, b, co]))
        return _divided(chosen(z % tile, sums), rules)

    return te.compute(result, element, "conv")


def _divided(total: Value, rules: Matrices) -> Value:
    if (odd := rules.multiple >> rules.shift) > 1:
        total *= (pow(odd, -1, 2**32) + 2**31) % 2**32 - 2**31
    return total >> rules.shift if rules.shift else total


def _uneven_type(x: TensorType, *, tile: int, pads: Pads, groups: int) -> TupleType:
    """Which images are uneven, whether any is, and whether any is not."""
    flag = TensorType((), "bool")
    return TupleType((TensorType((x.shape[0], 1, 1, 1), "bool"), flag, flag))


def _uneven(result: Shape, x: Tensor, tile: int, pads: Pads, groups: int) -> Any:
    """An image is uneven if a tile of it has a window that is far smaller than another, such as one
    of zeros, or has a value that is huge or not finite."""
    batch, (height, width) = x.shape[0], _space(x.shape, pads)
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

    def of_tiles(pick: Callable[[Value, Value], Value], neutral: float) -> Any:
        """Of a tile at each column, since skipping to every few would take a load for each lane."""

        def column(n: Value, g: Value, t: Value, z: Value) -> Any:
            rows = (te.minimum(t * tile + i, height - 1) for i in range(tile))
            return reduce(pick, (windows[n, g, y, z] for y in rows))

        def row(n: Value, g: Value, t: Value, z: Value) -> Value:
            return reduce(pick, (columns[n, g, t, z + j] for j in range(tile)))

        margins = (0, 0), (0, 0), (0, 0), (0, tile - 1)
        columns = padded(te.compute(tiles, column, "columns"), margins, neutral)
        return te.compute(tiles, row, "tiles")

    tiles = batch, groups, ceil_div(height, tile), width
    low, high = of_tiles(te.minimum, inf), of_tiles(te.maximum, 0)

    def is_uneven(i: Sequence[Value]) -> Any:
        return (i[3] % tile < 1) & ~((high[i] <= low[i] * _UNEVEN) & (high[i] < _HUGE))

    images = reduced(te.max, is_uneven, tiles, [1, 2, 3], "images")
    return (
        te.compute(result, lambda n, *_: images[n], "uneven"),
        reduced(te.max, lambda i: images[i], (batch,), [0], "any_uneven"),
        reduced(te.max, lambda i: ~images[i], (batch,), [0], "any_even"),
    )


UNEVEN_IMAGES = define("uneven_images", Kind.OPAQUE, _uneven_type, _uneven)
WINOGRAD_WEIGHTS = define("winograd_weights", Kind.OPAQUE, _weights_type, _weights)
WINOGRAD_CONV = define("winograd", Kind.OUTPUT_FUSABLE, _conv_type, _conv)
