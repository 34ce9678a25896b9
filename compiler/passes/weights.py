"""Constant scales and shifts behind a convolution or a matmul, batch norm among them."""

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES
from tunewell.compiler.graph.matching import (
    IsShared,
    either_way,
    is_call,
    rewrite_with_uses,
    shape_of,
    tensor_type,
)
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, with_operands
from tunewell.compiler.ops import call
from tunewell.compiler.ops.window import CHANNELS_FIRST
from tunewell.compiler.passes.fold import fold

_EXTREME = 1e12
_MAX_MOVES = 4  # How many reshapes and transposes one number is carried back through.


def fold_into_weights(function: Function) -> Function:
    """Leave each layer with its weights and at most one bias. This changes only the rounding.

    16-bit weights would be rounded again, so their layer keeps one scale too.
    """
    return rewrite_with_uses(function, _absorbed)


def _absorbed(node: Node, is_shared: IsShared) -> Node:
    if not is_call(node, "add", "subtract", "multiply", "divide"):
        return node
    x, constant = node.args
    if isinstance(x, Constant) and is_call(node, "add", "multiply"):
        x, constant = constant, x
    if not isinstance(constant, Constant) or x.type != node.type:
        return node
    if tensor_type(node).dtype not in FLOATS or not _is_moderate(constant, node):
        return node

    def update(old: Node, operand: Node) -> Node:
        return fold(Call(node.callee, (old, operand)))

    moves: list[Node] = []
    while constant.data.size == 1 and len(moves) < _MAX_MOVES and not is_shared(x):
        if not is_call(x, "reshape", "transpose"):
            break
        moves.append(x)
        x, constant = x.args[0], Constant(constant.data.reshape(()))
    scaled, bias = _beside_constant(x, "add")
    layer, scale = _beside_constant(scaled, "multiply")
    if not is_call(layer, "conv", "matmul") or any(map(is_shared, (x, scaled, layer))):
        return node
    data, weights = layer.args
    per_channel = _beside_weights(layer, constant)
    if not isinstance(weights, Constant) or per_channel is None:
        return node
    is_narrow = weights.type.dtype in HALVES
    if scale and not is_narrow:
        return node
    if is_call(node, "multiply", "divide"):
        if is_narrow:
            new = update(scale or Constant(np.ones((), constant.data.dtype)), constant)
        else:
            new = update(weights, per_channel)
        if not (isinstance(new, Constant) and np.isfinite(new.data).all()):
            return node
        scaled = call("multiply", layer, new) if is_narrow else with_operands(layer, [data, new])
    elif bias is None:
        return node
    result = scaled if bias is None else call("add", scaled, update(bias, constant))
    for move in reversed(moves):
        result = with_operands(move, [result])
    return result


def _is_moderate(constant: Constant, user: Call) -> bool:
    """Infinity would turn into NaN inside a sum, and extremes would overflow or vanish in it."""
    sizes = np.abs(constant.data)
    least = 0 if is_call(user, "add", "subtract") else 1 / _EXTREME
    return bool(((least <= sizes) & (sizes < _EXTREME)).all())


def _beside_constant(node: Node, operator: str) -> tuple[Node, Node | None]:
    """The operand and the constant, if the node combines those. Otherwise the node alone."""
    for operand, constant in either_way(node, operator):
        if isinstance(constant, Constant) and operand.type == node.type:
            return operand, constant
    return node, None


def _beside_weights(layer: Call, constant: Constant) -> Constant | None:
    """The constant, shaped to broadcast over the weights, if it varies only by output channel."""
    rank = len(shape_of(layer))
    channel = 1 if layer.attrs.get("layout") == CHANNELS_FIRST else rank - 1
    sizes = (1,) * (rank - constant.data.ndim) + constant.data.shape
    if sizes[channel] != constant.data.size:
        return None
    trailing = rank - 1 if layer.attrs.get("layout") == CHANNELS_FIRST else 0
    return Constant(np.reshape(constant.data, (sizes[channel],) + (1,) * trailing))
