"""Small pieces of graph that converters share."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, dim, symbols

# No axis has this index, so a gather at it fails the run.
OUT_OF_RANGE = 2**62


def constant(value: npt.ArrayLike, dtype: str) -> Node:
    try:
        return Constant(np.array(value, dtype))
    except (OverflowError, ValueError):
        raise Error(f"{dtype} cannot hold {value!r}; export the model with floats") from None


def integer(size: Dim) -> Node:
    """A number or a size, as an int64 scalar."""
    if isinstance(size := dim(size), int):
        return Constant(np.array(size, "int64"))
    return call("sizes", values=(size,), shape=())


def number(value: float | Dim, dtype: str) -> Node:
    """A number or a size, as a scalar of any type."""
    if isinstance(value, int | float):
        return constant(value, dtype)
    return call("cast", integer(value), dtype=dtype)


def with_number(operator: str, x: Node, value: float | Dim) -> Node:
    """Arithmetic between a tensor and a number or a size."""
    return call(operator, x, number(value, tensor_type(x).dtype))


def spread(vector: Node, axis: int, rank: int) -> Node:
    """A vector, shaped to broadcast along one axis."""
    return call("reshape", vector, shape=(*[1] * axis, *shape_of(vector), *[1] * (rank - axis - 1)))


def positions(shape: Shape, axis: int) -> Node:
    """Each element's index along one axis, shaped to broadcast."""
    return spread(call("arange", count=shape[axis]), axis, len(shape))


def expected(x: Node, shape: Sequence[Dim]) -> Node:
    """`x`, checked to have this shape."""
    return x if shape_of(x) == tuple(shape) else call("expect_shape", x, shape=shape)


def shaped(x: Node, name: str, *shape: Dim) -> Node:
    """An input, checked to have this shape."""
    with naming(f"its input {name} must have the shape [{', '.join(map(str, shape))}]"):
        return expected(x, shape)


def refused_below(x: Node, size: Dim, bound: Dim, reason: str) -> Node:
    """`x`, if a size reaches a bound. Otherwise the compile fails or, failing that, the run."""
    if Facts().holds(size - bound):
        return x
    return call("expect_sizes", x, sizes=[size], least=[bound], reason=reason)


def shaped_like(value: Node, x: Node) -> Node:
    """`value`, broadcast to the shape of `x`. Where a run finds that shape, it must make `x`."""
    if any(symbol.token for symbol in symbols(shape_of(x))):
        return call("dynamic_expand", value, call("shape_of", x), shape=shape_of(x), found=())
    return call("broadcast_to", value, shape=shape_of(x))


def picked(x: Node, axis: int, position: int) -> Node:
    """One slice of `x`, without the axis."""
    return call("gather", x, integer(position), axis=axis)


def index_if(fits: Node, index: Node) -> Node:
    """Where it does not fit, an index that fails the run."""
    return call("where", fits, index, integer(OUT_OF_RANGE))


def table_rows(table: Node, numbers: Node) -> Node:
    """A gather in which a negative number fails the run, as one that is too large does."""
    numbers = call("cast", numbers, dtype="int64")
    is_negative = call("less", numbers, integer(0))
    return call("gather", table, call("where", is_negative, integer(OUT_OF_RANGE), numbers))


def per_channel(vector: Node, data: Node) -> Node:
    """A vector, shaped to broadcast along axis 1 of the data."""
    shape, own = shape_of(data), shape_of(vector)
    fixed = {size for size in (*own, *shape[1:2]) if isinstance(size, int)}
    if len(shape) < 2 or len(own) != 1 or len(fixed) > 1:
        raise Error(f"{vector.type} does not hold one value for each channel of {data.type}")
    return call("reshape", vector, shape=shape[1:2] + (1,) * (len(shape) - 2))


def biased(result: Node, bias: Node | None) -> Node:
    return result if bias is None else call("add", result, per_channel(bias, result))


def channels_last(x: Node) -> Node:
    if (rank := len(shape_of(x))) < 2:
        raise Error("its data needs a batch and channels")
    return call("transpose", x, order=(0, *range(2, rank), 1))


def channels_first(x: Node) -> Node:
    rank = len(shape_of(x))
    return call("transpose", x, order=(0, rank - 1, *range(1, rank - 1)))


def transposed(x: Node) -> Node:
    """With the last two axes swapped. A vector stays as it is."""
    axes = range(len(shape_of(x)))
    return call("transpose", x, order=(*axes[:-2], *axes[:-3:-1]))
