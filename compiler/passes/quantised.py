"""Float operators between `dequantize` and `quantize`, as operators on the integers themselves.

Each `dequantize` is put off for as long as possible, until it meets a `quantize`. One that meets
none stays, so a pattern that does not match is computed in floats, as written.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tunewell.compiler.graph.matching import (
    either_way,
    is_call,
    operator_name,
    shape_of,
    tensor_type,
)
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    post_order,
    rewrite,
    with_operands,
)
from tunewell.compiler.ops import call
from tunewell.compiler.ops.window import CHANNELS_FIRST
from tunewell.compiler.passes.fold import fold
from tunewell.compiler.passes.integer_layers import (
    BYTES,
    as_bytes,
    folded,
    integer_conv,
    integer_matmul,
)
from tunewell.compiler.tir.index import volume

_MOVES = ("reshape", "transpose", "slice", "max_pool")
_LARGEST_BIAS = 2**30
_SAME_SCALE = 1e-6


class _Real(NamedTuple):
    """The arguments of a `dequantize`."""

    q: Node
    scale: Node
    zero: Node | None = None

    @property
    def dtype(self) -> str:
        return tensor_type(self.q).dtype

    @property
    def is_per_tensor(self) -> bool:
        return all(volume(shape_of(each)) == 1 for each in self[1:] if each)

    def of(self, q: Node) -> Node:
        """Other integers on this scale, which is one for the whole tensor."""
        own = (
            folded("reshape", each, shape=(1,) * len(shape_of(q)[:1])) for each in self[1:] if each
        )
        return call("dequantize", q, *own)


def use_integers(function: Function) -> Function:
    """This must come before constant folding, which would turn the weights into floats."""
    if not any(is_call(node, "dequantize", "flip_sign") for node in post_order([function.body])):
        return function
    return rewrite(function, _rewritten)


def _rewritten(node: Node) -> Node:
    if not isinstance(node, Call) or is_call(node, "dequantize"):
        return node
    rule = _RULES.get(operator_name(node) or "")
    return (rule and rule(node)) or fold(node)


def _real(node: Node) -> _Real | None:
    if is_call(node, "dequantize") and shape_of(node) == shape_of(node.args[0]):
        return _Real(*node.args)
    return None


def _bytes(node: Node) -> _Real | None:
    real = _real(node)
    return real if real and real.zero and real.dtype in BYTES else None


def _keeps_order(scale: Node) -> bool:
    """Whether larger integers stand for larger values."""
    return isinstance(scale, Constant) and bool((scale.data > 0).all())


def _moved(node: Call) -> Node | None:
    """move(dequantize(q)) = dequantize(move(q))."""
    [x] = node.args
    if is_call(x, "flip_sign"):
        return call("flip_sign", with_operands(node, x.args))
    if not (real := _real(x)) or (is_call(node, "max_pool") and not _keeps_order(real.scale)):
        return None
    if real.is_per_tensor and isinstance(real.scale, Constant):
        narrow = real.dtype in BYTES or isinstance(real.q, Constant)
        return real.of(fold(with_operands(node, [real.q]))) if narrow else None
    alike = all(shape_of(each) == shape_of(x) for each in real if each)
    if isinstance(real.q, Constant) and (
        is_call(node, "transpose") or (alike and is_call(node, "reshape"))
    ):
        ranks_agree = all(len(shape_of(each)) == len(shape_of(x)) for each in real if each)
        parts = (fold(with_operands(node, [each])) for each in real if each)
        return call("dequantize", *parts) if ranks_agree else None
    return None


def _averaged(node: Call, is_rounded: bool = False) -> Node | None:
    """Taking a zero point off an average costs digits, which a result that is rounded can spare."""
    real = _bytes(node.args[0])
    if not (real and real.is_per_tensor) or any(map(any, node.attrs["counted"])):
        return None
    if not is_rounded and not (isinstance(real.zero, Constant) and not real.zero.data.any()):
        return None
    return real.of(with_operands(node, [real.q]))


def _layer(node: Call) -> Node | None:
    """The weights' scale may differ by output channel."""
    x, w = map(_bytes, node.args[:2])
    if not (x and w and x.zero and w.zero and x.is_per_tensor):
        return None
    rank, is_conv = len(shape_of(w.q)), is_call(node, "conv")
    shape = (1,) * (rank - len(shape_of(w.scale))) + shape_of(w.scale)
    channels = shape[0 if is_conv else -1]
    if volume(shape) != channels or (is_conv and node.attrs["layout"] != CHANNELS_FIRST):
        return None
    x_scale, x_zero = (folded("reshape", each, shape=(1,)) for each in (x.scale, x.zero))
    w_scale = folded("reshape", w.scale, shape=(channels,) + (1,) * (rank - 2) * is_conv)
    if is_conv:
        sums = integer_conv(x.q, x_zero, w.q, w.zero, node.attrs)
    else:
        sums = integer_matmul(x.q, x_zero, w.q, w.zero)
    return call("dequantize", sums, folded("multiply", x_scale, w_scale))


