"""Quantised operators, ONNX's and ONNX Runtime's.

Most become their float operator between `dequantize` and `quantize`, which is one form for the
passes to recognise.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import channels_first, channels_last, number, per_channel
from tunewell.compiler.frontend.converters.layers import matrix_product
from tunewell.compiler.frontend.converters.pooling import quantised_average
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.onnx_node import (
    CONVERTERS,
    TAKE_NIBBLES,
    OnnxNode,
    convert_as,
    converts,
)
from tunewell.compiler.frontend.quantisation import (
    along,
    check_scale,
    dequantized,
    dequantized_nibbles,
    known,
    quantized,
    zero_point,
)
from tunewell.compiler.frontend.signatures import MICROSOFT
from tunewell.compiler.frontend.windows import conv_attributes
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Node, Projection
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import broadcast
from tunewell.compiler.passes.integer_layers import BYTES, folded, integer_conv, integer_matmul


@converts("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def _quantize(op: OnnxNode) -> Node:
    op.attr("saturate")  # It applies only to 8-bit floats.
    op.attr("precision")  # The division is never less precise than it asks.
    dtype = element_type(code) if (code := op.attr("output_dtype")) else ""
    axis, block = op.attr("axis", 1), op.attr("block_size", 0)
    return quantized(op, op[0], op[1], op.optional(2), dtype, axis, block)


@converts("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def _dequantize(op: OnnxNode) -> Node:
    op.attr("output_dtype")  # Each that is supported is computed as float32.
    axis, block = op.attr("axis", 1), op.attr("block_size", 0)
    if op.nibbles(0) or op.nibbles(2):
        return dequantized_nibbles(op, 1, axis, block)
    return dequantized(op, op[0], op[1], op.optional(2), axis, block)


TAKE_NIBBLES.update(("DequantizeLinear", MICROSOFT + "DequantizeLinear"))


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(op: OnnxNode) -> Sequence[Node]:
    results = call("dynamic_quantize", op[0])
    return [Projection(results, n) for n in range(3)]


def _real(op: OnnxNode, first: int, axis: int | None = None) -> Node:
    """An input that is followed by its scale and its zero point."""
    return dequantized(op, op[first], op[first + 1], op.optional(first + 2), axis)


def _result(op: OnnxNode, x: Node, first: int, like: int = 0) -> Node:
    zero = op.optional(first + 1)
    return quantized(op, x, op[first], zero, "" if zero else tensor_type(op[like]).dtype)


def _bias(op: OnnxNode, position: int) -> Node:
    """It is in int32, on the scale of the sums."""
    if tensor_type(op[position]).dtype != "int32":
        raise Error(f"its bias must be int32, not {op[position].type}; quantise the model again")
    scales = (folded("reshape", known(op, op[n]), shape=(-1,)) for n in (1, 4))
    return call("dequantize", known(op, op[position]), folded("multiply", *scales))


@converts("QLinearConv")
def _conv(op: OnnxNode) -> Node:
    y = call("conv", _real(op, 0), _real(op, 3, 0), **conv_attributes(op, op[3]))
    return _result(op, call("add", y, per_channel(_bias(op, 8), y)) if op.optional(8) else y, 6)


def _matrix(op: OnnxNode, first: int, axis: int) -> Node:
    """Its scale may be one for each row or column, or already in a shape that broadcasts."""
    q, scale = op[first], op[first + 1]
    if len(shape_of(scale)) < 2:
        return _real(op, first, axis if len(shape_of(q)) > 1 else None)
    check_scale(op, scale)
    zero = zero_point(op, op.optional(first + 2), tensor_type(q).dtype, scale)
    return call("dequantize", q, _covering(scale, q, "scale"), _covering(zero, q, "zero point"))


def _covering(parameter: Node, q: Node, what: str) -> Node:
    if broadcast(shape_of(parameter), shape_of(q)) != shape_of(q):
        raise Error(
            f"its {what}, {parameter.type}, does not fit {q.type}; quantise the model again"
        )
    return parameter


@converts("QLinearMatMul")
def _matmul(op: OnnxNode) -> Node:
    return _result(op, matrix_product(_matrix(op, 0, -2), _matrix(op, 3, -1)), 6)


@converts(MICROSOFT + "QGemm")
def _gemm(op: OnnxNode) -> Node:
    flips = [op.attr("transA", 0), op.attr("transB", 0)]
    sides = _real(op, 0), _real(op, 3, 0 if flips[1] else 1)
    y = call(
        "matmul",
        *(
            call("transpose", x, order=(1, 0)) if f else x
            for x, f in zip(sides, flips, strict=True)
        ),
    )
    y = call("add", y, _bias(op, 6)) if op.optional(6) else y
    if (alpha := op.attr("alpha", 1)) != 1:
        y = call("multiply", y, number(alpha, tensor_type(y).dtype))
    return _result(op, y, 7) if op.optional(7) else y


def _zero(op: OnnxNode, q: Node, position: int, axis: int | None) -> Node:
    if (dtype := tensor_type(q).dtype) not in BYTES:
        raise Error(f"it takes int8 and uint8, not {dtype}; quantise the model again")
    zero = zero_point(op, op.optional(position), dtype)
    if len(shape_of(zero)) > 1 and axis in (-1, -2):  # A matrix's, for each of a batch.
        return _covering(zero, q, "zero point")
    return along(zero, shape_of(q), axis, "zero point")


def _integer_product(op: OnnxNode, x: Node, x_zero: Node, w: int, w_zero: int) -> Node:
    zero = _zero(op, op[w], w_zero, -1 if len(shape_of(op[w])) > 1 else None)
    return matrix_product(x, known(op, op[w]), lambda a, b: integer_matmul(a, x_zero, b, zero))


@converts("MatMulInteger")
def _matmul_integer(op: OnnxNode) -> Node:
    return _integer_product(op, op[0], _zero(op, op[0], 2, -2 if len(op.shape) > 1 else None), 1, 3)


@converts("ConvInteger")
def _conv_integer(op: OnnxNode) -> Node:
    zeros = _zero(op, op[0], 2, None), _zero(op, op[1], 3, 0)
    return integer_conv(op[0], zeros[0], known(op, op[1]), zeros[1], conv_attributes(op, op[1]))


def _to_float(op: OnnxNode, sums: Node, x_scale: Node, w_scale: Node, bias: Node | None) -> Node:
    for scale in x_scale, w_scale:
        check_scale(op, scale)
    y = call("dequantize", sums, call("multiply", x_scale, w_scale))
    return call("add", y, bias) if bias else y


@converts(MICROSOFT + "MatMulIntegerToFloat")
def product_to_float(op: OnnxNode, scales: int = 2, zeros: int = 4, bias: int = 6) -> Node:
    """The product of the first two inputs, given the positions of their parameters."""
    sums = _integer_product(op, op[0], _zero(op, op[0], zeros, None), 1, zeros + 1)
    return _to_float(op, sums, op[scales], op[scales + 1], op.optional(bias))


@converts(MICROSOFT + "DynamicQuantizeMatMul")
def _dynamic_matmul(op: OnnxNode) -> Node:
    x, scale, zero = _dynamic_quantize(op)
    return _to_float(op, _integer_product(op, x, zero, 1, 3), scale, op[2], op.optional(4))


def _binary(name: str, op: OnnxNode) -> Node:
    return _result(op, call(name, _real(op, 0), _real(op, 3)), 6)


def _unary(convert: Callable[[OnnxNode], Node], defaults: dict[str, object], op: OnnxNode) -> Node:
    """A float operator of the same attributes."""
    x, last = _real(op, 0), op.attr("channels_last")
    x = channels_first(x) if last else x
    y = convert(replace(op, inputs=[x], version=op.attr("opset", 13), defaults=defaults))
    return _result(op, channels_last(y) if last else y, 3)


CONVERTERS |= {
    MICROSOFT + "QLinearAdd": partial(_binary, "add"),
    MICROSOFT + "QLinearMul": partial(_binary, "multiply"),
    MICROSOFT + "QLinearAveragePool": partial(_unary, quantised_average, {}),
    **{
        f"{MICROSOFT}QLinear{op_type}": partial(_unary, partial(convert_as, op_type), defaults)
        for op_type, defaults in dict[str, dict[str, object]](
            GlobalAveragePool={},
            LeakyRelu={"alpha": 0.01},
            ReduceMean={"keepdims": 1},
            Sigmoid={},
            Softmax={"axis": -1},
        ).items()
    },
}


@converts(MICROSOFT + "QLinearConcat")
def _concat(op: OnnxNode) -> Node:
    parts = [_real(op, first) for first in range(2, max(len(op.inputs), 3), 3)]
    return _result(op, call("concat", *parts, axis=op.attr("axis")), 0, like=2)


@converts(MICROSOFT + "QLinearWhere")
def _where(op: OnnxNode) -> Node:
    return _result(op, call("where", op[0], _real(op, 1), _real(op, 4)), 7, like=1)
