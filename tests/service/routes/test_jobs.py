"""No worker runs here. The tests move jobs along as one would."""

from contextlib import closing

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.database.samples import HERE
from tests.service.bodies import put_blob, refused, submit, upload, walk
from tests.service.live import bearer
from tunewell.compiler.errors import Error
from tunewell.database.http import Client
from tunewell.service.client import download_artifact, follow_job
from tunewell.service.jobs.presence import Identity, beat
from tunewell.service.jobs.store import announce, cancel, changing
from tunewell.service.jobs.types import State
from tunewell.service.storage.tokens import revoke_token

pytestmark = pytest.mark.slow


def events(live, job, **headers):
    return list(httpx2.EventSource(live.http.get(f"/v1/jobs/{job}/events", headers=headers)))


def test_a_job_from_its_queue_to_its_artifact(sql_live, tmp_path):
    live, model = sql_live, upload(sql_live)
    ids = [submit(live, model, dims={"batch": n}, trials=5) for n in (1, 2, 3)]
    assert [job["id"] for job in walk(live, "/v1/jobs", 2)] == ids[::-1]
    path = f"/v1/jobs/{ids[0]}"
    job = live.http.get(path).json()
    expected = {"state": "queued", "trials": 0, "max_trials": 5, "dims": {"batch": 1}}
    assert job.items() >= (expected | {"error": None, "report": None, "model": model}).items()
    assert "no worker" in job["waiting"]
    refused(live.http.get(f"{path}/artifact"), 409, "queued")

    artifact = put_blob(live, b"program")
    with changing(live.store, ids[0]) as change:
        change.end(State.SUCCEEDED, artifact=artifact, report='{"kernels": ["\\ud800"]}')
    assert live.http.get(path).json()["report"] == {"kernels": ["\ud800"]}
    refused(live.http.post(f"{path}/cancel"), 409, "ended")
    for _ in range(2):
        assert live.http.post(f"/v1/jobs/{ids[1]}/cancel").json()["state"] == "cancelled"

    with closing(Client(live.url)) as client:
        download_artifact(client, ids[0], tmp_path / "out.tw")
        (live.settings.data / "blobs" / artifact).write_bytes(b"damaged")
        with pytest.raises(Error, match="damaged"):
            download_artifact(client, ids[0], tmp_path / "out.tw")
    assert (tmp_path / "out.tw").read_bytes() == b"program"


def test_events_arrive_live_resume_and_end_with_the_job(sql_live):
    live, job = sql_live, submit(sql_live, upload(sql_live))
    with closing(Client(live.url)) as client:
        stream = follow_job(client, job)
        assert [next(stream)["event"] for _ in range(2)] == ["state", "waiting"]
        announce(live.store, job, "warning", {"message": "a\n\nb"})
        assert next(stream) == {"id": 3, "event": "warning", "data": {"message": "a\n\nb"}}

        # A server that stops ends its streams, and the client takes up where it was.
        stopping = live.app.state.parts.stopping
        stopping.set()
        assert events(live, job) == []
        with changing(live.store, job) as change:
            for _ in range(600):
                change.announce("progress", {})
        cancel(live.store, job)
        stopping.clear()
        rest = list(stream)
    assert [event["id"] for event in rest] == list(range(4, 605))
    assert rest[-1]["data"]["state"] == "cancelled"

    assert len(events(live, job)) == 604
    assert [event.id for event in events(live, job, **{"Last-Event-ID": "602"})] == ["603", "604"]
    assert events(live, job, **{"Last-Event-ID": "604"}) == []
    for odd in ("-1", "x", "9" * 30):
        reply = live.http.get(f"/v1/jobs/{job}/events", headers={"Last-Event-ID": odd})
        refused(reply, 422, "last-event-id")


def test_a_stream_ends_when_its_token_is_revoked(live):
    job, secret = submit(live, upload(live)), live.token("read", "ada")
    with closing(Client(live.url, secret)) as client:
        stream = follow_job(client, job)
        next(stream)
        revoke_token(live.store, "ada")
        with pytest.raises(Error, match="revoked"):
            list(stream)


def test_workers_and_metrics(live):
    for name in "abc":
        beat(live.store, Identity(name, name, HERE), 600)
    job = submit(live, upload(live))
    assert [(w["id"], w["target"]["id"]) for w in walk(live, "/v1/workers", 2)] == [
        (name, HERE.id) for name in "abc"
    ]
    for path in (f"/v1/jobs/{job}", "/v1/jobs/a", "/v1/jobs/b", "/a", "/b"):
        live.http.get(path)

    text = live.http.get("/metrics", headers=bearer(live.token("read"))).text
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (values["tunewell_jobs", "queued"], values["tunewell_jobs", "failed"]) == (1, 0)
    assert values["tunewell_workers", HERE.machine] == 3
    assert values["tunewell_http_requests_total", "GET", "/v1/jobs/{id}", "404"] == 2
    assert values["tunewell_http_requests_total", "GET", "other", "404"] == 2
    assert values["tunewell_http_request_seconds_count", "GET", "/v1/jobs/{id}"] == 3
