"""The commands."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import tunewell
from tests.tunewell import models
from tunewell.compiler.target.host import host_target

SCRIPT = str(Path(sys.executable).with_name("tunewell"))
UNTUNED = ["model.onnx", *models.DIM_OPTIONS]
MODEL = [*UNTUNED, "--db", "team.db"]


def as_json(*arguments):
    return json.loads(subprocess.check_output([SCRIPT, *arguments, "--json"]))


@pytest.mark.slow
def test_from_a_model_to_its_outputs(folder, command):
    tuned = as_json("tune", *MODEL, "--trials", "6", "--seed", "1", "-o", "tuned.tw")
    assert (tuned["failed"], tuned["untuned"], tuned["output"]) == (0, [], "tuned.tw")
    assert 0 < tuned["trials"] <= 6

    compiled = as_json("compile", *MODEL, "--missing", "error", "-o", "again.tw")
    assert compiled["report"] == tuned["report"]
    assert [kernel["schedule"] for kernel in compiled["report"]["kernels"]] == ["exact"]

    inputs = models.inputs_for(tunewell.load("again.tw"))
    np.savez_compressed("in.npz", **inputs)
    ran = as_json("run", "again.tw", "--inputs", "in.npz", "--outputs", "out")
    assert ran["outputs"] == [{"name": "y", "dtype": "float32", "shape": [2, 9, 50]}]
    models.assert_matches_onnxruntime(models.dense(), inputs, dict(np.load("out")))

    stats = json.loads(command("db", "stats", "--db", "team.db", "--json").stdout)
    assert stats["records"] >= tuned["trials"]
    stored = json.loads(command("targets", "--db", "team.db", "--json").stdout)["stored"]
    assert [target["id"] for target in stored] == [host_target().id]
    for words in (["targets"], ["db", "stats"]):
        assert host_target().id in command(*words, "--db", "team.db").stdout


def test_compile_takes_shapes_threads_and_a_target(folder, command):
    options = ["--shape", "features=1x3x40", "--threads", "3", "--target", "x86-64"]
    done = command("compile", "model.onnx", *options, "-o", "old.tw")
    assert (done.returncode, done.stderr) == (0, "")
    assert "1 default" in done.stdout
    program = tunewell.load("old.tw")
    assert program.inputs[0].shape == (1, 3, 40)
    assert (program.target.cpu, program.target.threads) == ("x86-64", 3)


def test_compile_takes_a_precision(folder, command):
    options = ["--precision", "bf16", "--target", "znver4", "-o", "half.tw", "--json"]
    report = json.loads(command("compile", *UNTUNED, *options).stdout)["report"]
    assert report["precision"]["name"] == "bf16"
    assert report["kernels"][-1]["intrinsic"] == "dot_bf16"


def test_a_warning_is_plain_text_beside_the_json(folder, command):
    done = command("compile", *UNTUNED, "--missing", "warn", "-o", "new.tw", "--json")
    assert done.stderr.startswith("warning: fused_matmul")
    assert json.loads(done.stdout)["output"] == "new.tw"


def test_bench_gives_each_kernels_share(folder, command):
    tunewell.compile(models.encoder(), dims=models.DIMS).save("encoder.tw")
    result = json.loads(command("bench", "encoder.tw", "--repeats", "3", "--json").stdout)
    assert result["seconds"] > 0
    assert sum(kernel["share"] for kernel in result["kernels"]) == pytest.approx(1)
    text = command("bench", "encoder.tw", "--repeats", "3").stdout
    assert all(kernel["name"] in text for kernel in result["kernels"])


@pytest.mark.parametrize("name", ["file", "[bold]a=b/c:smile:"])
def test_names_stay_text(folder, command, name):
    model = models.dense()
    model.graph.input[0].name = model.graph.node[0].input[0] = f"{name}0"
    model.graph.output[0].name = model.graph.node[-1].output[0] = name
    onnx.save(model, "odd.onnx")
    command("compile", "odd.onnx", "--shape", f"{name}0=1x2x40", "-o", "odd.tw")
    inputs = models.inputs_for(tunewell.load("odd.tw"))
    np.savez("in.npz", **inputs)
    assert name in command("run", "odd.tw", "--inputs", "in.npz", "--outputs", "out.npz").stdout
    models.assert_matches_onnxruntime(model, inputs, dict(np.load("out.npz")))


def test_only_upgrade_creates_a_database(command, default_database):
    assert json.loads(command("targets", "--json").stdout)["host"]["id"] == host_target().id
    command("db", "stats")
    assert not default_database.exists()

    first, second = (json.loads(command("db", "upgrade", "--json").stdout) for _ in range(2))
    assert first["before"] is None
    assert second["before"] == second["after"] == first["after"]
    assert json.loads(command("db", "stats", "--json").stdout)["records"] == 0


@pytest.mark.slow
def test_help_loads_no_heavy_library():
    python = [sys.executable, "-X", "importtime", "-m", "tunewell"]
    done = subprocess.run([*python, "--help"], capture_output=True, text=True, check=True)
    assert "compile" in done.stdout
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "llvmlite", "onnx", "sqlalchemy"}


@pytest.mark.slow
def test_an_error_is_one_line_and_status_2(tmp_path):
    done = subprocess.run([SCRIPT, "bench", tmp_path / "gone.tw"], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert line.startswith("error: ")
    assert "gone.tw" in line


@pytest.mark.slow
def test_ctrl_c_on_a_terminal_stops_the_bar_and_keeps_the_records(folder, command):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [SCRIPT, "tune", *MODEL, "--seconds", "100"],
        stderr=theirs,
        start_new_session=True,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    ) as process:
        os.close(theirs)
        shown = b""
        while b"ms a run" not in shown:
            shown += os.read(ours, 4096)
        os.killpg(process.pid, signal.SIGINT)
        with suppress(OSError):  # Linux's way to say that the terminal's other end has closed.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 130
    assert "━" in shown.decode()
    assert re.search(r"(?s)Of limit.*\d%.*Interrupted after \d+ s: \d+ trials", shown.decode())
    assert b"Traceback" not in shown
    assert json.loads(command("db", "stats", "--db", "team.db", "--json").stdout)["records"] > 0
