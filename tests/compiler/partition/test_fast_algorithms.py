"""A user cannot tell that Winograd's convolution ran, except by ordinary rounding."""

import numpy as np
import pytest

import tunewell
from tests.onnx_graphs import Model, normal, run_onnxruntime

PADS = {"pads": [1, 1, 1, 1]}


def learned(channels=32, groups=1):
    return normal(channels, channels // groups, 3, 3) / 16


def run(m, *outputs, **options):
    """The outputs, those of ONNX Runtime, and whether any kernel has Winograd's algorithm."""
    model = m.build(*outputs)
    program = tunewell.compile(model, **options)
    fast = any("Winograd" in kernel["implementation"] for kernel in program.report["kernels"])
    return list(program.run(m.feeds).values()), run_onnxruntime(model, m.feeds), fast


def assert_same(got, want):
    """Zeros, infinities and NaNs are where they should be, and the rest is close."""
    np.testing.assert_array_equal(got == 0, want == 0)
    np.testing.assert_allclose(got, want, 1e-4, 2e-5 * np.median(np.abs(want[np.isfinite(want)])))


def test_the_sign_of_a_sum_of_ones():
    x = np.zeros((1, 16, 12, 12), "float32")
    x[:, :, 1, 1] = 1
    m = Model()
    [got], _, _ = run(m, m.Sign(m.Conv(m.input(x), np.ones((16, 16, 3, 3), "float32"), **PADS)))
    expected = np.zeros_like(x)
    expected[:, :, :3, :3] = 1
    np.testing.assert_array_equal(got, expected)


def test_the_root_of_a_sum_of_squares():
    x = np.zeros((1, 32, 24, 24), "float32")
    x[:, :, 5:8, 5:8] = normal(32, 3, 3) * 10
    m = Model()
    given = m.input(x)
    energy = m.Conv(m.Mul(given, given), np.abs(learned()), **PADS)
    [got], [want], _ = run(m, m.Sqrt(m.Add(energy, 1e-8)))
    np.testing.assert_allclose(got, want, rtol=1e-5)
    assert got[0, 0, 4, 9] == pytest.approx(1e-4)


def with_filter(weights, one):
    weights[5] = one
    return weights


@pytest.mark.parametrize(
    "weights",
    [
        np.abs(learned()),
        -np.abs(learned()),
        np.round(learned() * 40),
        np.sign(learned()) * np.float32(0.173),
        np.round(learned() * 512) / 512,
        with_filter(learned(), np.abs(normal(32, 3, 3))),
        with_filter(learned(), normal(32, 3, 3) * np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]])),
        with_filter(learned(), np.inf),
    ],
    ids=["positive", "negative", "integers", "binary", "dyadic", "one sign", "one tap", "infinite"],
)
def test_weights_that_were_not_learned_are_summed_directly(weights):
    m = Model()
    _, _, fast = run(m, m.Conv(m.input(normal(1, 32, 24, 24)), weights, **PADS))
    assert not fast


BEHIND = {
    "sign": lambda m, y: m.Sign(y),
    "root": lambda m, y: m.Sqrt(m.Relu(y)),
    "log": lambda m, y: m.Log(m.Abs(m.Transpose(y, perm=[0, 2, 3, 1]))),
    "divisor": lambda m, y: m.Div(1.0, m.Concat(y, y, axis=1)),
    "reciprocal": lambda m, y: m.Reciprocal(m.Reshape(y, np.array([-1]))),
    "power": lambda m, y: m.Pow(m.Abs(y), 0.3),
    "equal": lambda m, y: m.Equal(y, 0.0),
    "greater": lambda m, y: m.Where(m.Greater(y, 0.0), 1.0, 2.0),
    "floor": lambda m, y: m.Floor(m.MaxPool(y, kernel_shape=[2, 2])),
    "integer": lambda m, y: m.Cast(m.Gather(y, np.array([3, 1]), axis=1), to=6),
    "nonzero": lambda m, y: m.NonZero(y),
}


