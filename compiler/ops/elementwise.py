"""Operators that compute each element from the same element of their broadcast arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, INTEGERS, ITEMSIZE, canonical
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    ANY_DTYPE,
    NUMBERS,
    Shape,
    broadcast,
    check_choice,
    check_numbers,
    common_dtype,
)
from tunewell.compiler.ops.indexing import read_broadcast
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.value import call
from tunewell.compiler.tir.expr import ELEMENTARY


def pointwise(
    name: str, kind: Kind, rule: Callable[..., TensorType], scalar: Callable[..., Value]
) -> None:
    def build(result: Shape, *tensors: Tensor, **attrs: Any) -> Any:
        return te.compute(
            result,
            lambda *i: scalar(*(read_broadcast(x, i, result) for x in tensors), **attrs),
            name,
        )

    declare(name, kind, rule, build)


def _keeps_type(x: TensorType, dtypes: Sequence[str], **numbers: float) -> TensorType:
    check_numbers(**numbers)
    return TensorType(x.shape, common_dtype([x], dtypes))


def _unary(name: str, dtypes: Sequence[str], scalar: Callable[[Value], Value]) -> None:
    pointwise(name, Kind.ELEMENTWISE, lambda x: _keeps_type(x, dtypes), scalar)


def _binary(
    name: str, dtypes: Sequence[str], scalar: Callable[[Value, Value], Value], result: str = ""
) -> None:
    def rule(a: TensorType, b: TensorType) -> TensorType:
        dtype = common_dtype([a, b], dtypes)
        return TensorType(broadcast(a.shape, b.shape), result or dtype)

    pointwise(name, Kind.BROADCAST, rule, scalar)


def _power(base: Value, exponent: Value) -> Value:
    """Integers are squared bit by bit, and wrap around. A negative power is cut towards zero."""
    if base.dtype in FLOATS:
        return base**exponent
    result, square = te.const(1, base.dtype), base
    for bit in range(8 * ITEMSIZE[base.dtype]):
        result = te.select((exponent >> bit) & 1 != 0, result * square, result)
        square = square * square
    return te.select((exponent < 0) & (abs(base) != 1), 0, result)


for _name in (*ELEMENTARY, "floor", "ceil", "round"):
    _unary(_name, FLOATS, partial(call, _name))
_unary("negative", NUMBERS, lambda x: -x)
_unary("abs", NUMBERS, abs)
_unary(
    "sign",
    NUMBERS,
    lambda x: te.select(x != x, x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)),
)
_unary("logical_not", ["bool"], lambda x: ~x)
_unary("relu", NUMBERS, lambda x: te.maximum(x, 0))
_unary("sigmoid", FLOATS, te.sigmoid)
_unary("softplus", FLOATS, lambda x: te.maximum(x, 0) + te.log1p(te.exp(-abs(x))))

_binary("add", NUMBERS, lambda a, b: a + b)
_binary("subtract", NUMBERS, lambda a, b: a - b)
_binary("multiply", NUMBERS, lambda a, b: a * b)
_binary("divide", NUMBERS, partial(call, "div"))
_binary("fmod", NUMBERS, partial(call, "rem"))
_binary("mod", NUMBERS, lambda a, b: a % b)
_binary("power", NUMBERS, _power)
_binary("maximum", ANY_DTYPE, te.maximum)
_binary("minimum", ANY_DTYPE, te.minimum)
_binary("equal", ANY_DTYPE, lambda a, b: a == b, "bool")
_binary("not_equal", ANY_DTYPE, lambda a, b: a != b, "bool")
_binary("less", NUMBERS, lambda a, b: a < b, "bool")
_binary("less_equal", NUMBERS, lambda a, b: a <= b, "bool")
for _name in ("and", "or", "xor"):
    _binary(f"logical_{_name}", ["bool"], partial(call, _name))
    _binary(f"bitwise_{_name}", INTEGERS, partial(call, _name))
_unary("bitwise_not", INTEGERS, lambda x: ~x)
_binary("shift_left", INTEGERS, lambda a, b: a << b)
_binary("shift_right", INTEGERS, lambda a, b: a >> b)


def _bit_cast_type(x: TensorType, *, dtype: str) -> TensorType:
    if ITEMSIZE[canonical(dtype)] != ITEMSIZE[x.dtype]:
        raise Error(f"{dtype} has another width; use cast to convert values")
    return TensorType(x.shape, canonical(dtype))


pointwise("bit_cast", Kind.ELEMENTWISE, _bit_cast_type, lambda x, dtype: x.view(dtype))
pointwise(
    "cast",
    Kind.ELEMENTWISE,
    lambda x, *, dtype: TensorType(x.shape, canonical(dtype)),
    lambda x, dtype: x.astype(dtype),
)
pointwise(
    "clip",
    Kind.ELEMENTWISE,
    lambda x, *, low, high: _keeps_type(x, NUMBERS, low=low, high=high),
    lambda x, low, high: te.minimum(te.maximum(x, low), high),
)
pointwise(
    "leaky_relu",
    Kind.ELEMENTWISE,
    lambda x, *, alpha: _keeps_type(x, FLOATS, alpha=alpha),
    lambda x, alpha: te.select(x < 0, x * alpha, x),
)
pointwise(
    "elu",
    Kind.ELEMENTWISE,
    lambda x, *, alpha: _keeps_type(x, FLOATS, alpha=alpha),
    lambda x, alpha: te.select(x < 0, te.expm1(x) * alpha, x),
)
pointwise(
    "hard_sigmoid",
    Kind.ELEMENTWISE,
    lambda x, *, alpha, beta: _keeps_type(x, FLOATS, alpha=alpha, beta=beta),
    lambda x, alpha, beta: te.minimum(te.maximum(x * alpha + beta, 0), 1),
)


def _gelu_type(x: TensorType, *, approximate: str = "none") -> TensorType:
    check_choice("approximate", approximate, ("none", "tanh"))
    return _keeps_type(x, FLOATS)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return x * 0.5 * (1 + te.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + te.erf(x * math.sqrt(0.5)))


pointwise("gelu", Kind.ELEMENTWISE, _gelu_type, _gelu)


def _where_type(condition: TensorType, then: TensorType, otherwise: TensorType) -> TensorType:
    if condition.dtype != "bool":
        raise Error("its condition must be bool; compare it with something")
    shape = broadcast(condition.shape, then.shape, otherwise.shape)
    return TensorType(shape, common_dtype([then, otherwise]))


pointwise("where", Kind.BROADCAST, _where_type, te.select)
