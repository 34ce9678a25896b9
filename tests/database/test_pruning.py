import random
import time
from collections import defaultdict

import pytest

from tests.compiling import proven
from tests.database.samples import HERE, OTHER_MACHINES, matmul, packed_matmul, record, threads
from tunewell.compiler.errors import Error
from tunewell.compiler.records.ranking import oldest_first
from tunewell.compiler.records.record import TIMING_VERSION, Status
from tunewell.database import prune, pruning
from tunewell.database.pruning import Pruned

PLAIN = matmul()


@pytest.mark.parametrize("keep", [1, 3])
def test_the_fastest_and_the_incumbent_of_each_group_stay(sql, keep, monkeypatch):
    monkeypatch.setattr(pruning, "_WORKLOADS_AT_ONCE", 2)
    rng, groups = random.Random(keep), defaultdict(list)
    workloads = [PLAIN, matmul(relu=True), matmul(m=2)]
    for number in range(400):
        workload, target = rng.choice(workloads), rng.choice([HERE, threads(1), OTHER_MACHINES[0]])
        dims, timing = rng.choice([(), (("n", 2),)]), rng.choice([0, TIMING_VERSION])
        ok = rng.random() < 0.8
        groups[workload, target, dims, timing].append(
            record(
                workload,
                rng.randint(1, 4),  # Ties abound, in time and in age.
                target,
                status=Status.OK if ok else Status.WRONG_RESULT,
                final=ok and rng.random() < 0.2,
                created=float(rng.randint(1, 3)),
                dims=dims,
                timing_version=timing,
                author=str(number),
            )
        )
    groups = {
        key: [proven(r, *(o for o in own if o.final)) for r in own] for key, own in groups.items()
    }
    everything = {r.id: r for group in groups.values() for r in group}
    sql.commit(workloads, list(everything.values()))
    wanted = set()
    for group in groups.values():
        ok = [r for r in group if r.status == Status.OK]
        incumbent = oldest_first(r for r in ok if r.final)[-1:]
        wanted.update(incumbent, sorted(ok, key=lambda r: (r.seconds, r.created, r.id))[:keep])

    expected = Pruned(400 - len(wanted), 0, len(wanted))
    best = sql.best(workloads, HERE)
    assert prune(sql, keep=keep, dry_run=True) == expected
    assert sql.stats().records == 400
    assert prune(sql, keep=keep) == expected
    assert set(sql.records(everything).values()) == wanted
    assert sql.best(workloads, HERE) == best
    assert prune(sql, keep=keep) == Pruned(0, 0, len(wanted))


def test_dummy_entries_go_with_their_sources(sql):
    trace, rewritten = packed_matmul()
    sources = [record(PLAIN, seconds, trace=trace) for seconds in (1, 2, 3)]
    sql.commit([PLAIN], sources)
    sql.derive([(source, rewritten) for source in sources])
    assert prune(sql, keep=1, dry_run=True) == prune(sql, keep=1) == Pruned(2, 2, 1)
    keys = [(source.id, rewritten.hash) for source in sources]
    assert list(sql.dummies(keys)) == keys[:1]


def test_young_records_can_be_spared(sql):
    ages = {1: 9, 2: 9, 3: 1}
    records = [record(PLAIN, s, created=time.time() - days * 86400) for s, days in ages.items()]
    sql.commit([PLAIN], records)
    assert prune(sql, keep=1, older_than_days=2) == Pruned(1, 0, 2)
    assert sql.best([PLAIN], HERE, None) == {PLAIN.hash: records[::2]}


def test_the_best_record_cannot_be_given_up(sql):
    for options in ({"keep": 0}, {"keep": 10**30}, {"older_than_days": float("nan")}):
        with pytest.raises(Error, match="give"):
            prune(sql, **options)
