"""Matrix products and softmax."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.frontend.block_weights import behind
from tunewell.compiler.frontend.building import expected, number, transposed
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, converts, from_front
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_broadcasts_to

_MATMUL = partial(call, "matmul")


def matrix_product(a: Node, b: Node, multiply: Callable[[Node, Node], Node] = _MATMUL) -> Node:
    """NumPy's product, which also takes vectors."""
    if shape_of(a) and tensor_type(a).dtype == "float32" and (weights := behind(b)):
        return weights.product(expected(a, (*shape_of(a)[:-1], weights.depth)), in_bytes=False)
    is_row, is_column = len(shape_of(a)) == 1, len(shape_of(b)) == 1
    if is_row:
        a = call("reshape", a, shape=(1, *shape_of(a)))
    if is_column:
        b = call("reshape", b, shape=(*shape_of(b), 1))
    product = multiply(a, b)
    if not (is_row or is_column):
        return product
    *batch, rows, columns = shape_of(product)
    return call(
        "reshape", product, shape=batch + [rows] * (not is_row) + [columns] * (not is_column)
    )


CONVERTERS["MatMul"] = lambda op: matrix_product(op[0], op[1])


@converts("Gemm")
def _gemm(op: OnnxNode) -> Node:
    alpha, beta = op.attr("alpha"), op.attr("beta") if op.optional(2) else 0
    op.attr("beta")
    # Integers stay exact under whole factors. Under others, only the result is cut to an integer.
    is_exact = op.dtype in FLOATS or all(n % 1 == 0 and abs(n) < 2**63 for n in (alpha, beta))

    def scaled(x: Node, factor: float) -> Node:
        if not is_exact:
            return call("multiply", call("cast", x, dtype="float64"), number(factor, "float64"))
        own = np.array(factor if op.dtype in FLOATS else int(factor)).astype(op.dtype)
        return x if factor == 1 else call("multiply", x, op.like(own))

    def oriented(x: Node, name: str) -> Node:
        return transposed(x) if op.attr(name) else x

    result = scaled(matrix_product(oriented(op[0], "transA"), oriented(op[1], "transB")), alpha)
    if beta:  # A beta of 0 leaves C unread, so that a NaN in it does no harm.
        check_broadcasts_to(shape_of(op[2]), shape_of(result))
        result = call("add", result, scaled(op[2], beta))
    return result if is_exact else call("cast", result, dtype=op.dtype)


def _by_rows(operator: Callable[..., Node], op: OnnxNode) -> Node:
    axis = from_front(op.attr("axis"), len(op.shape))
    if op.version >= 13:
        return operator(op[0], axis=axis)
    # Before opset 13, a row is everything from the axis on.
    rows = call("reshape", op[0], shape=(*op.shape[:axis], prod(op.shape[axis:])))
    return call("reshape", operator(rows, axis=axis), shape=op.shape)


CONVERTERS |= {
    "Softmax": partial(_by_rows, partial(call, "softmax")),
    "LogSoftmax": partial(_by_rows, partial(call, "log_softmax")),
}


@converts("Hardmax")
def _hardmax(op: OnnxNode) -> Node:
    def first_maximum(x: Node, axis: int) -> Node:
        shape = shape_of(x)
        if shape[axis] == 0:
            return x
        places = call("arange", count=shape[axis])
        places = call("reshape", places, shape=(shape[axis], *[1] * (len(shape) - axis - 1)))
        first = call("argmax", x, axis=axis, keepdims=True, unread_if_empty=True)
        return call("cast", call("equal", first, places), dtype=op.dtype)

    return _by_rows(first_maximum, op)
