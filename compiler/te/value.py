"""Scalar values as a user writes them, with Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tunewell.compiler import dtypes
from tunewell.compiler.errors import Error
from tunewell.compiler.tir import index as ix
from tunewell.compiler.tir.expr import (
    OPERATIONS,
    Cast,
    Const,
    Expr,
    IndexValue,
    NonNegative,
    Select,
    apply,
)
from tunewell.compiler.tir.index import Index

Scalar: TypeAlias = "Value | Index | float"

_ON_INDICES: dict[str, Callable[[Index, Index], Index | Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": ix.minimum,
    "max": ix.maximum,
    "le": lambda a, b: NonNegative(b - a),
    "lt": lambda a, b: NonNegative(b - a - 1),
    "eq": lambda a, b: apply("and", NonNegative(b - a), NonNegative(a - b)),
    "ne": lambda a, b: apply("or", NonNegative(b - a - 1), NonNegative(a - b - 1)),
}


def _binary(op: str, swap: bool = False) -> Callable[[Value, Scalar], Value]:
    return lambda self, other: call(op, other, self) if swap else call(op, self, other)


class Value:
    """An axis, arithmetic on axes, or an expression on tensor elements.

    A Python number or an index takes the type of the value that it meets. Two typed values must
    have the same type: convert one with `astype`.
    """

    __slots__ = ("node",)
    __array_ufunc__ = None  # A NumPy scalar on the left must defer to the operators below.

    def __init__(self, node: Index | Expr) -> None:
        self.node = node

    @property
    def expr(self) -> Expr:
        return IndexValue(self.node) if isinstance(self.node, Index) else self.node

    @property
    def dtype(self) -> str:
        return self.expr.dtype

    def astype(self, dtype: npt.DTypeLike) -> Value:
        name = dtypes.canonical(dtype)
        return Value(self.expr if name == self.dtype else Cast(self.expr, name))

    def view(self, dtype: npt.DTypeLike) -> Value:
        """The same bits, as another type of the same width."""
        name = dtypes.canonical(dtype)
        if name == self.dtype:
            return self
        if (size := dtypes.ITEMSIZE[name]) != dtypes.ITEMSIZE[self.dtype]:
            raise Error(f"{self.dtype} and {name} differ in width; convert with .astype instead")
        floats = dtypes.FLOATS + dtypes.HALVES
        bits = call("to_bits", self) if self.dtype in floats else self.astype(f"uint{8 * size}")
        if name not in floats:
            return bits.astype(name)
        return call("to_bfloat" if name == "bfloat16" else "to_float", bits)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swap=True)
    __and__, __rand__ = _binary("and"), _binary("and", swap=True)
    __or__, __ror__ = _binary("or"), _binary("or", swap=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swap=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)

    def __eq__(self, other: Scalar) -> Value:  # type: ignore[override]
        return call("eq", self, other)

    def __ne__(self, other: Scalar) -> Value:  # type: ignore[override]
        return call("ne", self, other)

    def __truediv__(self, other: Scalar) -> Value:
        return _true_divide(self, other)

    def __rtruediv__(self, other: Scalar) -> Value:
        return _true_divide(other, self)

    def __floordiv__(self, other: Scalar) -> Value:
        return _floor_divide(self, other)[0]

    def __rfloordiv__(self, other: Scalar) -> Value:
        return _floor_divide(other, self)[0]

    def __mod__(self, other: Scalar) -> Value:
        return _floor_divide(self, other)[1]

    def __rmod__(self, other: Scalar) -> Value:
        return _floor_divide(other, self)[1]

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return Value(-self.node) if isinstance(self.node, Index) else call("neg", self)

    def __abs__(self) -> Value:
        return call("max", self, -self) if isinstance(self.node, Index) else call("abs", self)

    def __invert__(self) -> Value:
        return call("not", self)

    def __index__(self) -> int:
        raise Error("an axis cannot index a list or an array; wrap the array in te.constant")

    def __bool__(self) -> bool:
        raise Error(
            "a tensor expression has no truth value while it is being built; use te.select for "
            "`if`, te.maximum and te.minimum for `max` and `min`, and & | ~ for `and`, `or`, `not`"
        )


def const(number: float, dtype: npt.DTypeLike) -> Value:
    """A number of a given type."""
    name = dtypes.canonical(dtype)
    low, high = dtypes.extremes(name)
    if name not in dtypes.FLOATS + dtypes.HALVES and not (
        low <= number <= high and number == int(number)
    ):
        raise Error(f"{number!r} is not a value of type {name}; convert with .astype first")
    with np.errstate(over="ignore"):
        return Value(Const(np.dtype(name).type(number).item(), name))


def call(op: str, *operands: Scalar) -> Value:
    """One of the IR's `OPERATIONS`. On indices, the result stays an index where it can."""
    positions = [position for position in map(as_index, operands) if position is not None]
    if op in _ON_INDICES and len(positions) == len(operands):
        return Value(_ON_INDICES[op](*positions))
    allowed = OPERATIONS[op][1]
    args = unify(*operands, floats=allowed == dtypes.FLOATS)
    if args[0].dtype not in allowed:
        raise Error(f"{op} does not take {args[0].dtype}; convert with .astype first")
    return Value(apply(op, *args))


