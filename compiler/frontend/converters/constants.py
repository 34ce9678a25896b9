"""Operators that make a tensor from numbers and shapes."""

from math import ceil, isfinite

import numpy as np

from tunewell.compiler.dtypes import FLOATS
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import number
from tunewell.compiler.frontend.halves import constant
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.limits import check_tensor
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import most
from tunewell.compiler.tir.index import MAX_DIMENSION, ceil_div

_MAX_STORED_RANGE = 2**18  # A longer one is computed where it is read.
_VALUE_ATTRIBUTES = {
    "value": None,
    "sparse_value": None,
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


@converts("Constant")
def _constant(op: OnnxNode) -> Node:
    for name, dtype in _VALUE_ATTRIBUTES.items():
        if name in op.unread:
            return constant(np.asarray(op.attr(name), dtype))
    given = ", ".join(op.unread) or "no value"
    raise Error(f"a constant with {given} is not supported; export it as a tensor of numbers")


@converts("ConstantOfShape")
def _constant_of_shape(op: OnnxNode) -> Node:
    value = op.attr("value", np.zeros(1, "float32"))
    if value.size != 1:
        raise Error(f"its value must have one element, not {value.size}")
    fill, shape = constant(value.reshape(())), op.sizes(0, "shape") or []
    if None in shape:
        return op.with_shape("dynamic_expand", shape, fill, op.vector(0))
    return call("broadcast_to", fill, shape=shape)


@converts("Range")
def _range(op: OnnxNode) -> Node:
    op.attr("stash_type")  # It applies only to 16-bit floats.
    if any(op.knowledge.value(end) is None for end in op.args):
        return _unknown_range(op)
    start, limit, delta = map(op.number, range(3), ("start", "limit", "delta"))
    if None in (start, limit, delta) or not delta or not isfinite((limit - start) / delta):
        raise Error(f"there is no range from {start} to {limit} in steps of {delta}")
    count = ceil((limit - start) / delta) if op.dtype in FLOATS else -((start - limit) // delta)
    check_tensor((count,), op.dtype)
    if count <= _MAX_STORED_RANGE:
        return op.like(start + np.arange(max(count, 0), dtype="int64") * delta)
    wide = "float64" if op.dtype in FLOATS else "int64"
    first, step = number(start, wide), number(delta, wide)
    steps = call("multiply", call("cast", call("arange", count=count), dtype=wide), step)
    return call("cast", call("add", steps, first), dtype=op.dtype)


def _unknown_range(op: OnnxNode) -> Node:
    ends = [call("reshape", end, shape=()) for end in op.args]
    if op.dtype not in FLOATS:
        start, limit, delta = ((op.sizes(n, "range") or [None])[0] for n in range(3))
        small = all(abs(n) <= MAX_DIMENSION for n in (start, limit, delta) if isinstance(n, int))
        if start is not None and limit is not None and isinstance(delta, int) and delta and small:
            count = ceil_div(most(limit - start if delta > 0 else start - limit, 0), abs(delta))
            steps = call("cast", call("arange", count=count), dtype=op.dtype)
            return call("add", call("multiply", steps, op.like(delta)), ends[0])
    return op.with_shape("dynamic_range", [None], *ends)


@converts("Shape")
def _shape(op: OnnxNode) -> Node:
    return call(
        "slice", call("shape_of", op[0]), axis=0, start=op.attr("start"), stop=op.attr("end")
    )


@converts("Size")
def _size(op: OnnxNode) -> Node:
    return call("prod", call("shape_of", op[0]), axes=(0,))
