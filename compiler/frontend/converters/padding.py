"""Operators that add or remove a border."""

from collections.abc import Sequence

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer
from tunewell.compiler.frontend.onnx_node import OnnxNode, all_known, converts, distinct
from tunewell.compiler.graph.matching import shape_of
from tunewell.compiler.graph.nodes import Constant, Node
from tunewell.compiler.ops import call
from tunewell.compiler.ops.checks import least, most
from tunewell.compiler.ops.indexing import replaced
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim


def _padded(x: Node, axes: Sequence[int], amounts: Sequence[Dim], mode: str, value: float) -> Node:
    sides = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=True))
    original = shape_of(x)

    def grown(x: Node) -> Node:
        pads = [[most(n, 0) for n in sides.get(axis, (0, 0))] for axis in range(len(original))]
        return call("pad", x, pads=pads, mode=mode, value=value)

    def cropped(x: Node) -> Node:
        for axis, (before, after) in sides.items():
            start, stop = most(-before, 0), shape_of(x)[axis] + least(after, 0)
            if Facts().holds(start - stop - 1):
                raise Error(f"the pads {amounts} remove more than {list(original)} holds")
            end = None if stop == shape_of(x)[axis] else most(stop, 0)
            x = call("slice", x, axis=axis, start=start, stop=end)
            x = call("expect_shape", x, shape=replaced(shape_of(x), axis, stop - start))
        return x

    # A negative pad may eat into a constant border, while the other modes repeat what is left.
    return cropped(grown(x)) if mode == "constant" else grown(cropped(x))


def _padded_at_run_time(
    op: OnnxNode, axes: Sequence[int], pads: Node, mode: str, value: Node
) -> Node:
    known = [None if axis in axes else size for axis, size in enumerate(op.shape)]
    return op.with_shape("dynamic_pad", known, op[0], pads, value, axes=axes, mode=mode)


def _axes(op: OnnxNode, given: list[int] | None) -> list[int]:
    return list(range(len(op.shape))) if given is None else distinct(given, len(op.shape))


@converts("Pad")
def _pad(op: OnnxNode) -> Node:
    axes, entries = _axes(op, op.ints(3, "axes")), op.required_sizes(1, "pads")
    if len(entries) != 2 * len(axes):
        raise Error(f"it needs {2 * len(axes)} pads, not {len(entries)}")
    mode, stated = op.attr("mode"), op.like(op.attr("value", 0))
    value = call("reshape", (mode == "constant" and op.optional(2)) or stated, shape=())
    if (amounts := all_known(entries)) is None:
        return _padded_at_run_time(op, axes, op.vector(1), mode, value)
    if (known := op.knowledge.value(value)) is not None:
        return _padded(op[0], axes, amounts, mode, known.item())
    trues = call("broadcast_to", Constant(np.array(True)), shape=op.shape)
    inside, x = (_padded(each, axes, amounts, mode, 0) for each in (trues, op[0]))
    return call("where", inside, x, value)


@converts("CenterCropPad")
def _center_crop_pad(op: OnnxNode) -> Node:
    """The odd element that is added or removed is the last."""
    axes, entries = _axes(op, op.attr("axes")), op.required_sizes(1, "shape")
    if len(entries) != len(axes):
        raise Error(f"its shape needs {len(axes)} sizes, not {len(entries)}")
    own = [op.shape[axis] for axis in axes]
    if (sizes := all_known(entries)) is None:
        extra = call("subtract", op.vector(1), call("sizes", values=own, shape=(len(own),)))
        half = call("divide", extra, integer(2))
        pads = call("concat", half, call("subtract", extra, half), axis=0)
        return _padded_at_run_time(op, axes, pads, "constant", op.like(0))
    extras = [size - has for size, has in zip(sizes, own, strict=True)]
    before = [most(n, 0) // 2 - most(-n, 0) // 2 for n in extras]
    after = [n - first for n, first in zip(extras, before, strict=True)]
    return _padded(op[0], axes, before + after, "constant", 0)
