"""Det."""

from math import prod

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call


@converts("Det")
def _det(op: OnnxNode) -> Node:
    if len(op.shape) < 2:
        raise Error("its input needs at least two dimensions")
    matrices = call("reshape", op[0], shape=(prod(op.shape[:-2]), *op.shape[-2:]))
    return call("reshape", call("determinant", matrices), shape=op.shape[:-2])
