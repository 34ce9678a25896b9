"""GGUF's blocks of weights, decoded with integer operators."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.frontend.building import with_number
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_E2M1_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


class Format(NamedTuple):
    """The values and the bytes of a block, and how `[blocks, bytes]` becomes float32 values."""

    values: int
    size: int
    decode: Callable[[Node], Node]


def _linear(bits: int, has_minimum: bool, blocks: Node) -> Node:
    """A scale, perhaps a minimum, then the fifth bits if there are any, then the nibbles."""
    start = 4 if has_minimum else 2
    codes = _nibbles(blocks, start + 4 * (bits == 5))
    if bits == 5:
        codes = _joined(codes, _codes(_bytes(blocks, start, 4), 1, 1))
    if has_minimum:
        return call("add", call("multiply", _floats(codes), _half(blocks, 0)), _half(blocks, 2))
    return call("multiply", _centred(codes, 2 ** (bits - 1)), _half(blocks, 0))


def _two_bits(blocks: Node) -> Node:
    return call("multiply", _centred(_codes(_bytes(blocks, 2, 16), 2, 1), 1), _half(blocks, 0))


def _signed_bytes(start: int, blocks: Node) -> Node:
    return call("multiply", _signed(_bytes(blocks, start, 32)), _half(blocks, 0))


def _non_linear(blocks: Node) -> Node:
    return call("multiply", _looked_up(_NON_LINEAR, _nibbles(blocks, 2)), _half(blocks, 0))


def _microscaled(blocks: Node) -> Node:
    """The scale is 2**(byte - 128). It comes in two factors, since it may be subnormal."""
    values, byte = _looked_up(_E2M1_DOUBLED, _nibbles(blocks, 1)), _bytes(blocks, 0, 1)
    powers = np.arange(256) - 128
    for part in powers // 2, powers - powers // 2:
        values = call("multiply", values, _looked_up(list(2.0**part), byte))
    return values


def _five_bit_groups(blocks: Node) -> Node:
    """Eight groups, each with a scale and a minimum of six bits. Those of the last four groups
    have their top two bits above those of the first four."""
    early = _bytes(blocks, 4, 8)
    late = _joined(_codes(_bytes(blocks, 12, 4), 4, 4), with_number("shift_right", early, 6))
    halves = with_number("bitwise_and", early, 63), late
    sixes = (call("concat", *(_bytes(x, at, 4) for x in halves), axis=1) for at in (0, 4))
    scales, minima = (
        call("multiply", _floats(x), _half(blocks, 2 * n)) for n, x in enumerate(sixes)
    )
    codes = _joined(_codes(_bytes(blocks, 48, 128), 4, 32), _codes(_bytes(blocks, 16, 32), 1, 32))
    return _by_group("subtract", _by_group("multiply", _floats(codes), scales), minima)


def _six_bit_groups(blocks: Node) -> Node:
    codes = _joined(_codes(_bytes(blocks, 0, 128), 4, 64), _codes(_bytes(blocks, 128, 64), 2, 32))
    scales = call("multiply", _signed(_bytes(blocks, 192, 16)), _half(blocks, 208))
    return _by_group("multiply", _centred(codes, 32), scales)


def _non_linear_groups(blocks: Node) -> Node:
    sixes = _joined(_codes(_bytes(blocks, 4, 4), 4, 1), _codes(_bytes(blocks, 2, 2), 2, 1))
    scales = call("multiply", _centred(sixes, 32), _half(blocks, 0))
    values = _looked_up(_NON_LINEAR, _codes(_bytes(blocks, 8, 128), 4, 16))
    return _by_group("multiply", values, scales)


def _by_group(operator: str, values: Node, own: Node) -> Node:
    """Arithmetic between each of a block's equal groups of values and a number of its own."""
    (blocks, count), groups = shape_of(values), shape_of(own)[1]
    grouped = call("reshape", values, shape=(blocks, groups, count // groups))
    result = call(operator, grouped, call("reshape", own, shape=(blocks, groups, 1)))
    return call("reshape", result, shape=(blocks, count))


def _bytes(blocks: Node, start: int, count: int) -> Node:
    return call("slice", blocks, axis=1, start=start, stop=start + count)


def _codes(x: Node, bits: int, run: int) -> Node:
    """Each `run` of bytes gives the lowest bits of all of them, then the next, and so on."""
    blocks, count = shape_of(x)
    places = Constant(np.arange(0, 8, bits, dtype="uint8")[:, None])
    moved = call("shift_right", call("reshape", x, shape=(blocks, count // run, 1, run)), places)
    codes = with_number("bitwise_and", moved, 2**bits - 1)
    return call("reshape", codes, shape=(blocks, count * 8 // bits))


def _nibbles(blocks: Node, start: int) -> Node:
    return _codes(_bytes(blocks, start, 16), 4, 16)


def _joined(nibbles: Node, higher: Node) -> Node:
    return call("add", nibbles, with_number("multiply", higher, 16))


def _floats(x: Node) -> Node:
    return call("cast", x, dtype="float32")


def _signed(x: Node) -> Node:
    return _floats(call("cast", x, dtype="int8"))


def _centred(codes: Node, zero: int) -> Node:
    return with_number("subtract", _floats(codes), zero)


def _half(blocks: Node, start: int) -> Node:
    return _float("float16", blocks, start)


def _float(dtype: str, blocks: Node, start: int = 0) -> Node:
    """From little-endian bytes."""
    word = f"uint{8 * ITEMSIZE[dtype]}"
    parts = (call("cast", _bytes(blocks, start + n, 1), dtype=word) for n in range(ITEMSIZE[dtype]))
    moved = (with_number("shift_left", x, 8 * n) if n else x for n, x in enumerate(parts))
    return _floats(call("bit_cast", reduce(partial(call, "bitwise_or"), moved), dtype=dtype))


def _looked_up(table: Sequence[float], codes: Node) -> Node:
    return call("gather", Constant(np.array(table, "float32")), call("cast", codes, dtype="int64"))


FORMATS: Mapping[str, Format] = {
    "f32": Format(1, 4, partial(_float, "float32")),
    "f16": Format(1, 2, partial(_float, "float16")),
    "bf16": Format(1, 2, partial(_float, "bfloat16")),
    "q2_0": Format(64, 18, _two_bits),
    "q4_0": Format(32, 18, partial(_linear, 4, False)),
    "q4_1": Format(32, 20, partial(_linear, 4, True)),
    "q5_0": Format(32, 22, partial(_linear, 5, False)),
    "q5_1": Format(32, 24, partial(_linear, 5, True)),
    "q8_0": Format(32, 34, partial(_signed_bytes, 2)),
    "q8_1": Format(32, 36, partial(_signed_bytes, 4)),
    "q5_k": Format(256, 176, _five_bit_groups),
    "q6_k": Format(256, 210, _six_bit_groups),
    "iq4_nl": Format(32, 18, _non_linear),
    "iq4_xs": Format(256, 136, _non_linear_groups),
    "mxfp4": Format(32, 17, _microscaled),
}
