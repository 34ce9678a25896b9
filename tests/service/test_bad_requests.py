"""Whatever is sent, the reply is no 500, and a refusal stores nothing."""

import copy
from random import Random

import pytest

from tests.database.samples import HERE, matmul, packed_matmul, record
from tests.service.bodies import batch, post, refused, upload
from tests.service.live import running
from tunewell.compiler.target.codec import target_to_json
from tunewell.database.codec import workload_to_json

ODD = [None, True, -1, 0, 2**31, 2**63, 10**400, 1e308, 0.5, "", "a\0", "\ud800", "x" * 5000]
ODD += [[], {}, [[]], {"\0\ud800": 1}]


def places(data, path=()):
    if path:
        yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


def mutants(body, count):
    """Copies with one odd value each."""
    rng, paths = Random(0), list(places(body))
    # Shallow places are few, and are the ones that reach SQL.
    for *path, last in rng.choices(paths, [1 / len(path) ** 2 for path in paths], k=count):
        inner = mutant = copy.deepcopy(body)
        for key in path:
            inner = inner[key]
        inner[last] = rng.choice(ODD)
        yield mutant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ('{"records": [', "not valid JSON"),
        (b'{"a": "\xff"}', "utf-8"),
        ('{"records": [NaN]}', "NaN"),
        ('{"records": [-Infinity]}', "Infinity"),
        ('{"records": [1e999]}', "1e999"),
        pytest.param('{"records": [' + "9" * 5000 + "]}", "digits", id="huge"),
    ],
)
def test_a_body_that_is_no_json(live, text, cause):
    refused(post(live, "/v1/records", text), 400, cause)


def test_failures_outside_the_routes_have_the_same_shape(live):
    refused(live.http.post("/v1/records", content="{}"), 415, "Content-Type")
    refused(live.http.put("/v1/records"), 405, "Method Not Allowed")
    for path in ("/v1/nothing", "/docs", "/redoc"):
        refused(live.http.get(path), 404, "Not Found")
    refused(post(live, "/v1/jobs", {"kind": "tune", "second": 1}), 422, "body.second")


def test_odd_ids_and_cursors(sql_live):
    workload = matmul()
    sql_live.store.commit([workload], [record(workload, 1)])
    for odd in ("%00", "%ED%A0%80", "%FF", "z" * 3000, "%27%20OR%201", "-1"):
        for path in ("models/{}", "jobs/{}", "jobs/{}/events", "jobs/{}/artifact", "workloads/{}"):
            refused(sql_live.http.get(f"/v1/{path.format(odd)}"), 404, "no ")
        for path in ("models", "jobs", "workloads", "targets", "workers"):
            refused(sql_live.http.get(f"/v1/{path}?cursor={odd}"), 422, "cursor")
        own = f"/v1/workloads/{workload.hash}/records"
        refused(sql_live.http.get(f"{own}?cursor={odd}"), 422, "cursor")
        refused(sql_live.http.get(f"{own}?limit={odd}"), 422, "limit")
    refused(sql_live.http.post("/v1/models?name=a%00", content=b"x"), 422, "name")


@pytest.mark.slow
def test_odd_values_anywhere_in_a_body(sql_live):
    workload, (trace, rewritten) = matmul(), packed_matmul()
    source = record(workload, 1, trace=trace)
    sql_live.store.commit([workload], [source])
    commit = batch([workload], [source])
    del commit["workloads"][0]["hash"], commit["records"][0]["id"]
    del commit["records"][0]["target"]["id"]
    key = {"hash": workload.hash, "anchor": workload.anchor}
    question = {"workloads": [key, workload.hash], "dims": {"n": 1}, "limit": 1}
    packed = {"function": workload_to_json(rewritten)["function"]}
    job = {"kind": "tune", "model": upload(sql_live), "dims": {"batch": 1}, "shapes": {"x": [1]}}
    job |= {"threads": 1, "target": HERE.id, "seconds": 1, "trials": 1, "seed": 1}
    for path, body, count in (
        ("records", commit, 150),
        ("workloads/query", question | {"target": target_to_json(HERE) | {"id": None}}, 40),
        ("workloads/query", question | {"target": HERE.id}, 20),
        ("dummies", {"entries": [{"source": source.id, "workload": packed}]}, 40),
        ("jobs", job, 80),
    ):
        for mutant in mutants(body, count):
            before = sql_live.store.stats()
            reply = post(sql_live, f"/v1/{path}", mutant)
            assert reply.status_code < 500, mutant
            assert reply.is_success or sql_live.store.stats() == before

    # All that was accepted can be shown.
    shown = ["jobs", "targets", "stats"]
    for each in sql_live.http.get("/v1/workloads").json()["items"]:
        shown += [f"workloads/{each['hash']}", f"workloads/{each['hash']}/records"]
    assert {sql_live.http.get(f"/v1/{path}").status_code for path in shown} == {200}


@pytest.mark.slow
def test_a_database_that_is_down_is_a_503(tmp_path, postgres, postgres_url):
    with running(tmp_path, postgres_url) as live:
        postgres.stop()
        for path in ("/healthz", "/v1/jobs", "/metrics"):
            reply = live.http.get(path)
            refused(reply, 503, "database")
            assert str(postgres.port) not in reply.text
        postgres.start()
        assert live.http.get("/healthz").json()["status"] == "ok"
