"""Operators whose results are known when compiling."""

from math import ceil, isfinite, prod

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call

_MAX_RANGE = 2**26
_VALUE_ATTRIBUTES = {
    "value": None,
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


def arange(count: int) -> Constant:
    if count > _MAX_RANGE:
        raise Error(f"a range of {count} elements is past the limit of {_MAX_RANGE}; shorten it")
    return Constant(np.arange(count, dtype="int64"))


@converts("Constant")
def _constant(op: OnnxNode) -> Node:
    for name, dtype in _VALUE_ATTRIBUTES.items():
        if name in op.unread:
            return Constant(np.asarray(op.attr(name), dtype))
    given = ", ".join(op.unread) or "no value"
    raise Error(f"a constant with {given} is not supported; export it as a dense tensor of numbers")


@converts("ConstantOfShape")
def _constant_of_shape(op: OnnxNode) -> Node:
    value = op.attr("value", np.zeros(1, "float32"))
    if value.size != 1:
        raise Error(f"its value must have one element, not {value.size}")
    return call("broadcast_to", Constant(value.reshape(())), shape=op.ints(0, "shape"))


@converts("Range")
def _range(op: OnnxNode) -> Node:
    op.attr("stash_type")  # It applies only to 16-bit floats.
    start, limit, delta = map(op.number, range(3), ("start", "limit", "delta"))
    if None in (start, limit, delta) or not delta or not isfinite((limit - start) / delta):
        raise Error(f"there is no range from {start} to {limit} in steps of {delta}")
    if op.dtype in FLOATS:
        count = ceil(np.array(limit - start, op.dtype) / np.array(delta, op.dtype))
    else:
        count = -((start - limit) // delta)
    return op.like(start + arange(max(count, 0)).data * delta)


@converts("Shape")
def _shape(op: OnnxNode) -> Node:
    return Constant(np.array(op.shape[op.attr("start") : op.attr("end")], "int64"))


@converts("Size")
def _size(op: OnnxNode) -> Node:
    return Constant(np.array(prod(op.shape), "int64"))
