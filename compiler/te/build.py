"""Declaring tensors and functions."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy.typing as npt

from tunewell.compiler import dtypes
from tunewell.compiler.errors import Error
from tunewell.compiler.te.reduction import ReduceAxis, Reduction
from tunewell.compiler.te.tensor import Function, Operation, Tensor, operations
from tunewell.compiler.te.value import Value, unify
from tunewell.compiler.tir.expr import Buffer, Expr, Reducer
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, Index, Symbol, Var, dim, index, symbols
from tunewell.compiler.tir.nodes import Block

# A number, the name of a dimension, or arithmetic on other tensors' sizes.
Size: TypeAlias = int | str | Index | Value


def placeholder(
    shape: Sequence[Size], dtype: npt.DTypeLike = "float32", name: str = "input"
) -> Tensor:
    """An input, which `Program.run` takes under this name."""
    return Tensor(name, checked_shape(shape, name), dtypes.canonical(dtype))


def constant(array: npt.ArrayLike, name: str = "weight") -> Tensor:
    """A weight, copied into the program. A schedule may store it in any layout."""
    data = dtypes.weight(array)
    return Tensor(name, checked_shape(data.shape, name), data.dtype.name, constant=True, data=data)


def reduce_axis(extent: Size, name: str = "k") -> ReduceAxis:
    """An axis over `range(extent)`, for a reduction."""
    return ReduceAxis(Var(name, *checked_shape([extent], name)))


def compute(shape: Sequence[Size], body: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at `i, j, ...` is `body(i, j, ...)`.

    A body that gives a tuple, or a tuple reduction, makes a tuple of tensors, which are named
    `name_0`, `name_1` and so on.
    """
    axes = axes_for(shape, body, name)
    result = body(*(Value(index(axis)) for axis in axes))
    many = isinstance(result, tuple | list)
    if isinstance(result, Reduction):
        block = compute_block(name, axes, result.axes, result.values, result.reducer)
    else:
        values = tuple(unify(part)[0] for part in (result if many else [result]))
        block = compute_block(name, axes, (), values, None, numbered=many)
    outputs = Operation("compute", (block,), block.writes).outputs()
    return outputs if many or len(outputs) > 1 else outputs[0]


def copy(tensor: Tensor, name: str) -> Tensor:
    copied: Tensor = compute(tensor.shape, lambda *element: tensor[element], name)
    return copied


def axes_for(shape: Sequence[Size], body: Callable[..., Any], name: str) -> tuple[Var, ...]:
    sizes = checked_shape(shape, name)
    return tuple(map(Var, _axis_names(body, len(sizes), name), sizes))


def compute_block(
    name: str,
    axes: tuple[Var, ...],
    reduce_axes: tuple[Var, ...],
    values: tuple[Expr, ...],
    reducer: Reducer | None,
    numbered: bool = False,
) -> Block:
    shape = tuple(axis.extent for axis in axes)
    writes = tuple(
        Buffer(f"{name}_{n}" if numbered or len(values) > 1 else name, shape, value.dtype)
        for n, value in enumerate(values)
    )
    return Block(name, axes, reduce_axes, writes, values, reducer)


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
        if not tensor.is_placeholder:
            raise Error(f"the input {tensor.name!r} is computed; make it with te.placeholder")
    read = [tensor for op in operations(tuple(outputs)) for tensor in op.inputs]
    for tensor in (*read, *outputs):
        if tensor.is_placeholder and tensor not in params:
            if not tensor.constant:
                raise Error(f"the placeholder {tensor.name!r} is used; add it to the inputs")
            params[tensor] = None
    sizes = symbols(size for tensor in params for size in tensor.shape)
    return Function(name or outputs[0].name, tuple(params), tuple(outputs), tuple(sizes))


def checked_shape(shape: Sequence[Size], name: str) -> tuple[Dim, ...]:
    if not isinstance(name, str):
        raise Error(f"a name must be a string, not {name!r}")
    try:
        sizes = tuple(map(_size, None if isinstance(shape, str) else shape))  # type: ignore[arg-type]
    except TypeError:
        raise Error(
            f"the shape of {name!r} must be a tuple of ints and names of dimensions, not {shape!r}"
        ) from None
    if not all(0 <= size <= MAX_DIMENSION for size in sizes if isinstance(size, int)):
        raise Error(f"the sizes of {name!r} must lie between 0 and {MAX_DIMENSION}, not {sizes}")
    return sizes


def _size(given: Size) -> Dim:
    size = given.node if isinstance(given, Value) else given
    if isinstance(size, str):
        return index(Symbol(size))
    if isinstance(size, Index) and not any(isinstance(leaf, Var) for leaf in size.leaves):
        return dim(size)
    return operator.index(size)  # type: ignore[arg-type]


def _axis_names(body: Callable[..., Any], rank: int, name: str) -> list[str]:
    try:
        bound = inspect.signature(body).bind(*range(rank))
    except (TypeError, ValueError):
        raise Error(f"the body of {name!r} must take {rank} indices, one a dimension") from None
    named = {n: param for param, n in bound.arguments.items() if isinstance(n, int)}
    return [named.get(n, f"i{n}") for n in range(rank)]
