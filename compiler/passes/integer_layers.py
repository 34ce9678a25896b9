"""Convolutions and matmuls of quantised values, as exact sums in int32.

Processors multiply unsigned bytes by signed ones. With constant weights,
`sum((x - a) * (w - b)) = sum(x * w) - b * sum(x) - a * sum(w - b)`. The last sum is folded, and
the one before it is left out where `b` is 0. Anything else has its zero points subtracted first, in
16 bits.
"""

from collections.abc import Mapping, Sequence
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
    by_row, by_column = (
        size in ((), (1,)) for size in (shape_of(x_zero)[-1:], shape_of(w_zero)[-2:-1])
    )
    if not (by_row and by_column and (weights := _signed(w, w_zero))):
        name = "matmul" if isinstance(w, Constant) else "packed_matmul"
        return call(name, _centred(x, x_zero), _centred(w, w_zero))
    (signed, zero), data = weights, as_bytes(x, "uint8")
    products = call("matmul", data, signed)
    if zero.data.any():
        rows = call("sum", call("cast", data, dtype="int32"), axes=(-1,), keepdims=True)
        products = call("subtract_zero", products, zero, rows)
    return _without_zero(products, x_zero, _sums(signed, zero, (-2,)))


def integer_conv(x: Node, x_zero: Node, w: Node, w_zero: Node, attrs: Mapping[str, Any]) -> Node:
    """Channels first. The data has one zero point, with which it is padded."""
    weights, rank = _signed(w, w_zero), len(shape_of(w))
    if not weights or (weights[1].data.any() and attrs["groups"] > 1):
        return call("conv", _centred(x, x_zero), _centred(w, w_zero), **attrs)
    (signed, own), zero = weights, folded("reshape", as_bytes(x_zero, "uint8"), shape=(1,))
    # An instruction takes four channels, so an image's three get a fourth, with no weight.
    spare = -size_of(shape_of(w)[1]) % DOTS["dot_u8s8"].depth * (attrs["groups"] == 1)
    border = [zero] * any(map(any, attrs["pads"]))

    def convolved(filters: Node) -> Node:
        filters = folded("pad", filters, pads=[(0, spare * (axis == 1)) for axis in range(rank)])
        return call("conv", as_bytes(x, "uint8"), filters, *border, **{**attrs, "spare": spare})

    def by_channel(values: Node) -> Node:
        return folded("reshape", values, shape=(-1,) + (1,) * (rank - 2))

    products = convolved(signed)
    if own.data.any():
        windows = convolved(Constant(np.ones((1, *signed.data.shape[1:]), "int8")))
        products = call("subtract_zero", products, by_channel(own), windows)
    return _without_zero(products, zero, by_channel(_sums(signed, own, range(1, rank))))


def _signed(w: Node, zero: Node) -> tuple[Constant, Constant] | None:
    """Constant weights and their zero point, as signed bytes. It is 0 if they then still fit."""
    signed, own = as_bytes(w, "int8"), as_bytes(zero, "int8")
    if not (isinstance(signed, Constant) and isinstance(own, Constant) and volume(shape_of(w))):
        return None
    if own.data.any() and isinstance(centred := _centred(signed, own), Constant):
        narrow = centred.data.astype("int8")
        if centred.data.shape == signed.data.shape and (narrow == centred.data).all():
            return Constant(narrow), Constant(np.zeros_like(own.data))
    return signed, own


def _sums(weights: Constant, zero: Constant, axes: Sequence[int]) -> Node:
    values = _centred(weights, zero) if zero.data.any() else weights
    return folded("sum", folded("cast", values, dtype="int32"), axes=axes, keepdims=True)


def _centred(q: Node, zero: Node) -> Node:
    return folded("subtract", *(folded("cast", each, dtype="int16") for each in (q, zero)))


def _without_zero(products: Node, zero: Node, weights: Node) -> Node:
    zero = as_bytes(zero, "uint8")
    if not isinstance(zero, Constant):
        return call("subtract_zero", products, zero, weights)
    term = folded("multiply", folded("cast", zero, dtype="int32"), weights)
    return call("add", products, folded("negative", term))
