"""What every store must do."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tunewell
from tests.compiling import assert_close, noise, proven, record_all
from tests.database.samples import (
    HERE,
    OTHER_MACHINES,
    dynamic_matmul,
    matmul,
    matmul_function,
    packed_matmul,
    record,
    threads,
)
from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import (
    MAX_STORED_SIZES,
    TIMING_VERSION,
    Status,
    dummy_entry,
    new_record,
)
from tunewell.compiler.records.stranded import RELOWERED
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.database.store import TargetStats

PLAIN, FUSED, UNRELATED = matmul(), matmul(relu=True), matmul(m=8)
PACKING, REWRITTEN = packed_matmul()
SMALL, LARGE = dynamic_matmul(9), dynamic_matmul(100)
MANY = [dynamic_matmul(rows) for rows in range(1, MAX_STORED_SIZES + 5)]


def commit(store, *records):
    store.commit([PLAIN, FUSED, UNRELATED], records)


def ranked(store, workload=PLAIN, target=HERE, limit=None):
    return store.best([workload], target, limit).get(workload.hash, [])


def test_an_empty_store_and_empty_batches(store):
    store.commit([], [])
    store.derive([])
    for workloads in ([], [PLAIN]):
        assert store.best(workloads, HERE) == {}
        assert store.history(workloads, HERE) == {}
        assert store.other_targets(workloads, HERE) == {}
        assert store.sizes(workloads, HERE) == {}
        assert store.similar(workloads, HERE) == []
    assert store.dummies([]) == {}
    assert store.targets() == []
    assert store.stats().records == 0


def test_records_come_back_whole_and_oldest_first(store):
    text = "'); DROP TABLE records; -- \0 \ud800 é %s :x"
    records = [
        record(PLAIN, 0.1 + 0.2, final=True),
        *(new_record(PLAIN, HERE, Trace(), (), status, error=text) for status in list(Status)[1:]),
        record(PLAIN, 1e-7),
    ]
    records = [replace(r, created=1.7e9 + n / 7) for n, r in enumerate(records)]
    store.commit([matmul(prefix=text)], records[::-1])
    assert store.history([PLAIN, FUSED], HERE) == {PLAIN.hash: records}
    assert store.history([PLAIN], threads(1)) == {}
    assert store.targets() == [HERE]


def test_committing_twice_stores_once(store):
    first, second = record(PLAIN, 1), record(PLAIN, 2)
    commit(store, first, first)
    store.commit([matmul(prefix="renamed_")], [first, second])
    store.commit([], [second])
    assert ranked(store) == [first, second]
    assert (store.stats().workloads, store.stats().records) == (1, 2)


def test_a_refused_batch_stores_nothing(store):
    good = record(PLAIN, 1)
    before = store.stats()
    with pytest.raises(Error, match="unknown workload"):
        store.commit([PLAIN], [good, record(FUSED, 1)])
    with pytest.raises(Error, match="dummy entry"):
        store.commit([PLAIN, REWRITTEN], [good, dummy_entry(good, REWRITTEN)])
    assert store.stats() == before
    assert store.targets() == []
    with pytest.raises(Error, match="unknown workload"):
        store.commit([], [good])


def test_the_incumbent_ranks_first_and_the_rest_by_time(store):
    earlier = proven(record(PLAIN, 2, final=True, created=10.0))
    expected = [
        proven(record(PLAIN, 9, final=True, created=20.0), earlier),
        record(PLAIN, 1, created=5.0),
        earlier,
        record(PLAIN, 2, created=11.0),
        record(PLAIN, 3, created=30.0),
    ]
    commit(store, *expected[::-1])
    for limit in (1, 2, 3, 4, 5, 50, None):
        assert ranked(store, limit=limit) == expected[:limit]


def test_the_lookup_order_beats_time(store):
    places = [(4, PLAIN), (4, FUSED), (5, PLAIN), (5, FUSED), (3, PLAIN), (2, FUSED), (16, PLAIN)]
    expected = [record(of, 10 - n, threads(count)) for n, (count, of) in enumerate(places)]
    unrelated = record(UNRELATED, 0.1)
    commit(store, unrelated, *expected)
    assert ranked(store) == expected
    assert store.best([PLAIN, FUSED, UNRELATED, REWRITTEN], HERE) == {
        PLAIN.hash: [expected[0]],
        FUSED.hash: [expected[1]],
        UNRELATED.hash: [unrelated],
    }


def test_only_ok_records_timed_alike_at_the_same_sizes_rank(store):
    good = record(PLAIN, 5)
    wrong = record(PLAIN, 1, status=Status.WRONG_RESULT, created=0.0)
    commit(store, good, wrong, record(PLAIN, 1, timing_version=TIMING_VERSION + 1, final=True))
    assert ranked(store) == ranked(store, limit=1) == [good]
    assert store.history([PLAIN], HERE) == {PLAIN.hash: [wrong, good]}

    small, large = record(SMALL, 1), record(LARGE, 2)
    store.commit([SMALL, LARGE], [small, large])
    assert store.best([SMALL], HERE, None, (("d0", 100),)) == {SMALL.hash: [large]}
    assert store.history([SMALL], HERE, (("d0", 9),)) == {SMALL.hash: [small]}
    assert store.best([SMALL], HERE) == {}
    assert store.stats().workloads == 2


def test_sizes_are_those_of_ok_measurements_on_this_machine(store):
    elsewhere, wider = dynamic_matmul(3), dynamic_matmul(4, n=64)
    records = [
        record(LARGE, 1),
        record(LARGE, 2),
        record(SMALL, 1, threads(1)),
        record(elsewhere, 1, OTHER_MACHINES[0]),
        record(elsewhere, None, status=Status.CRASH),
        record(elsewhere, 1, timing_version=TIMING_VERSION + 1),
        record(PLAIN, 1),
    ]
    store.commit([SMALL, PLAIN], records)
    store.derive([(records[0], wider)])
    assert store.sizes([SMALL, LARGE, PLAIN, wider], HERE) == {SMALL.hash: [SMALL.dims, LARGE.dims]}


def test_of_too_many_sizes_the_smallest_and_the_largest_are_listed(store):
    store.commit([SMALL], [record(each, 1) for each in MANY])
    [found] = store.sizes([SMALL], HERE).values()
    assert len(found) == MAX_STORED_SIZES and found == sorted(set(found))
    assert (found[0], found[-1]) == (MANY[0].dims, MANY[-1].dims)


def test_a_neighbour_is_at_its_records_sizes(store):
    store.commit([SMALL], [record(SMALL, 1), record(LARGE, 2)])
    for known in (SMALL, LARGE):
        [found] = store.similar([dynamic_matmul(1, n=64)], HERE, known.dims)
        assert (found.workload.key, found.workload.flops) == (known.key, known.flops)
        assert [each.dims for each in found.records] == [known.dims]


def test_other_machines_records_are_reported_and_never_returned(store):
    commit(store, *(record(PLAIN, 1, machine, final=True) for machine in OTHER_MACHINES))
    commit(store, record(UNRELATED, None, OTHER_MACHINES[0], status=Status.CRASH))
    assert store.best([PLAIN, FUSED], HERE) == {}
    assert store.history([PLAIN], HERE) == {}
    commit(store, record(PLAIN, 1, threads(1)))
    assert store.other_targets([PLAIN, UNRELATED], HERE) == {
        PLAIN.hash: sorted(OTHER_MACHINES, key=lambda target: target.id)
    }


def test_similar_gives_the_three_nearest_relatives_that_have_ok_records(store):
    near, far, farthest, failed = matmul(20), matmul(128), matmul(4096), matmul(17)
    integer = matmul(dtype="int32")
    records = [
        *(record(each, 1) for each in (PLAIN, far, farthest, near, integer)),
        record(PLAIN, 1, threads(8)),
        record(PLAIN, 1, OTHER_MACHINES[0]),
        record(failed, None, status=Status.CRASH),
        record(failed, 1, timing_version=0),
    ]
    store.commit([PLAIN, near, far, farthest, failed, integer], records)
    found = [(each.workload.hash, each.target) for each in store.similar([PLAIN], HERE)]
    assert found == [(near.hash, HERE), (PLAIN.hash, threads(8)), (far.hash, HERE)]
    [found] = store.similar([matmul(9, dtype="int32")], OTHER_MACHINES[1])
    assert (found.workload.hash, found.records) == (integer.hash, (records[4],))


def test_similar_samples_from_the_best_to_the_slow(store):
    winner = proven(record(PLAIN, 50.5, final=True))
    commit(store, winner, *(record(PLAIN, seconds) for seconds in range(1, 120)))
    [found] = store.similar([FUSED, matmul(20)], HERE)
    assert [each.seconds for each in found.records] == [50.5, *range(10, 120, 10)]


def test_a_dummy_entry_is_fetched_by_its_source(store):
    source, better = record(PLAIN, 2, trace=PACKING, final=True), record(PLAIN, 1, trace=PACKING)
    key = (source.id, REWRITTEN.hash)
    commit(store, source, better)
    for _ in range(2):
        store.derive([(source, REWRITTEN), (better, REWRITTEN)])
    found = store.dummies([key, (source.id, FUSED.hash), ("0" * 64, REWRITTEN.hash)])
    assert list(found) == [key]
    entry = found[key]
    assert (entry.derived_from, entry.workload) == key
    for field in ("trace", "run_secs", "target", "arg_types"):
        assert getattr(entry, field) == getattr(source, field)
    assert store.stats().dummies == 2


def test_a_dummy_entry_is_no_measurement(store):
    source = record(PLAIN, 1, trace=PACKING, final=True)
    commit(store, source)
    before = store.stats()
    store.derive([(source, REWRITTEN)])
    assert store.best([REWRITTEN], HERE) == {}
    assert store.history([REWRITTEN], HERE) == {}
    assert store.other_targets([REWRITTEN], OTHER_MACHINES[0]) == {}
    assert store.similar([REWRITTEN], threads(1)) == []
    assert store.stats() == replace(before, dummies=1)


def test_a_compile_can_finish_when_its_source_is_gone(store):
    source = record(PLAIN, 1, trace=PACKING)
    key = (source.id, REWRITTEN.hash)
    store.derive([(source, REWRITTEN)])
    assert store.dummies([key]) == {key: dummy_entry(source, REWRITTEN)}


def test_stats(store):
    commit(store, record(PLAIN, 1), record(FUSED, None, status=Status.TIMEOUT))
    commit(store, record(PLAIN, 1, threads(1)))
    stats = store.stats()
    assert (stats.workloads, stats.records, stats.failed, stats.dummies) == (2, 3, 1, 0)
    assert stats.targets == (TargetStats(threads(1), 1, 1, 0, 0), TargetStats(HERE, 2, 2, 1, 0))


def test_stats_count_the_records_that_no_longer_apply(store, monkeypatch):
    kernel = Workload(replace(PLAIN.function, name="fused_matmul_add"))
    older = [record(kernel, 1.0, compiler_version=release) for release in ("0.0.1", "0.0.2")]
    store.commit([kernel], [record(kernel, 1.0), record(kernel, 1.0, timing_version=0), *older])
    assert store.stats().stranded == 1
    monkeypatch.setitem(RELOWERED, "0.0.1", ("matmul",))
    monkeypatch.setitem(RELOWERED, "0.0.2", ("conv", "m%"))
    assert store.stats().stranded == store.stats().targets[0].stranded == 2


def test_threads_share_a_store(store):
    def work(number):
        mine = record(PLAIN, number + 1)
        commit(store, mine)
        return mine in ranked(store)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32)))
    assert store.stats().records == 32


def test_a_compile_takes_exact_and_anchor_matches_with_right_values(store):
    record_all(matmul_function(), store)
    a, weight = noise(16, 32), noise(32, 48)
    product = a @ weight
    for relu, kind, wanted in ((False, "exact", product), (True, "anchor", np.maximum(product, 0))):
        model = matmul_function(relu=relu, fill=weight)
        program = tunewell.compile(model, db=store, threads=1, missing="error")
        [kernel] = program.report["kernels"]
        assert (kernel["schedule"], kernel["layout_rewritten"]) == (kind, True)
        assert_close(*program.run({"a": a}).values(), wanted)
    assert (store.stats().records, store.stats().dummies) == (1, 2)


def test_measured_types_go_by_name_at_any_size(store):
    store.commit([PLAIN, FUSED, SMALL], [record(PLAIN, 1, threads(1)), record(SMALL, 1)])
    store.commit([UNRELATED], [record(UNRELATED, 1, OTHER_MACHINES[0])])
    found = store.measured_types([PLAIN.name, FUSED.name, SMALL.name], HERE)
    assert found == {each.hash: each.arg_types for each in (PLAIN, SMALL)}
