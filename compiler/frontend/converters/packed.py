"""DequantizePacked: GGUF's blocks of weights, decoded with integer operators."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod

import numpy as np

from tunewell.compiler.dtypes import FLOATS, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import number
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.halves import computable
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call

_BLOCK = 32
_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_E2M1_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@converts("DequantizePacked")
def _dequantize_packed(op: OnnxNode) -> Node:
    name, shape = op.attr("format"), op.attr("shape")
    dtype = element_type(op.attr("output_dtype"))
    if name not in _FORMATS:
        raise Error(f"the format {name} is not supported; use one of {', '.join(_FORMATS)}")
    if not shape or min(shape) < 0 or shape[-1] % _BLOCK or computed_as(dtype) not in FLOATS:
        raise Error(f"{dtype}{shape} is not floats in blocks of {_BLOCK}; export the model again")
    if op.dtype != "uint8":
        raise Error(f"it takes uint8, not {op.dtype}; export the model again")
    size, decode = _FORMATS[name]
    values = decode(call("reshape", op[0], shape=(prod(shape) // _BLOCK, size)))
    return computable(call("cast", call("reshape", values, shape=shape), dtype=dtype))


def _linear(bits: int, has_minimum: bool, blocks: Node) -> Node:
    """A scale, perhaps a minimum, then the fifth bits if there are any, then the nibbles."""
    start = 4 if has_minimum else 2
    codes = _nibbles(blocks, start + 4 * (bits == 5))
    if bits == 5:
        fifth = _fields(_bytes(blocks, start, 4), range(8), 1)
        fifth = call("reshape", call("transpose", fifth, order=(0, 2, 1)), shape=shape_of(codes))
        codes = call("add", codes, call("multiply", fifth, number(16, "uint8")))
    values = call("cast", codes, dtype="float32")
    if has_minimum:
        return call("add", call("multiply", values, _half(blocks, 0)), _half(blocks, 2))
    centred = call("subtract", values, number(2 ** (bits - 1), "float32"))
    return call("multiply", centred, _half(blocks, 0))


def _signed_bytes(start: int, blocks: Node) -> Node:
    codes = call("cast", _bytes(blocks, start, _BLOCK), dtype="int8")
    return call("multiply", call("cast", codes, dtype="float32"), _half(blocks, 0))


def _non_linear(blocks: Node) -> Node:
    return call("multiply", _looked_up(_NON_LINEAR, _nibbles(blocks, 2)), _half(blocks, 0))


def _microscaled(blocks: Node) -> Node:
    """The scale is 2**(byte - 128). It comes in two factors, since it may be subnormal."""
    values, byte = _looked_up(_E2M1_DOUBLED, _nibbles(blocks, 1)), _bytes(blocks, 0, 1)
    powers = np.arange(256) - 128
    for part in powers // 2, powers - powers // 2:
        values = call("multiply", values, _looked_up(list(2.0**part), byte))
    return values


def _bytes(blocks: Node, start: int, count: int) -> Node:
    return call("slice", blocks, axis=1, start=start, stop=start + count)


def _fields(x: Node, shifts: Sequence[int], mask: int) -> Node:
    """`[blocks, bytes]` to `[blocks, fields, bytes]`."""
    blocks, count = shape_of(x)
    places = Constant(np.array(shifts, "uint8")[:, None])
    moved = call("shift_right", call("reshape", x, shape=(blocks, 1, count)), places)
    return call("bitwise_and", moved, number(mask, "uint8"))


def _nibbles(blocks: Node, start: int) -> Node:
    """The low halves of sixteen bytes, and then the high ones."""
    codes = _fields(_bytes(blocks, start, _BLOCK // 2), (0, 4), 15)
    return call("reshape", codes, shape=(shape_of(blocks)[0], _BLOCK))


def _half(blocks: Node, start: int) -> Node:
    low, high = (call("cast", _bytes(blocks, start + n, 1), dtype="uint16") for n in (0, 1))
    bits = call("bitwise_or", low, call("shift_left", high, number(8, "uint16")))
    return call("cast", call("bit_cast", bits, dtype="float16"), dtype="float32")


def _looked_up(table: Sequence[float], codes: Node) -> Node:
    return call("gather", Constant(np.array(table, "float32")), call("cast", codes, dtype="int64"))


# The bytes of a block, and how `[blocks, bytes]` becomes `[blocks, values]`.
_FORMATS: Mapping[str, tuple[int, Callable[[Node], Node]]] = {
    "gguf:q4_0": (18, partial(_linear, 4, False)),
    "gguf:q4_1": (20, partial(_linear, 4, True)),
    "gguf:q5_0": (22, partial(_linear, 5, False)),
    "gguf:q5_1": (24, partial(_linear, 5, True)),
    "gguf:q8_0": (34, partial(_signed_bytes, 2)),
    "gguf:q8_1": (36, partial(_signed_bytes, 4)),
    "gguf:iq4_nl": (18, _non_linear),
    "gguf:mxfp4": (17, _microscaled),
}
