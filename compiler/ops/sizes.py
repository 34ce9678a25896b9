"""Operators that turn dimensions into data, and the one that ties two dimensions together."""

from collections.abc import Sequence
from math import prod
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import Shape, check_shape, same_size
from tunewell.compiler.ops.indexing import chosen
from tunewell.compiler.te import Tensor, Value
from tunewell.compiler.te.build import copy
from tunewell.compiler.tir.index import Dim, Index, flatten, index


def listed(values: Sequence[Value | Dim], shape: Shape, name: str) -> Any:
    """A small int64 tensor with these elements, in row-major order."""
    numbers = [(v if isinstance(v, Value) else Value(index(v))).astype("int64") for v in values]

    def body(*element: Value) -> Value:
        positions = [at.node for at in element if isinstance(at.node, Index)]
        return chosen(Value(flatten(positions, shape)), numbers or [te.const(0, "int64")])

    return te.compute(shape, body, name)


def _sizes_type(*, values: tuple[Dim, ...], shape: Shape) -> TensorType:
    check_shape(shape, 0)
    if not isinstance(values, tuple) or len(values) != prod(shape):
        raise Error(f"it needs a value for each element of {list(shape)}")
    return TensorType(shape, "int64")


declare(
    "sizes",
    Kind.INJECTIVE,
    _sizes_type,
    lambda result, values, shape: listed(values, shape, "sizes"),
)
declare(
    "shape_of",
    Kind.OPAQUE,
    lambda x: TensorType((len(x.shape),), "int64"),
    lambda result, x: listed(x.shape, result, "shape"),
)


def _arange_type(*, count: Dim) -> TensorType:
    check_shape((count,), 0)
    return TensorType((count,), "int64")


declare(
    "arange",
    Kind.INJECTIVE,
    _arange_type,
    lambda result, count: te.compute(result, lambda i: i, "arange"),
)


def _expect_type(x: TensorType, *, shape: Shape) -> TensorType:
    check_shape(shape, 0)
    if len(shape) != len(x.shape):
        raise Error(f"it must have {len(shape)} dimensions")
    for size, wanted in zip(x.shape, shape, strict=True):
        same_size(size, wanted)
    return TensorType(shape, x.dtype)


def _expect(_: Shape, x: Tensor, **attrs: Any) -> Tensor:
    return copy(x, "expect")


# Its shape is the argument's under other names, which is checked at run time.
declare("expect_shape", Kind.OPAQUE, _expect_type, _expect, view=True)


def _bounded_type(x: TensorType, *, sizes: Shape, least: Shape, reason: str = "") -> TensorType:
    if len(sizes) != len(least):
        raise Error("it needs a least value for each size")
    complaint = reason.replace("{", "{{").replace("}", "}}") or (
        "a Reshape's size, which follows from shapes, is {} but must be at least {}, since ONNX "
        "gives 0 and -1 another meaning there"
    )
    for size, bound in zip(sizes, least, strict=True):
        require("at least", size, bound, complaint)
    return x


# The argument itself, in a run where these sizes are large enough. Any other fails for `reason`.
declare("expect_sizes", Kind.OPAQUE, _bounded_type, _expect, view=True)
