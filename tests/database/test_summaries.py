from dataclasses import replace

import pytest

from tests.database.samples import HERE, matmul, packed_matmul, record, threads
from tunewell.compiler.records.record import BEFORE_EVIDENCE, Evidence, Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.schedule.trace import Trace
from tunewell.database import open_sql, summaries
from tunewell.database.summaries import Summary, WorkloadFilter

TUNED = {"compiler_version": BEFORE_EVIDENCE}
BATCH = (("batch", 8),)


@pytest.fixture
def store(sql_db):
    with open_sql(sql_db) as store:
        yield store


def named(name, *sizes):
    return Workload(replace(matmul(*sizes).function, name=name))


def test_only_records_that_rank_together_stand_together(store):
    workload, (trace, _) = matmul(), packed_matmul()
    records = [
        record(workload, None, status=Status.CRASH, created=1),
        record(workload, 8, created=2, trace=trace, **TUNED),
        record(workload, 2, created=3),
        record(workload, 3, created=4, final=True),
        winner := record(workload, 4, created=5, final=True),
        sized := record(workload, 0.5, dims=BATCH, created=6, trace=trace, **TUNED),
        record(workload, 1.5, dims=BATCH, created=0),
        record(workload, None, threads(1), status=Status.TIMEOUT),
        record(workload, 0.1, timing_version=0),
    ]
    store.commit([workload], records)

    found = summaries.entry(store, workload.hash).summaries
    assert found == [
        Summary(HERE, (), 5, 1, winner.id, 4, 2),
        Summary(HERE, BATCH, 2, 0, sized.id, 0.5, 1),
        Summary(threads(1), (), 1, 1, None, None, None),
    ]
    assert store.best([workload], HERE)[workload.hash] == [winner]
    [brief], _ = summaries.search(store, WorkloadFilter(), 1, all_gains=False)
    assert [(each.trials, each.gain) for each in brief.summaries] == [(5, 2), (2, None), (1, None)]
    tried = summaries.trials(store, workload.hash, HERE, ())
    assert [trial.id for trial in tried] == [each.id for each in records[:5]]


def test_a_gain_is_only_ever_over_the_default_schedule(store):
    one, two, three = map(matmul, (1, 2, 3))
    default = generate(one.function, HERE).trace
    won = record(two, 2, final=True)
    records = [record(one, 3, trace=default), record(one, 2, trace=default, final=True, **TUNED)]
    records += [replace(won, evidence=Evidence(won.subject, speedup=1.25))]
    store.commit([one, two, three], [*records, record(three, 3), record(three, 2, trace=Trace())])
    found = [summaries.entry(store, each.hash).summaries[0] for each in (one, two, three)]
    assert [(each.gain, each.default_seconds) for each in found] == [
        (1, 2),
        (1.25, 2.5),
        (None, None),
    ]


def test_search_filters_sorts_and_pages(store):
    small, large, other = named("b_100%", 8), named("c_Conv", 64), named("a_conv", 16)
    (trace, rewritten), times = packed_matmul(), [(small, 5), (small, 6), (small, 7), (large, 2)]
    source = record(other, 1, threads(1), trace=trace)
    records = [record(workload, seconds) for workload, seconds in times]
    store.commit([small, large, other], [*records, source, record(large, 9, threads(1))])
    store.derive([(source, rewritten)])

    def names(limit=9, offset=0, **wanted):
        entries, count = summaries.search(store, WorkloadFilter(**wanted), limit, offset)
        return "".join(entry.name[0] for entry in entries), count

    assert names(order="name", descending=False) == ("abc", 3)
    assert names(order="flops") == ("cab", 3)
    assert names(order="trials") == ("bca", 3)
    assert names(order="trials", descending=False) == ("acb", 3)
    assert names(order="trials", target=HERE) == ("bc", 2)
    assert names(order="trials", untried=True)[1] == 4
    assert names(order="trials", limit=1, offset=1) == ("c", 3)
    assert names(order="time", target=HERE) == ("bc", 2)
    assert names(order="time", target=threads(1), descending=False) == ("ac", 2)
    assert names(order="name", text="CONV") == ("ca", 2)
    assert names(text="%") == names(text=small.hash[:9].upper()) == ("b", 1)
    assert names(text="\0") == names(text=rewritten.hash) == ("", 0)
    assert names(text=rewritten.hash, untried=True)[1] == 1

    assert summaries.record_id(store, source.id[:8]) == source.id
    assert summaries.record_id(store, source.id[:7]) is None
    [dummy] = store.dummies([(source.id, rewritten.hash)]).values()
    assert summaries.dummy_ids(store, source.id) == [dummy.id]
