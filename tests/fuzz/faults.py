"""Where the two oracles depart from the specification, and how."""

import math
from itertools import product

import numpy as np

from tests.fuzz.case import Unfit
from tunewell.compiler.target.host import host_target

OPEN_ENDS = 2**31 - 1, 2**63 - 1

# Where ONNX Runtime departs from the spec: operators, the arguments that show it, and how.
RUNTIME_FAULTS = (
    ("PRelu", lambda x, slope: not np.isfinite(slope).all(), "it multiplies x >= 0 too"),
    (
        "Clip",
        lambda *args: any(np.isinf(x).any() for x in args),
        "unlike its function, it has default bounds",
    ),
    (
        "GlobalMaxPool MaxPool ReduceMax ReduceMin ScatterElements ScatterND",
        lambda *args: not all(np.isfinite(x).all() for x in args),
        "its extremes drop NaN, and start from a finite number",
    ),
    ("MeanVarianceNormalization", lambda x: True, "it divides by the deviation with no epsilon"),
    (
        "GroupNormalization InstanceNormalization LayerNormalization",
        lambda x, *_: (abs(x) > 1).any(),
        "its mean and variance lose a row's deviations if the mean is large",
    ),
    (
        "CumSum GlobalAveragePool MatMul ReduceL1 ReduceMean ReduceSum ReduceSumSquare Softmax",
        lambda x, *_: x.size > 500,
        "its long sums drift",
    ),
    (
        "ConvInteger MatMulInteger QLinearConv QLinearMatMul",
        lambda *args: not host_target().has_dot("uint8", "int8"),
        "without VNNI, its sums of two products saturate at 16 bits",
    ),
    ("Einsum", lambda x, *_: x.dtype.kind == "i", "it sums integers as floats"),
)


def _softmax(name, opset, x, axis=None):
    """It gives every opset the meaning of 13, and takes the logarithm of an underflow."""
    axis = (1 if opset < 13 else -1) if axis is None else axis
    rows = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])) if opset < 13 else x
    axis = -1 if opset < 13 else axis
    shifted = rows - rows.max(axis, keepdims=True, initial=-np.inf)
    total = np.exp(shifted).sum(axis, keepdims=True)
    if name == "Hardmax":
        result = np.zeros_like(rows)
        if rows.size:
            np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
    else:
        result = np.exp(shifted) / total if name == "Softmax" else shifted - np.log(total)
    return result.reshape(x.shape)


