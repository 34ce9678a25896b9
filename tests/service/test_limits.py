import tracemalloc

import pytest

from tests.database.samples import HERE, matmul, record
from tests.service.bodies import batch, post, refused, sha256, small_model, submit, upload
from tests.service.live import running
from tunewell.compiler.errors import Error
from tunewell.compiler.target.codec import target_to_json
from tunewell.database.codec import workload_to_json
from tunewell.service.settings import load_settings


def test_settings_come_from_the_environment(tmp_path, monkeypatch):
    db = tmp_path / "team.db"
    assert load_settings(str(db)).data == tmp_path / "team.db.files"
    monkeypatch.setenv("TUNEWELL_MAX_UPLOAD_BYTES", "3G")
    monkeypatch.setenv("TUNEWELL_MAX_BATCH", "7")
    monkeypatch.setenv("TUNEWELL_DATA", str(tmp_path / "files"))
    settings = load_settings(str(db))
    assert (settings.max_upload_bytes, settings.max_batch) == (3 * 2**30, 7)
    assert settings.data == tmp_path / "files"
    for text in ("0", "-1", "many", "1.5"):
        monkeypatch.setenv("TUNEWELL_MAX_BATCH", text)
        with pytest.raises(Error, match="TUNEWELL_MAX_BATCH"):
            load_settings(str(db))
    with pytest.raises(Error, match="SQLite file or PostgreSQL"):
        load_settings(":memory:")
    assert not list(tmp_path.iterdir())


def test_upload_size(tmp_path):
    with running(tmp_path, max_upload_bytes=1000) as live:
        fits, over = b"x" * 1000, b"x" * 1001
        # Without a Content-Length, the size shows only as the body arrives.
        for body in (lambda: over, lambda: iter([fits, b"x"])):
            refused(live.http.put(f"/v1/blobs/{sha256(over)}", content=body()), 413, "MAX_UPLOAD")
            refused(live.http.post("/v1/models", content=body()), 413, "MAX_UPLOAD")
        assert live.files() == []
        assert live.http.put(f"/v1/blobs/{sha256(fits)}", content=fits).status_code == 200


def test_an_upload_is_never_whole_in_memory(live):
    chunk, count = bytes(2**18), 256
    digest = sha256(chunk * count)
    tracemalloc.start()
    try:
        reply = live.http.put(f"/v1/blobs/{digest}", content=(chunk for _ in range(count)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert reply.json() == {"sha256": digest, "size": len(chunk) * count}
    assert peak < len(chunk) * count / 4


def test_json_size_and_depth(tmp_path):
    with running(tmp_path, max_json_bytes=100_000, max_json_depth=10) as live:
        assert post(live, "/v1/records", "{}".ljust(100_000)).status_code == 200
        for path in ("/v1/records", "/v1/models"):
            refused(post(live, path, "{}".ljust(100_001)), 413, "MAX_JSON_BYTES")
            assert post(live, path, "[" * 10 + "]" * 10).status_code == 422
            for depth in (11, 40_000):
                refused(post(live, path, "[" * depth + "]" * depth), 400, "MAX_JSON_DEPTH")


def test_batch_size(tmp_path):
    workload = matmul()
    key = workload.hash
    question = {"workloads": [key] * 4, "target": HERE.id}
    with running(tmp_path, max_batch=3) as live:
        for path, body in {
            "records": batch([workload], [record(workload, n) for n in (1, 2, 3)]),
            "workloads/query": question,
            "workloads/history": question,
            "workloads/other-targets": question,
            "workloads/similar": {
                "workloads": [{"hash": key, "family": key, "extents": []}] * 4,
                "target": target_to_json(HERE),
            },
            "dummies": {"entries": [{"source": key, "workload": workload_to_json(workload)}] * 4},
            "dummies/query": {"keys": [{"source": key, "workload": key}] * 4},
            "models": {"model": key, "external_data": dict.fromkeys("abcd", key)},
        }.items():
            refused(post(live, f"/v1/{path}", body), 413, "MAX_BATCH")
        assert live.http.get("/v1/workloads").json()["items"] == []
        fits = batch([workload], [record(workload, n) for n in (1, 2)])
        assert post(live, "/v1/records", fits).json()["added"] == 2


@pytest.mark.slow
def test_job_seconds_and_queued_jobs(tmp_path):
    with running(tmp_path, max_job_seconds=30, max_queued_jobs=2) as live:
        model = upload(live)
        job = {"kind": "tune", "model": model, "dims": {"batch": 4}}
        refused(post(live, "/v1/jobs", job | {"seconds": 31}), 422, "MAX_JOB_SECONDS")
        first = submit(live, model, seconds=30)
        submit(live, model)
        refused(post(live, "/v1/jobs", job), 429, "MAX_QUEUED_JOBS")
        assert [each["seconds"] for each in live.http.get("/v1/jobs").json()["items"]] == [30, 30]
        live.http.post(f"/v1/jobs/{first}/cancel")
        submit(live, model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "cause"),
    [({"job_memory_bytes": 2**20}, "JOB_MEMORY_BYTES"), ({"parse_seconds": 1e-6}, "PARSE_SECONDS")],
)
def test_parsing_is_limited(tmp_path, limit, cause):
    content = small_model(2**18).SerializeToString()
    with running(tmp_path, **limit) as live:
        refused(live.http.post("/v1/models", content=content), 422, cause)
        assert live.files() == []
