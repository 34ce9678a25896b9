"""Layers that are large enough for the fast paths, on data that would show their errors."""

import numpy as np

from tests.fuzz import operators
from tests.fuzz.case import Leaf
from tests.fuzz.draft import Size

_SENSITIVE = "Sign", "Sqrt", "Log", "Reciprocal", "Floor", "Ceil", "Round", "IsNaN", "IsInf"


def _image(d, shape):
    """Noise, perhaps of one sign, perhaps far larger in one patch, or zero outside it."""
    x = d.one(d.noise.normal(size=shape), d.noise.uniform(0, 1, shape), np.full(shape, 0.1))
    x = x * d.one(1, 1, 1, 1e-20, 1e10)
    top, left = (d.rng.randrange(size) for size in shape[2:])
    patch = np.zeros(shape, bool)
    patch[d.rng.randrange(shape[0]), :, top : top + d.one(1, 3, 9), left : left + d.one(1, 4)] = 1
    x = np.where(patch, x, x * d.one(1, 1, 1, 0, 0, 1e-6, 0.05))
    if d.chance(0.25):
        x.flat[d.rng.randrange(x.size)] = d.one(np.nan, np.inf, -np.inf, 1e30, 1e6)
    return x


def _filters(d, shape):
    learned = d.noise.normal(size=shape)
    if d.chance(0.75):
        return learned
    one_signed = learned.copy()
    one_signed[d.rng.randrange(shape[0])] = d.noise.uniform(0, 1, shape[1:])
    return d.one(np.ones(shape), abs(learned), one_signed, learned.round(), learned * (learned > 1))


def _magnified(d, x):
    if d.chance(0.3):
        x = d.Add(x, np.float32(1e-8))
    if d.chance(0.2):
        x = operators.transpose(d, "Transpose", x) if x.rank else x
    return d.one(
        lambda: operators.unary(d, d.one(*_SENSITIVE), x),
        lambda: operators.unary(d, d.one(*_SENSITIVE), x),
        lambda: d.op(d.one("Equal", "Greater"), x, np.float32(0)),
        lambda: d.Div(np.float32(1), x),
        lambda: d.Cast(x, to=operators.code(d.one("bool", "int32"))),
    )()


def fast_convolution(d):
    channels, outputs, groups = d.one(16, 32, 48), d.one(16, 32), d.one(1, 1, 1, 2)
    sides = [d.one(8, 12, 14, 19), Size([d.one(7, 12, 18) for _ in range(d.runs)])]
    x = d.leaf([d.one(1, 1, 2), channels, *sides], "float32", 0, lambda shape: _image(d, shape))
    x = d.Mul(x, x) if d.chance(0.15) else x
    weights = d.constant(_filters(d, (groups * outputs, channels // groups, 3, 3)).astype("f"))
    bias = d.maybe(d.weight([groups * outputs], "float32"))
    y = d.Conv(x, weights, bias, pads=d.one([1] * 4, [1] * 4, [0, 1, 2, 0], None), group=groups)
    y = d.Relu(y) if d.chance(0.3) else y
    if d.chance(0.4):
        _magnified(d, y)


def _long(d, shapes):
    """An input past the usual limit on sizes, with these shapes in the runs."""
    number, spread = d.one(0.1, 1234.567, 1e-3, -7.7), d.one(0, 0, 1e-4, 1)

    def make(shape):
        x = number * (1 + spread * d.noise.uniform(-1, 1, shape))
        x.flat[0] *= first
        return x.astype("f")

    first = d.one(1, 1, 1, 1e4)
    return d.add_leaf(Leaf("input", tuple(map(make, shapes))))


def long_sum(d):
    rows, most = d.one(1, 1, 3, 17), d.one(2**12, 2**16, 2**21)
    lengths = [d.rng.randint(most // 8, most) // rows for _ in range(d.runs)]
    x, fixed = _long(d, [(rows, n) for n in lengths]), len(set(lengths)) == 1
    ways = [
        lambda: d.op(d.one("ReduceSum", "ReduceMean", "ReduceL1", "ReduceSumSquare"), x, axes=[1]),
        lambda: d.op(
            d.one("ReduceSum", "ReduceMean"), d.one(x, _turned(d, lengths, rows)), axes=[0]
        ),
        lambda: d.ReduceSum(x),
        lambda: d.MatMul(x, _turned(d, lengths, d.one(1, 2) if most > 2**16 else 17)),
        lambda: d.GlobalAveragePool(_long(d, [(1, rows, n) for n in lengths])),
        lambda: d.CumSum(x, axis=1, reverse=d.maybe(1)),
        lambda: d.op(d.one("Softmax", "LogSoftmax"), x, axis=1),
    ]
    if fixed:
        ways += [lambda: d.LayerNormalization(x, np.ones(lengths[0], "f"))] * 2
    y = d.one(*ways)()
    if d.chance(0.3):
        _magnified(d, y)


def _turned(d, lengths, columns):
    return _long(d, [(n, columns) for n in lengths])


def tiny_numbers(d):
    """Subnormal numbers, as data and as a bound, on their way into a function."""
    small = np.float32(d.one(1e-38, 1e-40, 1e-44))
    x = d.leaf(d.sizes(2, 100), "float32", 0.1, lambda s: d.noise.integers(-1, 4, s) * small)
    _magnified(d, d.one(lambda: x, lambda: d.Max(x, small), lambda: d.Mul(x, np.float32(0.5)))())


STRESSES = [fast_convolution] * 3 + [long_sum] * 2 + [tiny_numbers]
