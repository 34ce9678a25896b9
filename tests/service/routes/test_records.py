import time
from dataclasses import replace

import pytest

from tests.database.samples import (
    HERE,
    OTHER_MACHINES,
    dynamic_matmul,
    matmul,
    packed_matmul,
    record,
    threads,
)
from tests.service.bodies import batch, post, refused, walk
from tunewell.compiler.records.record import Status, dummy_entry
from tunewell.compiler.schedule.trace import Instruction, Trace
from tunewell.compiler.tir.index import MAX_DIMENSION
from tunewell.database.codec import record_to_json, workload_to_json

PLAIN, FUSED = matmul(), matmul(relu=True)
BROKEN = Trace((Instruction("no_such_primitive", (), 0),))


def test_lists_come_in_pages(sql_live):
    failed = record(PLAIN, None, status=Status.CRASH)
    timed = [record(PLAIN, n, threads(n)) for n in range(1, 6)]
    odd = matmul(m=8, prefix="<b>\0\ud800")
    post(sql_live, "/v1/records", batch([PLAIN, FUSED, odd], [failed, *timed[::-1]]))

    listed = {each["hash"]: each for each in walk(sql_live, "/v1/workloads", 2)}
    assert list(listed) == sorted(w.hash for w in (PLAIN, FUSED, odd))
    assert (listed[PLAIN.hash]["name"], listed[PLAIN.hash]["flops"]) == (PLAIN.name, PLAIN.flops)
    whole = sql_live.http.get(f"/v1/workloads/{odd.hash}").json()
    assert whole == listed[odd.hash] | workload_to_json(odd)
    records = walk(sql_live, f"/v1/workloads/{PLAIN.hash}/records", 2)
    assert records == list(map(record_to_json, [*timed, failed]))
    assert [each["threads"] for each in walk(sql_live, "/v1/targets", 2)] == [1, 2, 3, 4, 5]


def test_a_query_answers_by_hash_and_target_id(live):
    best = record(PLAIN, 1)
    live.store.commit([PLAIN], [record(PLAIN, 2), best])

    def ask(workload, target):
        return post(live, "/v1/workloads/query", {"workloads": [workload], "target": target})

    found = {"workload": PLAIN.hash, "records": [record_to_json(best)]}
    assert ask(PLAIN.hash, HERE.id).json() == {"items": [found]}
    assert ask(PLAIN.hash, threads(9).id).json() == {"items": [found]}
    assert ask(PLAIN.hash, OTHER_MACHINES[0].id).json() == {"items": []}
    assert ask(FUSED.hash, HERE.id).json() == {"items": []}
    by_anchor = ask({"hash": FUSED.hash, "anchor": FUSED.anchor}, HERE.id)
    assert by_anchor.json() == {"items": [found | {"workload": FUSED.hash}]}
    refused(ask(PLAIN.hash, "host"), 422, "not a target's id")


def test_a_dynamic_workload_is_listed_once_and_its_records_must_fit_their_sizes(live):
    small, large = dynamic_matmul(8), dynamic_matmul(64)
    post(live, "/v1/records", batch([large], [record(large, 2), record(small, 1)]))
    [listed] = walk(live, "/v1/workloads", 2)
    assert listed["flops"] == dynamic_matmul(2).flops
    sizes = post(live, "/v1/workloads/sizes", {"workloads": [small.hash], "target": HERE.id})
    assert sizes.json() == {"items": [{"workload": small.hash, "dims": [{"d0": 8}, {"d0": 64}]}]}
    for dims, cause in [
        (large.dims, "arg_types"),
        ((), "for each of d0"),
        ((("d0", MAX_DIMENSION),), "cannot run at the sizes"),
    ]:
        refused(post(live, "/v1/records", batch([], [record(small, 1, dims=dims)])), 422, cause)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (record(PLAIN, 1, trace=BROKEN), "records.1: its trace does not replay"),
        (record(PLAIN, 1, arg_types=()), "arg_types"),
        (record(PLAIN, 1, dims=(("d0", 3),)), "records.1: the record's dims"),
        (record(PLAIN, 1, created=time.time() + 1e7), "clock"),
        (record(FUSED, 1), "unknown workload"),
        (replace(record(PLAIN, 1), derived_from="0" * 64), "dummy entry"),
    ],
)
def test_one_bad_record_refuses_its_batch(live, bad, cause):
    refused(post(live, "/v1/records", batch([PLAIN], [record(PLAIN, 2), bad])), 422, cause)
    assert walk(live, "/v1/workloads", 10) == walk(live, "/v1/targets", 10) == []


def test_a_failure_need_not_replay(live):
    failed = record(PLAIN, None, trace=BROKEN, status=Status.BUILD_ERROR)
    assert post(live, "/v1/records", batch([PLAIN], [failed])).json()["ids"] == [failed.id]


def test_hashes_and_bounds_are_the_services_own(live):
    claimed = workload_to_json(FUSED) | {"hash": PLAIN.hash}
    refused(post(live, "/v1/records", {"workloads": [claimed]}), 422, FUSED.hash)

    function = workload_to_json(PLAIN)["function"]
    function["structure"]["inputs"] = workload_to_json(matmul(k=8))["function"]["structure"][
        "inputs"
    ]
    refused(post(live, "/v1/records", {"workloads": [{"function": function}]}), 422, "outside")
    assert walk(live, "/v1/workloads", 10) == []


def test_dummy_entries_come_only_from_a_stored_source_that_fits(live):
    (trace, rewritten), unrelated = packed_matmul(), packed_matmul(m=8)[1]
    source, failed = record(PLAIN, 1, trace=trace), record(PLAIN, None, status=Status.CRASH)
    live.store.commit([PLAIN], [source, failed])
    entry = dummy_entry(source, rewritten)

    def derive(id, workload):
        entries = [{"source": id, "workload": workload_to_json(workload)}]
        return post(live, "/v1/dummies", {"entries": entries}).json()["items"]

    key = {"source": source.id, "workload": rewritten.hash}
    assert derive(source.id, rewritten) == derive(source.id, rewritten) == [key]
    for id in (failed.id, entry.id, "0" * 64):
        assert derive(id, rewritten) == []
    assert derive(source.id, unrelated) == derive(source.id, FUSED) == []
    assert len(walk(live, "/v1/workloads", 10)) == 2
    assert walk(live, f"/v1/workloads/{rewritten.hash}/records", 10) == [record_to_json(entry)]
