"""Convolutions and matmuls of quantised values, as exact sums in int32.

Processors multiply unsigned bytes by signed ones. Where the weights are constant and their zero
point is 0, `sum((x - zero) * w) = sum(x * w) - zero * sum(w)`, and that last sum is folded.
Anything else has its zero points subtracted first, in 16 bits.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.tir.dots import DOTS
from tunewell.compiler.tir.index import size_of, volume

BYTES = ("uint8", "int8")


def folded(name: str, *args: Node, **attrs: Any) -> Node:
    return fold(call(name, *args, **attrs))


def as_bytes(q: Node, dtype: str) -> Node:
    """A value or its zero point in either 8-bit type."""
    if tensor_type(q).dtype == dtype:
        return q
    return q.args[0] if is_call(q, "flip_sign") else folded("flip_sign", q)


def integer_matmul(x: Node, x_zero: Node, w: Node, w_zero: Node) -> Node:
    """The zero points broadcast over their matrices."""
    if (signed := _symmetric(w, w_zero)) is None or shape_of(x_zero)[-1:] not in ((), (1,)):
        name = "matmul" if isinstance(w, Constant) else "packed_matmul"
        return call(name, _centred(x, x_zero), _centred(w, w_zero))
    sums = folded("sum", folded("cast", signed, dtype="int32"), axes=(-2,), keepdims=True)
    return _without_zero(call("matmul", as_bytes(x, "uint8"), signed), x_zero, sums)


def integer_conv(x: Node, x_zero: Node, w: Node, w_zero: Node, attrs: Mapping[str, Any]) -> Node:
    """Channels first. The data has one zero point, with which it is padded."""
    if (signed := _symmetric(w, w_zero)) is None:
        return call("conv", _centred(x, x_zero), _centred(w, w_zero), **attrs)
    rank, zero = len(shape_of(w)), folded("reshape", as_bytes(x_zero, "uint8"), shape=(1,))
    sums = folded("sum", folded("cast", signed, dtype="int32"), axes=range(1, rank))
    sums = folded("reshape", sums, shape=(-1,) + (1,) * (rank - 2))
    # An instruction takes four channels, so an image's three get a fourth, with no weight.
    spare = -size_of(shape_of(w)[1]) % DOTS["dot_u8s8"].depth * (attrs["groups"] == 1)
    signed = folded("pad", signed, pads=[(0, spare * (axis == 1)) for axis in range(rank)])
    border = [zero] * any(map(any, attrs["pads"]))
    products = call("conv", as_bytes(x, "uint8"), signed, *border, **{**attrs, "spare": spare})
    return _without_zero(products, zero, sums)


def _symmetric(w: Node, zero: Node) -> Node | None:
    """Constant weights as signed bytes, if their zero point is then 0."""
    signed, own = as_bytes(w, "int8"), as_bytes(zero, "int8")
    constant = isinstance(signed, Constant) and isinstance(own, Constant)
    return signed if constant and volume(shape_of(w)) and not np.any(own.data) else None  # type: ignore[union-attr]


def _centred(q: Node, zero: Node) -> Node:
    return folded("subtract", *(folded("cast", each, dtype="int16") for each in (q, zero)))


def _without_zero(products: Node, zero: Node, weights: Node) -> Node:
    zero = as_bytes(zero, "uint8")
    if not isinstance(zero, Constant):
        return call("subtract_zero", products, zero, weights)
    term = folded("multiply", folded("cast", zero, dtype="int32"), weights)
    return call("add", products, folded("negative", term))
