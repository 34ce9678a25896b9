import re

import pytest
from fastapi.routing import iter_route_contexts

import tunewell
from tests.compiling import dense, noise, record_all
from tests.database.samples import HERE, matmul, record
from tests.service.bodies import batch, post, refused, submit, upload
from tests.service.live import bearer, running
from tunewell.compiler.errors import Error
from tunewell.database.service_tables import tokens
from tunewell.service.storage.tokens import create_token, list_tokens, revoke_token

PUBLIC = {"GET /", "GET /healthz", "GET /openapi.json", "GET /static/{name}"}
# Any other route that is no GET or HEAD must need the role write.
QUESTIONS = {
    f"workloads/{name}" for name in ("query", "history", "other-targets", "sizes", "similar")
}
QUESTIONS |= {"dummies/query", "workloads/measured"}
SIGNING = {"POST /sign-in", "POST /sign-out"}
ADMINS = {"GET /tokens", "POST /tokens", "POST /tokens/{id}/revoke"}
ADMINS |= {"GET /records", "POST /v1/records/withdraw", "POST /v1/records/restore"}


def statuses(live, headers):
    """Of every route that the app has."""
    found, headers = {}, headers | {"Content-Type": "application/json"}
    for route in iter_route_contexts(live.app.routes):
        for method in route.methods:
            path = re.sub(r"{\w+}", "0" * 64, route.path.replace("{name}", "style.css"))
            reply = live.stranger.request(method, path, headers=headers)
            found[f"{method} {route.path}"] = reply.status_code
            if reply.is_error and method != "HEAD":
                assert list(reply.json()) == ["detail"]
    return found


def those(found, *codes):
    return {route for route, status in found.items() if status in codes}


def test_every_route_of_the_interface_is_there(live):
    named = """POST /v1/models, PUT /v1/blobs/{sha256}, HEAD /v1/blobs/{sha256},
        DELETE /v1/models/{id}, POST /v1/jobs, GET /v1/jobs, GET /v1/jobs/{id},
        GET /v1/jobs/{id}/events, POST /v1/jobs/{id}/cancel, GET /v1/jobs/{id}/artifact,
        GET /v1/workloads, GET /v1/workloads/{hash}, GET /v1/workloads/{hash}/records,
        POST /v1/workloads/query, POST /v1/records, GET /v1/targets, GET /v1/workers,
        GET /metrics"""
    found = statuses(live, bearer(live.secret))
    assert {name.strip() for name in named.split(",")} | PUBLIC <= found.keys()
    assert not those(found, 401, 403, 500)


def test_every_route_wants_a_live_token(sql_live):
    revoked = sql_live.token("admin", "gone")
    revoke_token(sql_live.store, "gone")
    basic = {"Authorization": f"Basic {sql_live.token('admin')}"}
    odd = {"Authorization": "Bearer é".encode("latin-1")}
    for headers in ({}, bearer(revoked), bearer("tw_unknown"), basic, odd):
        found = statuses(sql_live, headers)
        assert those(found, 200) == PUBLIC
        assert those(found, 401) == found.keys() - PUBLIC
    reply = sql_live.http.get("/v1/jobs", headers=bearer(revoked))
    refused(reply, 401, "revoked")
    assert reply.headers["www-authenticate"] == "Bearer"


def test_every_route_that_changes_something_wants_the_role_write(live):
    found = statuses(live, bearer(live.token("read")))
    changing = {route for route in found if not route.startswith(("GET", "HEAD"))}
    harmless = SIGNING | {f"POST /v1/{path}" for path in QUESTIONS}
    assert those(found, 401, 403) == changing - harmless | ADMINS
    for role, refusals in (("write", ADMINS), ("admin", set())):
        assert those(statuses(live, bearer(live.token(role))), 401, 403, 500) == refusals


def test_the_role_records_compiles_and_sees_no_model(live, monkeypatch):
    found = statuses(live, bearer(secret := live.token("records")))
    lists = ("workloads", "workloads/{hash}", "workloads/{hash}/records", "misses", "targets")
    allowed = {f"GET /v1/{path}" for path in (*lists, "stats", "me")} | {"GET /metrics"}
    allowed |= {f"POST /v1/{path}" for path in QUESTIONS} | PUBLIC - {"GET /"}
    assert found.keys() - those(found, 403) == allowed

    monkeypatch.setenv("TUNEWELL_TOKEN", secret)
    record_all(model := dense(noise(32, 48)), live.store)
    assert tunewell.compile(model, db=live.url, threads=1, missing="error").report


