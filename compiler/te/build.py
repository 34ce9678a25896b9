"""Declaring tensors and functions."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy.typing as npt

from tunewell.compiler import dtypes
from tunewell.compiler.errors import Error
from tunewell.compiler.te.reduction import ReduceAxis, Reduction
from tunewell.compiler.te.tensor import Compute, Function, Placeholder, Tensor, operations
from tunewell.compiler.te.value import Value, unify
from tunewell.compiler.tir.index import MAX_DIMENSION, Var, index


def placeholder(
    shape: Sequence[int], dtype: npt.DTypeLike = "float32", name: str = "input"
) -> Tensor:
    """An input, which `Program.run` takes under this name."""
    return Tensor(name, _sizes(shape, name), dtypes.canonical(dtype))


def constant(array: npt.ArrayLike, name: str = "weight") -> Tensor:
    """A weight, copied into the program. A schedule may store it in any layout."""
    data = dtypes.weight(array)
    return Tensor(name, _sizes(data.shape, name), data.dtype.name, constant=True, data=data)


def reduce_axis(extent: int, name: str = "k") -> ReduceAxis:
    """An axis over `range(extent)`, for a reduction."""
    return ReduceAxis(Var(name, *_sizes([extent], name)))


def compute(shape: Sequence[int], body: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at `i, j, ...` is `body(i, j, ...)`.

    A body that gives a tuple, or a tuple reduction, makes a tuple of tensors, which are named
    `name_0`, `name_1` and so on.
    """
    sizes = _sizes(shape, name)
    axes = tuple(map(Var, _axis_names(body, len(sizes), name), sizes))
    result = body(*(Value(index(axis)) for axis in axes))
    if isinstance(result, Reduction):
        op = Compute(name, axes, result.axes, result.values, result.reducer)
    else:
        parts = result if isinstance(result, tuple | list) else [result]
        op = Compute(name, axes, (), tuple(unify(part)[0] for part in parts))
    if len(op.values) == 1 and not isinstance(result, tuple | list):
        return Tensor(name, sizes, op.values[0].dtype, op=op)
    return tuple(
        Tensor(f"{name}_{n}", sizes, value.dtype, op=op, position=n)
        for n, value in enumerate(op.values)
    )


def function(inputs: Sequence[Tensor], outputs: Sequence[Tensor], name: str = "") -> Function:
    """A kernel from `inputs` to `outputs`. Weights need not be listed."""
    if not (isinstance(inputs, Sequence) and isinstance(outputs, Sequence) and outputs):
        raise Error("te.function takes a list of inputs and a list of at least one output")
    for tensor in (*inputs, *outputs):
        if not isinstance(tensor, Tensor):
            raise Error(f"te.function takes tensors, not a {type(tensor).__name__}")
    params = dict.fromkeys(inputs)
    if len(params) != len(inputs):
        raise Error("an input is listed twice; list each once")
    for tensor in inputs:
        if not isinstance(tensor.op, Placeholder):
            raise Error(f"the input {tensor.name!r} is computed; make it with te.placeholder")
    read = [tensor for op in operations(tuple(outputs)) for tensor in op.inputs]
    for tensor in (*read, *outputs):
        if isinstance(tensor.op, Placeholder) and tensor not in params:
            if not tensor.constant:
                raise Error(f"the placeholder {tensor.name!r} is used; add it to the inputs")
            params[tensor] = None
    return Function(name or outputs[0].name, tuple(params), tuple(outputs))


def _sizes(shape: Sequence[int], name: str) -> tuple[int, ...]:
    if not isinstance(name, str):
        raise Error(f"a name must be a string, not {name!r}")
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise Error(f"the shape of {name!r} must be a tuple of ints, not {shape!r}") from None
    if not all(0 <= size <= MAX_DIMENSION for size in sizes):
        raise Error(f"the sizes of {name!r} must lie between 0 and {MAX_DIMENSION}, not {sizes}")
    return sizes


def _axis_names(body: Callable[..., Any], rank: int, name: str) -> list[str]:
    try:
        bound = inspect.signature(body).bind(*range(rank))
    except (TypeError, ValueError):
        raise Error(f"the body of {name!r} must take {rank} indices, one a dimension") from None
    named = {n: param for param, n in bound.arguments.items() if isinstance(n, int)}
    return [named.get(n, f"i{n}") for n in range(rank)]
