"""Lock files repeat a compile with no database."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tunewell
from tests.compiler.partition import networks
from tests.compiling import TARGET, record_all
from tests.tunewell import models
from tunewell.compiler.pipeline import prepare
from tunewell.database import MemoryStore


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def last(name, choices):
    return choices[-1]


def saved(program):
    program.save("program.tw")
    return Path("program.tw").read_bytes()


def lock_dense(**options):
    return tunewell.compile(models.dense(), dims=models.DIMS, write_lock="a.lock", **options)


def edit(change):
    data = json.loads(Path("a.lock").read_text())
    change(data)
    Path("a.lock").write_text(json.dumps(data))


@pytest.mark.slow
def test_another_process_rebuilds_a_measured_partition_byte_for_byte():
    m, output = networks.inverted_block()
    onnx.save(m.build(output), "model.onnx")
    plan = prepare("model.onnx")
    store = networks.store_with(plan, lambda c: 1e-3 / len(c.groups), choose=last)
    program = tunewell.compile("model.onnx", db=store, threads=1, write_lock="a.lock")
    default = tunewell.compile("model.onnx", db=":memory:", threads=1)
    assert networks.implementations(program) != networks.implementations(default)

    environment = {"TUNEWELL_DB": "http://127.0.0.1:1", "TUNEWELL_CACHE_LIMIT": "0"}
    command = [sys.executable, "-m", "tunewell", "compile", "model.onnx", "--lock", "a.lock"]
    subprocess.run([*command, "-o", "again.tw"], check=True, env=os.environ | environment)
    assert Path("again.tw").read_bytes() == saved(program)


@pytest.mark.filterwarnings("ignore:.*no bfloat16")
@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"batch": np.int64(2), "length": [3, 40]}},
        {},
        {"dims": models.DIMS, "precision": "bf16"},
        {"dims": models.DIMS, "target": "neoverse-n1"},
    ],
)
def test_the_lock_remembers_the_options_and_the_stored_sizes(options):
    store = MemoryStore()
    record_all(prepare(models.dense(), {"batch": [2], "length": [5, 70]}), store, TARGET, last)
    program = tunewell.compile(models.dense(), db=store, threads=1, write_lock="a.lock", **options)
    assert saved(tunewell.compile(models.dense(), lock="a.lock")) == saved(program)


def test_new_weights_keep_the_lock_and_a_changed_kernel_is_named():
    model = models.convnet()
    tunewell.compile(model, write_lock="a.lock")
    weights = model.graph.initializer[-1]
    weights.CopyFrom(onnx.numpy_helper.from_array(np.ones(10, "float32"), weights.name))
    program = tunewell.compile(model, lock="a.lock")
    inputs = models.inputs_for(program)
    models.assert_matches_onnxruntime(model, inputs, program.run(inputs))

    model.graph.node[1].op_type = "Tanh"
    with pytest.raises(tunewell.Error, match=r"lacks \w+tanh\w* and the model no longer has \w+;"):
        tunewell.compile(model, lock="a.lock")


def test_other_machine_code_is_announced():
    lock_dense()
    edit(lambda data: data["schedules"][0].update(code="0"))
    with pytest.warns(UserWarning, match="other machine code.*fused_matmul"):
        tunewell.compile(models.dense(), lock="a.lock")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_survives_an_editor(encoding):
    program = lock_dense()
    Path("a.lock").write_text(Path("a.lock").read_text(), encoding, newline="\r\n")
    assert saved(tunewell.compile(models.dense(), lock="a.lock")) == saved(program)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.update(tunewell_lock=2), "upgrade"),
        (lambda data: data.clear(), "not a lock file"),
        (lambda data: data.pop("kernels"), "lock's kernels is missing"),
        (lambda data: data["target"].update(cpu='a"b'), "are LLVM's names, unlike 'a\"b'"),
        (lambda data: data["target"].update(features=["future"]), "future"),
        (lambda data: data["kernels"][0].update(sizes=[[4]]), "number of dimensions"),
        (lambda data: data["kernels"].append(data["kernels"][0]), "another order or number"),
        (lambda data: data["schedules"].clear(), "fused_matmul.*there is none"),
        (lambda data: data["schedules"][0]["trace"]["instructions"].pop(0), "does not apply"),
    ],
)
def test_a_damaged_lock_is_refused(change, message):
    lock_dense()
    edit(change)
    with pytest.raises(tunewell.Error, match=message):
        tunewell.compile(models.dense(), lock="a.lock")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 3}, "the lock is for"),
        ({"target": "x86-64"}, "the lock is for"),
        ({"dims": {"batch": 3, "length": 9}}, "no longer matches"),
        ({"write_lock": "b.lock"}, "only one"),
        ({"lock": "absent"}, "cannot read absent"),
    ],
)
def test_options_that_contradict_the_lock_are_refused(options, message):
    lock_dense(threads=2)
    with pytest.raises(tunewell.Error, match=message):
        tunewell.compile(models.dense(), **{"lock": "a.lock", **options})


def test_new_weights_that_bar_the_locked_fast_algorithm_get_a_direct_sum():
    m, output = networks.residual_block(channels=32, height=24, width=24)
    model = m.build(output)
    assert "Winograd" in str(networks.implementations(tunewell.compile(model, write_lock="a.lock")))
    weights = next(each for each in model.graph.initializer if each.dims[2:] == [3, 3])
    weights.raw_data = np.abs(onnx.numpy_helper.to_array(weights)).tobytes()
    with pytest.warns(UserWarning, match="computed otherwise.*fused_conv"):
        program = tunewell.compile(model, lock="a.lock")
    assert "Winograd" not in str(networks.implementations(program))
    models.assert_matches_onnxruntime(model, m.feeds, program.run(m.feeds))
