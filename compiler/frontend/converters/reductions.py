"""Reductions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tunewell.compiler.frontend.onnx_node import CONVERTERS, OnnxNode, from_front
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call


def _square(x: Node) -> Node:
    return call("multiply", x, x)


def _reduce(name: str, op: OnnxNode, term: Callable[[Node], Node] = lambda x: x) -> Node:
    keepdims = bool(op.attr("keepdims"))
    default = () if op.attr("noop_with_empty_axes") else range(len(op.shape))
    axes = {from_front(axis, len(op.shape)) for axis in op.ints(1, "axes") or default}
    return call(name, term(op[0]), axes=sorted(axes), keepdims=keepdims) if axes else term(op[0])


def _global_pool(name: str, op: OnnxNode) -> Node:
    return call(name, op[0], axes=range(2, len(op.shape)), keepdims=True)


def _position(name: str, op: OnnxNode) -> Node:
    axis, keepdims = from_front(op.attr("axis"), len(op.shape)), bool(op.attr("keepdims"))
    if not op.attr("select_last_index"):
        return call(name, op[0], axis=axis, keepdims=keepdims)
    backwards = call(name, call("slice", op[0], axis=axis, step=-1), axis=axis, keepdims=keepdims)
    size = call("gather", call("shape_of", op[0]), Constant(np.array(axis, "int64")))
    last = op.knowledge.settled(call("subtract", size, Constant(np.ones((), "int64"))))
    return call("subtract", last, backwards)


CONVERTERS |= {
    "ArgMax": partial(_position, "argmax"),
    "ArgMin": partial(_position, "argmin"),
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "ReduceL1": partial(_reduce, "sum", term=partial(call, "abs")),
    "ReduceL2": lambda op: call("sqrt", _reduce("sum", op, _square)),
    "ReduceLogSum": lambda op: call("log", _reduce("sum", op)),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceMin": partial(_reduce, "min"),
    "ReduceProd": partial(_reduce, "prod"),
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceSumSquare": partial(_reduce, "sum", term=_square),
}
