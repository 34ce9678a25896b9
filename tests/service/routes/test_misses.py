"""Reporting misses, and their queue. No worker runs here."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tunewell
from tests.compiling import TARGET, dense, noise, record_all
from tests.database.samples import HERE, dynamic_matmul, matmul, packed_matmul, record, threads
from tests.onnx_graphs import Model, normal
from tests.service.bodies import post, refused, report, small_model, walk
from tests.service.live import bearer, running
from tunewell import onnxruntime
from tunewell.compiler.target.codec import target_to_json
from tunewell.database.http import HttpStore
from tunewell.database.service_tables import misses as table
from tunewell.reporting import wait_for_reports
from tunewell.service.jobs import misses


@pytest.fixture(autouse=True)
def reporting(monkeypatch):
    monkeypatch.delenv("TUNEWELL_REPORT_MISSES")


def queue(live, **params):
    wait_for_reports(60)
    return live.http.get("/v1/misses", params=params).json()["items"]


def test_equal_misses_are_one_and_the_most_wanted_come_first(sql_live):
    live, (one, two, three) = sql_live, (matmul(m) for m in (1, 2, 3))
    ada, bob = (bearer(live.token("write", name)) for name in ("ada", "bob"))
    for _ in range(2):
        assert report(live, {one: 0.25, two: 0.5, three: 1e-7}, headers=ada).json() == {"queued": 3}
    report(live, {one: 0.5}, headers=bob)
    report(live, {one: 0.125}, headers=bob)
    report(live, {one: 0.0}, threads(1), headers=bob)

    found = walk(live, "/v1/misses", 1)
    assert [(m["workload"], m["wanted"], m["target"]["threads"]) for m in found] == [
        (one.hash, 0.75, 4),
        (two.hash, 0.5, 4),
        (three.hash, 1e-7, 4),
        (one.hash, 0, 1),
    ]
    assert found[0]["wanted_by"] == {"bob": 0.5, "ada": 0.25}
    assert 'tunewell_misses{state="waiting"} 4.0' in live.http.get("/metrics").text


def test_a_full_queue_keeps_the_most_wanted(tmp_path, sql_db):
    with running(tmp_path, sql_db, max_misses=3) as live:
        report(live, {matmul(1): 0.01})
        misses.claim(live.store, "batch", HERE)
        assert report(live, {matmul(m): m / 10 for m in range(2, 7)}).json() == {"queued": 2}
        assert [(m["wanted"], m["state"]) for m in queue(live)] == [
            (0.6, "waiting"),
            (0.5, "waiting"),
            (0.01, "tuning"),
        ]


def test_what_has_a_record_or_is_no_workload_is_not_queued(live):
    live.store.commit([matmul()], [record(matmul(), 1)])
    assert report(live, {matmul(): 1}).json() == {"queued": 0}
    refused(report(live, {matmul(2): 0.5, packed_matmul()[1]: 0.5}), 422, "misses.1: its weights")
    refused(report(live, {matmul(2): 2}), 422, "share")
    refused(report(live, {dynamic_matmul(4): 1}, sizes=[]), 422, "misses.0")
    junk = {"target": target_to_json(HERE), "misses": [{"workload": {"function": {}}, "share": 1}]}
    refused(post(live, "/v1/misses", junk), 422, "cannot be read")
    refused(live.http.get("/v1/misses?cursor=x"), 422, "cursor")
    assert queue(live) == []


def test_a_miss_that_keeps_failing_goes_alone_and_is_then_set_aside(sql_live, monkeypatch):
    store, bad, good = sql_live.store, matmul(1), matmul(2)
    report(sql_live, {bad: 0.75, good: 0.25})
    misses.claim(store, "kept waiting", HERE)
    misses.finish(store, "kept waiting", [], None)
    assert len(misses.claim(store, "first", HERE).workloads) == 2
    misses.finish(store, "first", [], "it crashed")
    for failures in 1, 2:
        claim = misses.claim(store, "next", HERE)
        assert ([*claim.workloads], claim.failures) == (
            [misses.miss_id(bad.hash, (), HERE)],
            failures,
        )
        misses.finish(store, "next", [], "it crashed again")
    report(sql_live, {bad: 1})
    misses.finish(store, "last", misses.claim(store, "last", HERE).workloads, "")

    assert queue(sql_live) == [] and misses.claim(store, "none", HERE) is None
    [aside] = queue(sql_live, aside=True)
    assert (aside["workload"], aside["error"]) == (bad.hash, "it crashed again")
    monkeypatch.setattr(misses, "_ASIDE_SECONDS", 0)
    misses.forget(store, 0)
    report(sql_live, {bad: 1})
    assert [miss["failures"] for miss in queue(sql_live)] == [0]


def test_claims_at_once_never_overlap_and_suit_their_worker(sql_live):
    store = sql_live.store
    report(sql_live, {matmul(m): m / 100 for m in range(1, 41)})
    report(sql_live, {matmul(): 1}, threads(64))
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda n: misses.claim(store, f"b{n}", HERE), range(8)))
    ids = [id for claim in filter(None, claims) for id in claim.workloads]
    assert len(ids) == len(set(ids)) == 40

    # A batch that is run again takes its own misses back.
    number = next(n for n, claim in enumerate(claims) if claim)
    assert (
        misses.claim(store, f"b{number}", HERE).workloads.keys() == claims[number].workloads.keys()
    )
    assert misses.waiting_targets(store) == {threads(64): 1}


@pytest.mark.parametrize("missing", ["default", "error"])
def test_a_compile_reports_its_misses_and_no_weights(live, missing):
    weight = np.full((32, 48), 0.123456, "float32") + noise(32, 48) * 1e-9
    try:
        tunewell.compile(dense(weight), db=live.url, threads=1, missing=missing)
    except tunewell.Error:
        assert missing == "error"
    [miss] = queue(live)
    assert (miss["wanted"], miss["sizes"], miss["target"]["id"]) == (1, [], TARGET.id)
    with live.store.connector.transaction() as connection:
        stored = repr(connection.execute(table.select()).all())
    assert "12345" not in stored.replace(miss["id"], "") and len(stored) < weight.nbytes
    assert not live.files()


def test_a_cached_program_reports_too_and_a_tuned_one_does_not(live, monkeypatch):
    model, options = (
        small_model(40).SerializeToString(),
        {"db": live.url, "dims": {"batch": [2, 9]}},
    )
    monkeypatch.setenv("TUNEWELL_REPORT_MISSES", "0")
    tunewell.compile(model, **options)
    assert queue(live) == []
    monkeypatch.delenv("TUNEWELL_REPORT_MISSES")
    for _ in range(2):
        tunewell.compile(model, **options)
        assert sorted(miss["sizes"] for miss in queue(live)) == [[2], [9]]
        misses.forget(live.store, time.time())
        monkeypatch.setattr("tunewell.api._prepare", None)
    monkeypatch.undo()

    monkeypatch.setenv("TUNEWELL_TOKEN", live.secret)
    monkeypatch.setenv("TUNEWELL_REPORT_MISSES", "1")
    record_all(dense(noise(32, 48)), live.store)
    tunewell.compile(dense(noise(32, 48)), db=live.url, threads=1)
    assert queue(live) == []


def test_a_report_that_is_refused_or_hangs_does_not_touch_the_compile(live, monkeypatch):
    monkeypatch.setenv("TUNEWELL_TOKEN", live.token("read"))
    assert tunewell.compile(dense(noise(32, 48)), db=live.url).report
    assert queue(live) == []

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(1) as other:
        # The report ends only once the compile has.
        compiled = other.submit(
            lambda: pool.submit(tunewell.compile, dense(noise(32, 48)), db=live.url)
        )
        monkeypatch.setattr(HttpStore, "report_misses", lambda *_: compiled.result().result())
        assert compiled.result().result(60).report


def test_a_session_reports_the_sizes_that_it_meets(live, monkeypatch):
    monkeypatch.setenv("TUNEWELL_DB", live.url)
    m = Model()
    x = m.input(normal(2, 3, 32), "x", shape=["batch", "length", 32])
    session = onnxruntime.InferenceSession(m.build(m.MatMul(x, normal(32, 24))).SerializeToString())
    assert queue(live) == []
    for shape in (2, 5), (2, 7), (2, 5), (0, 4), (3, 100):
        session.run(None, {"x": normal(*shape, 32)})
    assert sorted(np.prod(miss["sizes"]) for miss in queue(live)) == [10, 300]
