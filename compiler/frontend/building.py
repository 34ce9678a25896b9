"""Small pieces of graph that converters share."""

from collections.abc import Sequence

import numpy as np

from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.graph.passes.matching import shape_of
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.tir.index import Dim, dim

# No axis has this index, so a gather at it fails the run.
OUT_OF_RANGE = 2**62


def integer(size: Dim) -> Node:
    """A number or a size, as an int64 scalar."""
    if isinstance(size := dim(size), int):
        return Constant(np.array(size, "int64"))
    return call("sizes", values=(size,), shape=())


def spread(vector: Node, axis: int, rank: int) -> Node:
    """A vector, shaped to broadcast along one axis."""
    return call("reshape", vector, shape=(*[1] * axis, *shape_of(vector), *[1] * (rank - axis - 1)))


def positions(shape: Shape, axis: int) -> Node:
    """Each element's index along one axis, shaped to broadcast."""
    return spread(call("arange", count=shape[axis]), axis, len(shape))


def expected(x: Node, shape: Sequence[Dim]) -> Node:
    """`x`, checked to have this shape."""
    return x if shape_of(x) == tuple(shape) else call("expect_shape", x, shape=shape)


def picked(x: Node, axis: int, position: int) -> Node:
    """One slice of `x`, without the axis."""
    return call("gather", x, integer(position), axis=axis)


def table_rows(table: Node, numbers: Node) -> Node:
    """A gather in which a negative number fails the run, as one that is too large does."""
    numbers = call("cast", numbers, dtype="int64")
    is_negative = call("less", numbers, integer(0))
    return call("gather", table, call("where", is_negative, integer(OUT_OF_RANGE), numbers))
