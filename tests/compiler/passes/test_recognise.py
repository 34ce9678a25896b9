import math

import numpy as np
import pytest

from tests.onnx_graphs import Model, normal, operators, optimise
from tunewell.compiler.frontend.load import load_graph

X = normal(2, 8, 8)


def layer_norm(m, x, axes=(-1,), variance_axes=None):
    deviation = m.Sub(x, m.ReduceMean(x, axes=axes))
    variance = m.ReduceMean(m.Pow(deviation, 2.0), axes=variance_axes or axes)
    return m.Div(deviation, m.Sqrt(m.Add(variance, 1e-3)))


@pytest.mark.parametrize("axes", [[-1], [2, 1]])
def test_layer_norm_with_its_scale_and_bias(axes):
    m = Model(11)
    y = m.Add(normal(8, seed=1), m.Mul(layer_norm(m, m.input(X), axes), normal(8)))
    assert operators(m.check(y)) == ["layer_norm"]


@pytest.mark.parametrize("axes, variance_axes", [([1], [1]), ([2], [1, 2])])
def test_other_axes_are_no_layer_norm(axes, variance_axes):
    m = Model(11)
    assert "layer_norm" not in operators(m.check(layer_norm(m, m.input(X), axes, variance_axes)))


def test_a_shared_layer_norm_is_computed_once():
    m = Model(11)
    y = layer_norm(m, m.input(X))
    assert operators(m.check(y, m.Mul(y, normal(8)))) == ["layer_norm", "multiply"]


def erf_gate(m, x, root=2**0.5):
    return m.Add(m.Erf(m.Div(x, root)), 1.0)


def tanh_gate(m, x, cube):
    return m.Add(1.0, m.Tanh(m.Mul(math.sqrt(2 / math.pi), m.Add(x, m.Mul(0.044715, cube)))))


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), 0.5),
        lambda m, x: m.Mul(m.Mul(x, 0.5), erf_gate(m, x)),
        lambda m, x: m.Mul(x, m.Mul(0.5, m.Add(1.0, m.Erf(m.Mul(x, 0.5**0.5))))),
        lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Pow(x, 3.0))),
        lambda m, x: m.Mul(x, m.Mul(tanh_gate(m, x, m.Mul(x, m.Mul(x, x))), 0.5)),
    ],
)
def test_gelu(build):
    m = Model()
    assert operators(m.check(build(m, m.input(X)))) == ["gelu"]


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x, 1.41)), 0.5),
        lambda m, x: m.Mul(m.Mul(x, erf_gate(m, x)), 0.51),
        lambda m, x: m.Mul(m.Mul(m.Relu(x), erf_gate(m, x)), 0.5),
        lambda m, x: m.Mul(m.Mul(x, 0.5), tanh_gate(m, x, m.Mul(x, x))),
    ],
)
def test_near_misses_are_no_gelu(build):
    m = Model()
    assert "gelu" not in operators(m.check(build(m, m.input(X))))


def test_float64_keeps_the_constants_that_it_was_given():
    m = Model()
    x = m.input(X.astype("float64"))
    gate = m.Add(m.Erf(m.Div(x, np.array(np.float32(2**0.5), "d"))), np.array(1.0))
    y = m.Mul(m.Mul(x, gate), np.array(0.5))
    assert "gelu" not in operators(optimise(load_graph(m.build(y))))
