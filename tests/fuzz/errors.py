"""How each kind of operator passes its arguments' errors on, and what its own rounding adds.

A rule gives the results and their radii. Where the spec defines no result, the radius is infinite.
"""

from functools import reduce
from itertools import product

import numpy as np

from tests.fuzz.case import Unfit, attributes


def _names(text):
    return set(text.split())


# Elementwise, and rounded correctly if at all.
_EXACT = _names("""Abs Add And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike
    Ceil Clip Div Equal Floor Greater GreaterOrEqual IsInf IsNaN LeakyRelu Less LessOrEqual Max Min
    Mod Mul Neg Not Or PRelu Reciprocal Relu Round Shrink Sign Sqrt Sub ThresholdedRelu Where
    Xor""")
# Elementwise, within a few last places of the result.
_CLOSE = _names("""Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Pow Sigmoid Sin Sinh
    Softsign Swish Tan Tanh""")
# Elementwise, by a formula that cancels: within a few last places of 1 and of the argument.
_CANCELLING = _names("Celu Elu Gelu HardSigmoid HardSwish Mish Selu Softplus")
# These only choose among the elements of the arguments at these positions.
_MOVES = {
    **dict.fromkeys(
        _names("""CenterCropPad Compress DepthToSpace Dropout Expand Flatten Gather GatherElements
        GatherND GlobalMaxPool Identity MaxPool MaxUnpool ReduceMax ReduceMin Reshape
        ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze"""),
        (0,),
    ),
    **dict.fromkeys(("Pad", "Scatter", "ScatterElements", "ScatterND"), (0, 2)),
    "TensorScatter": (0, 1),
    "Concat": range(9),
    "OneHot": (2,),
}
# Sums of products of this many first arguments.
_SUMS = {
    **dict.fromkeys(
        _names("""AveragePool Col2Im CumProd CumSum GlobalAveragePool ReduceL1 ReduceMean ReduceProd
        ReduceSum ReduceSumSquare"""),
        1,
    ),
    **dict.fromkeys(_names("Conv ConvTranspose DequantizeLinear Einsum Gemm MatMul Mean Sum"), 9),
}
# These give positions or counts, so they need exact arguments, in which no NaN is to be ordered.
_DISCRETE = _names("""ArgMax ArgMin ConstantOfShape ConvInteger Hardmax MatMulInteger
    NonMaxSuppression NonZero Range TopK Unique""")
_OF_SHAPES = _names("EyeLike Shape Size")
KEEP_ZEROS = _names("Abs Add Cast Div Mul Neg Reciprocal Sub Where") | {
    name for name in _MOVES if "Max" not in name and "Min" not in name and "Scatter" not in name
}
_PROBES = 6
_ANY_SUM = 1e-5  # Of the sum of its terms' sizes, at any length.
_CENTRED = _names("GroupNormalization InstanceNormalization LayerNormalization")


def error_rule(node, run, args, dtypes):
    name, attrs = node.op_type, attributes(node)
    eps = 2.0**-52 if dtypes[0] == "d" else 2.0**-23
    values = run(*(arg and arg.value for arg in args))
    if name in _OF_SHAPES:
        return values, [0]
    if name in _EXACT | _CLOSE | _CANCELLING:
        return _elementwise(name, attrs, run, args, values[0], dtypes[0], eps)
    if name == "QuantizeLinear":
        return values, [_quantised(run, args, values[0])]
    if name.endswith("Window"):
        return values, [8 * 2.0**-23]
    if name == "BitCast":
        x, result = args[0], args[0].array.view(dtypes[0])
        vague = (x.radius > 0) | (x.value != x.value) | ((x.value == 0) & (not x.signed))
        return [result], [np.where(vague, np.inf, 0)]
    if name == "DynamicQuantizeLinear":
        return values, _ranged(args[0], *values)
    if name in _DISCRETE:
        if not all(arg.is_exact and not np.isnan(arg.value).any() for arg in args if arg):
            raise Unfit("the result depends on rounding, or on how NaN is ordered")
        return values, [0] * len(values)
    if attrs.get("reduction") in ("max", "min") and any(np.isnan(a.value).any() for a in args):
        raise Unfit("the spec does not say how a scatter orders NaN")
    if name in _MOVES and attrs.get("reduction") not in ("add", "mul"):
        return values, _moved(run, args, values, _MOVES[name])
    if name in _SUMS or name in _MOVES:
        data = _MOVES.get(name) or range(_SUMS[name])
        return values, [_summed(name, attrs, run, args, data, values[0], dtypes[0], eps)]
    return values, _probed(name, run, args, values)


