"""The scales and zero points of a quantised node, checked and shaped to broadcast."""

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.block_weights import BlockWeights, is_block_size
from tunewell.compiler.frontend.building import constant, integer, transposed
from tunewell.compiler.frontend.onnx_node import OnnxNode, from_front
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.ops.quantised import NARROW
from tunewell.compiler.passes.integer_layers import as_bytes, folded
from tunewell.compiler.tir.index import ceil_div, volume


def dequantized(
    op: OnnxNode, q: Node, scale: Node, zero: Node | None, axis: int | None = None, block: int = 0
) -> Node:
    """Without an `axis`, there must be one scale for the whole tensor.

    Signed bytes become unsigned ones, so that between layers there is only the one kind.
    """
    dtype = tensor_type(q).dtype
    if dtype not in (*NARROW, "int32"):
        raise Error(
            f"it takes 8-bit, 16-bit or int32 values, not {dtype}; quantise the model again"
        )
    check_scale(op, scale)
    scale, zero = _fitted(op, shape_of(q), scale, zero_point(op, zero, dtype, scale), axis, block)
    if dtype == "int32" and isinstance(zero, Constant) and not zero.data.any():
        return call("dequantize", q, scale)
    if dtype == "int8":
        q, zero = as_bytes(q, "uint8"), as_bytes(zero, "uint8")
    return call("dequantize", q, scale, zero)


def dequantized_nibbles(op: OnnxNode, scale: int, axis: int, block: int) -> Node:
    """The values of a 4-bit first input. Its zero point is the input after its `scale`."""
    if weights := packed_nibbles(op, scale, axis, block):
        return weights.whole() if axis % 2 else transposed(weights.whole())
    zero = op.optional(scale + 1) and op.widened(scale + 1)
    return dequantized(op, op.widened(0), op.widened(scale), zero, axis, block)


def packed_nibbles(op: OnnxNode, scale: int, axis: int, block: int) -> BlockWeights | None:
    """Its lines along the axis, if it is a matrix whose scales and blocks suit the kernels."""
    q, zero = op.nibbles(0), op.nibbles(scale + 1)
    if not q or (op.optional(scale + 1) and not (zero and zero.dtype == q.dtype)):
        raise Error("its values and its zero point must have one type; quantise the model again")
    check_scale(op, op[scale])
    scales = op.knowledge.value(op[scale])
    if len(q.shape) != 2 or 0 in q.shape or scales is None or not is_block_size(block):
        return None
    axis = from_front(axis, 2)
    fits = scales.shape == replaced(q.shape, axis, ceil_div(q.shape[axis], block))
    if not fits or scales.dtype != "float32" or (zero and zero.shape != scales.shape):
        return None
    if (stored := op.dtypes[scale]) in HALVES:
        scales = scales.astype(stored)
    zeros = np.moveaxis(zero.unsigned(), axis, 1) if zero else q.offset
    scales = np.moveaxis(scales, axis, 1)
    return op.knowledge.arranger.weights(q.lines(axis), scales, zeros, 4, block, q.shape[axis])


def quantized(
    op: OnnxNode,
    x: Node,
    scale: Node,
    zero: Node | None,
    dtype: str = "",
    axis: int | None = None,
    block: int = 0,
) -> Node:
    dtype = dtype or (tensor_type(zero).dtype if zero else "uint8")
    if dtype not in NARROW:
        raise Error(f"its zero point must be one of {', '.join(NARROW)}, not {dtype}")
    check_scale(op, scale)
    scale, zero = _fitted(op, shape_of(x), scale, zero_point(op, zero, dtype, scale), axis, block)
    if tensor_type(x).dtype != tensor_type(scale).dtype:
        x = call("cast", x, dtype=tensor_type(scale).dtype)
    if dtype == "int8":
        return call("flip_sign", call("quantize", x, scale, as_bytes(zero, "uint8")))
    q = call("quantize", x, scale, zero)
    if dtype == "int16" and (data := op.knowledge.value(scale)) is not None and not data.all():
        # In ONNX Runtime 0 / 0 gives the least integer. A cast gives 0, which suits the others.
        ratio = call("divide", x, scale)
        return call("where", call("equal", ratio, ratio), q, constant(np.iinfo(dtype).min, dtype))
    return q


def zero_point(op: OnnxNode, zero: Node | None, dtype: str, scale: Node | None = None) -> Node:
    if zero is None:
        return Constant(np.zeros(1, dtype))
    if tensor_type(zero).dtype != dtype:
        raise Error(
            f"its zero point is {tensor_type(zero).dtype}, and its quantised values are {dtype}; "
            "quantise the model again"
        )
    if scale and volume(shape_of(zero)) != volume(shape_of(scale)):
        raise Error(
            f"its zero point is {zero.type} and its scale is {scale.type}, but they must have one "
            "length; quantise the model again"
        )
    return known(op, zero)


def known(op: OnnxNode, node: Node) -> Node:
    data = op.knowledge.value(node)
    return node if data is None or isinstance(node, Constant) else Constant(data)


def along(parameter: Node, shape: Shape, axis: int | None, what: str) -> Node:
    """One value, or one for each position along an axis."""
    own = shape_of(parameter)
    if volume(own) == 1:
        return folded("reshape", parameter, shape=(1,) * len(shape[:1]))
    if axis is None:
        raise Error(f"its {what} must be one value, not {parameter.type}; quantise the model again")
    axis = from_front(axis, len(shape))
    if len(own) != 1 or (isinstance(shape[axis], int) and own[0] != shape[axis]):
        raise Error(
            f"its {what} is {parameter.type}, and must be one value, or one for each of the "
            f"{shape[axis]} along axis {axis}; quantise the model again"
        )
    return folded("reshape", parameter, shape=replaced((1,) * len(shape), axis, own[0]))


def _fitted(
    op: OnnxNode, shape: Shape, scale: Node, zero: Node, axis: int | None, block: int
) -> tuple[Node, Node]:
    scale = known(op, scale)
    if not block or axis is None:
        return along(scale, shape, axis, "scale"), along(zero, shape, axis, "zero point")
    axis = from_front(axis, len(shape))
    if block < 0 or shape_of(scale) != replaced(shape, axis, ceil_div(shape[axis], block)):
        raise Error(f"its scale, {scale.type}, does not fit {list(shape)} in blocks of {block}")
    blocks = call("divide", call("arange", count=shape[axis]), integer(block))
    zero = call("broadcast_to", zero, shape=shape_of(scale))
    return call("gather", scale, blocks, axis=axis), call("gather", zero, blocks, axis=axis)


def check_scale(op: OnnxNode, scale: Node) -> None:
    """Zero and less are allowed: ONNX Runtime's optimiser writes a constant as 1 times a scale."""
    if tensor_type(scale).dtype not in FLOATS:
        raise Error(f"its scale must be a float, not {scale.type}; quantise the model again")
    if (data := op.knowledge.value(scale)) is not None and (bad := data[~np.isfinite(data)]).size:
        raise Error(
            f"its scale has the value {bad[0]}, and must be finite; quantise the model again"
        )
