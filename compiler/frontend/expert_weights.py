"""The weights of a mixture of experts, as floats or block-quantised, and their products."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tunewell.compiler.dtypes import HALVES, Array
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.block_weights import in_panels, is_block_size, unpacked
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Call, Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.blocks import PANEL
from tunewell.compiler.ops.checks import check_choice
from tunewell.compiler.ops.experts import EXPERT_BLOCK_MATMUL, EXPERT_MATMUL

# From the rows of all tiles, each tile's expert and the height of a tile, to the rows' products.
Product: TypeAlias = Callable[[Node, Node, int], Node]
# Experts, and the columns and the depth of each one's matrix.
Stack: TypeAlias = tuple[int, int, int]

_FLOAT_PANEL = 64


def float_product(op: OnnxNode, position: int, name: str, stack: Stack) -> Product:
    experts, columns, depth = stack
    weights = _constant(op, position, f"{name}_experts_weights", "float32", stack)
    width = min(columns, _FLOAT_PANEL)
    panels = in_panels(_in_rows(weights, width), width).reshape(experts, -1, depth, width)
    stacked = Constant(panels)

    def product(x: Node, owners: Node, height: int) -> Node:
        tiles = call("reshape", x, shape=(*shape_of(owners), height, depth))
        y = call("transpose", Call(EXPERT_MATMUL, (tiles, owners, stacked), {}), order=(1, 2, 0, 3))
        y = call("reshape", y, shape=(shape_of(x)[0], panels.shape[1] * width))
        return call("slice", y, axis=1, stop=columns)

    return product


def quantised_product(
    op: OnnxNode, positions: tuple[int, int], name: str, stack: Stack, form: tuple[int, int, bool]
) -> Product:
    """`positions` are those of the weights, which the scales follow, and of the zero points.
    `form` is the bits of a weight, the size of a block or 0, and whether rows may be bytes."""
    (experts, columns, depth), (first, last), (bits, size, in_bytes) = stack, positions, form
    check_choice("expert_weight_bits", bits, (2, 4, 8))
    if depth * bits % 8 or (size and (not is_block_size(size) or depth % size)):
        raise Error(
            f"rows of {depth} weights must fill whole bytes and blocks, whose size, {size}, must "
            "be a power of two from 16 up; quantise the model again"
        )
    rows, blocks = (experts, columns), (depth // size,) if size else ()
    packed = _constant(op, first, f"{name}_experts_weights", "uint8", (*rows, depth * bits // 8))
    scales = _constant(op, first + 1, f"{name}_scales", "float32", (*rows, *blocks))
    zeros: Array | int = 2 ** (bits - 1)
    if op.optional(last):
        *outer, count = scales.shape
        given = _constant(op, last, f"{name}_zero_points", "uint8", (*outer, -(-count * bits // 8)))
        points = unpacked(given.reshape(-1, given.shape[-1]), bits, count)
        zeros = _in_rows(points.reshape(scales.shape), PANEL)
    whole = size or depth + -depth % PANEL
    weights = op.knowledge.arranger.weights(
        _in_rows(packed, PANEL), _in_rows(scales, PANEL), zeros, bits, whole, depth
    )
    arrays = [call("reshape", a, shape=(experts, -1, *shape_of(a)[1:])) for a in weights.arrays]
    attrs = {"bits": bits, "zero": weights.zero, "columns": columns, "in_bytes": in_bytes}
    return lambda x, owners, height: Call(
        EXPERT_BLOCK_MATMUL, (x, owners, *arrays), {**attrs, "height": height}
    )


def _constant(op: OnnxNode, position: int, name: str, dtype: str, shape: tuple[int, ...]) -> Array:
    """An input's value, in 16 bits if the model has it so."""
    if (data := op.value(position, name)) is None:
        raise Error(f"its input {name!r} is missing; export the model again")
    if (tensor_type(op[position]).dtype, data.shape) != (dtype, shape):
        raise Error(
            f"its input {name!r} must be {dtype}{list(shape)}, not {op[position].type}; export "
            "the model again"
        )
    return data.astype(stored) if (stored := op.dtypes[position]) in HALVES else data


def _in_rows(stack: Array, width: int) -> Array:
    """The rows of all experts as one matrix, in which each expert fills whole panels."""
    stack = stack.reshape(*stack.shape[:2], -1)
    if spare := -stack.shape[1] % width:
        stack = np.pad(stack, [(0, 0), (0, spare), (0, 0)])
    return stack.reshape(-1, stack.shape[2])
