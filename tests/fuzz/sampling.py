"""Steps for operators that resample an image, select boxes, or transform a signal."""

import numpy as np

from tests.fuzz.draft import FLOATS
from tests.fuzz.layers import image, window
from tests.fuzz.operators import code, step


def _small(d, dtype="float32"):
    """The reference takes one element at a time."""
    return d.leaf([d.one(1, 2), d.size(4) or 1, 1 + d.size(6), 2 + d.size(6)], dtype)


def _uniform(d, shape, low, high):
    return d.leaf(shape, "float32", make=lambda own: d.noise.uniform(low, high, own))


@step("Resize Upsample")
def _resize(d, name):
    x = image(d, name, [3, 4, 4])
    if x.dtype not in FLOATS or max(np.prod(shape) for shape in x.shapes) > 300:
        x = _small(d)
    # With these scales, float32 finds each position exactly, so that no tie is in doubt.
    if d.opset < 11:
        d.op(name, x, scales=np.array([1, 1, *(d.one(1, 2, 4) for _ in x.shape[2:])], "f"))
        return
    scales = [1, 1, *(d.one(0.5, 1, 2, 2, 4) if min(s.each) > 1 else 2 for s in x.shape[2:])]
    mode, ways = d.one("nearest", "linear", "cubic"), ["asymmetric", "pytorch_half_pixel"]
    target = {"scales": np.array(scales, "f")}
    if mode != "nearest":
        ways += ["align_corners"] + ["half_pixel_symmetric"] * (d.opset >= 19)
        if d.chance(0.5):
            sizes = [*x.shape[:2], *(d.size(9) or 1 for _ in x.shape[2:])]
            target = {"scales": np.zeros(0, "f") if d.opset < 13 else None}
            target["sizes"] = d.shape_tensor(sizes)
    d.op(
        name,
        x,
        np.zeros(0, "f") if d.opset < 13 else None,
        **target,
        mode=mode,
        coordinate_transformation_mode=d.maybe(*ways),
        nearest_mode=d.maybe("floor", "ceil", "round_prefer_ceil"),
        exclude_outside=d.maybe(1) if mode == "cubic" else None,
        antialias=d.maybe(0, 1) if mode != "nearest" else None,
    )


@step("GridSample")
def _grid_sample(d, name):
    x = _small(d)
    d.GridSample(
        x,
        _uniform(d, [x.shape[0], d.size(3), d.size(5), 2], -1.3, 1.3),
        mode=d.maybe("nearest", "cubic" if d.opset >= 20 else "bicubic"),
        align_corners=d.maybe(1),
        padding_mode=d.maybe("border", "reflection"),
    )


@step("AffineGrid")
def _affine_grid(d, name):
    rank, batch = d.one(2, 3), d.one(1, 2)
    size = np.array([batch, 1, *(2 + d.size(5) for _ in range(rank))])
    d.AffineGrid(d.leaf([batch, rank, rank + 1], "float32"), size, align_corners=d.maybe(1))


@step("RoiAlign")
def _roi_align(d, name):
    x, count = _small(d), d.dimension(4)
    d.RoiAlign(
        x,
        d.leaf([count, 4], "float32", make=lambda s: np.sort(d.noise.uniform(-1, 9, s))),
        d.leaf([count], "int64", make=lambda s: d.noise.integers(0, x.shape[0], s)),
        output_height=d.one(1, 2, 3),
        output_width=d.one(1, 2),
        sampling_ratio=d.maybe(1, 2),
        spatial_scale=d.maybe(0.5),
        coordinate_transformation_mode="half_pixel" if d.chance(0.5) else "output_half_pixel",
    )


@step("DeformConv")
def _deform_conv(d, name):
    x, pad, count = _small(d), d.one(0, 1), d.one(1, 2)
    batch, channels, *space = x.shape
    sizes = [size + 2 * pad - 1 for size in space]
    d.DeformConv(
        x,
        d.weight([count, channels, 2, 2], "float32"),
        _uniform(d, [batch, 8, *sizes], -2, 2),
        d.maybe(d.weight([count], "float32")),
        d.maybe(_uniform(d, [batch, 4, *sizes], 0, 1)),
        pads=[pad] * 4,
    )


@step("Col2Im")
def _col_to_image(d, name):
    x = _small(d)
    attrs = window(d, x)
    kernel, _ = attrs.pop("kernel_shape"), attrs.pop("auto_pad", None)
    places = d.MaxPool(x, kernel_shape=kernel, **attrs).shape[2:]
    columns = d.leaf([x.shape[0], x.shape[1] * np.prod(kernel), np.prod(places)], "float32")
    d.Col2Im(columns, np.array(x.shape[2:]), np.array(kernel), **attrs)


@step("MaxUnpool")
def _unpool(d, name):
    x = _small(d)
    count = 4 * np.prod(x.shape)
    places = d.leaf(x.shape, "int64", make=lambda s: d.noise.choice(count, s, replace=False))
    d.MaxUnpool(x, places, kernel_shape=[2, 2], strides=[2, 2])


@step("NonMaxSuppression")
def _suppress(d, name):
    """With whole corners and distinct scores, no decision depends on rounding."""
    batch, count = d.one(1, 2), d.dimension(17)

    def corners(shape):
        return np.cumsum(d.noise.integers(1, 5, (*shape[:2], 2, 2)), 2).reshape(shape)

    def scores(shape):
        return d.noise.permutation(np.prod(shape)).reshape(shape)

    d.NonMaxSuppression(
        d.leaf([batch, count, 4], "float32", make=corners),
        d.leaf([batch, d.one(1, 3), count], "float32", make=scores),
        d.given([d.size(9)]),
        d.given([d.one(0.1234, 0.4321)], "float32"),
        d.maybe(d.given([2.5], "float32")),
        center_point_box=d.maybe(1),
    )


@step("DFT")
def _dft(d, name):
    x = d.leaf([d.dimension(3), d.size(17) or 1, d.size(9) or 1, d.one(1, 2)], "float32")
    inverse, length = d.one(0, 1), d.maybe(np.array(d.size(17) or 1))
    one_side = d.maybe(1) if x.shape[-1] == 1 and not inverse else None
    d.DFT(x, length, axis=d.one(1, 2), inverse=inverse, onesided=one_side)


@step("STFT")
def _stft(d, name):
    length = d.size(17) or 1
    x = d.leaf([d.one(1, 2), length + d.size(33), 1], "float32")
    taper = d.maybe(d.weight([length], "float32"))
    d.STFT(x, np.array(d.one(1, 3, 8)), taper, np.array(length), onesided=d.one(0, 1))


@step("BlackmanWindow HammingWindow HannWindow")
def _taper(d, name):
    dtype = d.maybe(code("float64"))
    d.op(name, np.array(2 + d.size()), periodic=d.maybe(0), output_datatype=dtype)


@step("Det")
def _determinant(d, name):
    side = d.one(1, 2, 3, 4)
    d.Det(d.leaf([*d.sizes(d.one(0, 1), 20), side, side], "float32"))
