"""Externs: opaque calls on whole tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy.typing as npt

from tunewell.compiler import dtypes
from tunewell.compiler.errors import Error
from tunewell.compiler.te.build import Size, checked_shape
from tunewell.compiler.te.tensor import Operation, Tensor
from tunewell.compiler.tir import routine as rt
from tunewell.compiler.tir.expr import Buffer
from tunewell.compiler.tir.externs import check_extern
from tunewell.compiler.tir.nodes import Block


def extern(
    function: str | Callable[..., object],
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[Sequence[Size], npt.DTypeLike]],
    name: str = "",
) -> Any:
    """The tensors that a call fills, given the shape and the element type of each.

    `function` is the name of a built-in one, or is called with NumPy arrays: the inputs, and then
    the outputs to fill. Several outputs make a tuple, named `name_0`, `name_1` and so on.
    """
    if not (isinstance(function, str) or callable(function)):
        raise Error(f"an extern calls a function, or names a built-in one; not {function!r}")
    name = name or (function if isinstance(function, str) else getattr(function, "__name__", ""))
    if not (isinstance(inputs, Sequence) and all(isinstance(each, Tensor) for each in inputs)):
        raise Error(f"the inputs of {name!r} must be a list of tensors")
    if not (
        isinstance(outputs, Sequence)
        and outputs
        and all(isinstance(each, tuple | list) and len(each) == 2 for each in outputs)
    ):
        raise Error(f"the outputs of {name!r} must be a list of pairs of a shape and a type")
    results = tuple(
        Buffer(
            f"{name}_{n}" if len(outputs) > 1 else name,
            checked_shape(shape, name),
            dtypes.canonical(dtype),
        )
        for n, (shape, dtype) in enumerate(outputs)
    )
    if isinstance(function, str):
        call = rt.Extern(function, tuple(inputs), results)
    else:
        call = rt.Extern(name, tuple(inputs), results, function)
    check_extern(call)
    made = Operation("extern", (Block(name, (), (), results, (), routine=(call,)),), results)
    return made.outputs() if len(results) > 1 else made.outputs()[0]
