"""Dynamic models through the public functions and the commands."""

import json
import re
from collections import Counter

import numpy as np
import pytest

import tunewell
from tests.tunewell import models
from tunewell.cli.options import parse_dims
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.runtime.file import read_executable
from tunewell.compiler.target.host import host_target
from tunewell.database import open_store
from tunewell.progress import show_progress
from tunewell.tuner.progress import KernelProgress, Progress

DIMS = {"batch": 1, "length": [4, 48]}


def features(length, batch=1):
    return {"features": np.random.default_rng(length).standard_normal((batch, length, 40), "f")}


def tried(db):
    """The records of candidates, by their sizes."""
    workloads = [task.workload for task in extract_tasks(models.dense(), DIMS)]
    with open_store(db) as store:
        found = (store.history([w], host_target(1), w.dims).get(w.hash, []) for w in workloads)
        return [record for records in found for record in records if not record.final]


@pytest.mark.slow
def test_one_program_is_tuned_at_two_sizes_and_runs_at_any(tmp_path):
    model, options = models.dense(), {"db": tmp_path / "team.db", "threads": 1}
    first = tunewell.tune(model, dims=DIMS, trials=10, **options)
    assert (first.failed, first.untuned) == (0, ())
    assert {kernel.sizes for kernel in first.kernels} == {(4,), (48,)}
    second = tunewell.tune(model, dims=DIMS, trials=6, **options)

    records = tried(options["db"])
    assert len(records) == first.trials + second.trials == 16
    assert set(Counter((r.workload, r.dims, r.trace) for r in records).values()) == {1}
    assert {(r.dims, r.arg_types[0][1]) for r in records} == {
        ((("d0", length),), (1, length, 40)) for length in DIMS["length"]
    }

    listed, unset = (
        tunewell.compile(model, dims=dims, missing="error", **options)
        for dims in (DIMS, {"batch": 1})
    )
    assert listed.report == unset.report
    [kernel] = listed.report["kernels"]
    variants = [(each["sizes"], each["schedule"]) for each in kernel["variants"]]
    assert kernel["layout_rewritten"] and variants == [([4], "exact"), ([48], "exact")]
    with pytest.raises(tunewell.Error, match="fused_matmul"):
        tunewell.compile(model, dims={"batch": 1, "length": [4, 5]}, missing="error", **options)

    unset.save(tmp_path / "model.tw")
    assert read_executable(tmp_path / "model.tw").weights.nbytes < 2 * 40 * 50 * 4
    program = tunewell.load(tmp_path / "model.tw")
    assert program.inputs[0].shape == (1, "length", 40)
    for length in 1, 4, 7, 48, 131:
        models.assert_matches_onnxruntime(model, features(length), program.run(features(length)))
    assert program.run(features(0))["y"].shape == (1, 0, 50)


@pytest.mark.slow
def test_the_commands_tune_at_sizes_that_a_compile_then_finds(folder, command):
    common = ["model.onnx", "--db", "team.db", "--threads", "1"]
    tuned = command("tune", *common, "--dim", "batch=2,", "--dim", "length=3,20", "--trials", "4")
    assert tuned.returncode == 0 and "Sizes" in tuned.stderr
    done = command("compile", *common, "--missing", "error", "-o", "any.tw", "--json")
    assert [len(k["variants"]) for k in json.loads(done.stdout)["report"]["kernels"]] == [2]

    np.savez("in.npz", **features(5, batch=3))
    command("run", "any.tw", "--inputs", "in.npz", "--outputs", "out.npz")
    models.assert_matches_onnxruntime(models.dense(), features(5, 3), dict(np.load("out.npz")))


def test_a_tune_asks_for_sizes_before_it_makes_a_database(tmp_path):
    with pytest.raises(tunewell.Error, match=r"no size is set for 'length'.*--dim length=N,M"):
        tunewell.tune(models.dense(), db=tmp_path / "team.db", dims={"batch": 1})
    assert not (tmp_path / "team.db").exists()


def test_bench_needs_a_size_for_each_dynamic_dimension(folder, command):
    tunewell.compile(models.dense(), db=":memory:").save("any.tw")
    np.savez("in.npz", **features(5))
    bench = ["bench", "any.tw", "--repeats", "2"]
    for options in ["--dim", "batch=2", "--dim", "length=7"], ["--inputs", "in.npz"]:
        assert json.loads(command(*bench, *options, "--json").stdout)["seconds"] > 0
        assert "fused_matmul" in command(*bench, *options).stdout
    for options, message in [
        (["--dim", "batch=2"], "any size for 'length'; choose with --dim length=N"),
        (["--dim", "width=2"], "no dynamic dimension named 'width'; use its own: batch, length"),
        (["--dim", "batch=1,2"], "bench times one size"),
        (["--dim", "batch=1", "--inputs", "in.npz"], "leave out --dim"),
        (["--dim", f"batch={2**40}", "--dim", f"length={2**40}"], "do not fit in memory"),
    ]:
        done = command(*bench, *options)
        assert done.returncode == 2 and message in done.stderr


def test_a_comma_keeps_a_dimension_dynamic():
    assert parse_dims(["a=1", "b=16,128", "c=16,"]) == {"a": 1, "b": [16, 128], "c": [16]}


def test_progress_lists_each_size_and_averages_over_them(capsys):
    kernels = (
        KernelProgress("dense", "a", 2, 0, 1, 1e-3, None, sizes=(1, 16)),
        KernelProgress("dense", "a", 2, 0, 1, 3e-3, None, sizes=(4, 128)),
        KernelProgress("fixed", "b", 1, 0, 1, 1e-3, None),
    )
    with show_progress() as show:
        show(Progress("search", 1, 10, 3, 0, kernels))
    text = capsys.readouterr().err
    assert re.search(r"dense +4x128 +2 +3 +60%", text) and "about 5 ms a run on average" in text
