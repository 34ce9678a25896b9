"""Chains of nodes that the graph's passes rewrite, and near misses of them."""

import math

import numpy as np

from tests.fuzz import layers, operators
from tests.fuzz.draft import DTYPES, FLOATS, varies
from tests.fuzz.layers import conv, image, matmul, scale_and_zero


def _nearly(d, usual, *others):
    return d.one(*others) if d.chance(0.08) else usual


def _either_way(d, name, *args):
    return d.op(name, *args[:: d.one(1, -1)])


def _number(x, value):
    return np.array(value, x.dtype)


def _layer(d):
    return d.one(
        lambda: conv(d, "Conv"), lambda: matmul(d, "MatMul"), lambda: layers.gemm(d, "Gemm")
    )()


def _move(d, x):
    ways = {"Reshape": operators.reshape, "Transpose": operators.transpose}
    if d.chance(0.25):
        ways = {"Slice": operators.slice_, "Concat": operators.concat, "Pad": operators.pad}
    name = d.one(*ways) if x.rank else "Reshape"
    return ways.get(name, operators.reshape)(d, name, x)


def _scaled(d, x):
    axis = d.one(1, x.rank - 1) if x.rank > 1 else 0
    along = x.shape[axis : axis + 1] + [1] * (x.rank - axis - 1)
    other = d.one(d.scalar(x.dtype), d.weight(along, x.dtype), d.weight(d.within(x.shape), x.dtype))
    return d.op(d.one("Add", "Sub", "Mul", "Mul", "Div"), *[x, other][:: d.one(1, 1, 1, -1)])


