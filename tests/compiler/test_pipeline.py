import json

import numpy as np
import pytest
from hypothesis import given, settings

from tests.compiling import TARGET, assert_close, compiled, dense, noise, record_all
from tests.random_graphs import graphs, interpret, matrices
from tunewell import graph as g
from tunewell.compiler.graph.nodes import Call, Function, If
from tunewell.compiler.pipeline import compile_model, extract_tasks, prepare
from tunewell.database import MemoryStore

X = g.placeholder((4, 4), name="x")


@settings(max_examples=20, derandomize=True, deadline=None)
@given(graphs())
def test_compiled_graphs_keep_their_values(function):
    results = compiled(function).run(dict(zip("xy", matrices(2), strict=True)))
    for actual, expected in zip(results.values(), interpret(function, matrices(2)), strict=True):
        assert_close(actual, expected)


def test_the_report_lists_kernels_in_execution_order():
    model = g.function([X], {"y": g.call("softmax", g.call("matmul", X, noise(4, 32)))})
    store = MemoryStore()
    records = record_all(model, store, seconds=0.25)
    report = compiled(prepare(model), store).report

    assert json.loads(json.dumps(report)) == report
    assert (report["target"], report["threads"]) == (TARGET.id, 1)
    assert [kernel["name"] for kernel in report["kernels"]] == ["fused_matmul", "fused_softmax"]
    assert report["kernels"][0] == {
        "name": "fused_matmul",
        "nodes": [],
        "precision": "float32",
        "workload": extract_tasks(model)[0].workload.hash,
        "anchor": "matmul",
        "implementation": "direct",
        "intrinsic": None,
        "flops": 2 * 4 * 4 * 32,
        "executed_flops": 2 * 4 * 4 * 32,
        "runner_up": None,
        "bytes": 4 * (4 * 4 + 4 * 32 + 4 * 32),
        "schedule": "exact",
        "layout_rewritten": True,
        "record": records[0].id,
        "recorded_seconds": 0.25,
        "shapes": [[4, 32]],
        "inputs": [],
    }
    assert report["kernels"][1]["inputs"] == [0]
    assert report["kernels"][1]["layout_rewritten"] is False


def test_equal_kernels_are_built_once():
    twice = g.call("softmax", g.call("softmax", X))
    executable = compile_model(g.function([X], {"y": twice}), None, None, TARGET, MemoryStore())
    assert (executable.steps, len(executable.kernels)) == (2, 1)


def test_a_model_of_views_has_no_kernel():
    program = compiled(g.function([X], {"flat": g.call("reshape", X, shape=(16,)), "same": X}))
    assert program.report["kernels"] == []
    np.testing.assert_array_equal(program.run({"x": noise(4, 4)})["flat"], noise(4, 4).ravel())


@pytest.mark.parametrize(("rows", "inner", "columns"), [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
def test_empty_outputs_and_empty_reductions(rows, inner, columns):
    x, weight = g.placeholder((rows, inner), name="x"), noise(inner, columns)
    shifted = g.call("add", g.call("matmul", x, weight), 2.0)
    total = g.call("sum", g.call("exp", shifted), axes=(0,), keepdims=False)
    model = g.function([x], {"shifted": shifted, "total": total, "soft": g.call("softmax", x)})
    results = compiled(model).run({"x": noise(rows, inner)})
    expected = noise(rows, inner) @ weight + 2
    assert_close(results["shifted"], expected)
    assert_close(results["total"], np.exp(expected).sum(0))
    assert results["soft"].shape == (rows, inner)


def test_a_called_function_is_inlined():
    p = g.placeholder((4, 4), name="p")
    layer = Function((p,), g.call("matmul", p, noise(4, 4, seed=1)))
    model = g.function([X], {"y": Call(layer, (Call(layer, (X,)),))})
    x, weight = noise(4, 4), noise(4, 4, seed=1)
    assert_close(compiled(model).run({"x": x})["y"], x @ weight @ weight)


def test_a_conditional_gives_the_branch_that_is_taken():
    flag, x = g.placeholder((), "bool", "flag"), noise(*X.type.shape)
    program = compiled(g.function([flag, X], {"y": If(flag, g.call("relu", X), X, X.type)}))
    for taken, expected in (True, np.maximum(x, 0)), (False, x):
        assert_close(program.run({"flag": taken, X.name: x})["y"], expected)


def test_the_dump_shows_each_stages_time_and_only_the_ir_that_changed(monkeypatch, capsys):
    compiled(dense(noise(16, 32)))
    assert capsys.readouterr() == ("", "")

    monkeypatch.setenv("TUNEWELL_DUMP", "1")
    compiled(dense(noise(16, 32)))
    stages = [part.split(" ms\n") for part in capsys.readouterr().err.split("=== ")[1:]]
    shown = {title.split(":")[0]: text for title, text in stages}
    assert shown["inline"] == shown["link"] == ""
    assert "primitive" in shown["partitioning"]
    assert "fused_matmul_relu" in shown["lowering"]
    assert "unpack" in shown["layout rewrite"]
    assert "unpack" not in shown["final lowering"]
