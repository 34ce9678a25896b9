"""A matmul by Winograd's inner product of 1968, for processors with adders beside their FMA units.

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last two terms are summed once for each row and once for each column. Of three steps of the sum,
two go this way and one is plain, which keeps two adders and two multipliers busy.

Data is added to weights, so both are scaled to like sizes first: the weights by powers of two, and
each row of the data by its largest element. docs/design/inner-product.md has the reasons.
"""

from collections.abc import Sequence
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.reduction import reduced
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import size_of

STEPS = 3
_PEAK, _LEAST_PEAK = 4.0, 2.0**-124
# With no value counting for more than `_CAP` of the largest, a row must add up to so much of that.
_CAP, _LEAST_BULK, _HUGE = 1 / 32, 0.4, 1e30
_LINE = 16  # Elements


def padded_depth(depth: int) -> int:
    return -(-depth // STEPS) * STEPS


def _product_type(x: TensorType, *parts: TensorType, direct: bool = False) -> TensorType:
    """`parts` are those of `INNER_PRODUCT_PART`, in order. `direct` takes a plain sum."""
    return TensorType((*x.shape[:-1], parts[0].shape[1]), x.dtype)


def _product(
    result: Shape, x: Tensor, w: Tensor, steps: Tensor, columns: Tensor, direct: bool
) -> Any:
    rows, depth, whole = result[:-1], size_of(x.shape[-1]), size_of(w.shape[0])
    last = [len(rows)]

    def even(i: Sequence[Value]) -> Any:
        return x[*i] * steps[0, i[-1]]

    if direct:
        k = te.reduce_axis(depth, "k")

        def plain(*i: Value) -> Any:
            return te.sum(even((*i[:-1], k)) * (w[k, i[-1]] * columns[0, i[-1]]), k)

        return te.compute(result, plain, "matmul")

    evened = te.compute(x.shape, lambda *i: even(i), "evened")
    # Sizes are in the order of their bits, which are quicker to compare.
    bits = reduced(te.max, lambda i: abs(evened[*i]).view("int32"), x.shape, last, "peak_bits")
    peaks = te.compute(rows, lambda *i: bits[i].view("float32"), "peaks")
    factors = te.compute(rows, lambda *i: _PEAK / te.maximum(peaks[i], _LEAST_PEAK), "factors")

    def scaled(i: Sequence[Value], further: int = 0) -> Any:
        return evened[*i[:-1], i[-1] + further] * factors[*i[:-1]]

    def neighbours(i: Sequence[Value]) -> Any:
        return scaled(i) * steps[1, i[-1]] * scaled(i, 1)

    own = reduced(te.sum, neighbours, (*rows, depth - 1), last, "row_terms")
    # A row ends in its own terms and its peak, so that one loop over the rows makes all of that.
    # An odd number of lines spreads the rows over the cache's sets.
    pitch = ((whole + 1) // _LINE + 1 | 1) * _LINE

    def prepared(*i: Value) -> Any:
        ending = te.select(i[-1] < pitch - 1, own[i[:-1]], peaks[i[:-1]])
        return te.select(i[-1] < depth, scaled(i), te.select(i[-1] < whole, 0, ending))

    a = te.compute((*rows, pitch), prepared, "scaled")
    g = te.reduce_axis(whole // STEPS, "k")

    def step(*i: Value) -> Any:
        a0, a1, a2 = (a[*i[:-1], g * STEPS + n] for n in range(STEPS))
        b0, b1, b2 = (w[g * STEPS + n, i[-1]] for n in range(STEPS))
        return te.sum((a0 + b1) * (a1 + b0) + a2 * b2, g)

    def product(*i: Value) -> Any:
        terms = (sums[i] - a[*i[:-1], pitch - 2] - columns[1, i[-1]]) * columns[0, i[-1]]
        return terms * (a[*i[:-1], pitch - 1] * (1 / _PEAK))

    sums = te.compute(result, step, "sums")
    return te.compute(result, product, "matmul")


def _part_type(w: TensorType, *, part: int) -> TensorType:
    """The scaled weights. Then for each step, its scale and whether a pair starts there. Then for
    each column, its scale and the sum of its own terms."""
    depth, columns = padded_depth(size_of(w.shape[0])), w.shape[1]
    return TensorType([(depth, columns), (2, depth), (2, columns)][part], w.dtype)


def _only_folded(result: Shape, w: Tensor, part: int) -> Any:
    raise AssertionError("partition/inner_product.py makes these when compiling")


def _uneven_type(x: TensorType, steps: TensorType) -> TupleType:
    """Which rows need a direct sum, whether any does, and whether any does not."""
    flag = TensorType((), "bool")
    return TupleType((TensorType((*x.shape[:-1], 1), "bool"), flag, flag))


def _uneven(result: Shape, x: Tensor, steps: Tensor) -> Any:
    """Those whose peak is tiny, huge or not finite. And those in which a few values outweigh the
    rest, as in a one-hot row: small weights for those would leave a result below the error."""
    rows, every, last = x.shape[:-1], range(len(x.shape) - 1), [len(x.shape) - 1]

    bits = te.compute(x.shape, lambda *i: abs(x[i] * steps[0, i[-1]]).view("int32"), "sizes")

    def share(i: Sequence[Value]) -> Any:
        cap = (peaks[*i[:-1]] * _CAP).view("int32")
        return te.minimum(bits[*i], cap).view("float32") * factors[*i[:-1]] + spare[*i[:-1]]

    def bounded(*i: Value) -> Any:
        largest = peak[i].view("float32")
        return te.select((largest >= _LEAST_PEAK) & (largest < _HUGE), largest, 0)

    # Only the sum reads the peaks, so that one loop over the rows takes both. Zeros are even.
    peak = reduced(te.max, lambda i: bits[*i], x.shape, last, "peak")
    peaks = te.compute(rows, bounded, "peaks")
    factors = te.compute(rows, lambda *i: 1 / te.maximum(peaks[i], _LEAST_PEAK), "factors")
    spare = te.compute(rows, lambda *i: (peak[i] < 1).astype("float32"), "is_zero")
    bulk = reduced(te.sum, share, x.shape, last, "bulk")
    uneven = te.compute(rows, lambda *i: bulk[i] < _LEAST_BULK, "rows")
    return (
        te.compute(result, lambda *i: uneven[i[:-1]], "uneven"),
        reduced(te.max, lambda i: uneven[*i], rows, every, "any_uneven"),
        reduced(te.max, lambda i: ~uneven[*i], rows, every, "any_even"),
    )


UNEVEN_ROWS = define("uneven_rows", Kind.OPAQUE, _uneven_type, _uneven)
INNER_PRODUCT_PART = define("inner_product_part", Kind.OPAQUE, _part_type, _only_folded)
INNER_PRODUCT = define("inner_product", Kind.OUTPUT_FUSABLE, _product_type, _product)
