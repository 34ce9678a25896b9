"""Compiled arithmetic at its edges, on every vector width."""

import math

import numpy as np
import pytest

from tests.kernels import elementwise, targets
from tunewell import te
from tunewell.compiler.dtypes import INTEGERS

on_each_target = pytest.mark.parametrize("target", targets(1), ids=lambda t: str(t.vector_bytes))


@on_each_target
@pytest.mark.parametrize(
    ("function", "exact", "reach"),
    [(te.exp, np.exp, 87), (te.erf, np.vectorize(math.erf), 6), (te.tanh, np.tanh, 12)],
)
def test_approximations_hold_their_stated_error(function, exact, reach, target):
    small = np.geomspace(1e-30, 1, 2000)
    x = np.r_[np.linspace(-reach, reach, 100_000), small, -small].astype("float32")
    np.testing.assert_allclose(elementwise(function, x, target=target), exact(x.astype("d")), 5e-7)


@on_each_target
@pytest.mark.parametrize("name", ["log", "log1p", "sin", "cos"])
def test_logarithms_and_sines_hold_over_every_magnitude(name, target):
    sizes = np.r_[
        np.geomspace(1.5e-45, 3e38, 20_000), np.arange(4000) * np.pi / 2, 2.0 ** np.arange(60)
    ]
    x = np.r_[sizes, -sizes, np.linspace(-1, 3, 20_001), np.inf, -np.inf, np.nan].astype("float32")
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype("d"))
    np.testing.assert_allclose(elementwise(getattr(te, name), x, target=target), wanted, 2e-7)


@on_each_target
@pytest.mark.parametrize("name", ["exp", "expm1", "tanh", "erf", "sqrt"])
def test_functions_take_and_give_subnormal_numbers(name, target):
    x = np.linspace(-110, -80, 999) if name == "exp" else np.geomspace(1.5e-45, 1e-36, 999)
    x, exact = x.astype("float32"), np.vectorize(getattr(math, name))
    got = elementwise(getattr(te, name), x, target=target)
    np.testing.assert_allclose(got, exact(x.astype("d")), rtol=5e-7, atol=2.0**-149)


@on_each_target
def test_approximations_are_exact_at_their_limits(target):
    x = np.float32([-np.inf, -1e30, -200, 0, 200, 1e30, np.inf, np.nan])
    saturated = [-1, -1, -1, 0, 1, 1, 1, np.nan]
    np.testing.assert_array_equal(elementwise(te.erf, x, target=target), saturated)
    np.testing.assert_array_equal(elementwise(te.tanh, x, target=target), saturated)
    grown = [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan]
    np.testing.assert_array_equal(elementwise(te.exp, x, target=target), grown)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sqrt", "log", "sin", "cos", "floor", "ceil", "exp", "tanh"])
def test_functions_match_numpy(name, dtype):
    x = np.linspace(0.1, 9, 37).astype(dtype)
    wanted = getattr(np, name)(x.astype("d"))
    np.testing.assert_allclose(elementwise(getattr(te, name), x), wanted, 5 * np.finfo(dtype).eps)


@on_each_target
def test_nan_passes_through_minimum_and_maximum(target):
    a, b = np.float32([np.nan, 1, -2, np.nan]), np.float32([0, np.nan, 3, np.nan])
    for ours, theirs in ((te.maximum, np.maximum), (te.minimum, np.minimum)):
        np.testing.assert_array_equal(elementwise(ours, a, b, target=target), theirs(a, b))
        bounded = elementwise(lambda x, f=ours: f(x, 0), a, target=target)
        np.testing.assert_array_equal(bounded, theirs(a, 0))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_never_trap(dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, 7, *([-1, -7] if info.min else [])], dtype)
    a, b = (side.ravel() for side in np.meshgrid(edges, edges))
    for body in (lambda x, y: x // y, lambda x, y: x % y, lambda x, y: abs(x * y - x) + (x ^ ~y)):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(elementwise(body, a, b), body(a, b), strict=True)


@on_each_target
def test_casts_saturate_and_bools_are_bytes(target):
    x = np.float32([np.nan, -1e20, -1.9, 0, 0.5, 300, np.inf])
    narrow = elementwise(lambda v: v.astype("int8"), x, target=target)
    np.testing.assert_array_equal(narrow, [0, -128, -1, 0, 0, 127, 127])
    truth = elementwise(lambda v: v.astype("bool"), x, target=target)
    np.testing.assert_array_equal(truth.view("uint8"), [1, 1, 1, 0, 1, 1, 1])
    np.testing.assert_array_equal(elementwise(lambda v: (~v).astype("float32"), truth), ~truth)
