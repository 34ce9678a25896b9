"""Winograd's inner product: where it is used, and that it gives a direct sum's results."""

from dataclasses import replace

import numpy as np
import pytest

import tunewell
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import normal
from tunewell.compiler.partition.inner_product import NAME, scaled_weights
from tunewell.compiler.pipeline import for_target, prepare
from tunewell.compiler.target.host import resolve_target
from tunewell.compiler.target.target import Target

pytestmark = pytest.mark.as_proposed

WEIGHTS = normal(520, 400)


@pytest.fixture
def spare_adders(monkeypatch):
    """So that it runs on whichever processor runs the tests."""
    for name in "has_spare_adders", "has_whole_vectors":
        monkeypatch.setattr(Target, name, True)


def layer(weights, rows=128, after=lambda m, y: y):
    m = Dynamic()
    return m, after(m, m.MatMul(m.input(rows, len(weights)), weights))


def product(weights, rows=128, **options):
    m, y = layer(weights, rows)
    program = m.compile(y, **options)
    assert [kernel["implementation"] for kernel in program.report["kernels"]] == [NAME]
    return lambda x: program.run({"x0": x})[y]


def assert_like_a_sum(got, x, weights):
    """The manual's bound for any sum, for each result."""
    x, weights = x.astype("d"), weights.astype("d")
    assert (np.abs(got - x @ weights) <= 1e-5 * (np.abs(x) @ np.abs(weights))).all()


def proposed(m, y, cpu="znver5", **options):
    target = replace(resolve_target("x86-64-v4", 1, []), cpu=cpu)
    plan = for_target(prepare(m.build(y), **options), target)
    chosen = (s.candidate for each in plan.components for s in each.decide({}))
    every = (c for each in plan.components for c in each.candidates)
    return tuple(any(c.implementation.name == NAME for c in own) for own in (every, chosen))


@pytest.mark.parametrize("depth", [384, 520, 3073])
def test_rows_of_any_size_and_kind(spare_adders, depth):
    weights, x = normal(depth, 400), normal(128, depth)
    x[:40] *= np.logspace(-30, 30, 40, dtype="float32")[:, None]
    x[40:60] = np.abs(x[40:60]) + 5
    x[60:80] = np.maximum(x[60:80] - 1, 0)
    x[80:100, 30:33] *= 60
    x[100], x[101] = 0, 1
    x[102:110] = np.maximum(x[102:110] - 2.3, 0)
    x[110:114] = np.eye(depth)[:4] + 1e-9 * x[110:114]
    assert_like_a_sum(product(weights)(x), x, weights)


def test_subnormal_rows_keep_their_size(spare_adders):
    x = np.float32(normal(128, 520) * np.logspace(-40, -36, 128)[:, None])
    assert_like_a_sum(product(WEIGHTS)(x), x, WEIGHTS)


def test_one_hot_rows_give_the_weights_themselves(spare_adders):
    np.testing.assert_array_equal(product(WEIGHTS)(np.eye(128, 520, dtype="f")), WEIGHTS[:128])


def test_features_and_results_of_unlike_sizes(spare_adders):
    rng = np.random.default_rng(0)
    features, results = (10 ** rng.uniform(-3, 3, n).astype("float32") for n in WEIGHTS.shape)
    weights, x = WEIGHTS / features[:, None] * results, normal(128, 520) * features
    weights[:, 7], weights[9], x[:, 9] = 0, 0, 1e8
    assert_like_a_sum(product(weights)(x), x, weights)


def test_large_values_that_a_column_ignores_do_not_disturb_it(spare_adders):
    weights, x = WEIGHTS / 20, normal(128, 520)
    weights[10:12, 0], weights[20:22] = 0, 0
    x[:20, 10:12], x[20:40, 30:35] = np.logspace(0, 9, 20)[:, None], 1e4
    x[40:50, 20:22] = 3e38
    x[50:60] *= 1e37
    assert_like_a_sum(product(weights)(x), x, weights)


