"""Operators that draw random numbers."""

import numpy as np

from tunewell.compiler.dtypes import FLOATS, computed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import constant, number, shaped_like
from tunewell.compiler.frontend.files import element_type
from tunewell.compiler.frontend.halves import computable
from tunewell.compiler.frontend.onnx_node import OnnxNode, converts
from tunewell.compiler.graph.nodes import Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import check_choice, check_ints


def _key(op: OnnxNode) -> Node:
    seed = op.attr("seed")
    key: Node = call("draw", stream=next(op.knowledge.streams), seeded=seed is not None)
    if seed is None:
        return key
    return call("add", key, constant(int(np.float32(seed).view("uint32")) << 32, "uint64"))


def _result_type(op: OnnxNode) -> str:
    code = op.attr("dtype")
    return (op.dtypes[0] or op.dtype) if code is None else element_type(code)


def _drawn(op: OnnxNode, distribution: str, scale: float, shift: float) -> Node:
    key, stated = _key(op), _result_type(op)
    check_choice("dtype", dtype := computed_as(stated), FLOATS)
    if op.inputs:
        keys = shaped_like(key, op[0])
    else:
        keys = call("broadcast_to", key, shape=op.attr("shape"))
    values = call("random", keys, distribution=distribution, dtype=dtype)
    values = call("add", call("multiply", values, number(scale, dtype)), number(shift, dtype))
    return computable(call("cast", values, dtype=stated))


@converts("RandomNormal", "RandomNormalLike")
def _normal(op: OnnxNode) -> Node:
    return _drawn(op, "normal", op.attr("scale"), op.attr("mean"))


@converts("RandomUniform", "RandomUniformLike")
def _uniform(op: OnnxNode) -> Node:
    low, high = op.attr("low"), op.attr("high")
    return _drawn(op, "uniform", high - low, low)


@converts("Bernoulli")
def _bernoulli(op: OnnxNode) -> Node:
    keys = shaped_like(_key(op), op[0])
    chosen = call("less", call("random", keys, distribution="uniform", dtype=op.dtype), op[0])
    return computable(call("cast", chosen, dtype=_result_type(op)))


@converts("Multinomial")
def _multinomial(op: OnnxNode) -> Node:
    """A draw's class is the count of those whose chances add up to no more than the draw."""
    if len(op.shape) != 2:
        raise Error(f"its input must be [batch, classes], not {op[0].type}")
    (batch, classes), count = op.shape, op.attr("sample_size")
    check_ints("sample_size", (count,), 1, 1)
    ends = call("cumsum", call("softmax", call("cast", op[0], dtype="float64")), axis=1)
    totals = call("reshape", call("slice", ends, axis=1, start=-1), shape=(batch, 1, 1))
    keys = call("broadcast_to", _key(op), shape=(batch, count, 1))
    draws = call("multiply", call("random", keys, distribution="uniform", dtype="float64"), totals)
    passed = call("less_equal", call("reshape", ends, shape=(batch, 1, classes)), draws)
    return call("sum", call("cast", passed, dtype=_result_type(op)), axes=(2,))
