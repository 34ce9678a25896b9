"""Models in the Hugging Face cache, and on a hub that fails."""

import os
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import onnx
import pytest

import tunewell
from tests.service.live import running
from tests.services import SCRIPT, Processes
from tests.tunewell import models
from tunewell.compiler.frontend import hub
from tunewell.database.http import Client
from tunewell.service.client import upload_model


@pytest.fixture
def snapshot(tmp_path):
    """As huggingface_hub leaves Xet files: each links to its repository's blob, and that to the
    cache's own, in a folder named by its hash."""
    options = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}
    onnx.save(models.dense(), tmp_path / "model.onnx", **options)
    repository = tmp_path / "hub/models--owner--repo"
    for name, hash in ("model.onnx", "a" * 64), ("model.data", "b" * 64):
        chain = repository / "snapshots/0/onnx" / name, repository / "blobs" / hash
        target = tmp_path / "hub/blobs" / hash[:2] / hash
        for path in (*chain, target):
            path.parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).rename(target)
        for link, to in zip(chain, (chain[1], target), strict=True):
            link.symlink_to(os.path.relpath(to, link.parent))
    return repository / "snapshots/0/onnx"


@pytest.mark.slow
def test_external_data_in_xet_blobs_compiles_and_uploads(snapshot, tmp_path):
    program = tunewell.compile(snapshot / "model.onnx")
    inputs = models.inputs_for(program)
    models.assert_matches_onnxruntime(models.dense(), inputs, program.run(inputs))
    with running(tmp_path) as live, closing(Client(live.url)) as client:
        assert upload_model(client, snapshot / "model.onnx")["outputs"]


def test_a_link_out_of_the_cache_is_still_refused(snapshot, tmp_path):
    (snapshot / "model.data").resolve().rename(tmp_path / "private")
    (blob := snapshot.parents[2] / "blobs" / ("b" * 64)).unlink()
    blob.symlink_to(tmp_path / "private")
    with pytest.raises(tunewell.Error, match="outside"):
        tunewell.compile(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("address", "repo"),
    [
        ("o/r", ("o/r", "model", None)),
        ("models/o/r@v1.0", ("o/r", "model", "v1.0")),
        ("o/r@refs/pr/3", ("o/r", "model", "refs/pr/3")),
        ("datasets/o/r@a%2Fb", ("o/r", "dataset", "a/b")),
        ("spaces/o/r", ("o/r", "space", None)),
    ],
)
def test_an_address_names_a_kind_of_repository_and_a_revision(address, repo):
    found, path = hub.split(f"hf://{address}/onnx/m.onnx")
    assert (found, str(path)) == (repo, "onnx/m.onnx")
    assert hub.split(f"{found.address}/m.onnx")[0] == found


class CutShort(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for header in ("ETag", "c" * 64), ("X-Repo-Commit", "d" * 40), ("Content-Length", "9000"):
            self.send_header(*header)
        self.end_headers()

    do_GET = do_HEAD


@pytest.mark.slow
def test_a_cut_download_is_an_error(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), CutShort) as hub, Processes(tmp_path) as processes:
        Thread(target=hub.serve_forever, daemon=True).start()
        where = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": tmp_path}
        command = processes.start(SCRIPT, "compile", "hf://o/r/m.onnx", "-o", "m.tw", **where)
        status = command.wait()
        hub.shutdown()
    assert status == 2 and "cannot download 'm.onnx'" in command.log
    assert "Traceback" not in command.log
