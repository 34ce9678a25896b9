"""What needs no browser: the figures on the pages, the cookie, and failures."""

import re
from html import unescape

import pytest

from tests.database.samples import matmul, record
from tests.service.bodies import refused
from tests.service.dashboard.scene import markup, set_scene
from tests.service.live import bearer, running
from tests.services import wait_for
from tunewell.compiler.schedule.trace import Instruction, Trace
from tunewell.service.dashboard.formats import FILTERS
from tunewell.service.storage.tokens import list_tokens, revoke_token

BROWSER = {"Accept": "text/html,*/*"}


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """An empty service, for the tests that only read."""
    with running(tmp_path_factory.mktemp("untouched")) as service:
        yield service


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def csrf_of(live):
    token = re.search(r'name="csrf-token" content="(\w+)"', live.stranger.get("/").text)[1]
    return {"X-CSRF-Token": token}


@pytest.mark.slow
def test_the_pages_tell_what_is_stored(sql_live):
    scene, http = set_scene(sql_live), sql_live.http
    http.headers.update(bearer(scene.admin))
    wait_for(lambda: "Best gains" in http.get("/").text, "the totals")
    texts = {path: text_of(http.get(path)) for path in scene.pages}
    for path, names in scene.pages.items():
        assert [name for name in names if markup(name) not in texts[path]] == [], path
    overview, *_, job, _, _, workloads, workload, _, best, dummy, apart, comparable, _ = list(
        texts.values()
    )[:-3]

    assert "Records 4 1 failed Dummy entries 1" in overview
    assert "4.00\N{MULTIPLICATION SIGN} 2.00 µs 8.00 µs 24.6 GFLOP/s 3 haswell" in overview
    assert "Estimated latency 4.00 µs the sum of 2 kernel calls" in job
    assert "2.00 µs 4.00\N{MULTIPLICATION SIGN} 2 100% 24.6 GFLOP/s 50% 3 exact record" in job
    assert (
        "2.00 µs 4.00\N{MULTIPLICATION SIGN} 24.6 GFLOP/s 49.2 kFLOP 4" in workloads
    )  # not the 1 µs of other sizes
    assert "all 3 ok 2 crash 1" in workload
    assert "a kernel of its program" in workload
    assert "Run times 2.00 µs, 6.00 µs, 1.00 µs" in best
    assert re.search(r"dummy entry .* \[i0, i1\] → \[i1 // \d+, i0, i1 % \d+\]", dummy)
    assert "do not rank against each other" in apart
    assert "takes 4.00\N{MULTIPLICATION SIGN} as long" in comparable

    page = f"/workloads/{scene.workload}"
    assert "1 to 1 of 1" in text_of(http.get(page, params={"status": "crash"}))
    assert "all 1 ok 1" in text_of(http.get(page, params={"dims": f"{markup('dim')} = 8"}))


@pytest.mark.slow
def test_a_trace_that_does_not_replay_still_has_a_page(live):
    workload = matmul()
    stored = record(workload, 1, trace=Trace((Instruction("block", (99,), 1),)))
    live.store.commit([workload], [stored])
    assert "b0 = sch. block ( 99 )" in text_of(live.http.get(f"/records/{stored.id[:12]}"))
    assert "cannot build the record" in text_of(live.http.get(f"/records/{stored.id}/code"))


def test_a_browser_gets_a_failure_as_a_page(untouched):
    for path, status, cause in [
        ("/jobs/%3Cb%3E", 404, "no job has the id '<b>'"),
        ("/new/%00", 404, "no model has the id"),
        ("/workloads/%00", 404, "no workload has the hash"),
        ("/workloads?target=gone", 404, "no target has the id"),
        ("/workloads?sort=colour", 422, "query.sort"),
        ("/workloads?page=0", 422, "query.page"),
        ("/workloads?page=99999999999999999999", 422, "query.page"),
        ("/jobs?cursor=%00", 422, "cursor is not valid"),
        ("/records/0123456789", 404, "no record has the id"),
        ("/compare", 422, "takes two records"),
        ("/static/..%5Cmount.py", 404, "has no file"),
    ]:
        words = {"query.sort": "sort is not valid", "query.page": "number must be"}.get(
            cause, cause
        )
        assert words[1:] in text_of(untouched.http.get(path, headers=BROWSER), status)
        refused(untouched.http.get(path), status, cause)


def test_the_policy_allows_only_the_services_own_files(untouched):
    policy = untouched.http.get("/").headers["content-security-policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "'script'"}


def test_a_cookie_changes_things_only_with_its_csrf_token(live):
    http, before = live.stranger, csrf_of(live)
    secret, request = live.token("admin", "ada"), {"name": "bob", "role": "read"}
    refused(http.post("/sign-in", headers=bearer("tw_guess")), 401, "not known")
    cookie = http.post("/sign-in", headers=bearer(secret)).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie and "secure" not in cookie
    assert http.get("/v1/me").json() == {"name": "ada", "role": "admin"}
    assert secret not in http.get("/").text

    for proof in ({}, before, {"X-CSRF-Token": "é".encode("latin-1")}):
        for path in ("/tokens", "/v1/jobs", "/sign-out"):
            refused(http.post(path, json=request, headers=proof), 403, "X-CSRF-Token")
    assert http.post("/tokens", json=request, headers=csrf_of(live)).status_code == 200
    assert [token.name for token in list_tokens(live.store)[1:]] == ["ada", "bob"]

    revoke_token(live.store, "ada")
    reply = http.get("/workloads?q=a", headers=BROWSER)
    assert (reply.status_code, reply.headers["location"]) == (303, "/?next=%2Fworkloads%3Fq%3Da")


def test_the_cookie_is_secure_behind_tls(live):
    headers = bearer(live.token("read")) | {"Origin": "https://tunewell.example"}
    assert "Secure" in live.http.post("/sign-in", headers=headers).headers["set-cookie"]


def test_a_cookie_is_no_token_and_signing_out_ends_it_on_the_server(sql_live):
    live, http = sql_live, sql_live.stranger
    http.post("/sign-in", headers=bearer(live.secret))
    [(name, session)] = http.cookies.items()
    assert live.secret not in session
    refused(live.http.get("/v1/me", headers=bearer(session)), 401, "not known")
    assert http.post("/sign-out", headers=csrf_of(live)).status_code == 204
    for cookie in f"{name}={session}", f"{name}={live.secret}", f"tunewell_token={live.secret}":
        assert http.get("/v1/me", headers={"Cookie": cookie}).status_code == 401


def test_numbers_have_three_digits_and_a_unit():
    shown = [FILTERS["seconds"](each) for each in (0, 9.996e-4, 1.234e-2, 1234.5, None)]
    assert [each.split() for each in shown] == [
        ["0", "ns"],
        ["1.00", "ms"],
        ["12.3", "ms"],
        ["1,234", "s"],
        ["\N{EN DASH}"],
    ]
