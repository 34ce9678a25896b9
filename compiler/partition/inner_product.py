"""Which matmuls may use Winograd's inner product, what it saves, and the weights that it takes."""

from collections.abc import Sequence

import numpy as np

from tunewell.compiler.dtypes import Array
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Node, post_order, rewrite
from tunewell.compiler.ops.inner_product import (
    INNER_PRODUCT,
    INNER_PRODUCT_PART,
    STEPS,
    padded_depth,
)
from tunewell.compiler.partition.accuracy import suits_inner_product
from tunewell.compiler.partition.implementations import Implementation
from tunewell.compiler.tir.index import size_of

NAME = "inner product"
# In products: what each one saves, and what each input, output, weight, row and call costs.
_SAVED, _INPUT, _OUTPUT, _WEIGHT, _ROW, _CALL = 0.23, 24, 4, 3, 2000, 2e5
_LEAST_DEPTH, _LEAST_COLUMNS = 64, 128
_SMALLEST_STEP, _SMALLEST_COLUMN = -60, -125  # Exponents of their scales


def as_inner_product(plain: Implementation, args: Sequence[Node] | None) -> Implementation | None:
    """For a kernel around one large matmul by a matrix of weights, which `args` must allow."""
    kernel = plain.function
    anchors = [node for node in post_order([kernel.body]) if is_call(node, "matmul", "conv")]
    if len(anchors) != 1 or not is_call(anchor := anchors[0], "matmul"):
        return None
    x, w = anchor.args
    kind = tensor_type(w)
    if {kind.dtype, tensor_type(x).dtype} != {"float32"} or len(kind.shape) != 2:
        return None
    depth, columns = kind.fixed_shape if kind.is_fixed else (0, 0)
    if depth < _LEAST_DEPTH or columns < _LEAST_COLUMNS:
        return None
    source = w.args[0] if is_call(w, "reshape") else w
    if source not in kernel.params or shape_of(x)[-1] != depth:
        return None
    if args is not None:
        weights = dict[Node, Node](zip(kernel.params, args, strict=True))[source]
        if not isinstance(weights, Constant):
            return None
        if not suits_inner_product(weights.data.reshape(kind.fixed_shape)):
            return None
    parts = (Call(INNER_PRODUCT_PART, (w,), {"part": part}) for part in range(3))
    product = Call(INNER_PRODUCT, (x, *parts), {"direct": False})
    return Implementation(NAME, rewrite(kernel, lambda node: product if node is anchor else node))


def saving(implementation: Implementation, flops: int) -> float:
    """The share of the direct kernel's arithmetic, which has about so many `flops`."""
    nodes = post_order([implementation.function.body])
    [product] = (node for node in nodes if is_call(node, INNER_PRODUCT.name))
    depth, columns = map(size_of, shape_of(product.args[1]))
    rows = max(flops / 2 / depth / columns, 1)
    cost = _INPUT / columns + _OUTPUT / depth + _WEIGHT / rows
    return max(_SAVED - cost - (_ROW + _CALL / rows) / depth / columns, 0)


def scaled_weights(w: Array) -> list[Array]:
    """The parts of `INNER_PRODUCT_PART`. Each weight is the product of three, exactly.

    Rows and columns get a mean size of about 1. Random signs keep the products of neighbours from
    adding up where the data has one sign, as it has after a ReLU.
    """
    (depth, count), sizes = w.shape, np.abs(w)
    columns = _powers(sizes.mean(axis=0), _SMALLEST_COLUMN)
    sizes /= columns
    rows = sizes.mean(axis=1)
    is_read = w.any(axis=1)
    rows = _powers(rows / rows.max(), _SMALLEST_STEP)
    sizes /= rows[:, None]
    used = sizes.mean(axis=0)
    columns = _powers(columns * used, _SMALLEST_COLUMN)
    rows[np.asarray(np.random.PCG64(0).random_raw(depth)) % 2 == 1] *= -1

    scaled = np.zeros((padded_depth(depth), count), "float32")
    np.divide(w, columns, out=scaled[:depth])
    scaled[:depth] /= rows[:, None]
    steps = np.zeros((2, len(scaled)), "float32")
    steps[0, :depth], steps[1, ::STEPS] = rows * is_read, 1
    own = (scaled[::STEPS] * scaled[1::STEPS]).sum(axis=0, dtype="float64")
    return [scaled, steps, np.array([columns * (used > 0), own], "float32")]


def _powers(sizes: Array, smallest: int) -> Array:
    """The nearest powers of two."""
    exponents = np.where(sizes > 0, np.frexp(sizes * np.float32(2**-0.5))[1], smallest)
    return np.ldexp(np.float32(1), np.maximum(exponents, smallest))