def _activated(d, x):
    return operators.unary(d, d.one("Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "Neg"), x)


def identities(d):
    x = d.pick("Add")
    for _ in range(d.one(1, 2, 3)):
        name, number = d.one(
            ("Add", 0),
            ("Add", -0.0),
            ("Sub", 0),
            ("Sub", -0.0),
            ("Mul", 1),
            ("Mul", 0),
            ("Div", 1),
            ("Div", 4),
            ("Div", -1),
            ("Pow", 1),
            ("Pow", 2),
            ("Pow", 3),
        )
        same = np.full([1] * d.one(0, 0, 0, 1, 3), number).astype(x.dtype)
        x = d.op(name, *d.one((x, same), (x, same), (same, x), (x, x)))


def epilogue(d):
    x = _layer(d)
    for _ in range(d.one(1, 2, 3, 4)):
        if x.rank > 2 and not varies(x.shape[1]) and x.shape[1] and d.chance(0.3):
            x = layers.normalise_channels(d, "BatchNormalization", x)
        else:
            x = d.one(_scaled, _scaled, _scaled, _move, _activated)(d, x)


def scaled_product(d):
    x = d.pick(FLOATS, range(2, 5))
    y = d.leaf([x.shape[-1], d.size()], x.dtype)
    product = d.MatMul(*(_either_way(d, "Mul", each, d.scalar(x.dtype)) for each in (x, y)))
    d.Div(product, d.scalar(x.dtype))


def padded_window(d):
    x = operators.pad(d, "Pad", image(d, "Conv"), _nearly(d, 2, 0))
    name = d.one("Conv", "Conv", "MaxPool", "AveragePool")
    (conv if name == "Conv" else layers.pool)(d, name, x)


def network(d):
    """Windows in a row, which run with their channels last and may fuse."""
    x = image(d, "Conv", [4])
    for _ in range(d.one(2, 3)):
        before, x = x, conv(d, "Conv", x)
        x = d.one(_activated, _scaled, lambda d, x: layers.pool(d, "MaxPool", x))(d, x)
        if x.shapes == before.shapes:
            x = d.Add(x, before)
    _move(d, x)


def moves(d):
    x = d.pick()
    for _ in range(d.one(2, 3, 4)):
        x = _move(d, x)


def sizes(d):
    """Arithmetic on one value's size decides another's, or is data."""
    x, y = d.pick(ranks=range(1, 4)), d.pick(ranks=range(1, 4))
    axis = d.rng.randrange(x.rank)

    def size():
        found = d.Gather(d.Shape(d.one(x, y)), np.array([d.one(0, -1) if d.opset >= 11 else 0]))
        for _ in range(d.one(0, 1, 1, 2)):
            name = d.one("Add", "Sub", "Sub", "Mul", "Div", "Mod", "Min", "Max")
            found = d.op(name, *[found, np.array([d.one(1, 2, 3, -2)])][:: d.one(1, 1, -1)])
        return found

    def end():
        return d.one(size, size, lambda: np.array([d.one(0, 1, -1, 2**63 - 1, -(2**63))]))()

    def counts():
        parts = [np.array([1])] * x.rank
        parts[axis] = d.Min(d.Abs(size()), np.array([3]))
        return d.Concat(*parts, axis=0)

    d.one(
        lambda: d.Slice(x, starts=end(), ends=end(), axes=[axis], steps=[d.one(1, 1, 2, -1, -3)]),
        lambda: d.Slice(x, starts=end(), ends=end(), axes=[axis]),
        lambda: d.Tile(x, counts()),
        lambda: d.Pad(x, pads=d.Concat(counts(), counts(), axis=0)),
        lambda: d.Range(*(d.Squeeze(size()) for _ in range(2)), np.array(d.one(1, 2, -1))),
        lambda: d.Add(x, d.Cast(size(), to=operators.code(x.dtype))),
    )()


def parallel(d):
    is_conv = d.chance(0.5)
    x = image(d, "Conv", [4]) if is_conv else d.pick(FLOATS, [2, 3])
    attrs, ends = layers.window(d, x) if is_conv else {}, []
    name, number, activation = (
        d.one("Add", "Mul", "Sub", "Div"),
        d.maybe(d.scalar(x.dtype)),
        d.maybe("Relu"),
    )
    for _ in range(d.one(2, 3)):
        width = d.size(33) or 1
        if is_conv:
            y = d.Conv(x, d.weight([width, x.shape[1], *attrs["kernel_shape"]], x.dtype), **attrs)
        else:
            y = d.MatMul(x, d.weight([x.shape[-1], width], x.dtype))
        other = (
            d.weight([_nearly(d, width, 1)] + [1, 1] * is_conv, x.dtype)
            if number is None
            else _nearly(d, number, -number)
        )
        y = d.op(_nearly(d, name, "Sub"), *_nearly(d, (y, other), (other, y), (y, y)))
        ends.append(d.Relu(y) if activation else y)
    if d.chance(0.5):
        d.Concat(*ends, axis=1 if is_conv else x.rank - 1)
    else:
        for end in ends:
            conv(d, "Conv", end) if is_conv else matmul(d, "MatMul", end)


def layer_norm(d):
    x = d.pick(FLOATS, range(1, 5))
    axes = list(range(d.one(x.rank - 1, d.rng.randrange(x.rank)), x.rank))

    def mean(y):
        return d.op(_nearly(d, "ReduceMean", "ReduceSum"), y, axes=_nearly(d, axes, [0], axes[:1]))

    deviation = d.Sub(*_nearly(d, (x, mean(x)), (mean(x), x)))
    square = d.one(
        lambda: d.Pow(deviation, _number(x, 2)), lambda: d.Mul(deviation, _nearly(d, deviation, x))
    )()
    root = d.Sqrt(
        _either_way(d, "Add", mean(square), _number(x, _nearly(d, 1e-5, 0, -0.5, 1, np.inf)))
    )
    y = d.Div(_nearly(d, deviation, x), root)
    for name in ("Mul", "Add")[: d.one(0, 1, 2, 2)]:
        y = _either_way(d, name, y, d.weight(d.one(x.shape[axes[0] :], d.within(x.shape)), x.dtype))


def gelu(d):
    x = d.pick(FLOATS)

    def number(value):
        return _number(x, _nearly(d, value, value * 1.001, -value, np.float32(value)))

    if d.chance(0.5):
        curve = d.Erf(
            d.Div(x, number(math.sqrt(2))) if d.chance(0.5) else d.Mul(x, number(math.sqrt(0.5)))
        )
    else:
        cubic = _either_way(d, "Mul", d.Pow(x, _number(x, _nearly(d, 3, 2))), number(0.044715))
        curve = d.Tanh(d.Mul(_either_way(d, "Add", x, cubic), number(math.sqrt(2 / math.pi))))
    gate = _either_way(d, "Add", curve, number(1))
    factors = d.rng.sample([_nearly(d, x, curve), gate, number(0.5)], 3)
    d.Mul(d.Mul(*factors[:2]), factors[2])


def attention(d):
    x = d.pick(FLOATS, [3, 4])
    *batch, rows, width = x.shape
    count, last = d.dimension(65), x.rank - 1
    keys = d.leaf([*batch, count, width], x.dtype, 0.1)
    scores = d.MatMul(x, d.Transpose(keys, perm=[*range(last - 1), last, last - 1]))
    scores = d.op(d.one("Mul", "Div"), scores, _number(x, d.one(0.125, 3)))
    if d.chance(0.3):
        scores = d.Add(scores, d.leaf(d.within(scores.shape), x.dtype))
    elif d.chance(0.4):
        scores = d.Where(d.leaf([rows, count], "bool"), scores, _number(x, d.one(-np.inf, -1e4)))
    weights = d.Softmax(scores, axis=_nearly(d, last, last - 1))
    d.MatMul(weights, d.leaf([*batch, count, d.size(33)], x.dtype, 0.1))


def casts(d):
    x = d.pick()
    for _ in range(d.one(1, 2, 3)):
        x = d.Cast(x, to=operators.code(d.one(*DTYPES)))
    for _ in range(2):
        operators.binary(d, d.one("Add", "Mul", "Less", "Div"), x)


def quantised(d):
    def pair(x):
        own = scale_and_zero(d)
        return d.DequantizeLinear(
            d.QuantizeLinear(x, *own), *_nearly(d, own, scale_and_zero(d, own[1].dtype.name))
        )

    def weights(shape, axis):
        dtype, per_axis = d.one("int8", "int8", "uint8"), d.opset >= 13 and d.chance(0.5)
        scale, zero = scale_and_zero(d, dtype, (shape[axis],) if per_axis else ())
        return d.DequantizeLinear(d.weight(shape, dtype), scale / 8, zero, axis=axis), scale / 8

    q = image(d, "ConvInteger", [4])
    scale, zero = scale_and_zero(d, q.dtype)
    x, way = (
        d.DequantizeLinear(q, scale, zero),
        d.one("Conv", "Conv", "MatMul", "Add", "pool", "move"),
    )
    if way == "Conv":
        attrs = layers.window(d, x)
        shape = layers.filters(d, x, attrs)
        w, own = weights(shape, 0)
        bias = d.DequantizeLinear(d.weight(shape[:1], "int32"), own * scale, axis=0)
        x = d.Conv(x, w, d.maybe(bias), **attrs)
    elif way == "MatMul":
        x = d.MatMul(x, weights([x.shape[-1], d.size(65) or 1], 1)[0])
    elif way == "Add":
        x = d.Add(x, pair(d.partner(x)))
    else:
        x = _move(d, x) if way == "move" else layers.pool(d, d.one("MaxPool", "AveragePool"), x)
    if d.chance(0.4):
        x = (
            d.Relu(x)
            if d.chance(0.5)
            else d.Clip(x, min=_number(x, d.one(-1, 0)), max=_number(x, 6))
        )
    pair(x)


PATTERNS = [
    identities,
    epilogue,
    epilogue,
    scaled_product,
    padded_window,
    network,
    moves,
    sizes,
    sizes,
    parallel,
    layer_norm,
    gelu,
    attention,
    casts,
    quantised,
]
