import numpy as np
import pytest

from tunewell.compiler import te
from tunewell.compiler.errors import Error
from tunewell.compiler.te.lower import lower
from tunewell.compiler.te.value import call
from tunewell.compiler.tir.evaluate import evaluate

RNG = np.random.default_rng(0)


def run(build, *arrays):
    inputs = [te.placeholder(a.shape, a.dtype, f"x{n}") for n, a in enumerate(arrays)]
    outputs = build(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    results = evaluate(lower(te.function(inputs, outputs)), arrays)
    return results if len(results) > 1 else results[0]


def each(body, *arrays):
    return run(lambda *xs: te.compute(xs[0].shape, lambda i: body(*(x[i] for x in xs))), *arrays)


@pytest.mark.parametrize(
    "m, k, n", [(5, 7, 3), (1, 600_001, 1), (600, 3, 600), (2, 0, 2), (0, 2, 2)]
)
def test_matmul(m, k, n):
    a, b = RNG.integers(-9, 9, (m, k)), RNG.integers(-9, 9, (n, k)).T
    r = te.reduce_axis(k)
    got = run(lambda x, y: te.compute((m, n), lambda i, j: te.sum(x[i, r] * y[r, j], r)), a, b)
    np.testing.assert_array_equal(got, a @ b, strict=True)


def test_reversed_strided_and_divided_indices():
    a = np.arange(24).reshape(4, 6)
    got = run(lambda x: te.compute((3, 4), lambda i, j: x[3 - j, 2 * i]), a)
    np.testing.assert_array_equal(got, a[::-1, ::2].T)
    got = run(lambda x: te.compute((24,), lambda i: x[i % 4, i // 4]), a)
    np.testing.assert_array_equal(got, a.T.ravel())


def test_scalars():
    got = run(lambda x: te.compute((), lambda: x[()] + 1), np.array(2, "int8"))
    np.testing.assert_array_equal(got, np.array(3, "int8"), strict=True)


def test_a_guard_keeps_a_load_inside():
    def pad(x):
        return te.compute((5,), lambda i: te.select((i >= 1) & (i < 4), x[i - 1], 9))

    assert run(pad, np.array([1, 2, 3])).tolist() == [9, 1, 2, 3, 9]


def test_a_bad_data_index_fails_only_where_it_is_taken():
    table, picks = np.array([10, 20, 30]), np.array([2, 7, 0])

    def gather(limit):
        return lambda x, p: te.compute((3,), lambda i: te.select(p[i] < limit, x[p[i]], -1))

    assert run(gather(3), table, picks).tolist() == [30, -1, 10]
    with pytest.raises(Error, match="out of range"):
        run(gather(8), table, picks)


def test_argmax_takes_the_first_and_prefers_nan():
    a = np.array([[1, 5, 5, 0, 2], [3, 9, np.nan, np.nan, 1]], "float32")
    r = te.reduce_axis(5)
    where, largest = run(lambda x: te.compute((2,), lambda i: te.argmax(x[i, r], r)), a)
    assert where.tolist() == [1, 2]
    np.testing.assert_array_equal(largest, [5, np.nan])


def test_integer_division():
    a, b = np.array([7, -7, 7, 5, -(2**31)], "int32"), np.array([2, 2, -2, 0, -1], "int32")
    assert each(lambda x, y: call("div", x, y), a, b).tolist() == [3, -3, -3, 0, -(2**31)]
    assert each(lambda x, y: call("rem", x, y), a, b).tolist() == [1, -1, 1, 0, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_casts_saturate(dtype):
    info = np.iinfo(dtype)
    a = np.array([np.nan, np.inf, -np.inf, 1e30, 2.9, -0.9], "float32")
    assert each(lambda x: x.astype(dtype), a).tolist() == [0, info.max, info.min, info.max, 2, 0]


def test_subnormal_numbers_keep_their_value():
    a = np.array([1e-40, 1e-20, 1.0], "float32")
    assert each(lambda x: x * x, a).tolist() == [0, a[0], 1]
    assert each(lambda x: x > 0, a).all()
