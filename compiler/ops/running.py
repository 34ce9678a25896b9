"""Running sums and products."""

import operator
from functools import partial
from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import summed_as
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import NUMBERS, Shape, check_axes, common_dtype
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.te import Tensor, Value


def _running_type(
    x: TensorType, *, axis: int, exclusive: bool = False, reverse: bool = False
) -> TensorType:
    check_axes((axis,), x)
    return TensorType(x.shape, common_dtype([x], NUMBERS))


def _running(name: str, result: Shape, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Any:
    size, rest = result[axis], replaced(result, axis)
    combine, start = (operator.add, 0) if name == "cumsum" else (operator.mul, 1)

    dtype = summed_as(x.dtype, size) if name == "cumsum" else x.dtype

    def step(t: Value, sums: Tensor) -> Any:
        at = size - t if reverse else t - 1

        def following(*i: Value) -> Any:
            return combine(sums[t - 1, *i], x[*i[:axis], at, *i[axis:]].astype(dtype))

        return te.compute(rest, following, combine.__name__)

    def body(*i: Value) -> Any:
        before = size - 1 - i[axis] if reverse else i[axis]
        return sums[before + int(not exclusive), *replaced(i, axis)].astype(x.dtype)

    nothing = te.compute((1, *rest), lambda *i: te.const(start, dtype), "nothing")
    sums = te.scan(size + 1, nothing, step, "sums")
    return te.compute(result, body, name)


for _name in ("cumsum", "cumprod"):
    declare(_name, Kind.OPAQUE, _running_type, partial(_running, _name))
