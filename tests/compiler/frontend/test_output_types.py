"""The types of undeclared outputs, where no schema tells and the inputs' floats differ."""

import numpy as np
import pytest

from tests.compiler.frontend.test_experts import EXPERTS, quantised
from tests.compiler.frontend.test_microsoft import Fixed, int32
from tests.onnx_graphs import normal, run_onnxruntime
from tunewell.compiler.frontend.load import load_graph


def assert_same_types(m, *outputs):
    model = m.build(*outputs)
    types = [field.type.dtype for field in load_graph(model).body.fields]
    assert types == [y.dtype.name for y in run_onnxruntime(model, m.feeds)]


@pytest.mark.parametrize(("own", "other"), [("float32", "float16"), ("float16", "float32")])
def test_scales_and_gates_of_another_type(own, other):
    m = Fixed()
    x, block = (m.input(normal(*shape).astype(own)) for shape in ((2, 3, 4), (2, 4)))
    scale, gate = normal(4).astype(other), normal(2, 3).astype(other)
    assert_same_types(
        m,
        m.ms("ScaledSiLU", x, scale[0]),
        m.Relu(m.ms("BranchwiseRMSNorm", x, scale)),
        m.ms("HyperConnectionPreMix", x, gate),
        m.ms("HyperConnectionPostMix", x, block, gate),
        m.SimplifiedLayerNormalization(x, scale),
    )


def test_experts_with_float16_scales():
    m, (layers, _) = Fixed(), quantised(16, 16)
    layers[1], layers[4] = (layers[n].astype("float16") for n in (1, 4))
    assert_same_types(m, m.ms("QMoE", m.input(normal(2, 16)), m.input(normal(2, EXPERTS)), *layers))


def test_states():
    m, linear = Fixed(), {"update_rule": "linear"}
    parts, state = [m.input(normal(1, 2, 4).astype("float16"))] * 3, normal(1, 1, 4, 4)
    outputs = m.ms("GatedDeltaNet", *parts, int32([0, 1]), **linear, outputs=3)
    for past in (), ("",), (state,), (np.float16(state),):
        heads = {"q_num_heads": 1, "kv_num_heads": 1}
        outputs += m.ms("LinearAttention", *parts, *past, **heads, **linear, outputs=2)
    assert_same_types(m, *outputs)
