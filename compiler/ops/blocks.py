"""Weights of 2, 4 or 8 bits with a scale for each block: `real = (q - zero) * scale`.

A matrix of `columns` rows of `depth` weights is held as `words[panel, k // count, lane]`, where
row n is lane `n % 16` of panel `n // 16`, and a 32-bit word holds `count` weights. Within a word,
four neighbouring weights lie in the four bytes, so a shift and a mask leave them ready for a dot
product. `scales` and `zeros` are `[panel, block, lane]`. That layout suits every target, so a
table that is both gathered from and multiplied by is stored once.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.graph.registry import Kind, define
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.movement import padded
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.tir.index import dim, size_of

PANEL = 16
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float's low bits.


def shift_of(k: Any, bits: int) -> Any:
    """Where in its word weight `k` of a row begins."""
    return k % 4 * 8 + k % (32 // bits) // 4 * bits


def _field(words: Tensor, panel: Sequence[Value], lane: Value, k: Value, bits: int) -> Value:
    word = words[*panel, k // (32 // bits), lane]
    field: Value = (word >> shift_of(k, bits).astype("uint32")) & 2**bits - 1
    return field.astype("int32")


def _block_size(words: Tensor, scales: Tensor, bits: int) -> int:
    return size_of(words.shape[-2]) * (32 // bits) // size_of(scales.shape[-2])


def _centred(q: Value, zeros: Sequence[Tensor], at: Sequence[Value], zero: int) -> Value:
    """In float32. Without `zeros`, all blocks have the zero point `zero`."""
    return q.astype("float32") - (zeros[0][at].astype("float32") if zeros else zero)


def _matmul_type(
    x: TensorType, *_: TensorType, bits: int, zero: int, columns: int, in_bytes: bool
) -> TensorType:
    """With `in_bytes`, each block of `x` is rounded to signed bytes, on a scale of its own."""
    assert all(size == 1 for size in x.shape[:-2])
    return TensorType((*x.shape[:-1], columns), "float32")


def block_product(
    result: Shape,
    x: Tensor,
    words: Tensor,
    scales: Tensor,
    *zeros: Tensor,
    bits: int,
    zero: int,
    columns: int,
    in_bytes: bool,
    matrix: Callable[[Value], Sequence[Value]] = lambda row: (),
) -> Any:
    """Where the weights are a stack of matrices, `matrix` gives a row's indices into that."""
    rows, blocks, size = result[-2], size_of(scales.shape[-2]), _block_size(words, scales, bits)
    if units := (0,) * (x.ndim - 2):
        given = x
        x = te.compute(given.shape[-2:], lambda *i: given[*units, *i], "rows")
    data = padded(x, ((0, 0), (0, dim(blocks * size - x.shape[1]))), 0)
    b, j = te.reduce_axis(blocks, "block"), te.reduce_axis(size, "k")
    steps, small = _as_bytes(data, blocks, size) if in_bytes else (None, None)

    def block(i: Value, own: Value, n: Value) -> Any:
        panel = *matrix(i), n // PANEL
        q = _field(words, panel, n % PANEL, own * size + j, bits)
        if small:
            return te.sum(q * small[i, own, j].astype("int32"), j)
        weight = _centred(q, zeros, (*panel, own, n % PANEL), zero)
        return te.sum(data[i, own * size + j] * weight, j)

    sums = te.compute((rows, blocks, columns), block, "blocks")
    totals = small and te.compute(
        (rows, blocks),
        lambda *i: te.sum(small[*i, j].astype("int32") * (1 if zeros else zero), j),
        "totals",
    )

    def body(*element: Value) -> Any:
        i, n = element[-2:]
        at = *matrix(i), n // PANEL, b, n % PANEL
        part, scale = sums[i, b, n], scales[at].astype("float32")
        if steps and totals:
            if zeros and zeros[0].dtype == "float32":
                part = part.astype("float32") - zeros[0][at] * totals[i, b].astype("float32")
            else:
                part -= zeros[0][at].astype("int32") * totals[i, b] if zeros else totals[i, b]
            part = part.astype("float32") * steps[i, b]
        return te.sum(part * scale, b)

    return te.compute(result, body, "matmul")


def _as_bytes(x: Tensor, blocks: int, size: int) -> tuple[Tensor, Tensor]:
    """Each block's scale, which takes its largest value to 127, and its values on that scale. An
    infinity or a NaN gives a scale that is not finite."""
    shape, j = (x.shape[0], blocks), te.reduce_axis(size, "k")

    def magnitude(i: Value, b: Value) -> Value:
        """As bits, which order as their floats do, with NaN above all."""
        return (x[i, b * size + j].view("uint32") & 0x7FFFFFFF).astype("int32")

    top = te.compute(shape, lambda *i: te.max(magnitude(*i), j), "top")
    steps = te.compute(shape, lambda *i: top[i].astype("uint32").view("float32") / 127, "steps")
    inverse = te.compute(shape, lambda *i: te.select(steps[i] > 0, 1 / steps[i], 0), "inverse")

    def rounded(i: Value, b: Value, k: Value) -> Value:
        nearest: Value = x[i, b * size + k] * inverse[i, b] + _ROUNDER
        return nearest.view("uint32").astype("int8")

    return steps, te.compute((*shape, size), rounded, "bytes")


def _gather_type(
    rows: TensorType, *_: TensorType, bits: int, zero: int, columns: int, depth: int
) -> TensorType:
    return TensorType((*rows.shape, depth), "float32")


def _gather(
    result: Shape,
    rows: Tensor,
    words: Tensor,
    scales: Tensor,
    *zeros: Tensor,
    bits: int,
    zero: int,
    columns: int,
    depth: int,
) -> Any:
    size = _block_size(words, scales, bits)

    def body(*element: Value) -> Value:
        given, k = rows[element[:-1]].astype("int64"), element[-1]
        n = te.select(given < 0, given + columns, given)
        # The last panel's spare lanes are no rows, so they fail the run too.
        panel, lane = te.select(n < columns, n >> 4, -1), n & PANEL - 1
        at = panel, k // size, lane
        q = _centred(_field(words, [panel], lane, k, bits), zeros, at, zero)
        return q * scales[at].astype("float32")

    return te.compute(result, body, "gather")


BLOCK_MATMUL = define("block_matmul", Kind.OUTPUT_FUSABLE, _matmul_type, block_product)
BLOCK_GATHER = define("block_gather", Kind.OPAQUE, _gather_type, _gather)
