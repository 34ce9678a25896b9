"""How to add one node of each operator that does not slide a window. `STEPS` goes by its name."""

from math import prod

import numpy as np
from onnx import helper, numpy_helper

from tests.fuzz.case import Unfit
from tests.fuzz.draft import DTYPES, FLOATS, varies

STEPS = {}
SOME = range(1, 6)


def step(names):
    def register(function):
        STEPS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _is_exact(value):
    return all(run.is_exact for run in value.runs)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@step("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Dropout Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""")
def unary(d, name, x=None):
    x = x or d.pick(name)
    numbers = {key: d.maybe(0.25, 1.0, 1.5) for key in ("alpha", "beta", "gamma", "lambd", "bias")}
    flags = {key: d.maybe(0, 1) for key in ("detect_negative", "detect_positive")}
    return d.op(name, x, approximate=d.maybe("tanh"), **numbers, **flags)


@step("""Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Mod Mul Or Sub Xor""")
def binary(d, name, x=None):
    x = x or d.pick(name)
    args = d.one(1, 1, -1)
    fmod = 1 if x.dtype in FLOATS else d.maybe(1)
    return d.op(name, *[x, d.partner(x)][::args], fmod=fmod, direction=d.one("LEFT", "RIGHT"))


@step("GeGLU SwiGLU")
def _gated(d, name):
    x = d.pick(name)
    d.op(name, x, d.leaf(x.shape, x.dtype), alpha=d.maybe(0.5), approximate=d.maybe("tanh"))


@step("BitCast")
def _bit_cast(d, name):
    x = d.pick(DTYPES[:-1], fits=_is_exact)
    width = np.dtype(x.dtype).itemsize
    d.BitCast(x, to=code(d.one(*(t for t in DTYPES[:-1] if np.dtype(t).itemsize == width))))


@step("Pow")
def _pow(d, name):
    x = d.pick(name)
    d.Pow(x, d.partner(x, d.one(x.dtype, x.dtype, d.one(*d.dtypes(name, 1)))))


@step("Max Mean Min Sum")
def _variadic(d, name):
    x = d.pick(name)
    d.op(name, x, *(d.partner(x) if d.opset > 7 else x for _ in range(d.one(0, 1, 1, 2))))


@step("PRelu")
def _prelu(d, name):
    x = d.pick(name)
    d.PRelu(x, d.weight(d.within(x.shape), x.dtype))


@step("Where")
def _where(d, name):
    x = d.pick()
    d.Where(d.partner(x, "bool"), *[x, d.partner(x)][:: d.one(1, -1)])


@step("Clip")
def _clip(d, name):
    x = d.pick(name)
    ends = [d.maybe(d.scalar(x.dtype)) for _ in range(2)]
    if d.opset >= 11:
        ends = [end if end is None else d.given(end, x.dtype) for end in ends]
    elif any(end is None or not np.isfinite(end) for end in ends) or ends[0] > ends[1]:
        ends = [-1.0, 2.0]
    d.Clip(x, min=ends[0], max=ends[1])


@step("Cast CastLike")
def _cast(d, name):
    x, dtype = d.pick(), d.one(d.usual, d.one(*DTYPES))
    d.op(name, x, *[d.leaf([1], dtype)] * (name == "CastLike"), to=code(dtype))


