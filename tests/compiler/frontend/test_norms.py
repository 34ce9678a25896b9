import numpy as np
import pytest

from tests.compiling import compiled
from tests.onnx_graphs import Model, normal
from tunewell.compiler.frontend.load import load_graph

ONE, ZERO = np.ones(1, "float32"), np.zeros(1, "float32")
NORMS = {
    "layer": lambda m, x: m.LayerNormalization(x, np.ones(3, "float32")),
    "instance": lambda m, x: m.InstanceNormalization(x, ONE, ZERO),
    "group": lambda m, x: m.GroupNormalization(x, ONE, ZERO, num_groups=1),
    "mean and variance": lambda m, x: m.MeanVarianceNormalization(x, axes=[2]),
}


def run(m, output):
    [result] = compiled(load_graph(m.build(output))).run(m.feeds).values()
    return result


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("mean", [1e4, 4e6])
def test_a_large_mean_does_not_swamp_the_variance(norm, mean):
    m = Model(21)
    result = run(m, NORMS[norm](m, m.input(np.float32([[[mean, mean + 1, mean + 2]]]))))
    np.testing.assert_allclose(result.ravel(), [-1.2247, 0, 1.2247], atol=1e-4)


def spelled_out(m, x):
    deviation = m.Sub(x, m.ReduceMean(x, np.array([-1])))
    variance = m.ReduceMean(m.Pow(deviation, 2.0), np.array([-1]))
    return m.Div(deviation, m.Sqrt(m.Add(variance, 1e-12)))


@pytest.mark.parametrize("norm", [*NORMS, "spelled out"])
@pytest.mark.parametrize("length", [3, 768, 1001, 3_000_001])
def test_a_constant_row_gives_zeros(norm, length):
    values = np.float32([1234.567, 0.1, -7.7e8, 3.3e-20, 1.9999999, 5e30])
    m = Model(21)
    x = m.input(np.tile(values[:, None, None], (1, 1, length)))
    if norm == "layer":
        y = m.LayerNormalization(x, np.ones(length, "float32"))
    else:
        y = NORMS.get(norm, spelled_out)(m, x)
    assert not run(m, y).any()


def test_a_first_element_far_from_the_rest_costs_no_accuracy():
    x = np.zeros((1, 1, 2**20), "float32")
    x[..., 0] = 0.1
    m = Model()
    result = run(m, m.InstanceNormalization(m.input(x), ONE, ZERO, epsilon=0.0))
    np.testing.assert_allclose(result, (x - x.mean(dtype="d")) / x.std(dtype="d"), rtol=1e-5)


@pytest.mark.parametrize("shape", [(2, 0), ("rows", "length")])
def test_a_row_may_be_empty(shape):
    m = Model()
    x = m.input(np.zeros((2, 0), "float32"), shape=shape)
    assert run(m, m.LayerNormalization(x, ONE)).shape == (2, 0)


@pytest.mark.parametrize("size", [2.0**-140, 1e-30, 1e30])
def test_a_vector_has_a_norm_though_its_squares_have_none(size):
    m = Model()
    result = run(m, m.LpNormalization(m.input(np.float32([3 * size, 4 * size]))))
    np.testing.assert_allclose(result, [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 4)])
def test_groups_are_scaled_as_their_opset_says(opset, count):
    m, x, scale = Model(opset), normal(1, 4, 5), normal(count)
    result = run(m, m.GroupNormalization(m.input(x), scale, 0 * scale, num_groups=2, epsilon=0.0))
    groups = x.reshape(2, -1)
    normed = (groups - groups.mean(1, keepdims=True)) / groups.std(1, keepdims=True)
    expected = normed.reshape(count, -1) * scale[:, None]
    np.testing.assert_allclose(result, expected.reshape(x.shape), atol=1e-5)


def test_the_mean_of_an_infinity_is_infinite():
    m = Model()
    _, mean = m.LayerNormalization(m.input(np.float32([[-np.inf]])), ONE, outputs=2)
    assert run(m, mean).item() == -np.inf


def test_an_output_that_declares_no_type_keeps_its_half_precision():
    m = Model()
    x = m.input(np.float16([1, 2, 3]))
    assert run(m, m.LayerNormalization(x, np.float16([1, 1, 1]))).dtype == "float16"
    third = run(m, m.Cast(m.CastLike(m.input(np.float32([1 / 3])), x), to=1))
    assert third.item() == float(np.float16(1 / 3))
