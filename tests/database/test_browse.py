import pytest

from tests.database.samples import HERE, matmul, packed_matmul, record, threads
from tunewell.compiler.records.record import Status
from tunewell.compiler.tir.serialize import to_json
from tunewell.database import browse

PLAIN = matmul()


def walk(fetch):
    pages = [fetch(None)]
    while pages[-1].next:
        pages.append(fetch(pages[-1].next))
    assert all(page.items for page in pages)
    return [item for page in pages for item in page.items]


def test_workloads_come_in_pages_by_hash(sql):
    workloads = [matmul(m=m) for m in range(1, 7)]
    sql.commit(workloads, [])
    for limit in (1, 3, 4, 6, 7):
        found = walk(lambda cursor, limit=limit: browse.workloads(sql, limit, cursor))
        assert [summary.hash for summary in found] == sorted(w.hash for w in workloads)
    summary, function = browse.workload(sql, workloads[0].hash)
    assert (summary.name, summary.flops) == (workloads[0].name, workloads[0].flops)
    assert function == to_json(workloads[0].function)


def test_records_come_fastest_first_and_failures_last(sql):
    times = [0, 1e-9, 0.1 + 0.2, 1, 1, 1, 2, 1e22]
    records = [record(PLAIN, t, threads(1 + n % 2), author=str(n)) for n, t in enumerate(times)]
    records += [record(PLAIN, None, status=Status.CRASH, author=str(n)) for n in range(3)]
    sql.commit([PLAIN], records)
    for limit in (1, 2, 4, 8, 11, 12):
        found = walk(lambda cursor, limit=limit: browse.records(sql, PLAIN.hash, limit, cursor))
        assert found == sorted(records, key=lambda r: (r.seconds, r.id))


def test_a_rewritten_workload_lists_its_dummy_entry(sql):
    trace, rewritten = packed_matmul()
    source = record(PLAIN, 1, HERE, trace=trace)
    sql.commit([PLAIN], [source])
    sql.derive([(source, rewritten)])
    assert [r.derived_from for r in browse.records(sql, rewritten.hash, 9).items] == [source.id]


def test_unknown_hashes_and_bad_cursors(sql):
    for hash in ("0" * 64, "\0", ""):
        assert browse.workload(sql, hash) is browse.records(sql, hash, 1) is None
    for cursor in ("", "\0", "1.0_x", f"nan_{PLAIN.hash}"):
        with pytest.raises(browse.CursorError):
            browse.workloads(sql, 1, cursor)
        with pytest.raises(browse.CursorError):
            browse.records(sql, PLAIN.hash, 1, cursor)
