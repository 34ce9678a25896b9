"""The inputs that candidates get, and the comparison of their outputs."""

import numpy as np
import pytest

from tests.tuner.toys import TARGET, matmul, workload
from tunewell import Error, te
from tunewell.compiler.tir.evaluate import evaluate
from tunewell.tuner.inputs import draws
from tunewell.tuner.reference import Reference, compute_reference


def reference(inputs, *outputs):
    return compute_reference(workload(inputs, *outputs).function, TARGET)


def test_the_reference_is_the_workloads_value_and_would_not_saturate():
    function = matmul(8, 2048, 16).function
    found = compute_reference(function, TARGET)
    assert all(array.all() and array.min() < 0 < array.max() for array in found.inputs)
    assert found.mismatch(evaluate(function, found.inputs)) is None
    assert 0.3 < found.outputs[0].std() < 2


@pytest.mark.parametrize(
    "body",
    [
        te.sqrt,
        te.log,
        lambda x: x**0.3,
        lambda x: te.sqrt(1 - x * x),
        lambda x: te.log(x - 1),
        lambda x: te.exp(x * 2000),
    ],
)
def test_inputs_lie_in_the_domain(body):
    x = te.placeholder((64,))
    [output] = reference([x], te.compute((64,), lambda i: body(x[i]))).outputs
    assert np.isfinite(output).all() and output.any()


def test_only_what_must_be_positive_is():
    x, variance = te.placeholder((64,)), te.placeholder((64,))
    y = te.compute((64,), lambda i: x[i] / te.sqrt(variance[i] + x[i] * x[i]))
    signed, positive = next(draws(workload([x, variance], y).function))
    assert signed.min() < 0 < positive.min()


@pytest.mark.parametrize("stride", [1, 3])
def test_indices_are_in_range_and_spread_out(stride):
    table, ids = te.placeholder((1000, 4)), te.placeholder((64,), "int32")
    wide = te.compute((64,), lambda i: ids[i].astype("int64") * stride)
    found = reference([table, ids], te.compute((64, 4), lambda i, j: table[wide[i], j]))
    assert len(set(found.inputs[1])) > 32
    assert np.array_equal(found.outputs[0], found.inputs[0][found.inputs[1] * stride])


def test_indices_that_never_fit_are_an_error():
    table, ids = te.placeholder((4,)), te.placeholder((8,), "int64")
    with pytest.raises(Error, match="indices in range"):
        reference([table, ids], te.compute((8,), lambda i: table[ids[i] + 9]))


def test_the_reference_of_a_long_sum_is_right():
    x, k = te.placeholder((8_000_000,)), te.reduce_axis(8_000_000)
    found = reference([x], te.compute((), lambda: te.sum(x[k] * x[k], axis=k)))
    exact = np.square(found.inputs[0], dtype="float64").sum()
    assert found.mismatch([np.float32(exact)]) is None
    assert found.mismatch([np.float32(exact * 0.999)])


def test_floats_match_within_the_tolerance_and_integers_exactly():
    floats, integers = np.float32([1, np.inf, np.nan]), np.int64([2**60, 0])
    found = Reference([], [floats, integers], [1e-4, 1e9], 0)
    assert found.mismatch([floats + 5e-5, integers]) is None
    assert "output 0 has" in found.mismatch([floats + 2e-4, integers])
    assert "output 0 has -inf at [1]" in found.mismatch([floats * [1, -1, 1], integers])
    assert "2 of 2 values" in found.mismatch([floats, integers + 1])


@pytest.mark.parametrize("values", [[0.0, np.nan, np.inf], [0, -1, 7], [True, False, True]])
def test_poison_is_wrong_everywhere(values):
    found, outputs = Reference([], [np.array(values)], [1e9], 0), [np.array(values)]
    found.poison(outputs)
    assert "3 of 3 values" in found.mismatch(outputs)
