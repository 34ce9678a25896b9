"""Scales of zero and below give what ONNX Runtime and the ONNX reference give."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tunewell
from tests.onnx_graphs import Model, assert_close, normal, operators, optimise, run_onnxruntime
from tunewell.compiler.frontend.load import load_graph

F, U, S = np.float32, np.uint8, np.int8
# Scales are small multiples of powers of two, so that a sum's sign is the same in any order.
SIGNS = (1, -1, 0)
MIXED = F([1, -1, 0, -2, 2, -0.0, 1, -1])
MICROSOFT = {"domain": "com.microsoft"}


def draw(dtype, *shape):
    """Signed bytes have seven bits, or ONNX Runtime's sums could saturate."""
    low, high = (-64, 64) if dtype is S else (0, 256)
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def built(m, outputs):
    model = m.build(*outputs)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def run(m, outputs):
    return list(tunewell.compile(built(m, outputs), db=":memory:").run(m.feeds).values())


def results(m, outputs):
    return run(m, outputs), run_onnxruntime(built(m, outputs), m.feeds)


def reference(model, feeds):
    """It casts the quotient to int32 before it saturates, so it cannot divide by zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def assert_alike(ours, theirs):
    """A fused requantisation may be a step off."""
    for number, (got, want) in enumerate(zip(ours, theirs, strict=True)):
        if want.dtype.kind == "f":
            assert_close([got], [want])
        else:
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            assert np.abs(got.astype(int) - want).max() <= 1, number


@pytest.mark.parametrize("zero", [U(100), S(-3), np.uint16(999), np.int16(-7)], ids=repr)
def test_quantising_and_dequantising_are_exact(zero):
    m, values = Model(21), normal(4, 8)
    values[0] = 0
    x, zeros, blocks = m.input(values), np.full(8, zero), MIXED.reshape(4, 2)
    q = m.input(draw(U, 4, 8).astype(zero.dtype))
    defined = [
        m.QuantizeLinear(x, F(-0.02), zero),
        m.QuantizeLinear(x, m.input(F(-0.02)), zero),
        m.QuantizeLinear(x, F([0.03, -0.01] * 4), zeros),
        m.QuantizeLinear(x, F([[0.03, -0.01]] * 4), zeros.reshape(4, 2), block_size=4),
        *(m.DequantizeLinear(q, F(scale), zero) for scale in (-0.3, 0)),
        m.DequantizeLinear(q, MIXED, zeros),
        m.DequantizeLinear(q, blocks, zeros.reshape(4, 2), block_size=4),
    ]
    by_zero = [m.QuantizeLinear(x, F(0), zero), m.QuantizeLinear(x, MIXED / 64, zeros)]
    ours, theirs = results(m, defined + by_zero)
    np.testing.assert_equal(ours, theirs)
    np.testing.assert_equal(ours[: len(defined)], reference(m.build(*defined), m.feeds))


def dense(m, x):
    return m.Gemm(m.Flatten(x, axis=3), m.DequantizeLinear(draw(S, 8, 8), MIXED / 128, axis=1))


def conv(m, x):
    w = m.DequantizeLinear(draw(S, 8, 4, 3, 3), MIXED / 256, axis=0)
    bias = m.DequantizeLinear(draw(S, 8).astype("int32") * 50, MIXED / -8192, axis=0)
    return m.Conv(x, w, bias, pads=[1] * 4)


BETWEEN = {
    "nothing": lambda m, x: x,
    "transpose": lambda m, x: m.Transpose(x),
    "max pool": lambda m, x: m.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "average pool": lambda m, x: m.AveragePool(x, kernel_shape=[2, 2]),
    "relu": lambda m, x: m.Relu(x),
    "clip": lambda m, x: m.Clip(x, -1.0, 2.0),
    "add": lambda m, x: m.Add(x, m.DequantizeLinear(draw(U, 4, 6, 8), F(-1 / 64), U(99))),
    "dense, clip": lambda m, x: m.Clip(dense(m, x), -1.0, 2.0),
    "conv": conv,
    "conv, relu": lambda m, x: m.Relu(conv(m, x)),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_operators_between_a_pair(between):
    m = Model(21)
    q, outputs = m.input(draw(U, 1, 4, 6, 8)), {}
    for before, after in product(SIGNS, SIGNS):
        y = BETWEEN[between](m, m.DequantizeLinear(q, F(before / 32), U(120)))
        outputs[before, after] = m.QuantizeLinear(y, F(after / 32), U(120))
    ours, theirs = results(m, outputs.values())
    assert_alike(ours, theirs)
    defined = [n for n, (_, after) in enumerate(outputs) if after]
    model = m.build(*(name for (_, after), name in outputs.items() if after))
    assert_alike([ours[n] for n in defined], reference(model, m.feeds))


def test_a_layer_with_negative_scales_is_still_one_of_integers():
    m = Model(21)
    x = m.DequantizeLinear(m.input(draw(U, 1, 4, 6, 8)), F(-1 / 32), U(120))
    graph = optimise(load_graph(m.build(m.QuantizeLinear(conv(m, x), F(-0.1), U(3)))))
    assert "requantize" in operators(graph) and "dequantize" not in operators(graph)


def quantised_operator(m, name, a, b):
    """Given the signs of its first input's scale and of its result's."""
    x, rows = ((m.input(draw(U, *shape)), F(a / 32), U(120)) for shape in ((1, 4, 6, 8), (5, 8)))
    other, y = (draw(U, 1, 4, 6, 8)[..., ::-1], F(-1 / 64), U(99)), (F(b / 64), U(130))
    columns, bias = (draw(S, 8, 8), MIXED / 128, np.zeros(8, S)), draw(S, 8).astype("int32")
    args, attrs = {
        "QLinearConv": ((*x, draw(S, 8, 4, 3, 3), *columns[1:], *y, bias), {"domain": ""}),
        "QLinearMatMul": ((*rows, *columns, *y), {"domain": ""}),
        "QGemm": ((*rows, *columns, bias, *y), {}),
        "MatMulIntegerToFloat": ((rows[0], columns[0], rows[1], columns[1] * b, rows[2]), {}),
        "DynamicQuantizeMatMul": ((m.input(normal(5, 8)), columns[0], columns[1] * a), {}),
        "QLinearAdd": ((*x, *other, *y), {}),
        "QLinearMul": ((*x, *other, *y), {}),
        "QLinearAveragePool": ((*x, *y), {"kernel_shape": [2, 2]}),
        "QLinearLeakyRelu": ((*x, *y), {"alpha": 0.25}),
        "QLinearSoftmax": ((*x, *y), {"opset": 13}),
        "QLinearConcat": ((*y, *x, *other), {"axis": 1}),
        "QLinearWhere": ((normal(6, 8) > 0, *x, *other, *y), {}),
    }.get(name, ((*x, *y), {}))
    return getattr(m, name)(*args, **MICROSOFT | attrs), x, other, y, attrs


@pytest.mark.parametrize(
    "name",
    [
        *("QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearConv"),
        *("QLinearMatMul", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearConcat", "QLinearWhere"),
    ],
)
def test_quantised_operators(name):
    m = Model(21)
    outputs = [quantised_operator(m, name, *signs)[0] for signs in product(SIGNS, SIGNS)]
    assert_alike(*results(m, outputs))


@pytest.mark.parametrize(
    ("name", "is_defined"),
    [
        *((name, lambda a, b: b != 0) for name in ("Add", "Mul", "AveragePool")),
        ("GlobalAveragePool", lambda a, b: a * b > 0),
        ("Softmax", lambda a, b: a > 0),
    ],
)
def test_operators_that_onnx_runtime_defines_only_for_some_scales(name, is_defined):
    """It refuses the others, or casts an infinity. Those give the float operator's result."""
    ours, theirs, outputs, expected = Model(21), Model(21), [], []
    for signs in product(SIGNS, SIGNS):
        outputs.append(quantised_operator(ours, f"QLinear{name}", *signs)[0])
        own, *sides, y, attrs = quantised_operator(theirs, f"QLinear{name}", *signs)
        if not is_defined(*signs):
            theirs.nodes.pop()
            attrs.pop("opset", None)
            reals = [theirs.DequantizeLinear(*q) for q in sides[: 1 + (name in ("Add", "Mul"))]]
            own = theirs.QuantizeLinear(getattr(theirs, name)(*reals, **attrs), *y)
        expected.append(own)
    assert_alike(run(ours, outputs), run_onnxruntime(built(theirs, expected), theirs.feeds))
