"""16-bit weights stay so in a program, whose results are those of the same values in float32."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tunewell
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import Model, assert_close, calls, normal, optimise, run_onnxruntime
from tunewell.compiler.dtypes import HALVES, canonical
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.pipeline import extract_tasks
from tunewell.database import MemoryStore

FLOAT = onnx.TensorProto.FLOAT


def ints(*values):
    return np.array(values)


def batch_norm(m, x, channels):
    gain, bias, mean, variance = (normal(channels, seed=seed) for seed in range(4))
    return m.BatchNormalization(x, gain, bias, mean, variance**2 + 0.5)


def image(m):
    return m.input(normal(1, 128, 6, 6))


def attention(m, w):
    x = m.input(normal(1, 5, 256))

    def heads(seed, order):
        projected = m.Add(m.MatMul(x, w(256, 256, seed=seed)), normal(256, seed=seed))
        return m.Transpose(m.Reshape(projected, ints(1, 5, 4, 64)), perm=order)

    scores = m.MatMul(heads(0, [0, 2, 1, 3]), heads(1, [0, 2, 3, 1]))
    return m.MatMul(m.Softmax(m.Div(scores, 8.0)), heads(2, [0, 2, 1, 3]))


def tied_embedding(m, w):
    table = w(1001, 256)
    return m.MatMul(m.Gather(table, m.input(ints(3, -1, 500))), m.Transpose(table))


def halved(m, w):
    first, second = m.Split(w(512, 512), axis=1, num_outputs=2, outputs=2)
    return m.MatMul(m.input(normal(3, 512)), m.Concat(second, first, axis=1))


# `w` makes a weight of a shape.
LAYERS = {
    "matmul": lambda m, w: m.MatMul(m.input(normal(7, 515)), w(515, 509)),
    "matrix-vector": lambda m, w: m.MatMul(m.input(normal(512)), w(512, 512)),
    "weights on the left": lambda m, w: m.MatMul(w(512, 512), m.input(normal(512, 3))),
    "batched": lambda m, w: m.MatMul(m.input(normal(4, 3, 256)), w(4, 256, 256)),
    "gemm": lambda m, w: m.Gemm(
        m.input(normal(3, 512)), w(500, 512), normal(500), transB=1, alpha=0.3
    ),
    "einsum": lambda m, w: m.Einsum(w(512, 512), m.input(normal(3, 512)), equation="ok,nk->no"),
    "pointwise": lambda m, w: batch_norm(m, m.Conv(image(m), w(2048, 128, 1, 1)), 2048),
    "strided": lambda m, w: m.Conv(image(m), w(256, 128, 3, 3), strides=[2, 2], pads=[1] * 4),
    "grouped": lambda m, w: m.Conv(image(m), w(384, 32, 5, 5), group=4),
    "transposed": lambda m, w: m.ConvTranspose(image(m), w(128, 512, 2, 2), strides=[2, 2]),
    "embedding": lambda m, w: m.Gather(w(1001, 250), m.input(ints(3, -1, 500))),
    "tied embedding": tied_embedding,
    "split and joined": halved,
    "attention": attention,
    "lstm": lambda m, w: m.LSTM(
        m.input(normal(3, 2, 64)), w(1, 1024, 64), w(1, 1024, 256), w(1, 2048), hidden_size=256
    ),
    "gru": lambda m, w: m.GRU(
        m.input(normal(3, 2, 64)), w(1, 768, 64), w(1, 768, 256), hidden_size=256
    ),
}


def build(layer, dtype, stored):
    """A float32 graph whose weights are values of `dtype`, in tensors of the type `stored`."""
    m = Model()

    def w(*shape, seed=None):
        values = (normal(*shape, seed=seed) / 16).astype(canonical(dtype))
        return m.Cast(values.astype(stored), to=FLOAT)

    return m.build(layer(m, w)), m.feeds


def compiled(model, **options):
    return tunewell.compile(model, **{"db": ":memory:", "threads": 1} | options)


def saved_size(program, folder):
    program.save(path := folder / "program.tw")
    return path.stat().st_size


def weight_types(model, *operators):
    found = (c for c in calls(optimise(load_graph(model))) if c.callee.name in operators)
    return [layer.args[1].type.dtype for layer in found]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_half_the_room_and_gives_the_float32_result(name, dtype, tmp_path):
    (model, feeds), (wide, _) = (build(LAYERS[name], dtype, each) for each in (dtype, "float32"))
    ours, theirs = compiled(model), compiled(wide)
    assert saved_size(ours, tmp_path) <= 0.6 * saved_size(theirs, tmp_path)
    assert len(ours.report["kernels"]) <= len(theirs.report["kernels"]) + 1
    assert_close(ours.run(feeds).values(), run_onnxruntime(wide, feeds))


@pytest.mark.parametrize("target", ["host", "x86-64"])
@pytest.mark.parametrize("dtype", HALVES)
def test_every_finite_weight_keeps_its_value(dtype, target):
    weights = np.arange(2**16, dtype="uint16").view(canonical(dtype)).reshape(16, -1)
    weights[~np.isfinite(weights.astype("float32"))] = 0
    m = Model()
    y = m.MatMul(m.input(np.eye(16, dtype="float32")), m.Cast(weights, to=FLOAT))
    result = compiled(m.build(y), target=target).run(m.feeds)[y]
    np.testing.assert_array_equal(result, weights.astype("float32"), strict=True)


def test_weights_are_narrow_however_the_file_holds_them():
    m, values = Model(), normal(16, 16)
    node = m.Constant(value=numpy_helper.from_array(values.astype("float16")))
    x = m.MatMul(m.input(normal(2, 16).astype("float16")), values.astype("float16"))
    y = m.MatMul(m.MatMul(x, node), m.Cast(values, to=onnx.TensorProto.FLOAT16))
    assert weight_types(m.build(y), "matmul") == ["float16"] * 3


def test_weights_of_two_types_are_not_joined():
    m = Model()
    x, halves = m.input(normal(2, 16)), (normal(16, 8).astype(canonical(t)) for t in HALVES)
    narrow = [m.Cast(each, to=FLOAT) for each in halves]
    weights = [*narrow, normal(16, 8), m.Concat(*narrow, axis=1)]
    model = m.build(m.Concat(*(m.MatMul(x, each) for each in weights), axis=1))
    assert sorted(weight_types(model, "matmul")) == ["bfloat16", "float16", "float32"]


def test_queries_keys_and_values_are_one_product():
    model, _ = build(attention, "float16", "float16")
    assert weight_types(model, "matmul", "attention") == ["float16", "float32"]


def test_learned_queries_still_make_an_attention():
    def pooling(m, w):
        keys, values = m.input(normal(16, 9)), m.input(normal(9, 16))
        return m.MatMul(m.Softmax(m.MatMul(w(4, 16), keys)), values)

    (model, feeds), (wide, _) = (build(pooling, "float16", t) for t in ("float16", "float32"))
    assert weight_types(model, "attention") == ["float32"]
    assert_close(compiled(model).run(feeds).values(), run_onnxruntime(wide, feeds))


def test_scales_and_shifts_become_one_of_each_behind_the_layer():
    def scaled(m, w):
        y = batch_norm(m, m.Conv(image(m), w(24, 128, 1, 1), normal(24)), 24)
        return m.Div(m.Sub(y, normal(24, 1, 1)), 3.0)

    (model, feeds), (wide, _) = (build(scaled, "float16", t) for t in ("float16", "float32"))
    names = [each.callee.name for each in calls(optimise(load_graph(model)))]
    assert [name for name in names if name != "transpose"] == ["conv", "multiply", "add"]
    assert_close(compiled(model).run(feeds).values(), run_onnxruntime(wide, feeds))


@pytest.mark.parametrize(
    ("shape", "groups", "name"),
    [
        ((128, 128, 3, 3), 1, "winograd"),
        ((128, 32, 3, 3), 4, "winograd"),
        ((128, 1, 5, 5), 128, ""),
    ],
)
def test_winograd_and_depthwise_layers_are_those_of_float32(shape, groups, name):
    def layer(m, w):
        return batch_norm(m, m.Conv(m.input(normal(1, 128, 28, 28)), w(*shape), group=groups), 128)

    models = (build(layer, "float16", stored)[0] for stored in ("float16", "float32"))
    ours, theirs = ({t.workload.hash: t.workload.name for t in extract_tasks(m)} for m in models)
    assert ours == theirs and any(name in each for each in ours.values())


def test_a_loop_reads_narrow_weights_from_outside():
    m, values = Dynamic(), (normal(256, 256) / 16).astype("float16")
    weights = m.Cast(values, to=FLOAT)
    y = m.loop(np.array(3), "", [m.input(2, 256)], lambda n, go, x: (go, m.MatMul(x, weights)), [2])
    program, feeds = compiled(model := m.build(y)), {"x0": normal(2, 256)}
    assert program._executable.weights.size < 1.2 * values.nbytes
    assert_close(program.run(feeds).values(), run_onnxruntime(model, feeds))


def test_a_dynamic_model_is_tuned_with_narrow_weights():
    m, store = Model(), MemoryStore()
    x = m.input(normal(9, 96), shape=["rows", 96])
    model = m.build(m.MatMul(x, m.Cast(normal(96, 50).astype("float16"), to=FLOAT)))
    options = {"db": store, "threads": 1, "dims": {"rows": [1, 16]}}
    assert not tunewell.tune(model, **options, trials=6).failed
    program = compiled(model, **options, missing="error")
    assert_close(program.run(m.feeds).values(), run_onnxruntime(model, m.feeds))


@pytest.mark.parametrize("dtype", HALVES)
def test_bf16_arithmetic_takes_narrow_weights(dtype):
    model, _ = build(lambda m, w: m.MatMul(m.input(normal(8, 64)), w(64, 64)), dtype, dtype)
    kernels = compiled(model, target="cooperlake", precision="bf16").report["kernels"]
    assert "dot_bf16" in [kernel["intrinsic"] for kernel in kernels]
