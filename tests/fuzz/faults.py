"""Where the two oracles depart from the specification, and how."""

import math
from itertools import product

import numpy as np

from tests.fuzz.case import Unfit

# Where ONNX Runtime departs from the spec: operators, the arguments that show it, and how.
RUNTIME_FAULTS = (
    ("PRelu", lambda args: not np.isfinite(args[1].value).all(), "it multiplies x >= 0 too"),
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


# Each function says what is wrong with the evaluator. One that gives None leaves the node to it.
MENDED = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantise),
    "GlobalMaxPool": _global_max,
    "Erf": _erf,
    "BatchNormalization": _batch_norm,
    "Mean": _mean,
    "Unsqueeze": _unsqueeze,
    "Pad": _pad,
}