def _add(node: Call) -> Node | None:
    """A bias of int32 on the sums' own scale is added to them, if it leaves them room. That of a
    channel whose weights are almost zero does not."""
    for left, right in either_way(node, "add"):
        sums, bias = _real(left), _real(right)
        if not (sums and bias and sums.dtype == bias.dtype == "int32" and left.type == node.type):
            continue
        if (
            not sums.zero
            and not bias.zero
            and isinstance(bias.q, Constant)
            and np.abs(bias.q.data.astype("int64")).max(initial=0) < _LARGEST_BIAS
            and _same(sums.scale, bias.scale)
        ):
            products, earlier = _split_bias(sums.q)
            total = folded("add", earlier, bias.q) if earlier else bias.q
            return call("dequantize", call("add", products, total), sums.scale)
    return None


def _quantize(node: Call) -> Node | None:
    x, scale, zero = node.args
    # A scale of 0 keeps only each value's sign, which no ratio of scales can stand for.
    if not (isinstance(scale, Constant) and scale.data.all()):
        return None
    if is_call(x, "average_pool") and (mean := _averaged(x, is_rounded=True)):
        return call("quantize", mean, scale, zero)
    if is_call(x, "relu", "clip") and _keeps_order(scale):
        inner = call("quantize", x.args[0], scale, zero)
        if result := _quantize(inner):
            for name, end in ("maximum", "low"), ("minimum", "high"):
                if (limit := x.attrs.get(end, 0 if end == "low" else None)) is not None:
                    bound = Constant(np.array(limit, tensor_type(x).dtype))
                    result = call(name, result, folded("quantize", bound, scale, zero))
        return result
    if real := _real(x):
        if real.dtype == "int32" and not real.zero:
            products, bias = _split_bias(real.q)
            ratio = folded("divide", real.scale, scale)
            return call("requantize", products, ratio, zero, *filter(None, [bias]))
        unchanged = real.zero and _same(real.scale, scale, 0) and _same(real.zero, zero, 0)
        return real.q if unchanged and real.q.type == node.type else None
    if is_call(x, "add") and (a := _bytes(x.args[0])) and (b := _bytes(x.args[1])):
        return _quantized_add(a, b, scale, zero)
    return _with_float_bias(x, scale, zero)


def _with_float_bias(x: Node, scale: Constant, zero: Node) -> Node | None:
    """A constant that could not join the sums is added after they are scaled."""
    for left, right in either_way(x, "add"):
        sums, constant = _real(left), fold(right)
        if sums and sums.dtype == "int32" and not sums.zero and isinstance(constant, Constant):
            products, bias = _split_bias(sums.q)
            ratio, offset = (folded("divide", each, scale) for each in (sums.scale, constant))
            if isinstance(offset, Constant) and np.isfinite(offset.data).all():
                bias = bias or Constant(np.zeros(1, "int32"))
                return call("requantize", products, ratio, zero, bias, offset)
    return None


def _quantized_add(a: _Real, b: _Real, scale: Node, zero: Node) -> Node | None:
    if tensor_type(zero).dtype != "uint8":
        return None
    dtype = tensor_type(scale).dtype
    ratios, offset = [], folded("cast", zero, dtype=dtype)
    for side in a, b:
        assert side.zero
        ratios.append(folded("divide", side.scale, scale))
        own = folded("cast", as_bytes(side.zero, "uint8"), dtype=dtype)
        offset = folded("subtract", offset, folded("multiply", own, ratios[-1]))
    return call("quantized_add", as_bytes(a.q, "uint8"), as_bytes(b.q, "uint8"), *ratios, offset)


def _flip(node: Call) -> Node | None:
    return as_bytes(node.args[0], tensor_type(node).dtype)


def _split_bias(sums: Node) -> tuple[Node, Node | None]:
    if is_call(sums, "add") and isinstance(sums.args[1], Constant):
        return sums.args[0], sums.args[1]
    return sums, None


def _same(left: Node, right: Node, tolerance: float = _SAME_SCALE) -> bool:
    return (
        isinstance(left, Constant)
        and isinstance(right, Constant)
        and np.allclose(left.data, right.data, rtol=tolerance, atol=0)
    )


_RULES: Mapping[str, Callable[[Call], Node | None]] = {
    **dict.fromkeys(_MOVES, _moved),
    "average_pool": _averaged,
    "conv": _layer,
    "matmul": _layer,
    "add": _add,
    "quantize": _quantize,
    "flip_sign": _flip,
}