@pytest.mark.parametrize("behind", BEHIND)
def test_what_magnifies_an_error_gets_a_direct_sum(behind):
    m = Model()
    y = m.Conv(m.input(normal(1, 32, 24, 24)), learned(), **PADS)
    assert not run(m, BEHIND[behind](m, y))[2]


@pytest.mark.parametrize(
    "behind",
    [
        lambda m, y: m.Div(y, 3.0),
        lambda m, y: m.LeakyRelu(y),
        lambda m, y: m.PRelu(y, np.float32([0.2])),
        lambda m, y: m.Mul(y, m.Sigmoid(y)),
        lambda m, y: m.HardSwish(y),
        lambda m, y: m.Gelu(y),
        lambda m, y: m.Elu(y),
        lambda m, y: m.Selu(y),
        lambda m, y: m.Mish(y),
        lambda m, y: m.Softplus(y),
        lambda m, y: m.Pow(y, 2.0),
        lambda m, y: m.Sign(m.GlobalAveragePool(y)),
    ],
)
@pytest.mark.slow
def test_ordinary_layers_keep_the_fast_algorithm_unless_strict(behind):
    m = Model()
    y = behind(m, m.Conv(m.input(normal(1, 32, 24, 24)), learned(), **PADS))
    [got], [want], fast = run(m, y)
    assert fast
    np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


def test_strict_has_direct_sums_only():
    m = Model()
    y = m.Conv(m.input(normal(1, 32, 24, 24)), learned(), **PADS)
    [got], [want], fast = run(m, y, precision="strict")
    assert not fast
    assert_same(got, want)


@pytest.fixture(scope="module", params=["fixed", "dynamic", "grouped"])
def layer(request):
    groups = 2 if request.param == "grouped" else 1
    shape = ["n", 64, "h", "w"] if request.param == "dynamic" else [2, 64, 22, 25]
    m = Model()
    x = m.input(normal(2, 64, 22, 25), "x", shape)
    model = m.build(m.Conv(x, learned(64, groups), group=groups, **PADS))
    program = tunewell.compile(model)
    assert any("Winograd" in kernel["implementation"] for kernel in program.report["kernels"])
    return model, lambda x: next(iter(program.run({"x": x}).values()))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e38, 1e9])
@pytest.mark.parametrize("at", [(9, 10), (0, 0), (21, 24)])
@pytest.mark.slow
def test_one_odd_input_changes_only_the_outputs_around_it(layer, value, at):
    model, ours = layer
    x = normal(2, 64, 22, 25)
    clean = ours(x)
    x[1, 3, *at] = value
    got, [want] = ours(x), run_onnxruntime(model, {"x": x})
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=2e-5 * np.abs(clean).max())
    np.testing.assert_array_equal(got[0], clean[0])


@pytest.mark.parametrize("channels", [slice(None), slice(32)])
@pytest.mark.slow
def test_a_window_of_zeros_gives_zeros(layer, channels):
    model, ours = layer
    x = normal(2, 64, 22, 25)
    x[:, channels, 5:8, 9:12] = 0
    got, [want] = ours(x), run_onnxruntime(model, {"x": x})
    np.testing.assert_array_equal(got == 0, want == 0)
    np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


def test_a_direct_recomputation_keeps_what_is_fused_behind_it():
    x, skip = normal(1, 32, 24, 24), normal(1, 32, 24, 24, seed=1)
    x[0, 1, 7, 7] = np.nan
    m = Model()
    y = m.Conv(m.input(x), learned(), normal(32), **PADS)
    y = m.Conv(m.Tanh(m.Add(y, m.input(skip))), learned()[::-1].copy(), **PADS)
    [got], [want], fast = run(m, y)
    assert fast
    assert np.isnan(got).sum() == 32 * 5 * 5
    np.testing.assert_allclose(got, want, atol=1e-4)
