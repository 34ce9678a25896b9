"""What the tests of the API send."""

import hashlib

from tests.database.samples import HERE
from tests.onnx_graphs import Model, normal
from tunewell.compiler.target.codec import target_to_json
from tunewell.database import codec


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def small_model(columns=16):
    m = Model()
    x = m.input(normal(4, 32), "x", shape=["batch", 32])
    return m.build(m.Relu(m.MatMul(x, normal(32, columns))))


def upload(live, columns=16, **options):
    """The id of a model."""
    reply = live.http.post(
        "/v1/models", content=small_model(columns).SerializeToString(), **options
    )
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def put_blob(live, content):
    assert live.http.put(f"/v1/blobs/{sha256(content)}", content=content).status_code == 200
    return sha256(content)


def submit(live, model, headers=None, **options):
    """The id of a job, which stays queued."""
    body = {"kind": "tune", "model": model, "dims": {"batch": 4}, **options}
    reply = live.http.post("/v1/jobs", json=body, headers=headers)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def batch(workloads, records):
    return {
        "workloads": list(map(codec.workload_to_json, workloads)),
        "records": list(map(codec.record_to_json, records)),
    }


def report(live, shares, target=HERE, headers=None, **changes):
    """Of misses, which `shares` has by workload."""
    misses = [
        {"workload": codec.workload_to_json(w), "sizes": w.sizes, "share": share, **changes}
        for w, share in shares.items()
    ]
    return post(
        live, "/v1/misses", {"target": target_to_json(target), "misses": misses}, **headers or {}
    )


def post(live, path, body, **headers):
    """`body` is JSON data, or its text. Either may hold what strict JSON cannot."""
    text = body if isinstance(body, str | bytes) else codec.json_text(body)
    return live.http.post(
        path, content=text, headers={"Content-Type": "application/json"} | headers
    )


def refused(reply, status, cause):
    assert (reply.status_code, list(reply.json())) == (status, ["detail"]), reply.text
    assert cause in reply.json()["detail"]


def walk(live, path, limit):
    """The items of all pages."""
    pages = [live.http.get(path, params={"limit": limit}).json()]
    while cursor := pages[-1]["next"]:
        pages.append(live.http.get(path, params={"limit": limit, "cursor": cursor}).json())
    assert all(len(page["items"]) <= limit for page in pages)
    return [item for page in pages for item in page["items"]]
