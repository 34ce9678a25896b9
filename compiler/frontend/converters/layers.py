"""Matrix products, softmax and normalisation."""

from functools import partial
from math import prod

import onnx

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, converts, from_front
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_broadcasts_to
from tunewell.compiler.tir.index import Dim


def per_channel(vector: Node, data: Node) -> Node:
    """A vector, shaped to broadcast along axis 1 of the data."""
    shape = shape_of(data)
    if len(shape) < 2 or len(own := shape_of(vector)) != 1 or _differ(own[0], shape[1]):
        raise Error(f"{vector.type} does not hold one value for each channel of {data.type}")
    return call("reshape", vector, shape=shape[1:2] + (1,) * (len(shape) - 2))


def _differ(left: Dim, right: Dim) -> bool:
    return isinstance(left, int) and isinstance(right, int) and left != right


def _matmul(a: Node, b: Node) -> Node:
    """NumPy's product, which also takes vectors."""
    is_row, is_column = len(shape_of(a)) == 1, len(shape_of(b)) == 1
    if is_row:
        a = call("reshape", a, shape=(1, *shape_of(a)))
    if is_column:
        b = call("reshape", b, shape=(*shape_of(b), 1))
    product = call("matmul", a, b)
    *batch, rows, columns = shape_of(product)
    return call(
        "reshape", product, shape=batch + [rows] * (not is_row) + [columns] * (not is_column)
    )


CONVERTERS["MatMul"] = lambda op: _matmul(*op.args)


@converts("Gemm")
def _gemm(op: OnnxNode) -> Node:
    def scaled(x: Node, name: str) -> Node:
        factor = op.attr(name)
        if factor != 1 and op.dtype not in FLOATS:
            raise Error(f"{name} is not supported on {op.dtype}; export the model with floats")
        return call("multiply", x, op.like(factor))

    def oriented(x: Node, name: str) -> Node:
        rank = len(shape_of(x))
        if not op.attr(name) or rank < 2:
            return x
        return call("transpose", x, order=(*range(rank - 2), rank - 1, rank - 2))

    product = scaled(_matmul(oriented(op[0], "transA"), oriented(op[1], "transB")), "alpha")
    # A beta of 0 leaves C unread, so that a NaN in it does no harm.
    if op.optional(2) is None or op.unread.get("beta") == 0:
        op.attr("beta")
        return product
    check_broadcasts_to(shape_of(op[2]), shape_of(product))
    return call("add", product, scaled(op[2], "beta"))


def _softmax(name: str, op: OnnxNode) -> Node:
    axis = from_front(op.attr("axis"), len(op.shape))
    if op.version >= 13:
        return call(name, op[0], axis=axis)
    # Before opset 13, a row is everything from the axis on.
    rows = call("reshape", op[0], shape=(*op.shape[:axis], prod(op.shape[axis:])))
    return call("reshape", call(name, rows, axis=axis), shape=op.shape)


CONVERTERS |= {
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
}


@converts("BatchNormalization")
def _batch_norm(op: OnnxNode) -> Node:
    if op.attr("training_mode") or op.output_count > 1:
        raise Error("training_mode is not supported; export the model for inference")
    if not op.attr("spatial", 1):
        raise Error("spatial=0 is not supported; export the model with opset 9 or later")
    op.attr("momentum")  # It applies only to training.
    x = op[0]
    gain, bias, mean, variance = (
        per_channel(call("cast", each, dtype=op.dtype), x) for each in op.args[1:]
    )
    scale = call("divide", gain, call("sqrt", call("add", variance, op.like(op.attr("epsilon")))))
    return call("add", call("multiply", call("add", x, call("negative", mean)), scale), bias)


@converts("InstanceNormalization")
def _instance_norm(op: OnnxNode) -> Node:
    scale, bias = per_channel(op[1], op[0]), per_channel(op[2], op[0])
    return call("layer_norm", op[0], scale, bias, axis=2, epsilon=op.attr("epsilon"))


@converts("LayerNormalization")
def _layer_norm(op: OnnxNode) -> list[Node]:
    if op.attr("stash_type") != onnx.TensorProto.FLOAT:
        raise Error("a stash_type other than float32 is not supported; export it without")
    x, axis, epsilon = op[0], from_front(op.attr("axis"), len(op.shape)), op.attr("epsilon")
    result = call("layer_norm", x, op[1], *filter(None, op.inputs[2:]), axis=axis, epsilon=epsilon)
    row_mean = partial(call, "mean", axes=range(axis, len(op.shape)), keepdims=True)
    mean = row_mean(x)
    deviation = call("subtract", x, mean)
    variance = call("add", row_mean(call("multiply", deviation, deviation)), op.like(epsilon))
    rsqrt = call("divide", op.like(1), call("sqrt", variance))
    return [result, *(call("cast", each, dtype="float32") for each in (mean, rsqrt))]
