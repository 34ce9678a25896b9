"""ONNX Runtime's operators on weights of a few bits, with a scale for each block."""

from math import prod

import numpy as np

from tunewell.compiler.dtypes import HALVES, Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.block_weights import (
    BYTES_LEVEL,
    BlockWeights,
    is_block_size,
    unpacked,
)
from tunewell.compiler.frontend.building import expected
from tunewell.compiler.frontend.converters.layers import matrix_product
from tunewell.compiler.frontend.converters.microsoft import check_inputs, only, plus
from tunewell.compiler.frontend.onnx_node import TAKE_NIBBLES, OnnxNode, converts, from_front
from tunewell.compiler.frontend.quantisation import dequantized_nibbles, packed_nibbles
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints

_AGAIN = "quantise the model again"
_BLOB_SIZE = 32
_FP4 = [value / 12 for value in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
# The 4-bit floats of bitsandbytes, and the quantiles of a normal distribution that QLoRA uses.
_CODE_BOOKS = (
    [*_FP4, *(-value for value in _FP4)],
    [
        *(-1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1.0),
    ],
)


def _format(op: OnnxNode, usual_size: int | None) -> tuple[int, int]:
    bits, size = op.attr("bits", 4), op.attr("block_size", usual_size)
    if bits not in (2, 4, 8):
        raise Error(f"it takes weights of 2, 4 or 8 bits, not {bits}; {_AGAIN}")
    if not is_block_size(size):
        raise Error(f"its block_size must be a power of two from 16 up, not {size}; {_AGAIN}")
    return bits, size


def _rows(op: OnnxNode, position: int, name: str, rows: int, width: int) -> Array:
    """A constant input, which may be flat."""
    data = op.value(position, name)
    if data is None:
        raise Error(f"its input {name!r} is missing; {_AGAIN}")
    if data.size != rows * width:
        raise Error(
            f"its input {name!r} has {data.size:,} elements, but its attributes call for {rows:,} "
            f"rows of {width:,}; {_AGAIN}"
        )
    return data.reshape(rows, width)


def _bytes(op: OnnxNode, rows: int, width: int) -> Array:
    if (data := _rows(op, 1, "B", rows, width)).dtype != "uint8":
        raise Error(f"its weights must be uint8, not {data.dtype}; {_AGAIN}")
    return data


def _weights(op: OnnxNode, packed: Array, bits: int, size: int, depth: int) -> BlockWeights:
    """Both operators have their scales and their zero points as inputs 2 and 3."""
    rows, blocks = len(packed), -(-depth // size)
    if packed.dtype != "uint8" or tensor_type(op[2]).dtype != "float32":
        raise Error(f"it takes uint8 weights and float scales, not {packed.dtype} and {op[2].type}")
    scales, zeros = _rows(op, 2, "scales", rows, blocks), op.optional(3)
    if (stored := op.dtypes[2]) in HALVES:
        scales = scales.astype(stored)
    points: Array | int = 2 ** (bits - 1)
    if zeros and tensor_type(zeros).dtype == "uint8":
        points = unpacked(_rows(op, 3, "zero_points", rows, -(-blocks * bits // 8)), bits, blocks)
    elif zeros:
        points = _rows(op, 3, "zero_points", rows, blocks).astype("float32")
    return op.knowledge.arranger.weights(packed, scales, points, bits, size, depth)


@converts(MICROSOFT + "MatMulNBits")
def _matmul(op: OnnxNode) -> Node:
    check_inputs(op, 6)
    if op.optional(4):
        raise Error(f"its input 'g_idx' is not supported; {_AGAIN}, with the channels in order")
    (bits, size), depth, columns = _format(op, None), op.attr("K"), op.attr("N")
    if not all(isinstance(each, int) and each > 0 for each in (depth, columns)):
        raise Error(f"its K and N must be positive, not {depth} and {columns}; {_AGAIN}")
    if op.dtype != "float32" or not op.shape:
        raise Error(f"it takes rows of floats, not {op[0].type}; {_AGAIN}")
    packed = _rows(op, 1, "B", columns, -(-depth // size) * size * bits // 8)
    x, in_bytes = (
        expected(op[0], (*op.shape[:-1], depth)),
        op.attr("accuracy_level") == BYTES_LEVEL,
    )
    return plus(_weights(op, packed, bits, size, depth).product(x, in_bytes), op.optional(5))


@converts(MICROSOFT + "MatMulFpQ4")
def _blob_matmul(op: OnnxNode) -> Node:
    """A column is a run of blocks. Each has its scale, perhaps a zero point, and 16 bytes, whose
    low halves come before their high ones."""
    check_choice("blk_quant_type", has_zeros := op.attr("blk_quant_type", 1), (0, 1))
    check_ints("B_shape", shape := tuple(op.ints(2, "B_shape") or ()), 2, 1)
    depth, columns = shape
    blobs = _bytes(op, columns * -(-depth // _BLOB_SIZE), 20 + has_zeros)
    scales = blobs[:, :4].copy().view("<f4").reshape(columns, -1)
    halves = unpacked(blobs[:, -16:], 4, _BLOB_SIZE).reshape(-1, 16, 2)
    codes = halves.swapaxes(1, 2).reshape(columns, -1)
    zeros = blobs[:, 4].reshape(columns, -1) if has_zeros else 8
    packed = codes[:, ::2] | codes[:, 1::2] << 4
    weights = op.knowledge.arranger.weights(packed, scales, zeros, 4, _BLOB_SIZE, depth)
    return weights.product(expected(op[0], (*op.shape[:-1], depth)), in_bytes=False)


@converts(MICROSOFT + "MatMulBnb4")
def _code_book_matmul(op: OnnxNode) -> Node:
    """Its codes are not evenly spaced, so the weights become floats when compiling."""
    op.attr("training_mode")
    only(op, transB=1)
    check_choice("quant_type", kind := op.attr("quant_type"), range(len(_CODE_BOOKS)))
    check_ints("N and K", shape := (op.attr("N"), op.attr("K")), 2, 1)
    size, count = _format(op, None)[1], prod(shape)
    pairs = unpacked(_bytes(op, -(-count // 2), 1), 4, 2)
    scales = _rows(op, 2, "absmax", 1, -(-count // size))[0].repeat(min(size, count))[:count]
    values = np.array(_CODE_BOOKS[kind], "f")[pairs[:, ::-1].reshape(-1)[:count]] * scales
    return matrix_product(op[0], op.like(values.reshape(shape).T))


@converts(MICROSOFT + "GatherBlockQuantized")
def _gather(op: OnnxNode) -> Node:
    check_inputs(op, 4)
    (bits, size), nibbles = _format(op, 128), op.nibbles(0)
    shape = nibbles.shape if nibbles else shape_of(op[0])
    axes = [
        from_front(op.attr(n, a), len(shape)) for n, a in (("gather_axis", 0), ("quantize_axis", 1))
    ]
    if tensor_type(op[1]).dtype not in ("int32", "int64"):
        raise Error(f"its indices must be int32 or int64, not {op[1].type}")
    if nibbles or op.nibbles(3):
        if axes == [0, 1] and (weights := packed_nibbles(op, 2, 1, size)):
            return weights.gathered(op[1])
        return call("gather", dequantized_nibbles(op, 2, axes[1], size), op[1], axis=axes[0])
    if len(shape) != 2 or axes != [0, 1] or not tensor_type(op[0]).is_fixed or 0 in shape:
        raise Error(f"it takes whole rows of a table whose blocks lie along them; {_AGAIN}")
    packed = _rows(op, 0, "data", *tensor_type(op[0]).fixed_shape)
    return _weights(op, packed, bits, size, packed.shape[1] * 8 // bits).gathered(op[1])


TAKE_NIBBLES.add(MICROSOFT + "GatherBlockQuantized")
