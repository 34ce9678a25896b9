"""Functions of scalar values."""

from collections.abc import Callable

from tunewell.compiler.te.value import Scalar, Value, call


def _unary(op: str) -> Callable[[Scalar], Value]:
    return lambda value: call(op, value)


sqrt, exp, log, erf, tanh = map(_unary, ("sqrt", "exp", "log", "erf", "tanh"))
sin, cos, floor, ceil = map(_unary, ("sin", "cos", "floor", "ceil"))
log1p, expm1 = map(_unary, ("log1p", "expm1"))


def maximum(a: Scalar, b: Scalar) -> Value:
    return call("max", a, b)


def minimum(a: Scalar, b: Scalar) -> Value:
    return call("min", a, b)


def sigmoid(value: Value) -> Value:
    return 1.0 / (1.0 + exp(-value))
