"""Pooling over boxes that come from data.

Images are [n, height, width, c]. A box is a left, a top, a right and a bottom, and is cut into
`bins`. `images` says which image each lies on; one that is out of range ends the run.
"""

from typing import Any

from tunewell.compiler import te
from tunewell.compiler.dtypes import FLOATS, summed_as
from tunewell.compiler.errors import Error
from tunewell.compiler.graph.registry import Kind, declare
from tunewell.compiler.graph.requirements import require
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import (
    Ints,
    Shape,
    check_choice,
    check_ints,
    common_dtype,
    same_size,
)
from tunewell.compiler.ops.gather import check_indices
from tunewell.compiler.te import Tensor

_MAX_SAMPLES = 2**24  # Along one side of a bin. Past it, a float32 cannot tell them apart.


def _pool_type(x: TensorType, boxes: TensorType, images: TensorType, *, bins: Ints) -> TensorType:
    check_indices(images)
    check_ints("bins", bins, 2, 1)
    if [len(each.shape) for each in (x, boxes, images)] != [4, 2, 1]:
        raise Error("it takes 2-D images, a matrix of boxes and a vector of their images' numbers")
    same_size(boxes.shape[1], 4)
    for size in x.shape[1:3]:
        require("at least", size, 1, "an empty image has no regions")
    count = same_size(boxes.shape[0], images.shape[0])
    return TensorType((count, *bins, x.shape[3]), common_dtype([x, boxes], FLOATS))


@te.hybrid
def _maxima(x: Any, boxes: Any, images: Any, rows: int, columns: int) -> Any:
    _, height, width, channels = x.shape
    result = te.zeros((boxes.shape[0], rows, columns, channels), x.dtype)
    for n in range(boxes.shape[0]):
        for i in range(rows):
            for j in range(columns):
                left, top = boxes[n, 0], boxes[n, 1]
                wide = max(boxes[n, 2] - left + 1, 1) / columns
                tall = max(boxes[n, 3] - top + 1, 1) / rows
                y0 = max((top + te.floor(tall * i)).astype("int64"), 0)
                y1 = min((top + te.ceil(tall * (i + 1))).astype("int64"), height)
                x0 = max((left + te.floor(wide * j)).astype("int64"), 0)
                x1 = min((left + te.ceil(wide * (j + 1))).astype("int64"), width)
                image = images[n]
                if y0 < y1 and x0 < x1:
                    for c in range(channels):
                        result[n, i, j, c] = x[image, y0, x0, c]
                    for row in range(y0, y1):
                        for column in range(x0, x1):
                            for k in range(channels):
                                value = x[image, row, column, k]
                                result[n, i, j, k] = max(result[n, i, j, k], value)
    return result


def _pool(result: Shape, x: Tensor, boxes: Tensor, images: Tensor, bins: Ints) -> Any:
    return _maxima(x, boxes, images, *bins, name="maxima")


# The boxes' corners are whole pixels, and lie inside them. A bin without a pixel gives 0.
declare("roi_max_pool", Kind.OPAQUE, _pool_type, _pool)


def _align_type(
    x: TensorType,
    boxes: TensorType,
    images: TensorType,
    *,
    bins: Ints,
    mode: str = "avg",
    samples: int = 0,
    smallest: float = 0.0,
) -> TensorType:
    """A bin has `samples` along each side, or one a pixel. No box counts as below `smallest`."""
    check_choice("mode", mode, ("avg", "max"))
    check_ints("samples", (samples,), 1, 0)
    return _pool_type(x, boxes, images, bins=bins)


def _sides(boxes: Tensor, axis: int, size: Any, bins: int, samples: int, smallest: float) -> Any:
    """Along one axis of each bin: where its samples start, their step and their count.

    Then come the ends of a range that holds all those near the image, so that no box is slow.
    """

    def body(n: te.Value, at: te.Value) -> Any:
        extent = boxes[n, axis + 2] - boxes[n, axis]
        extent = (te.maximum(extent, smallest) if smallest else extent) / bins
        count = te.const(samples, extent.dtype) if samples else te.maximum(te.ceil(extent), 0)
        count = te.minimum(count, _MAX_SAMPLES)
        start, step = boxes[n, axis] + extent * at, extent / count
        ends = (-start - 2) / step - 1, (-start + size + 1) / step + 1
        first = te.select(step > 0, te.minimum(te.maximum(ends[0], 0), count), 0)
        stop = te.select(step > 0, te.minimum(te.maximum(ends[1], 0), count), count)
        return start, step, count, first.astype("int64"), stop.astype("int64")

    return te.compute((boxes.shape[0], bins), body, "sides")


