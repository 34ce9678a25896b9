"""Steps for products, windows, normalisations and quantised operators."""

import numpy as np

from tests.fuzz.draft import FLOATS, varies
from tests.fuzz.operators import SOME, step


def image(d, name, ranks=(3, 4, 4, 4, 5)):
    """A value with a fixed number of channels, and no empty axis but perhaps the batch."""

    def fits(x):
        return not varies(x.shape[1]) and all(min(size.each) for size in x.shape[1:])

    at_hand = any(x.rank in ranks and x.dtype in d.dtypes(name) and fits(x) for x in d.pool)
    if at_hand and fits(x := d.pick(name, ranks, fits)):
        return x
    space = [d.dimension(17) for _ in range(d.one(*ranks) - 2)]
    dtype = d.usual if d.usual in d.dtypes(name) else d.dtypes(name)[0]
    channels = d.size(4 if len(space) > 2 else 48) or 1
    x = d.leaf([d.one(1, 1, d.dimension(3)), channels, *space], dtype, 0.03)
    return x if fits(x) else d.leaf([1, channels, *[5] * len(space)], dtype, 0)


def window(d, x, dilates=True):
    """A kernel that fits x, with its attributes."""
    sizes, side = [min(size.each) for size in x.shape[2:]], d.one(1, 3, 3, None, None)
    kernel = [side or d.rng.randint(1, 4) for _ in sizes]
    attrs = {"strides": [d.one(1, 2, 2, 3) for _ in sizes] if d.chance(0.35) else None}
    if d.chance(0.15):
        attrs["auto_pad"] = d.one("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        attrs["pads"] = d.one(
            [k // 2 for k in kernel * 2], [d.rng.randrange(k) for k in kernel * 2], None
        )
        attrs["dilations"] = [d.one(1, 2) for _ in sizes] if dilates and d.chance(0.2) else None
    pads, dilations = attrs.get("pads") or [0] * 6, attrs.get("dilations") or [1] * 3
    for n, size in enumerate(sizes):
        if (kernel[n] - 1) * dilations[n] >= size + pads[n] + pads[n + len(sizes)]:
            return {"kernel_shape": [1] * len(sizes), "strides": attrs["strides"]}
    return {"kernel_shape": kernel, **attrs}


def filters(d, x, attrs):
    """The shape of a convolution's weights. It sets the number of groups."""
    channels = int(x.shape[1])
    groups = attrs["group"] = d.one(
        1, 1, 1, channels or 1, d.one(*(n for n in (1, 2, 3, 4) if channels % n == 0))
    )
    each = d.one(1, 1, 2) if groups > 4 else d.size(65 // groups) or 1
    return [groups * each, channels // groups, *attrs["kernel_shape"]]


@step("Conv")
def conv(d, name, x=None):
    x = x or image(d, name)
    attrs = window(d, x)
    shape = filters(d, x, attrs)
    return d.Conv(x, d.weight(shape, x.dtype), d.maybe(d.weight(shape[:1], x.dtype)), **attrs)


@step("ConvTranspose")
def _conv_transpose(d, name):
    x = image(d, name, (3, 4, 4))
    attrs = window(d, x)
    outputs, _, *kernel = filters(d, x, attrs)
    weights = d.weight([x.shape[1], outputs // attrs["group"], *kernel], x.dtype)
    extra = d.maybe([d.rng.randrange(stride) for stride in attrs["strides"] or [1] * len(kernel)])
    extra = None if "auto_pad" in attrs else extra
    d.ConvTranspose(
        x, weights, d.maybe(d.weight([outputs], x.dtype)), output_padding=extra, **attrs
    )


@step("MaxPool AveragePool LpPool")
def pool(d, name, x=None):
    x = x or image(d, name)
    attrs = window(d, x)
    ceil_mode = None if "SAME" in attrs.get("auto_pad", "") else d.maybe(0, 1)
    return d.op(
        name, x, ceil_mode=ceil_mode, count_include_pad=d.maybe(1), p=d.maybe(1, 3), **attrs
    )


@step("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(d, name):
    d.op(name, image(d, name), p=d.maybe(1, 3))


@step("MeanVarianceNormalization")
def _standardise(d, name):
    x = d.pick(name, SOME)
    d.op(name, x, axes=sorted(axis % x.rank for axis in d.axes(x.rank)))


@step("LRN")
def _lrn(d, name):
    d.LRN(
        image(d, name, [4]),
        size=d.one(1, 3, 5),
        alpha=d.maybe(0.5),
        beta=d.maybe(0.5),
        bias=d.maybe(2.0),
    )


@step("DepthToSpace SpaceToDepth")
def _blocks(d, name):
    x = image(d, name, [4])
    if name == "DepthToSpace" and x.shape[1] % 4:
        x = d.Concat(x, x, x, x, axis=1)
    if name == "SpaceToDepth":
        x = d.Tile(x, np.array([1, 1, 1 + x.shape[2] % 2, 1 + x.shape[3] % 2]))
    d.op(name, x, blocksize=2, mode=d.maybe("CRD"))


@step("MatMul")
def matmul(d, name, x=None):
    x = x or d.pick(name, SOME)
    batch = d.within(x.shape[:-2]) if d.chance(0.3) else []
    if x.rank > 1 and d.chance(0.15):
        return d.MatMul(d.weight([*batch, d.size(), x.shape[-2]], x.dtype), x)
    columns = [d.dimension()] * bool(batch or d.chance(0.93))
    return d.MatMul(x, d.weight([*batch, x.shape[-1], *columns], x.dtype))


@step("Gemm")
def gemm(d, name):
    x, a, b, columns = d.pick(name, [2]), d.one(0, 0, 1), d.one(0, 1), d.size()
    weights = d.weight([x.shape[1 - a], columns][:: 1 - 2 * b], x.dtype)
    bias = (
        d.weight(d.within([x.shape[a], columns]), x.dtype)
        if d.opset < 11 or d.chance(0.7)
        else None
    )
    factors = {key: d.maybe(0.5, 1.0, 3.0) for key in ("alpha", "beta") if x.dtype in FLOATS}
    return d.Gemm(x, weights, bias, transA=a, transB=b, **factors)


@step("Einsum")
def _einsum(d, name):
    x = d.pick(name, range(1, 5))
    sizes = dict(zip("abcd", x.shape, strict=False))
    terms, args = ["".join(sizes)], [x]
    for letter in "xy"[: d.one(0, 1, 1, 1, 2)]:
        sizes[letter] = d.size(17)
        terms.append("".join(d.rng.choices([*sizes], k=d.one(1, 2, 2, 3))))
        args.append(d.weight([sizes[each] for each in terms[-1]], x.dtype))
    used = sorted(set("".join(terms)))
    result = "->" + "".join(d.rng.sample(used, d.rng.randint(0, len(used))))
    d.Einsum(*args, equation=",".join(terms) + d.one(result, result, ""))


@step("BatchNormalization InstanceNormalization GroupNormalization")
def normalise_channels(d, name, x=None):
    x = x or image(d, name)
    channels = x.shape[1]
    vectors = [d.weight([channels], x.dtype) for _ in range(2)]
    if name == "BatchNormalization":
        vectors += d.weight([channels], x.dtype), d.weight([channels], x.dtype, 0.01, 3)
    groups = d.one(*(n for n in range(1, channels + 1) if channels % n == 0))
    return d.op(name, x, *vectors, epsilon=d.maybe(1e-3), num_groups=groups)


@step("LayerNormalization RMSNormalization")
def _normalise_rows(d, name):
    x = d.pick(name, SOME)
    axis, is_layer = d.one(-1, d.axis(x.rank)), name == "LayerNormalization"
    vectors = [d.weight(x.shape[axis:], x.dtype) for _ in range(d.one(1, 1 + is_layer))]
    d.op(name, x, *vectors, axis=axis, epsilon=d.maybe(1e-3), outputs=d.one(1, 1, 1 + 2 * is_layer))


@step("RNN GRU LSTM")
def _recurrent(d, name):
    x = d.pick(["float32"], [3], lambda x: not varies(x.shape[2]))
    if varies(x.shape[2]) or any(0 in shape or shape[0] > 9 for shape in x.shapes):
        x = d.leaf([d.size(5) or 1, d.size(5) or 1, d.size(33) or 1], "float32")
    hidden = d.size(33) or 1
    rows = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[name]
    way = d.one("forward", "forward", "reverse", "bidirectional")
    count = 1 + (way == "bidirectional")
    shapes = [count, rows, x.shape[2]], [count, rows, hidden], [count, 2 * rows]
    weights = [d.weight(shape, "float32", -0.4, 0.4) for shape in shapes]
    first = d.maybe(d.leaf([count, x.shape[1], hidden], "float32"))
    d.op(
        name,
        x,
        *weights,
        initial_h=first,
        hidden_size=hidden,
        direction=way,
        linear_before_reset=d.maybe(1),
        outputs=2,
    )


@step("Attention")
def _attention(d, name):
    batch, heads, rows, keys, width = (d.size(most) or 1 for most in (2, 3, 17, 33, 17))
    shapes = [batch, heads * d.one(1, 2), rows, width], *[[batch, heads, keys, width]] * 2
    before, counts = d.maybe(d.size(5)), {}
    past = [d.leaf([batch, heads, before, width], "float32") for _ in range(2 * bool(before))]
    total = keys + (before or 0)
    mask = d.maybe(d.leaf([*d.within(shapes[0][:2]), rows, total], d.one("float32", "bool")))
    if d.chance(0.3):
        counts = {"q_num_heads": shapes[0][1], "kv_num_heads": heads}
        shapes = [[batch, length, count * width] for _, count, length, _ in shapes]
    args = (d.leaf(shape, "float32", 0.1) for shape in shapes)
    attrs = {"is_causal": d.maybe(1), "scale": d.maybe(0.25), "softcap": d.maybe(2.0)}
    d.Attention(*args, mask, *past, **attrs, **counts, outputs=1 + len(past))


@step("RotaryEmbedding")
def _rotary(d, name):
    batch, heads, rows, half = (d.size(most) or 1 for most in (2, 3, 9, 9))
    tables = [d.weight([batch, rows, half], "float32") for _ in range(2)]
    x = d.leaf([batch, heads, rows, 2 * half], "float32")
    d.RotaryEmbedding(x, *tables, interleaved=d.maybe(1))


def scale_and_zero(d, dtype=None, shape=()):
    dtype = dtype or d.one("uint8", "int8")
    scale = d.noise.uniform(0.01, 0.1, shape) * d.one(1, 1, 10)
    zero = d.one(
        np.zeros(shape, dtype),
        d.data(shape, dtype),
        np.full(shape, 128 * (dtype == "uint8"), dtype),
    )
    return np.asarray(scale, "f"), zero


@step("QuantizeLinear DequantizeLinear")
def _quantise(d, name):
    x = d.pick(["float32"] if name == "QuantizeLinear" else ["uint8", "int8"], SOME)
    axis = d.axis(x.rank)
    per_axis = d.opset >= 13 and d.chance(0.3) and not varies(x.shape[axis]) and x.shape[axis]
    dtype = None if name == "QuantizeLinear" else x.dtype
    d.op(name, x, *scale_and_zero(d, dtype, (per_axis,) if per_axis else ()), axis=axis)


@step("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def _integer_layer(d, name):
    x, attrs = image(d, name, [4]) if "Conv" in name else d.pick(name, [2, 3]), {}
    if "Conv" in name:
        attrs = window(d, x)
    shape = filters(d, x, attrs) if attrs else [x.shape[-1], d.size()]
    w = d.weight(shape, d.one("int8", "uint8"))
    own, other = scale_and_zero(d, x.dtype), scale_and_zero(d, w.dtype)
    if "Integer" in name:
        d.op(name, x, w, own[1], other[1], **attrs)
    else:
        d.op(name, x, *own, w, *other, *scale_and_zero(d, x.dtype), **attrs)


@step("DynamicQuantizeLinear")
def _quantise_by_range(d, name):
    d.op(name, d.pick(name, SOME), outputs=3)


@step("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(d, name):
    x = image(d, name, [2, 3, 4])
    classes = x.shape[1]
    labels = d.leaf(
        x.shape[:1] + x.shape[2:], "int64", make=lambda s: d.noise.integers(0, classes, s)
    )
    weights = d.maybe(d.weight([classes], x.dtype, 0.1, 2))
    d.op(name, x, labels, weights, reduction=d.maybe("none", "sum"), ignore_index=d.maybe(0, -1))


@step("GroupedMatMul")
def _experts(d, name):
    x, count, columns, flip = d.pick(name, [2]), d.one(1, 3), d.size(33), d.one(1, -1)
    weights = d.weight([count, *[x.shape[1], columns][::flip]], x.dtype)
    chosen = d.leaf([x.shape[0], d.size(3)], "int64", make=lambda s: d.noise.integers(0, count, s))
    bias = d.maybe(d.weight([count, columns], x.dtype))
    d.GroupedMatMul(x, weights, chosen, bias, transB=int(flip < 0))


@step("CausalConvWithState")
def _causal_conv(d, name):
    x, taps = image(d, name, [3]), d.one(2, 4)
    past = d.maybe(d.leaf([*x.shape[:2], taps - 1], x.dtype))
    weights = d.weight([x.shape[1], 1, taps], x.dtype), d.maybe(d.weight(x.shape[1:2], x.dtype))
    d.op(name, x, *weights, past, activation=d.maybe("silu"), outputs=2)
