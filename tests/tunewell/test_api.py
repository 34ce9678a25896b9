"""The public Python interface, end to end."""

import json
import subprocess
import sys
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tunewell
from benchmarks import models as benchmark_models
from tests.tunewell import models
from tunewell import graph, te
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.records.record import new_record
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import host_target, missing_features
from tunewell.database import open_store

DIMS = models.DIMS
each_model = pytest.mark.parametrize("make", [models.dense, models.convnet, models.encoder])


def check(model, program):
    inputs = models.inputs_for(program)
    models.assert_matches_onnxruntime(model, inputs, program.run(inputs))


def schedules(program):
    return {kernel["schedule"] for kernel in program.report["kernels"]}


def store_default_schedules(model, db, target):
    workloads = [task.workload for task in extract_tasks(model, DIMS)]
    records = [new_record(w, target, generate(w.function, target).trace, [1e-5]) for w in workloads]
    with open_store(db) as store:
        store.commit(workloads, records)


@each_model
@pytest.mark.parametrize("threads", [1, 3])
def test_an_untuned_model_matches_onnxruntime(make, threads):
    model = make()
    program = tunewell.compile(model, dims=models.dims_of(model), threads=threads)
    assert (program.threads, schedules(program)) == (threads, {"default"})
    check(model, program)


@pytest.mark.slow
@each_model
def test_tune_compile_save_load(make, tmp_path):
    model, path = make(), tmp_path / "model.onnx"
    onnx.save(model, path)
    common = {"db": tmp_path / "team.db", "dims": models.dims_of(model), "threads": 2}

    result = tunewell.tune(path, **common, trials=24)
    assert isinstance(result, tunewell.TuneResult)
    assert 0 < result.trials <= 24
    assert (result.failed, result.untuned) == (0, ())

    program = tunewell.compile(path, **common, missing="error")
    assert schedules(program) == {"exact"}
    check(model, program)

    program.save(tmp_path / "model.tw")
    loaded = tunewell.load(tmp_path / "model.tw", threads=1)
    assert isinstance(loaded, tunewell.Program)
    assert loaded.report == program.report
    check(model, loaded)