def test_scaling_the_weights_loses_no_bit():
    weights = WEIGHTS * np.logspace(-20, 5, 400, dtype="float32")
    scaled, steps, columns = scaled_weights(weights)
    np.testing.assert_array_equal((scaled * steps[0, :, None] * columns[0])[:520], weights)


@pytest.mark.parametrize("rows", [128, "n"])
def test_infinities_stay_and_no_row_changes_another(spare_adders, rows):
    run, x = product(WEIGHTS, rows), normal(128, 520)
    clean = run(x)
    x[3, 5], x[4, 519], x[5, :2], x[6, 0], x[7] = np.inf, -np.inf, np.inf, np.nan, x[7] * 1e35
    got = run(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got[3:7], (x[3:7, :, None] * WEIGHTS).sum(axis=1))
    assert_like_a_sum(got[7:8], x[7:8], WEIGHTS)
    np.testing.assert_array_equal(got[8:], clean[8:])
    for count in (0, 1, 4, 13) * (rows == "n"):
        np.testing.assert_array_equal(run(x[:count]), got[:count])


def test_fused_layers_match_onnx_runtime(spare_adders):
    m = Dynamic()
    x = m.Reshape(m.Transpose(m.input(2, 6, 70, 64), perm=[0, 2, 1, 3]), np.array([2, 70, 384]))
    tokens = m.Gelu(m.Add(m.MatMul(x, normal(384, 500)), normal(500)))
    image = m.Conv(m.input(1, 3, 16, 16), normal(256, 3, 3, 3))
    image = m.GlobalMaxPool(m.Relu(m.Conv(image, normal(512, 256, 1, 1), normal(512))))
    kernels = m.check([tokens, image]).report["kernels"]
    assert [kernel["implementation"] for kernel in kernels].count(NAME) == 2


def test_the_default_follows_the_processor_and_the_size():
    assert proposed(*layer(WEIGHTS)) == (True, True)
    assert proposed(*layer(WEIGHTS), "znver4") == (True, False)
    assert proposed(*layer(WEIGHTS), "icelake-server") == (False, False)
    assert proposed(*layer(WEIGHTS, 4)) == proposed(*layer(WEIGHTS[:, :64])) == (False, False)


@pytest.mark.parametrize(
    "weights",
    [
        np.abs(WEIGHTS),
        np.round(WEIGHTS * 20),
        WEIGHTS * (normal(520, 400, seed=1) > -1),
        WEIGHTS * np.kron(np.eye(2) + 1e-9, np.ones((260, 200))).astype("float32"),
        np.where(WEIGHTS > 4, np.inf, WEIGHTS),
        WEIGHTS + 100 * (np.arange(520) < 2).astype("float32")[:, None] * (np.arange(400) == 5),
    ],
    ids=["one sign", "integers", "pruned", "blocks", "infinite", "a large pair"],
)
def test_only_learned_weights_take_it(weights):
    assert proposed(*layer(weights)) == (False, False)


def test_it_is_not_used_where_an_error_would_show():
    assert proposed(*layer(WEIGHTS), precision="strict") == (False, False)
    assert proposed(*layer(WEIGHTS, after=lambda m, y: m.Sqrt(m.Relu(y)))) == (False, False)


def test_it_is_tuned_and_locked(spare_adders, tmp_path):
    (m, y), x, lock = layer(WEIGHTS), normal(128, 520), tmp_path / "m.lock"
    options = {"db": tmp_path / "db", "threads": 2}
    tunewell.tune(m.build(y), trials=10, **options)
    [kernel] = m.compile(y, missing="error", **options).report["kernels"]
    assert kernel["runner_up"]["measured"]
    assert NAME in (kernel["implementation"], *kernel["runner_up"]["implementations"])

    first = m.compile(y, write_lock=lock).run({"x0": x})[y]
    np.testing.assert_array_equal(tunewell.compile(m.build(y), lock=lock).run({"x0": x})[y], first)
    with pytest.warns(UserWarning, match="computed otherwise"):
        retrained = tunewell.compile(layer(np.abs(WEIGHTS))[0].build(y), lock=lock)
    assert_like_a_sum(retrained.run({"x0": x})[y], x, np.abs(WEIGHTS))