def _distance(a, b):
    same = (a == b) | ((a != a) & (b != b))
    if a.dtype.kind != "f":
        return np.where(same, 0, np.inf)
    return np.where(same, 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))


def _shifted(arg, steps):
    if arg.dtype.kind != "f" or arg.is_exact:
        return arg.value
    return np.asarray(arg.value + steps * np.where(arg.unknown, 0, arg.radius))


def _vague(arg):
    """An integer that may be a step off is as good as unknown."""
    return arg.unknown if arg.dtype.kind == "f" else arg.radius > 0


def _with(args, data, change):
    """The arguments, with those at the positions in `data` changed. The others must be exact."""
    if not all(arg.is_exact for n, arg in enumerate(args) if arg and n not in data):
        raise Unfit("an index or a size depends on rounding")
    return [
        arg and (np.asarray(change(arg)) if n in data else arg.value) for n, arg in enumerate(args)
    ]


def _tainted(run, args, data):
    """Which results an unknown element reaches, found by putting NaN in its place."""
    marked = _with(args, data, lambda arg: np.where(_vague(arg), np.nan, 1.0))
    if not any(_vague(arg).any() for arg in args if arg):
        return [False] * 9
    return [np.isnan(each) for each in run(*marked)]


def _elementwise(name, attrs, run, args, value, dtype, eps):
    """The corners of the arguments' intervals bound the result, except around a pole or a jump."""
    radius = np.zeros(value.shape)
    given = [arg for arg in args if arg][: 1 if name == "CastLike" else None]
    if name in ("Cast", "CastLike") and dtype.kind == "f":
        x = given[0]
        value, radius = x.value.astype("d"), np.where(_vague(x), np.inf, x.radius)
        return [value], [
            radius + np.where(abs(value) > 2**53, abs(value) * 2.0**-52, 0) * (x.dtype.kind != "f")
        ]
    if not all(arg.is_exact for arg in given):
        for signs in product(*((0,) if not arg or arg.is_exact else (-1, 1) for arg in args)):
            [corner] = run(*(arg and _shifted(arg, s) for arg, s in zip(args, signs, strict=True)))
            radius = np.maximum(radius, _distance(value, corner))
    if dtype.kind == "f":
        size = np.nan_to_num(abs(value), posinf=0)
        if name in _CLOSE:
            growth = 1 + np.nan_to_num(abs(given[0].value), posinf=0) * (name == "Swish")
            radius = radius + 6 * eps * size * growth + 1e-300
            if name in ("Sigmoid", "Swish"):  # 1 / (1 + exp(-x)) is 0 once exp overflows.
                least = growth * float(np.finfo(dtype).tiny)
                radius = radius + np.where(size < least, size, 0)
        elif name in _CANCELLING:
            x = np.nan_to_num(abs(given[0].value), posinf=0)
            radius = radius + 4 * 2.0**-23 * (size + 2 + x)  # Their constants are float32.
        elif dtype == "d" and name in _names("Add Div LeakyRelu Mod Mul PRelu Reciprocal Sqrt Sub"):
            # No wider type shows whether this was rounded, unless the arguments are short.
            short = reduce(np.logical_and, [a.value.astype("e") == a.value for a in given])
            is_exact = short & (value.astype("f") == value)
            radius = radius + np.where(is_exact, 0, eps * size + 1e-320)
        elif name in ("Add", "Sub"):  # float64 itself may have lost the smaller one.
            a, b = (abs(arg.value) for arg in given)
            lost = (np.minimum(a, b) > 0) & (np.minimum(a, b) < 2.0**-28 * np.maximum(a, b))
            radius = radius + np.where(lost, size * 2.0**-52, 0)
    unknown = reduce(
        np.logical_or, map(_vague, given), _undefined(name, attrs, given, value, dtype)
    )
    return [value], [np.where(unknown, np.inf, radius)]


def _may_be_zero(x):
    """Where a float might be zero, or a zero of either sign."""
    return (abs(x.value) <= 4 * x.radius) & ((x.radius > 0) | (not x.signed))


