"""Operators that trade an image's channels for blocks of its pixels."""

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import expected
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Ints, check_choice

# Where each mode has the axes of [batch, channel, row, row in block, column, column in block].
_ORDERS = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}


def _block(op: OnnxNode) -> tuple[int, Ints]:
    size, mode = op.attr("blocksize"), op.attr("mode", "DCR")
    check_choice("mode", mode, list(_ORDERS))
    if size < 1 or len(op.shape) != 4:
        raise Error("it takes four dimensions, and a blocksize above 0; export the model again")
    return size, _ORDERS[mode]


@converts("SpaceToDepth")
def _space_to_depth(op: OnnxNode) -> Node:
    size, order = _block(op)
    batch, channels = op.shape[:2]
    rows, columns = (n // size for n in op.shape[2:])
    x = expected(op[0], (batch, channels, rows * size, columns * size))
    x = call("reshape", x, shape=(batch, channels, rows, size, columns, size))
    x = call("transpose", x, order=order)
    return call("reshape", x, shape=(batch, channels * size * size, rows, columns))


@converts("DepthToSpace")
def _depth_to_space(op: OnnxNode) -> Node:
    size, order = _block(op)
    batch, depth, rows, columns = op.shape
    channels = depth // (size * size)
    x = expected(op[0], (batch, channels * size * size, rows, columns))
    blocks = batch, channels, rows, size, columns, size
    x = call("reshape", x, shape=[blocks[axis] for axis in order])
    x = call("transpose", x, order=list(map(order.index, range(6))))
    return call("reshape", x, shape=(batch, channels, rows * size, columns * size))
