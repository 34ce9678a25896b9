import numpy as np
import pytest
from onnx import helper

import tunewell
from tests.onnx_graphs import Model, normal
from tunewell import backend

X = normal(2, 3)


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("given", [X, Foreign(X), X.astype(">f4")], ids=["plain", "dlpack", "big"])
def test_it_takes_the_arrays_that_a_program_does(given):
    node = helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    [y] = backend.run_node(node, [given, np.array([1])])
    np.testing.assert_allclose(y, X.sum(1), rtol=1e-6)


def test_each_run_may_bring_other_axes():
    m = Model()
    model = m.build(m.ReduceMax(m.input(X), m.input([0], "axes"), keepdims=0))
    with pytest.raises(tunewell.Error, match="only known at run time"):
        tunewell.compile(model)
    prepared = backend.prepare(model)
    for axis in 0, 1, 0:
        np.testing.assert_array_equal(prepared.run([X, np.array([axis])])[0], X.max(axis))
