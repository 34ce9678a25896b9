"""Subnormal numbers keep their value, in kernels and in constant folding alike."""

import numpy as np
import pytest

import tunewell
from tests.onnx_graphs import Model, run_onnxruntime

SMALL = np.float32([1e-38, 0, -1e-38, 1e-40, 1.5e-45, 2e-39, 1e-30] * 5)
USES = {
    "log": lambda m, x: m.Log(x),
    "clamped log": lambda m, x: m.Log(m.Max(x, 1e-38)),
    "root": lambda m, x: m.Sqrt(x),
    "power": lambda m, x: m.Pow(x, 0.25),
    "quotient": lambda m, x: m.Div(1e-30, x),
    "by itself": lambda m, x: m.Div(x, x),
    "by a constant": lambda m, x: m.Div(x, 1e-42),
    "product": lambda m, x: m.Mul(m.Mul(x, 1e30), 1e10),
    "sign": lambda m, x: m.Sign(x),
    "ceil": lambda m, x: m.Ceil(x),
    "greater": lambda m, x: m.Greater(x, 0.0),
    "equal": lambda m, x: m.Equal(x, 0.0),
    "truth": lambda m, x: m.Cast(x, to=9),
    "double": lambda m, x: m.Cast(x, to=11),
    "nonzero": lambda m, x: m.NonZero(x),
    "argmin": lambda m, x: m.ArgMin(x),
    "relu": lambda m, x: m.Log(m.Relu(x)),
}


def test_the_logarithm_of_a_floor_under_zero():
    m = Model()
    model = m.build(m.Log(m.Max(m.input(np.float32([0])), 1e-38)))
    [got] = tunewell.compile(model).run(m.feeds).values()
    assert got.item() == pytest.approx(-87.498233, abs=1e-5)


@pytest.mark.parametrize("folded", [False, True])
def test_each_use_matches_onnxruntime(folded):
    m = Model()
    given = m.input(SMALL)
    model = m.build(*(use(m, m.weight(SMALL) if folded else given) for use in USES.values()))
    results = tunewell.compile(model).run(m.feeds).values()
    for name, got, want in zip(USES, results, run_onnxruntime(model, m.feeds), strict=True):
        np.testing.assert_allclose(got.astype("d"), want.astype("d"), rtol=1e-6, err_msg=name)