def test_an_admin_withdraws_and_restores(sql_live):
    workload = matmul()
    old, new = (record(workload, 1, author="eve", created=created) for created in (1e9, 1.7e9))
    sql_live.store.commit([workload], [old, new, record(workload, 2)])
    for verb, body, count, left in [
        ("withdraw", {"author": "eve", "dry_run": True}, 2, 3),
        ("withdraw", {"author": "eve", "since": "20200101"}, 1, 2),
        ("withdraw", {"ids": [old.id[:8]]}, 1, 1),
        ("restore", {"since": 1.5e9}, 1, 2),
        ("restore", {"author": "eve"}, 1, 3),
    ]:
        assert post(sql_live, f"/v1/records/{verb}", body).json()["records"] == count
        assert sql_live.store.stats().records == left
    refused(post(sql_live, "/v1/records/withdraw", {}), 422, "say which records")


def test_a_body_is_not_read_for_a_stranger(live):
    headers = {"Content-Type": "application/json"}
    refused(live.stranger.post("/v1/records", content="{", headers=headers), 401, "missing")


def test_a_service_whose_tokens_are_all_gone_stays_closed(live):
    with live.store.connector.transaction(write=True) as connection:
        connection.execute(tokens.delete())
    assert those(statuses(live, {}), 200) == PUBLIC


def test_the_servers_own_workers_have_a_secret(tmp_path):
    with running(tmp_path, worker_token="secret") as live:
        live.token("admin")
        me = live.http.get("/v1/me", headers=bearer("secret")).json()
        assert me == {"name": "worker", "role": "write"}
        assert live.http.get("/v1/me", headers=bearer("secre")).status_code == 401


def test_only_a_hash_is_stored(live, tmp_path):
    secret = live.token("write")
    assert not any(secret[3:].encode() in path.read_bytes() for path in tmp_path.glob("*.db*"))
    assert secret not in repr(list_tokens(live.store))


def test_tokens_are_named_and_revoked(sql_live):
    store = sql_live.store
    for name, role in (("", "read"), ("a\0", "read"), ("\ud800", "read"), ("ada", "root")):
        with pytest.raises(Error, match=r"name|role"):
            create_token(store, name, role)
    first, second = (create_token(store, "ada", "read")[0] for _ in range(2))
    with pytest.raises(Error, match=f"{first.id}, {second.id}"):
        revoke_token(store, "ada")
    with pytest.raises(Error, match="no token"):
        revoke_token(store, "bob\0")
    gone = [revoke_token(store, first.id), revoke_token(store, "ada")]
    assert all(token.revoked for token in gone)
    assert revoke_token(store, first.id) == gone[0]
    assert list_tokens(store)[1:] == gone


def test_the_first_token_to_send_a_measurement_is_its_author(sql_live):
    ada, bob = (bearer(sql_live.token("write", name)) for name in ("ada", "bob"))
    workload = matmul()
    sent = batch([workload], [record(workload, 1, author="forged")])
    first = post(sql_live, "/v1/records", sent, **ada).json()
    [stored] = sql_live.store.best([workload], HERE)[workload.hash]
    assert (stored.author, first) == ("ada", {"ids": [stored.id], "added": 1})
    for body, token in ((sent, ada), (sent, bob), (batch([], [stored]), bob)):
        assert post(sql_live, "/v1/records", body, **token).json() == first | {"added": 0}
    assert sql_live.store.stats().records == 1


@pytest.mark.slow
def test_only_an_author_or_an_admin_cancels_and_deletes(live):
    ada, bob = (bearer(live.token("write", name)) for name in ("ada", "bob"))
    admin = bearer(live.token("admin"))
    model = upload(live, headers=ada)
    own, other = submit(live, model, ada), submit(live, model, bob)
    assert live.http.get(f"/v1/jobs/{other}", headers=ada).json()["author"] == "bob"
    refused(live.http.post(f"/v1/jobs/{other}/cancel", headers=ada), 403, "not yours")
    for job, token in ((own, ada), (other, admin)):
        assert live.http.post(f"/v1/jobs/{job}/cancel", headers=token).status_code == 200
    refused(live.http.delete(f"/v1/models/{model}", headers=bob), 403, "not yours")
    assert live.http.delete(f"/v1/models/{model}", headers=admin).status_code == 204
