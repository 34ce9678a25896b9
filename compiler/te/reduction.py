"""Reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from tunewell.compiler import dtypes
from tunewell.compiler.errors import Error
from tunewell.compiler.te.value import Scalar, Value, call, const, select, unify
from tunewell.compiler.tir.expr import Const, Expr, Operand, Reducer
from tunewell.compiler.tir.index import Var, index


class ReduceAxis(Value):
    """An axis that a reduction runs over."""

    __slots__ = ("var",)

    def __init__(self, var: Var) -> None:
        super().__init__(index(var))
        self.var = var


Axes: TypeAlias = ReduceAxis | Sequence[ReduceAxis]


@dataclass(frozen=True, slots=True, eq=False)
class Reduction:
    """The whole body of a compute."""

    reducer: Reducer
    values: tuple[Expr, ...]
    axes: tuple[Var, ...]

    def _refuse(self, *_: object) -> NoReturn:
        raise Error("a reduction must be the whole body of a compute; go on in a second compute")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __lt__ = __gt__ = astype = _refuse


def reduce(combine: Callable[[Any, Any], Any], identity: Any, values: Any, axis: Axes) -> Reduction:
    """Reduce with `combine(a, b)`, which must be commutative and associative.

    `values` and `identity` are scalars, or tuples of the same length; `combine` takes and gives
    the same.
    """
    many = isinstance(values, tuple | list)
    variables = reduced_variables(axis)
    exprs = tuple(unify(value)[0] for value in (values if many else [values]))
    left, right = (tuple(Operand(expr.dtype) for expr in exprs) for _ in range(2))
    sides = [tuple(map(Value, side)) if many else Value(side[0]) for side in (left, right)]
    combined, starts = (
        tuple(part) if isinstance(part, tuple | list) else (part,)
        for part in (combine(*sides), identity)
    )
    if not len(combined) == len(starts) == len(exprs):
        raise Error(f"a reduction of {len(exprs)} values needs as many results and identities")
    results, identities = (
        tuple(unify(Value(side), part)[1] for side, part in zip(left, parts, strict=True))
        for parts in (combined, starts)
    )
    constants = tuple(start for start in identities if isinstance(start, Const))
    if len(constants) != len(exprs):
        raise Error("a reduction's identity must be a number")
    return Reduction(Reducer(left, right, results, constants), exprs, variables)


def reduced_variables(axis: Axes) -> tuple[Var, ...]:
    axes = list(axis) if isinstance(axis, Sequence) else [axis]
    if not all(isinstance(each, ReduceAxis) for each in axes):
        raise Error("a reduction's axis must come from te.reduce_axis")
    variables = tuple(each.var for each in axes)
    if len(set(variables)) != len(variables):
        raise Error("a reduction names one axis twice; list each once")
    return variables


def sum(value: Scalar, axis: Axes) -> Reduction:
    return reduce(lambda a, b: a + b, 0, value, axis)


def prod(value: Scalar, axis: Axes) -> Reduction:
    return reduce(lambda a, b: a * b, 1, value, axis)


def max(value: Scalar, axis: Axes) -> Reduction:
    return reduce(lambda a, b: call("max", a, b), _extremes(value)[0], value, axis)


def min(value: Scalar, axis: Axes) -> Reduction:
    return reduce(lambda a, b: call("min", a, b), _extremes(value)[1], value, axis)


def argmax(value: Scalar, axis: ReduceAxis) -> Reduction:
    """Two outputs: the first position of the largest value, and that value. NaN is largest."""
    return _arg_reduce(lambda a, b: a > b, _extremes(value)[0], value, axis)


def argmin(value: Scalar, axis: ReduceAxis) -> Reduction:
    """Two outputs: the first position of the smallest value, and that value. NaN is smallest."""
    return _arg_reduce(lambda a, b: a < b, _extremes(value)[1], value, axis)


def _extremes(value: Scalar) -> tuple[float, float]:
    return dtypes.extremes(unify(value)[0].dtype)


def _arg_reduce(
    better: Callable[[Value, Value], Value], worst: float, value: Scalar, axis: ReduceAxis
) -> Reduction:
    def beats(a: Value, b: Value) -> Value:
        return better(a, b) | ((a != a) & (b == b))

    def combine(a: tuple[Value, Value], b: tuple[Value, Value]) -> tuple[Value, Value]:
        keep = beats(a[1], b[1]) | (~beats(b[1], a[1]) & (a[0] < b[0]))
        return select(keep, a[0], b[0]), select(keep, a[1], b[1])

    last = const(dtypes.extremes("int64")[1], "int64")
    return reduce(combine, (last, worst), (axis, value), axis)