@te.hybrid
def _aligned(x: Any, images: Any, down: Any, across: Any, mode: str, dtype: str) -> Any:
    _, height, width, channels = x.shape
    top, tall, rows, y_first, y_stop = down
    left, wide, columns, x_first, x_stop = across
    result = te.zeros((top.shape[0], top.shape[1], left.shape[1], channels), dtype)
    for n in range(top.shape[0]):
        for i in range(top.shape[1]):
            for j in range(left.shape[1]):
                image, count = images[n], rows[n, i] * columns[n, j]
                seen = te.const(0, x.dtype)
                if mode == "avg":
                    share = 1 / count.astype(dtype)
                for p in range(y_first[n, i], y_stop[n, i]):
                    for q in range(x_first[n, j], x_stop[n, j]):
                        v = top[n, i] + (p.astype(x.dtype) + 0.5) * tall[n, i]  # type: ignore[attr-defined]
                        u = left[n, j] + (q.astype(x.dtype) + 0.5) * wide[n, j]  # type: ignore[attr-defined]
                        if v >= -1 and v <= height and u >= -1 and u <= width:
                            v = te.minimum(te.maximum(v, 0), height - 1)
                            u = te.minimum(te.maximum(u, 0), width - 1)
                            y0, x0 = v.astype("int64"), u.astype("int64")
                            y1, x1 = min(y0 + 1, height - 1), min(x0 + 1, width - 1)
                            v, u = v - te.floor(v), u - te.floor(u)
                            for k in range(channels):
                                a = x[image, y0, x0, k] * ((1 - v) * (1 - u))
                                b = x[image, y0, x1, k] * ((1 - v) * u)
                                c = x[image, y1, x0, k] * (v * (1 - u))
                                d = x[image, y1, x1, k] * (v * u)
                                if mode == "avg":
                                    result[n, i, j, k] += (a + b + c + d).astype(dtype) * share
                                else:
                                    a = max(max(a, b), max(c, d))
                                    b = result[n, i, j, k]
                                    result[n, i, j, k] = max(a, b) if seen > 0 else a
                            seen += 1
                if mode == "max" and seen < count:  # The others are zeros.
                    for m in range(channels):
                        result[n, i, j, m] = max(result[n, i, j, m], 0)
    return result


def _neighbours(sides: Any, size: Any, samples: int) -> Any:
    """Along one axis: the pixels around each sample, and how far along it is, or -1 far out."""
    start, step = sides[:2]

    def body(n: te.Value, at: te.Value, nth: te.Value) -> Any:
        place = start[n, at] + (nth.astype(start.dtype) + 0.5) * step[n, at]
        inside = te.minimum(te.maximum(place, 0), size - 1)
        low, past = inside.astype("int64"), inside - te.floor(inside)
        near = (place >= -1) & (place <= size)
        return low, te.minimum(low + 1, size - 1), te.select(near, past, -1)

    return te.compute((*start.shape, samples), body, "near")


def _mean(result: Shape, x: Tensor, images: Tensor, down: Any, across: Any, samples: int) -> Any:
    """With as many samples in every bin, no loop depends on data, and this is vector code."""
    above, below, lower = _neighbours(down, x.shape[1], samples)
    left, right, further = _neighbours(across, x.shape[2], samples)
    p, q = te.reduce_axis(samples, "p"), te.reduce_axis(samples, "q")

    def body(n: te.Value, i: te.Value, j: te.Value, c: te.Value) -> Any:
        v, u = lower[n, i, p], further[n, j, q]
        top, bottom = (
            x[images[n], row[n, i, p], left[n, j, q], c] * (1 - u)
            + x[images[n], row[n, i, p], right[n, j, q], c] * u
            for row in (above, below)
        )
        value = (top * (1 - v) + bottom * v) * (1 / samples**2)
        return te.sum(te.select((v >= 0) & (u >= 0), value, 0), [p, q])

    return te.compute(result, body, "aligned")


def _align(
    result: Shape, x: Tensor, boxes: Tensor, images: Tensor, bins: Ints, mode: str, **attrs: Any
) -> Any:
    down = _sides(boxes, 1, x.shape[1], bins[0], **attrs)
    across = _sides(boxes, 0, x.shape[2], bins[1], **attrs)
    if mode == "avg" and attrs["samples"]:
        return _mean(result, x, images, down, across, attrs["samples"])
    if mode == "max":
        return _aligned(x, images, down, across, mode, x.dtype, name="aligned")
    means = _aligned(x, images, down, across, mode, summed_as(x.dtype, None), name="aligned")
    return te.compute(result, lambda *i: means[i].astype(x.dtype), "rounded")


declare("roi_align", Kind.OPAQUE, _align_type, _align)
