"""Users' operators in ONNX models."""

import numpy as np
import pytest
from onnx import helper

import tunewell
from tests.compiling import assert_close, compiled
from tests.onnx_graphs import Model, calls, normal, run_onnxruntime
from tunewell import te
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.frontend.registered import REGISTERED
from tunewell.compiler.graph.registry import Kind

OURS = {"domain": "tests.custom"}


@te.register("Cube", **OURS)
def cube(x, unused=None, scale=1.0):
    square = te.compute(x.shape, lambda *i: x[i] * x[i])
    return te.compute(x.shape, lambda *i: square[i] * x[i] * scale)


@te.register("Channels", **OURS)
def channels(x, gain):
    half = te.constant(np.float32(0.5))
    return te.compute(x.shape, lambda n, c, h, w: x[n, c, h, w] * gain[c] + half[()])


@te.register("Ramp", **OURS)
def ramp(x):
    return te.compute(x.shape, lambda *i: x[i] + i[-1] / x.shape[-1])


@te.register("Ends", **OURS)
def ends(x, which):
    assert which == ("low", "high")
    k = te.reduce_axis(x.shape[1])

    def widen(a, b):
        return te.minimum(a[0], b[0]), te.maximum(a[1], b[1])

    return te.compute(x.shape[:1], lambda i: te.reduce(widen, (9, -9), (x[i, k], x[i, k]), k))


@te.register("Distance", **OURS)
def distance(x, table):
    w, k = te.constant(table), te.reduce_axis(x.shape[1])
    return te.compute((x.shape[0], len(table)), lambda i, j: te.sum(abs(x[i, k] - w[j, k]), k))


@te.register("Order", **OURS)
def order(x):
    return te.extern("argsort", [x], [(x.shape, "int64")] * 2)[0]


def kernels(program):
    return [kernel["name"] for kernel in program.report["kernels"]]


def distances(m, x):
    table = helper.make_tensor("", 1, (20, 6), normal(20, 6))
    return m.Distance(x, table=table, **OURS)


def test_the_kind_is_read_off_the_expression():
    m = Model()
    x, image = m.input(normal(4, 6)), m.input(normal(1, 3, 3, 3))
    model = m.build(
        m.Cube(x, **OURS),
        m.Channels(image, normal(3), **OURS),
        m.Ramp(x, **OURS),
        *m.Ends(x, which=["low", "high"], outputs=2, **OURS),
        distances(m, x),
        m.Order(x, **OURS),
    )
    model.opset_import[0].CopyFrom(helper.make_opsetid(OURS["domain"], 1))
    found = [c.callee.kind for c in calls(load_graph(model)) if c.callee.name.startswith("te_")]
    assert found == list(Kind)
    assert len(compiled(model).run(m.feeds)) == 7


@pytest.mark.parametrize("shape", [(2, 4, 6), ("a", "b", 6)])
def test_they_share_kernels_with_their_neighbours(shape):
    m = Model()
    rows = m.Reshape(m.input(normal(2, 4, 6), "x", shape), np.int64([-1, 6]))
    near = m.Neg(m.Cube(distances(m, rows), "", scale=0.5, **OURS))
    low, high = m.Ends(m.Ramp(m.Tanh(rows), **OURS), which=["low", "high"], outputs=2, **OURS)
    program = compiled(m.build(near, low, high))
    assert kernels(program) == ["fused_te_Distance_te_Cube_negative", "fused_tanh_te_Ramp_te_Ends"]
    for x in [normal(2, 4, 6), normal(3, 5, 6)][: 1 + ("a" in shape)]:
        flat = x.reshape(-1, 6)
        ramped = np.tanh(flat) + np.arange(6) / 6
        cubed = -0.5 * abs(flat[:, None] - normal(20, 6)).sum(2) ** 3
        expected = cubed, ramped.min(1), ramped.max(1)
        for got, want in zip(program.run({"x": x}).values(), expected, strict=True):
            assert_close(got, want)


def test_a_change_of_layout_keeps_their_meaning():
    m = Model()
    conv = m.Conv(m.input(normal(1, 4, 4, 4)), normal(4, 4, 1, 1))
    [before] = run_onnxruntime(m.build(conv), m.feeds)
    program = compiled(m.build(m.Ramp(m.Channels(conv, normal(4), **OURS), **OURS)))
    [got] = program.run(m.feeds).values()
    assert_close(got, before * normal(4)[:, None, None] + 0.5 + np.arange(4) / 4)
    assert any("conv" in name and "te_Channels" in name for name in kernels(program))


@pytest.mark.slow
def test_their_kernel_gets_a_record(tmp_path):
    m = Model()
    model = m.build(m.Relu(distances(m, m.input(normal(9, 6), "x", ("n", 6)))))
    options = {"db": tmp_path / "custom.db", "dims": {"n": [8]}, "threads": 1}
    assert not tunewell.tune(model, trials=3, **options).failed
    program = tunewell.compile(model, missing="error", **options)
    [kernel], [got] = program.report["kernels"], program.run(m.feeds).values()
    assert (kernel["name"], kernel["schedule"]) == ("fused_te_Distance_relu", "exact")
    assert_close(got, abs(normal(9, 6)[:, None] - normal(20, 6)).sum(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x, "missing a required argument: 'y'"),
        (lambda x: 3, "must give a tensor"),
        (lambda x: x.shape[5], r"raised IndexError.*test_custom.py, line \d+"),
        (lambda x: te.compute((4,), lambda i: x[i]), "may fall outside dimension 0 of 'x0'"),
    ],
)
def test_a_functions_mistakes_name_the_node(function, message):
    te.register("Wrong", **OURS)(function)
    m = Model()
    with pytest.raises(tunewell.Error, match=f"the Wrong node.*{message}"):
        load_graph(m.build(m.Wrong(m.input(normal(3)), **OURS)))


def test_a_users_operator_replaces_a_built_in_one(monkeypatch):
    monkeypatch.setitem(REGISTERED, ("Scale", ""), None)  # So that it is removed afterwards
    te.register("Scale")(lambda x: te.compute(x.shape, lambda i: x[i] + 1))
    m = Model()
    y = m.Scale(m.input(np.zeros(2, "float32")))
    assert tunewell.compile(m.build(y)).run(m.feeds)[y].tolist() == [1, 1]
    with pytest.raises(tunewell.Error, match="takes names"):
        te.register(cube)
