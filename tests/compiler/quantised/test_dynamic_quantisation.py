"""Dynamic quantisation shares a kernel with what makes its input."""

import numpy as np
import pytest

import tunewell
from tests.onnx_graphs import Model, normal

PRODUCERS = {
    "layer_norm": lambda m, x: m.LayerNormalization(x, normal(40)),
    "matmul": lambda m, x: m.Relu(m.MatMul(x, normal(40, 24))),
    "softmax": lambda m, x: m.Softmax(x),
}


@pytest.mark.parametrize("keeps_floats", [False, True])
@pytest.mark.parametrize("producer", PRODUCERS)
def test_one_kernel_gives_what_two_do(producer, keeps_floats):
    m = Model()
    y = PRODUCERS[producer](m, m.input(normal(2, 9, 40), shape=(2, "length", 40)))
    quantised = m.DynamicQuantizeLinear(y, outputs=3)
    program = tunewell.compile(m.build(*quantised, *[y] * keeps_floats))
    [kernel] = program.report["kernels"]
    assert producer in kernel["name"] and "dynamic_quantize" in kernel["name"]

    q, scale, zero, *floats = program.run(m.feeds).values()
    apart = tunewell.compile(m.build(y)).run(m.feeds)[y]
    assert scale == pytest.approx((apart.max() - min(apart.min(), 0)) / 255, rel=1e-5)
    assert np.abs((q.astype("int32") - zero) * scale - apart).max() <= 0.501 * scale
    for each in floats:
        np.testing.assert_allclose(each, apart, atol=1e-5)
