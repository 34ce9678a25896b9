"""Local rewrites that give the same values for less work."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.graph.matching import (
    either_way,
    is_call,
    operator_name,
    scalar,
    shape_of,
    tensor_type,
)
from tunewell.compiler.graph.nodes import Call, Constant, Function, Node, rewrite
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import broadcast
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.ops.window import CHANNELS_LAST
from tunewell.compiler.passes.fold import fold


def simplify(function: Function) -> Function:
    """Apply the rules below to each call until none fits. Only the sign of a zero may change."""
    return rewrite(function, _simplified)


def _simplified(node: Node) -> Node:
    while isinstance(node, Call):
        rule = _RULES.get(operator_name(node) or "")
        simpler = (rule and rule(node)) or _implicit_broadcast(node)
        if simpler is None:
            break
        node = fold(simpler)
    return node


def _same_type(node: Call) -> Node | None:
    """For these operators, a result of the argument's type is the argument."""
    return node.args[0] if node.type == node.args[0].type else None


def _add(node: Call) -> Node | None:  # x + -0 = x, but -0 + 0 = 0
    return next((x for x, other in either_way(node, "add") if _is_zero(other, -1)), None)


def _subtract(node: Call) -> Node | None:  # x - 0 = x
    return node.args[0] if _is_zero(node.args[1], 1) else None


def _is_zero(node: Node, sign: int) -> bool:
    """Whether this is an integer zero, or a float zero of that sign."""
    number = scalar(node)
    return number == 0 and (isinstance(number, int) or math.copysign(1, number) == sign)


def _multiply(node: Call) -> Node | None:  # x * 1 = x
    return next((x for x, other in either_way(node, "multiply") if scalar(other) == 1), None)


def _divide(node: Call) -> Node | None:  # x / 2**n = x * 2**-n
    divisor, dtype = scalar(node.args[1]), tensor_type(node).dtype
    if divisor is None or dtype not in FLOATS:
        return None
    fraction, exponent = math.frexp(divisor)
    if fraction != 0.5 or abs(exponent) > 100:
        return None
    return call("multiply", node.args[0], Constant(np.array(1 / divisor, dtype)))


def _power(node: Call) -> Node | None:  # x ** 2 = x * x
    x, exponent = node.args[0], scalar(node.args[1])
    if exponent == 3:
        return call("multiply", call("multiply", x, x), x)
    if exponent == 2:
        return call("multiply", x, x)
    return x if exponent == 1 else None


def _reshape(node: Call) -> Node | None:
    [x] = node.args
    if is_call(x, "reshape"):
        return call("reshape", *x.args, shape=shape_of(node))
    return _same_type(node)


def _transpose(node: Call) -> Node | None:
    [x], order = node.args, node.attrs["order"]
    if is_call(x, "transpose"):
        return call("transpose", *x.args, order=[x.attrs["order"][axis] for axis in order])
    moved = [axis for axis in order if shape_of(x)[axis] != 1]
    if moved == sorted(moved):
        return call("reshape", x, shape=shape_of(node))
    if is_call(x, "reshape") and is_call(inner := x.args[0], "transpose"):
        # Two transposes merge across a reshape that keeps the last axes, if only those move.
        fixed = next(axis for axis, source in enumerate(order) if axis != source)
        shift = len(shape_of(inner)) - len(order)
        if fixed + shift >= 0 and shape_of(inner)[fixed + shift :] == shape_of(x)[fixed:]:
            order = [*range(fixed + shift), *(axis + shift for axis in order[fixed:])]
            merged = _simplified(call("transpose", inner, order=order))
            return call("reshape", merged, shape=shape_of(node))
    return None


def _slice(node: Call) -> Node | None:
    return _same_type(node) if node.attrs["step"] > 0 else None


def _concat(node: Call) -> Node | None:
    return node.args[0] if len(node.args) == 1 else None


def _gather(node: Call) -> Node | None:  # x[3] = x[3:4], reshaped, which needs no check
    x, position, axis = node.args[0], scalar(node.args[1]), node.attrs["axis"]
    size = shape_of(x)[axis]
    if not (isinstance(position, int) and isinstance(size, int)) or not -size <= position < size:
        return None
    part = call("slice", x, axis=axis, start=position % size, stop=position % size + 1)
    return call("reshape", _simplified(part), shape=shape_of(node))


def _conv(node: Call) -> Node | None:
    """A convolution pads with zeros anyway. A pool does not, so it keeps an explicit pad."""
    x, weights, *border = node.args
    if border or not (
        is_call(x, "pad") and x.attrs["mode"] == "constant" and x.attrs["value"] == 0
    ):
        return None
    batch, *space = x.attrs["pads"]
    channel = space.pop(-1 if node.attrs["layout"] == CHANNELS_LAST else 0)
    if any(batch + channel):
        return None
    own = node.attrs["pads"] or [(0, 0)] * len(space)
    pads = [(a + c, b + d) for (a, b), (c, d) in zip(own, space, strict=True)]
    return call("conv", *x.args, weights, **{**node.attrs, "pads": pads})


def _implicit_broadcast(node: Call) -> Node | None:
    """An operator that broadcasts its arguments needs no `broadcast_to` before it."""
    if not isinstance(node.callee, Operator) or node.callee.kind is not Kind.BROADCAST:
        return None
    for position, arg in enumerate(node.args):
        if is_call(arg, "broadcast_to"):
            args = replaced(node.args, position, *arg.args)
            if broadcast(*map(shape_of, args)) == shape_of(node):
                return Call(node.callee, args, node.attrs)
    return None


_RULES: Mapping[str, Callable[[Call], Node | None]] = {
    **dict.fromkeys(("cast", "pad", "broadcast_to", "expect_shape"), _same_type),
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "conv": _conv,
}