def _undefined(name, attrs, args, value, dtype):
    x, y = args[0], args[-1]
    match name:
        case "Div" | "Mod" if dtype.kind != "f":
            return (y.value == 0) | ((x.value == np.iinfo(dtype).min) & (y.value == -1))
        case "Div" | "Reciprocal":
            return _may_be_zero(y) | (np.isinf(value) & np.isfinite(x.value) & (y.value != 0))
        case "Mul" if dtype == "d":
            return np.isinf(value) & np.isfinite(x.value) & np.isfinite(y.value)
        case "Mod":
            return x.radius + y.radius > 0
        case "Pow" if dtype.kind != "f":
            return (
                (y.value < 0)
                | ~(abs(x.value.astype("d")) ** y.value < min(2**53, np.iinfo(dtype).max))
                | (y.value % 1 != 0)
            )
        case "Pow":
            return (_may_be_zero(x) & (y.value <= y.radius)) | (
                (x.value <= x.radius) & (y.radius > 0)
            )
        case "Sin" | "Cos" | "Tan":
            return x.radius > (0.1 * abs(np.cos(x.value)) if name == "Tan" else 0.1)
        case "Equal":
            apart = x.radius + y.radius
            return (apart > 0) & (abs(x.value.astype("d") - y.value) <= apart)
        case "Cast" | "CastLike" if x.dtype.kind == "f" and dtype.kind == "b":
            return (x.radius > 0) & (abs(x.value) <= x.radius)
        case "Cast" | "CastLike" if x.dtype.kind == "f":
            limits = np.iinfo(dtype)
            return ~((x.value - x.radius > limits.min - 1) & (x.value + x.radius < limits.max))
        case "BitShift":
            return (y.value >= 8 * dtype.itemsize) | (y.value < 0)
        case "Clip":
            return reduce(np.logical_or, (np.isnan(arg.value) for arg in args[1:]), False)
        case "Shrink" | "ThresholdedRelu":
            return np.isnan(x.value)
    return False


def _quantised(run, args, value):
    """A fused requantisation rounds otherwise, which shows only next to a tie."""
    x, scale = args[:2]
    margin = (
        scale.value.max(initial=0) / 128 + np.nan_to_num(abs(x.value)) * 4 * np.finfo(x.dtype).eps
    )
    low, high = (
        run(*_with(args, [0], lambda x, s=s: _shifted(x, s) + s * margin))[0] for s in (-1, 1)
    )
    radius = np.maximum(abs(low.astype("d") - value), abs(high.astype("d") - value))
    return np.where(x.unknown | np.isnan(x.value), np.inf, radius)


def _ranged(x, _, scale, zero):
    """An element or a zero point next to a tie may round either way."""
    if not (x.is_exact and 1e-30 < scale < 1e30):
        return [np.inf] * 3
    own, low = (1 * (abs(v / scale % 1 - 0.5) < 1e-3) for v in (x.value, x.value.min(initial=0)))
    return [own + low, scale * 2.0**-22, low]


def _moved(run, args, values, data):
    if all(arg.is_exact for arg in args if arg):
        return [0] * len(values)
    low, high = (run(*_with(args, data, lambda arg, s=s: _shifted(arg, s))) for s in (-1, 1))
    return [
        np.where(unknown, np.inf, np.maximum(_distance(value, a), _distance(value, b)))
        for value, a, b, unknown in zip(values, low, high, _tainted(run, args, data), strict=False)
    ]


def _summed(name, attrs, run, args, data, value, dtype, eps):
    """In any order, n terms are summed to within n / 2 last places of the sum of their sizes."""
    if name == "DequantizeLinear":
        _with(args, [0], lambda arg: arg.value)
        return np.where(_vague(args[0]), np.inf, eps * abs(value))
    if name == "Gemm" and min(attrs.get("alpha", 1), attrs.get("beta", 1)) < 0:
        raise Unfit("the sizes of the terms are not summed")
    unknown = _tainted(run, args, data)[0]

    def total(change):
        return abs(run(*_with(args, data, lambda arg: np.nan_to_num(change(arg), posinf=0)))[0])

    plain = total(lambda arg: abs(arg.value.astype("d")))
    if dtype.kind != "f":  # Sums wrap, but a mean of a sum that wrapped is anyone's guess.
        count = args[0].value.size / max(value.size, 1)
        wraps = ~(plain * count < min(2**53, np.iinfo(dtype).max)) & (
            "Mean" in name or "Reduce" in name
        )
        return np.where(unknown | wraps | (count == 0 and "Mean" in name), np.inf, 0)
    given = [arg for n, arg in enumerate(args) if arg and n in data]
    widest = total(lambda arg: abs(_shifted(arg, np.where(arg.value < 0, -1, 1))))
    terms = total(lambda arg: np.ones(arg.value.shape))
    if any(word in name for word in ("Mean", "Average", "Prod")):
        terms = (
            max(arg.value.size for arg in given) / (1 if "Cum" in name else max(value.size, 1)) + 27
        )
    largest, tiny = (float(getattr(np.finfo(dtype), key)) for key in ("max", "tiny"))
    share = (terms / 2 + 4) * eps
    share = share if "Prod" in name else np.minimum(share, _ANY_SUM)
    # A subnormal term may be dropped, but a sum of zeros is zero.
    some = total(lambda arg: 1.0 * ((arg.value != 0) | (arg.radius > 0))) > 0
    radius = abs(widest - plain) + share * widest + some * (terms / 2 + 4) * tiny
    # A pass may move a moderate factor across the sum.
    unknown = unknown | ~(widest * (terms if dtype == "e" else 2**17) < largest)
    if "Prod" in name:
        sizes = total(_spread)
        unknown = unknown | ~(sizes < largest / 8)
    if any(((arg.radius > 0) & (abs(arg.value) <= arg.radius)).any() for arg in given):
        unknown = unknown | ~np.isfinite(value)
    if any(((arg.value != 0) & (abs(arg.value) < 2**17 * tiny)).any() for arg in given[1:]):
        unknown = unknown | ~np.isfinite(value)  # That factor may make such a weight zero.
    if "Mean" in name and not args[0].value.size:
        return np.inf
    if name.startswith("Conv") and not np.isfinite(args[1].value).all():
        return np.inf  # Padding may be multiplied, or skipped.
    if name == "Conv" and _suits_winograd(args[1].value, attrs):
        largest_output = widest.max(initial=0, where=np.isfinite(widest))
        radius = radius + np.minimum(2e-5 * largest_output, 2e-4 * widest)
    return np.where(unknown, np.inf, radius)