def _pool(name, opset, x, *, kernel_shape, auto_pad="NOTSET", ceil_mode=0, p=2, **attrs):
    """It drops NaN, which it pads with, and misplaces windows under several paddings."""
    rank = len(kernel_shape)
    strides, dilations = (attrs.get(key, [1] * rank) for key in ("strides", "dilations"))
    pads, places = attrs.get("pads", [0] * 2 * rank), []
    for axis, size in enumerate(x.shape[2:]):
        stride, span = strides[axis], (kernel_shape[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[axis + rank]
        if auto_pad.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - span
        count = (-(-room // stride) if ceil_mode else room // stride) + 1
        count -= (count - 1) * stride >= size + before
        if room < 0:
            raise Unfit("the window is larger than the padded input")
        starts = np.arange(count) * stride - before
        places.append([(starts + k, size, after) for k in range(0, span, dilations[axis])])
    taps, inside, counted = [], [], []
    for tap in product(*places):
        grid = list(zip(np.meshgrid(*(t[0] for t in tap), indexing="ij"), tap, strict=True))
        taps.append(x[:, :, *(at.clip(0, size - 1) for at, (_, size, _) in grid)])
        inside.append(np.all([(at >= 0) & (at < size) for at, (_, size, _) in grid], 0))
        counted.append(np.all([at < size + after for at, (_, size, after) in grid], 0))
    taps, inside = np.stack(taps, 2), np.stack(inside)
    if not inside.any(0).all():
        raise Unfit("a window holds only padding")
    if name == "MaxPool":
        return taps.max(
            2, where=inside, initial=-np.inf if x.dtype.kind == "f" else x.min(initial=0)
        )
    if name == "LpPool":
        return (abs(taps) ** p).sum(2, where=inside) ** (1 / p)
    return taps.sum(2, where=inside) / np.sum(
        counted if attrs.get("count_include_pad") else inside, 0
    )


def _global_max(name, opset, x):
    """It reduces the wrong axes unless there are two of space."""
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


def _erf(name, opset, x):
    """It rounds to float32."""
    return np.vectorize(math.erf, otypes="d")(x)


def _batch_norm(name, opset, x, *vectors, epsilon=1e-5, **_):
    """Before opset 14 it mixes in the batch's own statistics."""
    scale, bias, mean, variance = (v.reshape(-1, *[1] * (x.ndim - 2)) for v in vectors)
    return (x - mean) / np.sqrt(variance + np.float32(epsilon)) * scale + bias


def _layer_norm(name, opset, x, scale, bias=0, axis=-1, epsilon=1e-5):
    """It works in float32, and so loses a row's deviations in the rounding of its mean."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, keepdims=True)
    factor = 1 / np.sqrt(np.square(x - mean).mean(axes, keepdims=True) + np.float32(epsilon))
    return [(x - mean) * factor * scale + bias, mean, factor]


def _group_norm(name, opset, x, scale, bias, *, num_groups, epsilon=1e-5):
    """The same holds here. Before opset 21, its vectors have a value for each group."""
    rows = _layer_norm(name, opset, x.reshape(len(x), num_groups, -1), 1, epsilon=epsilon)[0]
    rows = rows.reshape(len(x), len(scale), -1)
    return (rows * scale[:, None] + bias[:, None]).reshape(x.shape)


def _quantise(name, opset, x, scale, zero=None, axis=1, **_):
    """It wraps in int32 before it saturates, and lacks the opsets before 19."""
    zero = np.zeros((), "uint8") if zero is None else zero
    if scale.ndim:
        sizes = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        scale, zero = scale.reshape(sizes), zero.reshape(sizes)
    if name == "DequantizeLinear":
        return (x.astype("d") - zero) * scale
    limits = np.iinfo(zero.dtype)
    return (np.rint(x / scale) + zero).clip(limits.min, limits.max).astype(zero.dtype)


def _unsqueeze(name, opset, x, given=None, axes=None):
    """Before opset 13 it inserts the axes one by one."""
    return np.expand_dims(x, tuple(axes or given))


def _slice(name, opset, x, starts=None, ends=None, axes=None, steps=None, **_):
    """Backwards, it clamps the largest end, which ONNX Runtime and exporters take for no end."""
    if steps is None or not (is_open := (steps < 0) & np.isin(ends, OPEN_ENDS)).any():
        return None
    parts = [slice(None)] * x.ndim
    for axis, start, end, step, no_end in zip(axes, starts, ends, steps, is_open, strict=True):
        start = max(start, -x.shape[axis]) if step < 0 else start
        parts[axis] = slice(start, None if no_end else end, step)
    return x[*parts]


def _shrink(name, opset, x, **_):
    """It takes integers through float64."""
    if x.dtype.kind != "f" and (abs(x.astype("d")) > 2**53).any():
        raise Unfit("the spec does not say in which type it adds")


def _pad(name, opset, x, given=None, constant=None, pads=None, mode="constant", value=0):
    """It cannot crop, which is what a negative amount means."""
    pairs = np.reshape(pads or given, (2, -1)).T
    if pairs.min() >= 0:
        return None
    if mode != "constant" or (x.shape + pairs.clip(max=0).sum(1)).min() < 0:
        raise Unfit("the spec does not say whether cropping comes first")
    x = np.pad(x, pairs.clip(0), constant_values=value if constant is None else constant)
    return x[
        *(slice(-a, size + b) for (a, b), size in zip(pairs.clip(max=0), x.shape, strict=True))
    ]


def _mean(name, opset, *parts):
    """It broadcasts only to the first argument."""
    return sum(parts) / len(parts)


def _prelu(name, opset, x, slope):
    """It multiplies a zero too."""
    return np.where(x < 0, x * slope, x)


def _conv_transpose(name, opset, x, w, bias=None, *, group=1, auto_pad="NOTSET", **attrs):
    """With groups it takes the wrong weights and biases."""
    rank, sizes = x.ndim - 2, np.array(x.shape[2:])
    strides, dilations = (np.array(attrs.get(key, [1] * rank)) for key in ("strides", "dilations"))
    spans = (sizes - 1) * strides + 1
    whole = spans + (np.array(w.shape[2:]) - 1) * dilations + attrs.get("output_padding", 0)
    before, after = np.reshape(attrs.get("pads", [0] * 2 * rank), (2, rank))
    if auto_pad.startswith("SAME"):
        total = whole - sizes * strides
        if total.min() < 0:
            raise Unfit("the spec asks for negative pads")
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    result = np.zeros((len(x), group * w.shape[1], *whole))
    x = x.reshape(len(x), group, len(w) // group, *sizes)
    for tap in np.ndindex(w.shape[2:]):
        own = w[:, :, *tap].reshape(group, -1, w.shape[1])
        terms = np.einsum("ngc...,gcm->ngm...", x, own).reshape(*result.shape[:2], *sizes)
        result[:, :, *map(slice, tap * dilations, tap * dilations + spans, strides)] += terms
    result = result[:, :, *map(slice, before, whole - after)]
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def _gemm(name, opset, a, b, c=0, transA=0, transB=0, **factors):
    """It takes integers through float64."""
    if a.dtype.kind == "f" or factors:
        return None
    return (a.T if transA else a) @ (b.T if transB else b) + c


def _grid_sample(name, opset, x, grid, mode="", padding_mode="", **_):
    """It moves a place into the image, where ONNX Runtime and PyTorch move each cubic tap."""
    if "cubic" in mode and padding_mode == "border" and (abs(grid) > 0.999).any():
        raise Unfit("the spec does not say which")


# Each function says what is wrong with the evaluator. One that gives None leaves the node to it.
MENDED = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantise),
    "GlobalMaxPool": _global_max,
    "Erf": _erf,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "PRelu": _prelu,
    "ConvTranspose": _conv_transpose,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "GroupNormalization": _group_norm,
    "Mean": _mean,
    "Unsqueeze": _unsqueeze,
    "Pad": _pad,
    "Shrink": _shrink,
    "Slice": _slice,
}
# Attributes whose absence it fills in with the newest opset's default: from which opset that is
# right, and what holds before.
OLD_DEFAULTS = {"RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"})}