def select(condition: Value | bool, then: Scalar, otherwise: Scalar) -> Value:
    """`then if condition else otherwise`. Only the chosen side is read, so a condition on the
    axes can keep an index in bounds."""
    [test] = unify(condition)
    if test.dtype != "bool":
        raise Error(f"a condition must be a bool, not {test.dtype}; compare it with something")
    first, second = unify(then, otherwise)
    return Value(Select(test, first, second, first.dtype))


def as_index(operand: object) -> Index | None:
    if isinstance(operand, Index):
        return operand
    if isinstance(operand, Value):
        return operand.node if isinstance(operand.node, Index) else None
    if isinstance(operand, int | np.integer) and not isinstance(operand, bool):
        return ix.index(int(operand))
    return None


def unify(*operands: Any, floats: bool = False) -> list[Expr]:
    """Expressions of one type. Numbers and indices alone are int64, or float32 with `floats`."""
    operands = tuple(Value(each) if isinstance(each, Index) else each for each in operands)
    for operand in operands:
        if not isinstance(operand, Value | int | float | np.number | np.bool_):
            raise Error(
                f"a {type(operand).__name__} cannot be part of a scalar expression; index a "
                "tensor to get its element, and make a reduction the whole body of its own compute"
            )
    typed = {o.dtype for o in operands if isinstance(o, Value) and not isinstance(o.node, Index)}
    if len(typed) > 1:
        raise Error(f"{' and '.join(sorted(typed))} are mixed; convert one with .astype")
    if typed:
        [dtype] = typed
    elif all(isinstance(operand, bool | np.bool_) for operand in operands):
        dtype = "bool"
    else:
        fractional = floats or any(isinstance(o, float | np.floating) for o in operands)
        dtype = "float32" if fractional else "int64"
    return [(o.astype(dtype) if isinstance(o, Value) else const(o, dtype)).expr for o in operands]


def _true_divide(left: Scalar, right: Scalar) -> Value:
    a, b = unify(left, right, floats=True)
    if a.dtype not in dtypes.FLOATS:
        raise Error(f"/ does not take {a.dtype}; use //, or convert with .astype first")
    return Value(apply("div", a, b))


def _is_size(value: Index) -> bool:
    """Whether this is a positive number, or a dimension."""
    low, high = value.bounds
    return low >= 0 and high > 0 and all(isinstance(leaf, ix.Symbol) for leaf in value.leaves)


def _floor_divide(left: Scalar, right: Scalar) -> tuple[Value, Value]:
    """The quotient and the remainder, as Python defines them."""
    position, divisor = as_index(left), as_index(right)
    if position is not None and divisor is not None and _is_size(divisor):
        return Value(position // divisor), Value(position % divisor)
    a, b = map(Value, unify(left, right))
    rest = call("rem", a, b)
    whole = call("round", (a - rest) / b) if a.dtype in dtypes.FLOATS else call("div", a, b)
    overshot = (rest != 0) & ((rest < 0) ^ (b < 0))
    return select(overshot, whole - 1, whole), select(overshot, rest + b, rest)
