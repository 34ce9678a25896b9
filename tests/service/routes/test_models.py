import os
from contextlib import closing

import onnx
import pytest

import tunewell
from tests.compiling import assert_close, noise
from tests.onnx_graphs import run_onnxruntime
from tests.service.bodies import post, put_blob, refused, sha256, small_model, submit, upload, walk
from tunewell.database.http import Client
from tunewell.service.client import fetch_model, upload_model
from tunewell.service.jobs.store import changing
from tunewell.service.jobs.types import State
from tunewell.service.storage.models import get_model

pytestmark = pytest.mark.slow


def split(model, location):
    """The bytes of the model, and those of its one weight."""
    [weight] = model.graph.initializer
    data = weight.raw_data
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString(), data


def check_values(live, id, folder):
    with closing(Client(live.url)) as client:
        path = fetch_model(client, get_model(live.store, id), folder)
    feeds = {"x": noise(4, 32)}
    [result] = tunewell.compile(path, dims={"batch": 4}).run(feeds).values()
    assert_close(result, run_onnxruntime(small_model(), feeds)[0])


def test_the_same_bytes_give_the_same_model(sql_live):
    content = small_model().SerializeToString()
    first = sql_live.http.post("/v1/models?name=a.onnx", content=content).json()
    assert (first["id"], first["name"], first["size"]) == (sha256(content), "a.onnx", len(content))
    assert first["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 32]}]
    assert sql_live.http.post("/v1/models?name=b.onnx", content=content).json() == first
    assert post(sql_live, "/v1/models", {"model": first["id"]}).json() == first
    assert walk(sql_live, "/v1/models", 1) == [first]
    assert sql_live.files() == [first["id"]]
    whole = sql_live.http.get(f"/v1/blobs/{first['id']}", headers={"Range": "bytes=x"})
    assert whole.content == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"https://example.com/model.onnx", "not an ONNX model"),
        (small_model().SerializeToString()[:500], "cut short"),
        (split(small_model(), "weights.bin")[0], "'weights.bin' was not given"),
    ],
    ids=["empty", "text", "short", "external"],
)
def test_what_is_no_model_is_refused(live, content, cause):
    refused(live.http.post("/v1/models", content=content), 422, cause)
    assert live.files() == walk(live, "/v1/models", 1) == []


def test_a_blob_must_have_its_digest(live):
    path = f"/v1/blobs/{sha256(b'a')}"
    refused(live.http.put(path, content=b"b"), 422, sha256(b"b"))
    refused(live.http.put("/v1/blobs/..lock", content=b"a"), 422, "sha256")
    assert (live.http.head(path).status_code, live.files()) == (404, [])
    put_blob(live, b"a")
    assert live.http.head(path).headers["content-length"] == "1"


def test_a_location_is_a_key_and_never_a_path(live, tmp_path):
    decoy = tmp_path / "decoy.bin"
    content, data = split(small_model(), str(decoy))
    decoy.write_bytes(bytes(len(data)))
    manifest = {"model": put_blob(live, content), "external_data": {str(decoy): sha256(data)}}
    refused(post(live, "/v1/models", manifest), 422, f"{sha256(data)} is not stored")
    put_blob(live, data)
    spare = manifest["external_data"] | {"spare": sha256(data)}
    refused(post(live, "/v1/models", manifest | {"external_data": spare}), 422, "'spare'")
    check_values(live, post(live, "/v1/models", manifest).json()["id"], tmp_path / "fetched")
    assert decoy.read_bytes() == bytes(len(data))


def test_the_client_sends_external_data_from_the_models_folder_only(live, tmp_path):
    folder = tmp_path / "model"
    (folder / "data").mkdir(parents=True)
    content, data = split(small_model(), "data/weights.bin")
    (folder / "m.onnx").write_bytes(content)
    (tmp_path / "elsewhere.bin").write_bytes(data)
    with closing(Client(live.url)) as client:
        with pytest.raises(tunewell.Error, match=r"weights\.bin. is missing"):
            upload_model(client, folder / "m.onnx")
        (folder / "data/weights.bin").symlink_to(tmp_path / "elsewhere.bin")
        with pytest.raises(tunewell.Error, match="outside"):
            upload_model(client, folder / "m.onnx")
        assert live.files() == []
        (tmp_path / "elsewhere.bin").replace(folder / "data/weights.bin")
        id = upload_model(client, folder / "m.onnx")["id"]
    check_values(live, id, tmp_path / "fetched")


def test_deleting_frees_the_files_that_no_other_model_has(sql_live):
    live, ids = sql_live, []
    for location in ("a", "b"):
        content, data = split(small_model(), location)
        shared = put_blob(live, data)
        manifest = {"model": put_blob(live, content), "external_data": {location: shared}}
        ids.append(post(live, "/v1/models", manifest).json()["id"])
    job = submit(live, ids[0])
    refused(live.http.delete(f"/v1/models/{ids[0]}"), 409, job)
    artifact = put_blob(live, b"program")
    with changing(live.store, job) as change:
        change.end(State.SUCCEEDED, artifact=artifact)

    assert live.http.delete(f"/v1/models/{ids[0]}").status_code == 204
    assert live.files() == live.http.get(f"/v1/models/{ids[1]}").json()["blobs"]
    refused(live.http.get(f"/v1/jobs/{job}/artifact"), 404, "deleted")
    refused(live.http.delete(f"/v1/models/{ids[0]}"), 404, "no model")
    refused(post(live, "/v1/jobs", {"kind": "tune", "model": ids[0]}), 404, "no model")
    live.http.delete(f"/v1/models/{ids[1]}")
    assert live.files() == []


def test_old_files_that_nothing_uses_are_swept(live):
    model, unused, fresh = upload(live), put_blob(live, b"old"), put_blob(live, b"new")
    for name in (model, unused):
        os.utime(live.settings.data / "blobs" / name, (0, 0))
    assert sorted([model, fresh, upload(live, 8)]) == live.files()
