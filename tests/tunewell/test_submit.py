"""The command `submit`, against a real server and its worker."""

import json
import os
import re
import signal
from contextlib import closing

import numpy as np
import onnx
import pytest

import tunewell
from tests.services import SCRIPT, Processes, wait_for
from tests.tunewell import models
from tests.tunewell.test_samples import network
from tests.tunewell.test_samples import rows as samples
from tunewell.database.http import Client
from tunewell.service.client import cancel_job, get_job

pytestmark = pytest.mark.slow

MODEL = ["model.onnx", *models.DIM_OPTIONS]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Processes(home := tmp_path_factory.mktemp("service")) as processes:
        yield processes.serve("team.db", XDG_DATA_HOME=home), home


@pytest.fixture
def url(server, monkeypatch):
    """The tests are the user who started the server, and so need no token."""
    monkeypatch.setenv("XDG_DATA_HOME", str(server[1]))
    return server[0].url


def job_of(process):
    return wait_for(lambda: re.search(r"Submitted job (\S+)\n", process.log), "the job")[1]


def assert_runs(path):
    program = tunewell.load(path)
    inputs = models.inputs_for(program)
    models.assert_matches_onnxruntime(models.dense(), inputs, program.run(inputs))
    return program


def test_a_dynamic_model_with_external_data_becomes_a_program(url, folder, command):
    onnx.save(models.dense(), "model.onnx", save_as_external_data=True, location="weights")
    options = ["--threads", "1", "--trials", "3", "--seconds", "600", "-o", "tuned.tw", "--json"]
    dims = ["--dim", "batch=2", "--dim", "length=4,30"]
    done = command("submit", "model.onnx", *dims, "--server", url, *options)
    job = json.loads(done.stdout)
    assert (job["state"], job["output"]) == ("succeeded", "tuned.tw")
    assert 0 < job["trials"] <= 3
    assert "trials" in done.stderr
    for rows in 2 * 4, 2 * 30:
        assert re.search(rf"fused_matmul\S* +{rows} ", done.stderr)
    assert assert_runs("tuned.tw").target.threads == 1


def test_samples_go_with_the_model_and_are_deleted_with_it(url, server, folder, command):
    onnx.save(network(), "wide.onnx")
    for number, sample in enumerate(samples(4)):
        np.savez(f"{number}.npz", **sample)
    options = ["wide.onnx", "--server", url, "--threads=1", "--trials=4", "--json"]
    with closing(Client(url)) as client:
        before = client.call("GET", "/v1/models"), client.call("GET", "/v1/jobs")
        assert "no size is set for 'n'" in command("submit", *options).stderr
        assert before == (client.call("GET", "/v1/models"), client.call("GET", "/v1/jobs"))

        options += ["--max-error=0.2", *(f"--inputs={number}.npz" for number in range(4))]
        job = json.loads(command("submit", *options).stdout)
        assert (job["report"]["precision"]["name"], job["max_error"]) == ("mixed", 0.2)
        refusals = {"no size is set": {}, "not stored": {"inputs": ["0" * 64]}}
        for cause, fields in refusals.items():
            with pytest.raises(tunewell.Error, match=cause):
                client.call("POST", "/v1/jobs", {"kind": "tune", "model": job["model"], **fields})
        files = [file for blob in job["inputs"] for file in server[1].rglob(blob)]
        assert len(files) == 4
        client.call("DELETE", f"/v1/models/{job['model']}")
    assert not any(file.exists() for file in files)


def test_the_client_downloads_from_the_hub(url, folder, command, monkeypatch):
    def download(repo_id, filename, **where):
        assert (repo_id, filename) == ("owner/repo", "onnx/model.onnx")
        return folder / "model.onnx"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setenv("TUNEWELL_SERVER", url)
    options = ["--shape", "features=1x2x40", "--kind", "compile", "-o", "hub.tw"]
    done = command("submit", "hf://owner/repo/onnx/model.onnx", *options)
    assert "tried 0 candidates" in done.stdout
    assert assert_runs("hub.tw").inputs[0].shape == (1, 2, 40)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["model.onnx"], "no size is set for 'batch'"),
        ([*MODEL, "--dim", "bach=1"], r"job \S+ failed: .*bach"),
        (["gone.onnx"], "gone.onnx"),
        (["model.tw"], "not an ONNX model"),
        ([*MODEL, "--seconds", "nan"], "seconds"),
        ([*MODEL, "--seconds", "1e9"], "seconds"),
        ([*MODEL, "--threads", "0"], "threads"),
        ([*MODEL, "--detach"], "only one"),
    ],
)
def test_a_mistake_is_status_2_with_its_cause(url, folder, command, words, cause):
    done = command("submit", *words, "--server", url, "-o", "new.tw", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert re.match(f"error: .*{cause}", done.stderr.splitlines()[-1])
    assert not os.path.exists("new.tw")


def test_ctrl_c_cancels_and_a_cancelled_job_is_an_error(url, folder):
    with Processes(folder) as processes, closing(Client(url)) as client:
        submit = [SCRIPT, "submit", *MODEL, "--server", url, "--seconds", "600"]
        interrupted, cancelled = processes.start(*submit), processes.start(*submit)
        job = job_of(interrupted)
        os.kill(interrupted.pid, signal.SIGINT)
        assert interrupted.wait() == 130
        assert get_job(client, job)["state"] == "cancelled"

        cancel_job(client, job_of(cancelled))
        assert cancelled.wait() == 2
        assert "was cancelled" in cancelled.log


def test_it_says_why_it_waits_and_follows_across_a_restart(folder):
    with Processes(folder) as processes:
        first = processes.serve("team.db", workers=0)
        options = ["--server", first.url, "--kind", "compile", "-o", "late.tw"]
        submit = processes.start(SCRIPT, "submit", *MODEL, *options)
        wait_for(lambda: "Waiting: " in submit.log, "the reason")
        assert first.stop() == 0
        processes.serve("team.db", port=first.port)
        assert submit.wait() == 0
        assert submit.log.count("Waiting: ") == 1
    assert_runs("late.tw")
