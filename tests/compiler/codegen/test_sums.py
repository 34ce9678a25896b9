"""A sum of any length stays within 1e-5 of the sum of its terms' magnitudes."""

import numpy as np
import pytest

import tunewell
from tests.onnx_graphs import Model

LONG = 2**22
TENTH = np.float32(0.1)


def tenths(*shape):
    return np.full(shape, TENTH)


def ones(*shape):
    return np.ones(shape, "float32")


def run(m, output, threads=1):
    [result] = tunewell.compile(m.build(output), threads=threads).run(m.feeds).values()
    return result


SUMS = {
    "all": (lambda m, x: m.ReduceSum(x(LONG)), LONG),
    "odd length": (lambda m, x: m.ReduceSum(x(3, 999_983), np.array([1])), 999_983),
    "columns": (lambda m, x: m.ReduceSum(x(200_001, 19), np.array([0])), 200_001),
    "outer axes": (lambda m, x: m.ReduceSum(x(700, 3, 701), np.array([0, 2])), 700 * 701),
    "mean": (lambda m, x: m.ReduceMean(x(LONG)), 1),
    "l1": (lambda m, x: m.ReduceL1(x(2, LONG // 2)), LONG),
    "pool": (lambda m, x: m.GlobalAveragePool(x(1, 3, 1000, 1000)), 1),
    "window": (lambda m, x: m.AveragePool(x(1, 2, 300, 301), kernel_shape=[300, 300]), 1),
    "dot": (lambda m, x: m.MatMul(x(1, 2**20), ones(2**20, 1)), 2**20),
    "matmul": (lambda m, x: m.MatMul(x(7, 50_001), ones(50_001, 21)), 50_001),
    "matmul of inputs": (lambda m, x: m.MatMul(x(7, 9000), m.input(ones(9000, 40))), 9000),
    "conv": (lambda m, x: m.Conv(x(1, 1000, 9, 9), ones(20, 1000, 7, 7)), 49_000),
    "depthwise": (lambda m, x: m.Conv(x(1, 4, 30_010), ones(4, 1, 30_000), group=4), 30_000),
    "running": (lambda m, x: m.Gather(m.CumSum(x(2**20), np.array(0)), np.array(-1)), 2**20),
    "scatter": (
        lambda m, x: m.ScatterElements(
            np.zeros(1, "float32"), np.zeros(2**20, "int64"), x(2**20), reduction="add"
        ),
        2**20,
    ),
    "region": (
        lambda m, x: m.RoiAlign(x(1, 1, 600, 600), np.float32([[1, 1, 599, 599]]), np.array([0])),
        1,
    ),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_equal_terms(name, dynamic):
    m, (build, count) = Model(), SUMS[name]

    def x(*shape):
        names = [f"d{n}" if size > 100 and dynamic else size for n, size in enumerate(shape)]
        return m.input(tenths(*shape), shape=names)

    np.testing.assert_allclose(run(m, build(m, x), 1 + dynamic), float(TENTH) * count, rtol=1e-5)


def test_a_sum_of_constants():
    m = Model()
    total = m.ReduceSum(m.weight(tenths(600, 2**17 + 1)), np.array([0]))
    np.testing.assert_allclose(run(m, m.Add(m.input(np.float32(0)), total)), 60, rtol=1e-6)


def test_a_long_softmax():
    x = np.full((1, LONG), -2.3, "float32")
    x[0, 0] = 0
    m, exact = Model(), np.exp(x.astype("float64"))
    np.testing.assert_allclose(run(m, m.Softmax(m.input(x))), exact / exact.sum(), rtol=1e-5)


def test_each_term_counts_once_at_any_dynamic_length():
    m = Model()
    given = m.input(ones(5, 1), "x", [5, "k"])
    model = m.build(m.ReduceSum(given, np.array([1])), m.MatMul(given, m.Transpose(given)))
    program = tunewell.compile(model)
    for length in 0, 1, 166, 167, 168, 255, 256, 257, 1329, 4000:
        x = (np.arange(5 * length).reshape(5, length) % 7 - 2).astype("float32")
        total, products = program.run({"x": x}).values()
        np.testing.assert_array_equal(total, x.sum(1, keepdims=True))
        np.testing.assert_array_equal(products, x @ x.T)