@pytest.mark.slow
def test_a_users_operator_tunes_into_the_default_database(default_database, capsys):
    a = te.placeholder((128, 384), "float32", name="a")
    b = te.placeholder((384, 512), "float32", name="b")
    k = te.reduce_axis(384, name="k")
    c = te.compute((128, 512), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    matmul = te.function([a, b], [c])
    tunewell.tune(matmul, trials=4, progress=True)
    assert default_database.exists()
    printed = capsys.readouterr()
    assert (printed.out, "trials" in printed.err) == ("", True)

    program = tunewell.compile(matmul)
    assert schedules(program) == {"exact"}
    inputs = models.inputs_for(program)
    expected = inputs["a"].astype("float64") @ inputs["b"]
    np.testing.assert_allclose(program.run(inputs)["c"], expected, atol=1e-3)


@pytest.mark.slow
def test_a_tune_that_runs_out_of_time_names_the_kernels_left():
    with pytest.warns(UserWarning, match="without a record") as caught:
        result = tunewell.tune(models.convnet(), db=":memory:", seconds=0.001, trials=2)
    assert result.untuned
    [message] = (str(each.message) for each in caught if "without a record" in str(each.message))
    assert all(name in message for name in result.untuned)


def test_a_graph_built_by_hand_compiles():
    x = graph.placeholder((3, 5), "float32", "x")
    program = tunewell.compile(graph.function([x], {"y": graph.call("relu", x)}))
    inputs = models.inputs_for(program)
    np.testing.assert_array_equal(program.run(inputs)["y"], np.maximum(inputs["x"], 0))


def test_shapes_stand_in_for_dims():
    program = tunewell.compile(models.dense(), shapes={"features": (3, 1, 40)})
    (given,), (made,) = program.inputs, program.outputs
    assert (given.name, given.dtype, given.shape) == ("features", "float32", (3, 1, 40))
    assert (made.name, made.dtype, made.shape) == ("y", "float32", (3, 1, 50))
    check(models.dense(), program)


def test_the_report_is_plain_json():
    report = tunewell.compile(models.dense(), dims=DIMS).report
    assert json.loads(json.dumps(report)) == report
    (kernel,) = report["kernels"]
    assert {"name", "workload", "flops", "schedule", "layout_rewritten"} <= set(kernel)
    assert kernel["flops"] >= 2 * 2 * 9 * 40 * 50


def test_outputs_belong_to_the_caller():
    program = tunewell.compile(models.dense(), dims=DIMS)
    inputs = models.inputs_for(program)
    first = program.run(inputs)
    program.run({"features": -inputs["features"]})
    models.assert_matches_onnxruntime(models.dense(), inputs, first)


def test_an_open_store_is_used_and_stays_open():
    with open_store(":memory:") as store:
        store_default_schedules(models.dense(), store, host_target())
        for _ in range(2):
            assert schedules(tunewell.compile(models.dense(), db=store, dims=DIMS)) == {"exact"}


def test_missing_default_is_silent():
    with warnings.catch_warnings(action="error"):
        assert schedules(tunewell.compile(models.dense(), dims=DIMS)) == {"default"}


def test_missing_warn_shows_the_kernel():
    with pytest.warns(UserWarning, match="(?s)fused_matmul.*no record.*float32"):
        program = tunewell.compile(models.dense(), dims=DIMS, missing="warn")
    check(models.dense(), program)


def test_missing_error_names_the_kernel(default_database):
    with pytest.raises(tunewell.Error, match=r"no record.*fused_matmul"):
        tunewell.compile(models.dense(), dims=DIMS, missing="error")
    assert not default_database.exists()


def test_another_machines_records_are_mentioned_and_apply_only_when_named():
    other = replace(host_target(1), cpu_model="Another CPU")
    store_default_schedules(models.dense(), None, other)
    for mode in ("default", "warn"):
        with pytest.warns(UserWarning) as caught:
            program = tunewell.compile(models.dense(), dims=DIMS, threads=1, missing=mode)
        assert other.id in str(caught[0].message)
        assert schedules(program) == {"default"}
    with pytest.raises(tunewell.Error, match=other.id):
        tunewell.compile(models.dense(), dims=DIMS, threads=1, missing="error")
    assert schedules(tunewell.compile(models.dense(), dims=DIMS, target=other.id)) == {"exact"}


@each_model
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v2", "sandybridge", "haswell"])
def test_older_instruction_sets_give_right_values(make, target):
    model = make()
    program = tunewell.compile(model, dims=models.dims_of(model), target=target)
    assert program.target.cpu == target
    if missing_features(program.target):
        pytest.skip(f"this CPU cannot run code for {target}")
    check(model, program)


def test_every_public_name_resolves():
    assert all(getattr(tunewell, name) for name in tunewell.__all__)
    assert not hasattr(tunewell, "no_such_name")


@pytest.mark.slow
def test_running_a_program_loads_no_heavy_library(folder):
    script = """
import sys, tunewell
assert "numpy" not in sys.modules
import numpy
tunewell.load("model.tw").run({"features": numpy.ones((2, 9, 40), "float32")})
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "llvmlite" in loaded
    assert not loaded & {"onnx", "sqlalchemy", "alembic", "huggingface_hub", "typer", "rich"}
    assert not loaded & {"dbos", "fastapi", "httpx2", "psycopg", "pydantic", "uvicorn"}


@pytest.mark.slow
def test_compiling_loads_neither_the_search_nor_its_progress_bar():
    script = (
        "import sys; from tunewell import compile, graph as g; x = g.placeholder((2,), name='x'); "
        "compile(g.function([x], {'y': g.call('exp', x)})); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "tunewell.compiler.pipeline" in loaded
    assert not loaded & {"tunewell.tuner.tune", "rich"}


@pytest.mark.slow
def test_minilm_from_the_hub_matches_onnxruntime():
    program = tunewell.compile(
        "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", dims=benchmark_models.dims("minilm")
    )
    inputs = benchmark_models.inputs("minilm")
    inputs["attention_mask"][:, 100:] = 0
    model = onnx.load(benchmark_models.fetch("minilm"))
    models.assert_matches_onnxruntime(model, inputs, program.run(inputs))


def test_a_lock_refuses_its_machine_at_other_threads(tmp_path):
    lock = tmp_path / "a.lock"
    own = tunewell.compile(models.dense(), dims=models.DIMS, threads=2, write_lock=lock).target
    for name in ("host", own.machine, own.id):
        assert tunewell.compile(models.dense(), lock=lock, target=name).target == own
    with pytest.raises(tunewell.Error, match="the lock is for"):
        tunewell.compile(models.dense(), lock=lock, target=f"{own.machine}.t3")


def test_load_picks_among_the_programs_of_an_archive(tmp_path):
    model, path = models.dense(), tmp_path / "all.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for threads in 1, 3:
            tunewell.compile(model, db=":memory:", threads=threads).save(tmp_path / "one.tw")
            archive.write(tmp_path / "one.tw", f"{threads}.tw")
    assert [tunewell.load(path, threads=n).target.threads for n in (1, 4)] == [1, 3]
    with pytest.raises(tunewell.Error, match="cannot be mapped"):
        tunewell.load(path, mmap=True)

    whole = path.read_bytes()
    for damaged in whole[:-40], whole[:200] + bytes(100) + whole[300:]:
        path.write_bytes(damaged)
        with pytest.raises(tunewell.Error, match=r"damaged|cut short"):
            tunewell.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(tunewell.Error, match="not a Tunewell program"):
        tunewell.load(path)
