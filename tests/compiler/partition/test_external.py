"""ONNX Runtime as an external back end."""

import numpy as np
import pytest

import tunewell
from tests.compiler.partition import networks as nets
from tests.compiling import compiled
from tests.onnx_graphs import Model, normal
from tunewell.compiler.frontend.onnx_node import CONVERTERS
from tunewell.compiler.pipeline import prepare

ORT = {"external": ["onnxruntime"], "threads": 1}


def schedules(program):
    return [kernel["schedule"] for kernel in program.report["kernels"]]


def with_a_resize():
    m = Model()
    x = m.Relu(nets.conv(m, m.input(normal(1, 4, 6, 6)), 4, 8))
    larger = m.Resize(x, "", np.float32([1, 1, 2, 2]), mode="linear")
    values, places = m.MaxPool(nets.conv(m, larger, 8, 8, 1), kernel_shape=[1, 3], outputs=2)
    return m, m.Where(m.Less(places, np.int64(400)), m.Neg(values), values)


@pytest.mark.parametrize("network", [nets.inverted_block, nets.stem, nets.attention])
def test_its_sub_graphs_win_where_they_were_faster(network):
    assert "external" in schedules(nets.preferring(network(), "onnxruntime", external=True))


def test_it_is_off_by_default_and_never_chosen_unmeasured():
    m, output = nets.stem()
    plan = prepare(m.build(output), external=True)
    store = nets.store_with(plan, lambda c: 1e-9 if c.workload.external_code else None)
    assert set(schedules(compiled(m.build(output), store))) == {"default"}
    assert set(schedules(compiled(plan))) == {"default"}


def test_layers_that_share_a_kernel_keep_their_own_weights():
    m = Model()
    y = m.input(normal(5, 16))
    for seed in range(3):
        y = m.Tanh(m.MatMul(y, normal(16, 16, seed=seed)))
    assert schedules(nets.preferring((m, y), "onnxruntime", external=True)) == ["external"] * 3


def test_it_takes_operators_that_we_lack_and_the_program_saves(tmp_path, monkeypatch):
    for name in "Resize", "MaxPool":
        monkeypatch.delitem(CONVERTERS, name)
    m, output = network = with_a_resize()
    with pytest.raises(tunewell.Error, match=r"Resize.*external="):
        tunewell.compile(m.build(output))
    program = tunewell.compile(m.build(output), **ORT)
    assert schedules(program).count("external") == 2
    program.save(tmp_path / "model.tw")
    nets.check(tunewell.load(tmp_path / "model.tw"), network)


def test_its_failures_are_errors(monkeypatch):
    for name in "ScatterElements", "Pad":
        monkeypatch.delitem(CONVERTERS, name)
    m = Model()
    x, selections = m.input(normal(2, 3)), m.input(np.array([[0, 1, 0]]), "picks")
    program = tunewell.compile(m.build(m.ScatterElements(x, selections, normal(1, 3))), **ORT)
    with pytest.raises(tunewell.Error, match=r"onnx_ScatterElements.*out of data bounds"):
        program.run(m.feeds | {"picks": np.array([[0, 9, 0]])})
    program.run(m.feeds)
    padding = tunewell.compile(m.build(y := m.Pad(x, m.input(np.ones(4, int)))), **ORT)
    assert padding.run(m.feeds)[y].shape == (4, 5)
    with pytest.raises(tunewell.Error, match="cannot run it either"):
        tunewell.compile(m.build(m.NoSuchOperator(x)), **ORT)
    with pytest.raises(tunewell.Error, match="give \\['onnxruntime'\\]"):
        tunewell.compile(m.build(x), external=["tensorrt"])


@pytest.mark.slow
def test_a_tune_checks_and_times_its_sub_graphs(tmp_path):
    m, output = network = with_a_resize()
    options = {"db": tmp_path / "team.db", **ORT}
    result = tunewell.tune(m.build(output), **options, trials=24, seconds=600)
    outside = [kernel for kernel in result.kernels if kernel.name.startswith("onnxruntime_")]
    assert outside and all(kernel.seconds for kernel in outside) and not result.failed
    nets.check(tunewell.compile(m.build(output), **options, missing="error"), network)