def _spread(arg):
    """How far each factor may move a partial product, up or down."""
    return np.exp(abs(np.nan_to_num(np.log(abs(arg.value)), posinf=0, neginf=0)))


def _suits_winograd(weights, attrs):
    """It rounds more, in proportion to the inputs near an output. Filters must have both signs."""
    steps = {*attrs.get("strides", [1]), *attrs.get("dilations", [1])}
    if weights.shape[2:] != (3, 3) or steps != {1} or weights.shape[1] * attrs.get("group", 1) < 8:
        return False
    return np.array_equal((weights > 0).any((1, 2, 3)), (weights < 0).any((1, 2, 3)))


def _probed(name, run, args, values):
    """Any other operator: disturb the arguments at random, by their errors and by a rounding,
    and allow each result a multiple of the largest change that this makes."""
    data = [n for n, arg in enumerate(args) if arg and arg.dtype.kind == "f"]
    data = data[:1] if name in ("Resize", "Upsample") else data
    given = [args[n] for n in data]
    if name.startswith("QLinear") and all(arg.is_exact for arg in args if arg):
        return [1]
    if not given:
        raise Unfit("there is no rule for integers")
    # The spec's formulas settle what these make of NaN and infinities, and not so the others'.
    settled = name in ("Softmax", "LogSoftmax", "LayerNormalization", "BatchNormalization")
    for arg in given:
        ordinary = np.isfinite(arg.value)
        limit = 200 if arg.dtype == "e" else 1e12
        if (
            arg.unknown.any()
            or (abs(arg.value[ordinary]) > limit).any()
            or not (ordinary.all() or (settled and arg is args[0]))
        ):
            _with(args, data, lambda arg: arg.value)
            return [np.inf] * len(values)
    # Many of them are specified to work in float32, whatever the type.
    eps = 2.0**-52 if given[0].dtype == "d" and "Softmax" in name else 2.0**-23
    rng, changes = np.random.default_rng(0), [np.zeros(value.shape) for value in values]

    def disturbed(arg):
        # A norm must not lose a row's deviations in the rounding of its mean.
        rounds = not (name in _CENTRED and arg is args[0] and arg.dtype != "d")
        reach = arg.radius + rounds * 4 * eps * np.nan_to_num(abs(arg.value), posinf=0)
        return arg.value + reach * rng.uniform(-2, 2, arg.value.shape)

    for _ in range(_PROBES):
        probes = zip(changes, values, run(*_with(args, data, disturbed)), strict=True)
        changes = [np.maximum(change, _distance(value, probe)) for change, value, probe in probes]
    radii = []
    for change, value in zip(changes, values, strict=True):
        cancels = "Log" in name or name in ("GRU", "LSTM")  # As in 1 - gate.
        size = np.where(np.isfinite(value), abs(value), 0).max(initial=float(cancels))
        radius = 4 * change.max(initial=0) + 32 * eps * size + 1e-18
        radii.append(np.where(np.isfinite(value) | settled, radius, np.inf))
    return radii
