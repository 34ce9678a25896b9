"""Reductions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.frontend.building import integer, number, picked
from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, from_front
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.tir.index import volume


def _square(x: Node) -> Node:
    return call("multiply", x, x)


def _axes(op: OnnxNode) -> list[int]:
    default = () if op.attr("noop_with_empty_axes") else range(len(op.shape))
    return sorted({from_front(axis, len(op.shape)) for axis in op.ints(1, "axes") or default})


def _reduce(name: str, op: OnnxNode, term: Callable[[Node], Node] = lambda x: x) -> Node:
    axes, keepdims = _axes(op), bool(op.attr("keepdims"))
    return call(name, term(op[0]), axes=axes, keepdims=keepdims) if axes else term(op[0])


def _mean(op: OnnxNode) -> Node:
    """The sum of integers may not fit their type, so quotients and remainders are summed apart."""
    if op.dtype in FLOATS:
        return _reduce("mean", op)
    axes, dtype = _axes(op), "uint64" if op.dtype == "uint64" else "int64"
    total = partial(call, "sum", axes=axes, keepdims=bool(op.attr("keepdims")))
    if not axes:
        return op[0]
    x, count = call("cast", op[0], dtype=dtype), number(volume(op.shape[a] for a in axes), dtype)
    rest = total(call("fmod", x, count))
    whole = call("add", total(call("divide", x, count)), call("divide", rest, count))
    # Rounding is towards zero, so a remainder of the other sign takes one off.
    own, other = call("sign", whole), call("sign", call("fmod", rest, count))
    opposed = call("less", call("multiply", own, other), number(0, dtype))
    return call("cast", call("where", opposed, call("add", whole, other), whole), dtype=op.dtype)


def _in_floats(convert: Callable[[OnnxNode], Node], op: OnnxNode) -> Node:
    """A root or a logarithm of integers is worked out in float64, and cut to an integer."""
    if op.dtype in FLOATS:
        return convert(op)
    real = replace(op, inputs=[call("cast", op[0], dtype="float64"), *op.inputs[1:]])
    return call("cast", convert(real), dtype=op.dtype)


def _log_sum_exp(op: OnnxNode) -> Node:
    """top + log1p(the sum of exp(x - top), but for one term of 1), which cannot overflow."""
    x, axes, keepdims = op[0], _axes(op), bool(op.attr("keepdims"))
    if not axes:
        return x
    top = call("max", x, axes=axes, keepdims=True)
    top = call("where", call("less", call("abs", top), op.like(np.inf)), top, op.like(0))
    below = call("subtract", x, top)
    is_top = call("equal", below, op.like(0))
    total = partial(call, "sum", axes=axes, keepdims=keepdims)
    rest = total(call("where", is_top, op.like(0), call("exp", below)))
    ties = call("subtract", total(call("cast", is_top, dtype=op.dtype)), op.like(1))
    log = call("log1p", call("add", rest, ties))
    return call("add", log, call("reshape", top, shape=shape_of(log)))


def _global_pool(name: str, op: OnnxNode) -> Node:
    return call(name, op[0], axes=range(2, len(op.shape)), keepdims=True)


def _position(name: str, op: OnnxNode) -> Node:
    axis, keepdims = from_front(op.attr("axis"), len(op.shape)), bool(op.attr("keepdims"))
    if not op.attr("select_last_index"):
        return call(name, op[0], axis=axis, keepdims=keepdims)
    backwards = call(name, call("slice", op[0], axis=axis, step=-1), axis=axis, keepdims=keepdims)
    size = picked(call("shape_of", op[0]), 0, axis)
    last = op.knowledge.settled(call("subtract", size, integer(1)))
    return call("subtract", last, backwards)


CONVERTERS |= {
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "ReduceL1": partial(_reduce, "sum", term=partial(call, "abs")),
    "ReduceL2": partial(_in_floats, lambda op: call("sqrt", _reduce("sum", op, _square))),
    "ReduceLogSum": partial(_in_floats, lambda op: call("log", _reduce("sum", op))),
    "ReduceLogSumExp": partial(_in_floats, _log_sum_exp),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": _mean,
    "ReduceMin": partial(_reduce, "min"),
    "ReduceProd": partial(_reduce, "prod"),
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceSumSquare": partial(_reduce, "sum", term=_square),
}
