import numpy as np
import pytest

import tunewell
from tests.onnx_graphs import Model, calls, normal, operators, workload
from tunewell.compiler.records.workload import Workload


def inner(function):
    return [name for name in operators(function) if name != "transpose"]


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("bias", [[], [normal(4)]])
def test_batch_norm_goes_into_a_conv(groups, bias):
    m = Model()
    y = m.Conv(m.input(normal(1, 4, 5, 5)), normal(4, 4 // groups, 2, 2), *bias, group=groups)
    y = m.BatchNormalization(y, *(normal(4, seed=n) for n in range(3)), abs(normal(4)))
    assert inner(m.check(y)) == ["conv", "add"]


def test_gemm_ends_as_a_matmul_on_rows_of_weights():
    m = Model()
    y = m.Gemm(m.input(normal(2, 5)), normal(3, 5), normal(3), transB=1, alpha=0.3, beta=2.0)
    matmul, add = calls(m.check(y))
    assert (matmul.callee.name, matmul.args[1].data.shape, add.callee.name) == (
        "matmul",
        (5, 3),
        "add",
    )


def test_a_number_is_carried_back_through_reshapes_and_transposes():
    m = Model()
    y = m.Add(normal(6), m.MatMul(m.input(normal(4, 5)), normal(5, 6)))
    y = m.Div(m.Transpose(m.Reshape(y, [4, 2, 3])), np.array([3], "float32"))
    assert operators(m.check(y)) == ["matmul", "add", "reshape", "transpose"]


@pytest.mark.parametrize("scale", [normal(4, 1), normal(2, 1, 4), np.float32("inf")])
def test_other_scales_stay(scale):
    m = Model()
    y = m.Mul(m.MatMul(m.input(normal(4, 5)), normal(5, 4)), scale)
    assert operators(m.check(y)) == ["matmul", "multiply"]


@pytest.mark.parametrize(("operator", "extreme"), [("Div", 0), ("Mul", np.inf), ("Mul", 3e38)])
def test_one_channels_huge_scale_does_not_go_into_the_sums(operator, extreme):
    m = Model()
    product = m.MatMul(m.input(np.float32([[1, 1]])), np.float32([[-10, 1], [10.5, 1]]))
    m.check(getattr(m, operator)(product, np.float32([extreme, 2])))


@pytest.mark.parametrize(("operator", "extreme"), [("Div", 2.0**126), ("Mul", 2.0**-126)])
def test_one_channels_tiny_scale_does_not_flush_the_products(operator, extreme):
    m = Model()
    x = m.input(np.full((1, 64), 0.25, "float32"))
    product = m.MatMul(x, np.ones((64, 2), "float32"))
    model = m.build(getattr(m, operator)(product, np.float32([extreme, 2])))
    [result] = tunewell.compile(model, db=":memory:").run(m.feeds).values()
    assert result[0, 0] == 2.0**-122


def test_a_huge_weight_is_not_scaled_to_infinity():
    m = Model()
    m.check(m.Mul(m.MatMul(m.input(np.float32([[0, 1]])), np.float32([[3e38], [1]])), 2.0))


def test_a_shared_layer_is_not_repeated():
    m = Model()
    product = m.MatMul(m.input(normal(4, 5)), normal(5, 4))
    y = m.Mul(m.Add(product, normal(4)), 3.0)
    assert operators(m.check(y, product)) == ["matmul", "add", "multiply"]


def test_the_values_of_weights_never_change_a_workload():
    def hashes(fill):
        m = Model()
        x = m.input(normal(1, 2, 4, 4))
        branches = [m.Conv(x, fill(1, 2, 1, 1), fill(1)) for _ in range(2)]
        y = m.BatchNormalization(m.Relu(m.Add(*branches)), *(abs(fill(1)) for _ in range(4)))
        y = m.LayerNormalization(m.Mul(y, fill(1)), fill(4), fill(4))
        y = m.Gemm(m.Flatten(y), fill(16, 1), fill(1))
        return [Workload(workload(node)).hash for node in calls(m.check(y))]

    assert (
        hashes(lambda *shape: normal(*shape))
        == hashes(lambda *shape: np.ones(shape, "float32"))
        == hashes(lambda *shape: np.zeros(shape, "float32"))
    )
