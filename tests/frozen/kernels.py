"""The models behind the pinned hashes and the stored samples. They must never change."""

import numpy as np

from tests.compiler.partition import networks
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import Model, normal
from tests.tunewell import models
from tunewell.compiler.pipeline import extract_tasks


def quantised():
    m = Model()
    x, weights = m.input(np.zeros((1, 8, 6, 6), "uint8")), np.ones((16, 8, 3, 3), "int8")
    scale, zero = np.float32(0.5), np.uint8(3)
    return m, m.QLinearConv(x, scale, zero, weights, scale, np.int8(0), scale, zero, pads=[1] * 4)


def pinned_hashes():
    built = (networks.residual_block(), networks.attention(), quantised())
    sources = [(m.build(output), None) for m, output in built]
    sources += [(models.convnet(), None), (models.encoder(), {"batch": [1], "length": [9]})]
    for model, dims in sources:
        for task in extract_tasks(model, dims):
            workload = task.workload
            yield f"{workload.hash} {workload.anchor[:16]} {workload.name.partition('.')[0]}"


def changed_since_the_first_release():
    """Its stored locks have a norm and a running sum as they were, and Winograd before a Sign."""
    m = Model()
    y = m.Sign(m.Conv(m.input(normal(1, 32, 24, 24)), normal(32, 32, 3, 3), pads=[1] * 4))
    rows = m.input(normal(5, 200), shape=["rows", 200])
    norm = m.LayerNormalization(m.MatMul(rows, normal(200, 200)), normal(200))
    return m, m.build(y, m.CumSum(norm, np.array(1)), m.Relu(m.MatMul(rows, normal(200, 24))))


def imported_otherwise_since_the_first_release():
    """Its stored locks have a loop that ignores its condition, and a resize to an exact size."""
    m = Dynamic()
    x = m.Resize(m.Relu(m.input(1, 2, 3, "w")), "", np.float32([1, 1, 1, 1.3]), mode="linear")
    doubled = m.loop(
        np.array(10), "", [m.input()], lambda n, go, y: (m.Less(y, 3.0), m.Add(y, y)), [0]
    )
    return m, [m.Tanh(m.MatMul(normal(3, 3), x)), doubled]


def with_other_algorithms_since_the_first_release():
    """Its stored locks have an attention in three kernels, a TopK that sorts, and scalar boxes."""
    m = Dynamic(23)
    q, k, v = (m.input(1, heads, "s", 8) for heads in (4, 2, 2))
    y = m.Reshape(m.Attention(q, k, v, is_causal=1), np.array([1, 8, -1]))
    boxes, scores = m.input(1, 30, 4), m.input(1, 2, 30)
    kept = m.NonMaxSuppression(boxes, scores, np.array([5]), np.float32([0.3]))
    return m, [m.Tanh(m.MatMul(normal(3, 8), y)), m.TopK(scores, np.array([3]), outputs=2)[1], kept]


def in_float16():
    """Its stored locks have float32 weights, with the batch norm folded into them."""
    m = Model()

    def half(*shape):
        return np.abs(normal(*shape) / 8).astype("float16")

    x = m.Conv(m.input(half(1, 16, 6, 6)), half(32, 16, 1, 1))
    x = m.Relu(m.BatchNormalization(x, *[half(32)] * 4))
    rows = m.Add(m.Reshape(x, np.array([32, 36])), m.Gather(half(50, 36), m.input(np.arange(32))))
    return m, m.build(m.Softmax(m.MatMul(rows, half(36, 24))))
