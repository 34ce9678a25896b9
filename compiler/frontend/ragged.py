"""Sequences whose length only a run can tell, each held as one tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import index_if, integer, number
from tunewell.compiler.frontend.onnx_node import OnnxNode
from tunewell.compiler.graph.matching import shape_of, tensor_type
from tunewell.compiler.graph.nodes import Constant, Node, Tuple
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import Shape
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.index import Dim, ceil_div, dim


@dataclass(frozen=True, slots=True, eq=False)
class Ragged(Tuple):
    """The first field has the tensors side by side along `axis`. If that is an axis of their own,
    a second field has the bounds between them, from 0 on. Otherwise they are stacked."""

    axis: int

    @property
    def is_stacked(self) -> bool:
        return len(self.fields) == 1

    @property
    def count(self) -> Dim:
        if self.is_stacked:
            return shape_of(self.fields[0])[self.axis]
        return dim(shape_of(self.fields[1])[0] - 1)


def empty_like(items: Sequence[Node], varies: Callable[[Dim], bool] = lambda size: False) -> Ragged:
    """For such tensors, which differ along one axis at most. A size that `varies` counts so too."""
    kinds = list(map(tensor_type, items))
    if len({(kind.dtype, len(kind.shape)) for kind in kinds}) != 1:
        raise Error("a sequence's tensors differ in rank or type, or it has none; export it again")
    columns = enumerate(zip(*(kind.shape for kind in kinds), strict=True))
    axes = [axis for axis, sizes in columns if len(set(sizes)) > 1 or varies(sizes[0])]
    if len(axes) > 1:
        raise Error(
            "a sequence's tensors may differ along several axes, which is supported only where "
            "its length and positions are fixed; export the model with tensors"
        )
    shape = replaced(kinds[0].shape, axes[0], 0) if axes else (0, *kinds[0].shape)
    data = call("broadcast_to", number(0, kinds[0].dtype), shape=shape)
    return Ragged((data, Constant(np.zeros(1, "int64"))), axes[0]) if axes else Ragged((data,), 0)


def as_ragged(sequence: Tuple, nothing: Ragged | None = None) -> Ragged:
    """In the form of the empty one, `nothing`, if that is given."""
    if not isinstance(sequence, Ragged):
        return extended(nothing or empty_like(sequence.fields), sequence.fields)
    return sequence


def is_like(node: Node, form: Tuple) -> bool:
    if not (isinstance(node, Ragged) and isinstance(form, Ragged)):
        return False
    return (node.axis, node.is_stacked) == (form.axis, form.is_stacked)


def extended(sequence: Ragged, items: Sequence[Node]) -> Ragged:
    (data, *bounds), axis = sequence.fields, sequence.axis
    if sequence.is_stacked:
        items = [call("reshape", x, shape=_with_axis(shape_of(x), axis)) for x in items]
    elif items:
        sizes = (
            call("slice", call("shape_of", x), axis=0, start=axis, stop=axis + 1) for x in items
        )
        ends = call("cumsum", call("concat", *sizes, axis=0), axis=0)
        ends = call("add", ends, call("gather", bounds[0], integer(-1)))
        bounds = [call("concat", bounds[0], ends, axis=0)]
    return Ragged((call("concat", data, *items, axis=axis), *bounds), axis)


def _with_axis(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])


def cut(x: Node, axis: int, sizes: Node) -> Ragged:
    """Sizes that are negative, or that do not add up to the axis, fail the run."""
    bounds = call("cumsum", call("pad", sizes, pads=[(1, 0)]), axis=0)
    whole = call("equal", call("gather", bounds, integer(-1)), integer(shape_of(x)[axis]))
    fits = call(
        "logical_and", whole, call("less_equal", integer(0), call("pad", sizes, pads=[(1, 0)]))
    )
    places = index_if(fits, call("arange", count=shape_of(bounds)[0]))
    return Ragged((x, call("gather", bounds, places)), axis)


def in_parts(x: Node, axis: int, each: int, keeps_axis: bool) -> Ragged:
    """Of one size, but for the last."""
    if each == 1:
        shape = _with_axis(shape_of(x), axis + 1) if keeps_axis else shape_of(x)
        return Ragged((call("reshape", x, shape=shape),), axis)
    size = shape_of(x)[axis]
    bounds = call("multiply", call("arange", count=ceil_div(size, each) + 1), integer(each))
    return Ragged((x, call("minimum", bounds, integer(size))), axis)


def item(op: OnnxNode, sequence: Ragged, position: Node) -> Node:
    (data, *bounds), axis = sequence.fields, sequence.axis
    position = call("reshape", call("cast", position, dtype="int64"), shape=())
    if sequence.is_stacked:
        return call("gather", data, position, axis=axis)
    sides = (call("slice", bounds[0], axis=0, **part) for part in ({"stop": -1}, {"start": 1}))
    ends = (call("reshape", call("gather", side, position), shape=(1,)) for side in sides)
    step, axes = (Constant(np.array([n], "int64")) for n in (1, axis))
    return op.with_shape(
        "dynamic_slice", replaced(shape_of(data), axis, None), data, *ends, step, axes
    )


def joined(sequence: Ragged, axis: int, stacks: bool) -> Node:
    data = sequence.fields[0]
    if not sequence.is_stacked:
        if stacks or axis != sequence.axis:
            raise Error(
                f"its tensors differ along the axis {sequence.axis}, so they can be joined only "
                "along that; export the model with tensors"
            )
        return data
    order = list(replaced(range(len(shape_of(data))), sequence.axis))
    order.insert(axis, sequence.axis)
    data = call("transpose", data, order=order)
    shape = shape_of(data)
    if stacks:
        return data
    return call(
        "reshape", data, shape=(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    )