@step("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def _reduce(d, name):
    x = d.pick(name)
    axes = d.axes(x.rank) if x.rank and d.chance(0.85) else None
    d.op(name, x, axes=axes, keepdims=d.maybe(0, 0, 1), noop_with_empty_axes=d.maybe(0, 1))


@step("ArgMax ArgMin Hardmax")
def _position(d, name):
    x = d.pick(name, SOME, _is_exact)
    d.op(name, x, axis=d.axis(x.rank), keepdims=d.maybe(0), select_last_index=d.maybe(1))


@step("Softmax LogSoftmax LogCumSumExp LpNormalization Flatten")
def _along(d, name):
    x = d.pick(name, SOME)
    d.op(name, x, axis=d.axis(x.rank) if x.rank < 2 or d.chance(0.8) else None, p=d.maybe(1))


@step("CumSum CumProd")
def _running(d, name):
    x = d.pick(name, SOME)
    d.op(name, x, axis=d.axis(x.rank), exclusive=d.maybe(1), reverse=d.maybe(1))


@step("TopK")
def _top_k(d, name):
    x = d.pick(name, SOME, _is_exact)
    axis = d.axis(x.rank)
    k = d.rng.randint(1, min(x.shape[axis].each) or 1)
    d.TopK(x, k=k, K=d.given([k]), axis=axis, largest=d.maybe(0), outputs=2)


@step("NonZero")
def _non_zero(d, name):
    d.NonZero(d.pick(name, SOME, _is_exact))


@step("Unique")
def _unique(d, name):
    x = d.pick(name, SOME, _is_exact)
    d.Unique(x, axis=d.maybe(d.axis(x.rank)), outputs=d.one(1, 4))


@step("Compress")
def _compress(d, name):
    x = d.pick(name, SOME)
    axis = d.axis(x.rank)
    d.Compress(x, d.leaf([x.shape[axis]], "bool"), axis=axis)


@step("Shape")
def _shape(d, name):
    d.Shape(d.pick(), start=d.maybe(1, -1, -9), end=d.maybe(2, -1, 9))


@step("Transpose")
def transpose(d, name, x=None):
    x = x or d.pick(name, SOME)
    return d.Transpose(x, perm=d.rng.sample(range(x.rank), x.rank) if d.chance(0.9) else None)


@step("Reshape")
def reshape(d, name, x=None):
    x = x or d.pick(name)
    shape = x.shape
    for _ in range(d.one(1, 1, 2, 3)):
        at, way = d.rng.randrange(len(shape) or 1), d.one("merge", "split", "swap", "one")
        pair = shape[at : at + 2]
        if way == "merge" and pair:
            shape[at : at + 2] = [-1 if any(map(varies, pair)) or -1 in pair else prod(pair)]
        elif way == "split" and pair and pair[0] > 1 and not varies(pair[0]):
            part = d.one(*(n for n in range(2, pair[0] + 1) if pair[0] % n == 0))
            shape[at : at + 1] = [pair[0] // part, part]
        else:
            shape[at : at + 2] = pair[::-1] if way == "swap" else [1, *pair]
    if shape and -1 not in shape and d.chance(0.3):
        shape[d.rng.randrange(len(shape))] = d.one(-1, -1, 0)
    # A size that follows from shapes is taken as it is, so a 0 among those needs `allowzero`.
    empty = any(0 in size.each for size in shape if varies(size))
    if empty and (d.opset < 14 or -1 in shape):
        return x
    literal = 1 if empty else None if -1 in shape else d.maybe(1)
    return d.Reshape(x, d.shape_tensor(shape), allowzero=literal)


@step("Squeeze")
def _squeeze(d, name):
    x = d.pick(name, SOME, lambda x: 1 in x.shape)
    if axes := [axis for axis in d.axes(x.rank) if x.shape[axis] == 1]:
        d.Squeeze(x, axes=axes)


@step("Unsqueeze")
def _unsqueeze(d, name):
    x, more = d.pick(name, range(4)), d.one(1, 2)
    d.Unsqueeze(x, axes=d.axes(x.rank + more, more)[:more])


@step("Expand")
def _expand(d, name):
    x = d.pick(name)
    shape = [d.size(9) if size == 1 else size for size in x.shape]
    d.Expand(x, d.shape_tensor(d.within([d.size(4)] * d.chance(0.4) + shape)))


@step("Tile")
def _tile(d, name):
    x = d.pick(name, SOME)
    d.Tile(x, d.given([d.one(1, 1, d.size(3)) for _ in x.shape]))


@step("Concat")
def concat(d, name, x=None):
    x = x or d.pick(name, SOME)
    axis, parts = d.axis(x.rank), [x]
    for _ in range(d.one(0, 1, 1, 2, 4)):
        shape = x.shape
        shape[axis] = d.dimension(17)
        like = [v for v in d.pool if (v.dtype, v.shapes) == (x.dtype, x.shapes)]
        parts.append(d.one(x, *like) if d.chance(0.5) else d.leaf(shape, x.dtype))
    return d.Concat(*d.rng.sample(parts, len(parts)), axis=axis)


@step("Split")
def _split(d, name):
    x, parts = d.pick(name, SOME), d.one(1, 2, 2, 3)
    axis = d.axis(x.rank)
    cuts = sorted(d.rng.randint(0, x.shape[axis]) for _ in range(parts - 1))
    if d.chance(0.6):
        d.Split(x, split=np.diff([0, *cuts, x.shape[axis]]).tolist(), axis=axis, outputs=parts)
    elif all(
        size % parts == 0 or (d.opset >= 18 and size > parts**2) for size in x.shape[axis].each
    ):
        d.Split(x, axis=axis, num_outputs=parts, outputs=parts)


@step("Slice")
def slice_(d, name, x=None):
    x = x or d.pick(name, SOME)
    axes, ends = d.axes(x.rank)[:2], []
    for axis in axes:
        size, stride = x.shape[axis], d.one(1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1
        low = d.one(0, 1, size // 3, -size, -(2**63), d.rng.randint(-size - 2, size + 2))
        high = d.one(int(size), -1, size // 2 + 1, 2**63 - 1, 2**31 - 1, size + 2)
        ends.append((low, high, stride) if stride > 0 else (high, low, stride))
    starts, stops, steps = ([*each] for each in zip(*ends, strict=True))
    if d.opset >= 10:
        starts, stops = d.given(starts), d.given(stops)
    return d.Slice(x, starts=starts, ends=stops, axes=axes, steps=steps)


@step("Pad")
def pad(d, name, x=None, first=0):
    x = x or d.pick(name, SOME)
    mode = d.one(None, None, None, "edge", "reflect", "wrap" if d.opset >= 19 else None)
    room = [
        min(3, min(s.each) - 1) * (n >= first) if mode else 3 * (n >= first)
        for n, s in enumerate(x.shape)
    ]
    pads = [d.one(0, d.rng.randint(0, max(most, 0))) for most in room * 2]
    if not mode and d.chance(0.15):
        pads[d.rng.randrange(len(pads))] = -1
    value = d.maybe(d.scalar(x.dtype))
    return d.Pad(x, pads=pads, mode=mode, value=value, constant_value=value)


def _indices(d, shape, size, dtype=None):
    size, dtype = min(size.each), dtype or d.one("int64", "int32")
    low = -size if d.opset >= 11 else 0
    if not size:
        raise Unfit("there is nothing to index")
    return d.leaf(shape, dtype, 0.5, lambda own: d.noise.integers(low, size, own))


@step("Gather GatherElements")
def _gather(d, name):
    x = d.pick(name, SOME)
    axis = d.axis(x.rank)
    shape = d.sizes(d.one(0, 1, 1, 2), 20) if name == "Gather" else x.shape
    if name != "Gather":
        shape[axis] = d.dimension(9)
    d.op(name, x, _indices(d, shape, x.shape[axis]), axis=axis)


@step("Scatter ScatterElements")
def _scatter(d, name):
    x = d.pick(name, SOME)
    axis, shape, reduction = d.axis(x.rank), x.shape, _reduction(d, x)
    size = min(shape[axis].each)
    shape[axis] = count = d.rng.randint(min(size, 1), size)

    def distinct(own):
        return np.argsort(d.noise.random(own), axis) + d.rng.randint(0, size - count)

    indices = (
        _indices(d, shape, x.shape[axis]) if reduction else d.leaf(shape, "int64", 0.5, distinct)
    )
    d.op(name, x, indices, d.leaf(shape, x.dtype), axis=axis, reduction=reduction)


def _reduction(d, x):
    ways = ["add", "mul"] * (d.opset >= 16) + ["max", "min"] * (d.opset >= 18)
    return d.maybe(*ways) if ways and x.dtype != "bool" else None


@step("GatherND ScatterND")
def _nd(d, name):
    x = d.pick(name, SOME)
    batch = d.one(0, 0, x.rank // 2) if name == "GatherND" and d.opset >= 12 else 0
    depth = d.rng.randint(1, x.rank - batch)
    sizes = [min(size.each) for size in x.shape[batch : batch + depth]]
    count = min(d.size(9), prod(sizes))
    if not count:
        return
    rows = np.stack(np.unravel_index(d.noise.permutation(prod(sizes))[:count], sizes), -1)
    rows -= np.array(sizes) * d.noise.integers(0, 2, rows.shape)
    indices = d.leaf(
        [*x.shape[:batch], count, depth], "int64", 0.5, lambda s: np.broadcast_to(rows, s).copy()
    )
    updates = [d.leaf([count, *x.shape[depth:]], x.dtype)] if name == "ScatterND" else []
    d.op(name, x, indices, *updates, batch_dims=batch, reduction=_reduction(d, x))


@step("TensorScatter")
def _cache(d, name):
    x = d.pick(name, range(2, 5))
    axis, shape, mode = d.rng.randrange(1, x.rank), x.shape, d.maybe("circular")
    size = min(shape[axis].each)
    shape[axis] = d.rng.randint(0, size)
    last = 2 * size if mode else size - shape[axis]
    starts = d.leaf(shape[:1], "int64", make=lambda s: d.noise.integers(0, last + 1, s))
    d.TensorScatter(x, d.leaf(shape, x.dtype), d.maybe(starts), axis=axis, mode=mode)


@step("OneHot")
def _one_hot(d, name):
    depth, shape = d.size(17) or 1, d.sizes(d.one(1, 2), 50)
    low = -depth - 1 if d.opset >= 11 else 0
    indices = d.leaf(shape, "int64", make=lambda s: d.noise.integers(low, depth + 2, s))
    d.OneHot(indices, np.array(depth), d.weight([2], d.usual), axis=d.maybe(d.axis(len(shape) + 1)))


@step("Trilu EyeLike")
def _triangle(d, name):
    x = d.pick(name, range(2, 5) if name == "Trilu" else [2])
    d.op(name, x, k=d.maybe(-40, -1, 1, 2, 40), upper=d.maybe(0))


@step("ReverseSequence")
def _reverse(d, name):
    x, time = d.pick(name, range(2, 5)), d.one(0, 1)
    most = min(x.shape[time].each)
    lengths = d.leaf([x.shape[1 - time]], "int64", make=lambda s: d.noise.integers(0, most + 1, s))
    d.ReverseSequence(x, lengths, time_axis=time, batch_axis=1 - time)


@step("CenterCropPad")
def _crop(d, name):
    x = d.pick(name, SOME)
    axes = d.axes(x.rank)[:2]
    d.CenterCropPad(x, shape=[d.size(9) for _ in axes], axes=axes)


@step("ConstantOfShape")
def _filled(d, name):
    value = numpy_helper.from_array(d.scalar(d.usual).reshape(1))
    d.ConstantOfShape(d.shape_tensor(d.pick(ranks=SOME).shape), value=value)


@step("Range")
def _range(d, name):
    dtype = d.one("int64", "int32", "float32", "int16", "float64")
    numbers = d.rng.randint(-9, 9), d.rng.randint(-20, 40), d.one(1, 1, 2, 3, -1, -2)
    d.Range(*(d.given(number, dtype) for number in numbers))
