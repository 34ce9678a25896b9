import os
from unittest.mock import Mock

import pytest

from tests.compiling import assert_close, noise, record_all
from tests.database.samples import HERE, OTHER_MACHINES, matmul, matmul_function, record, threads
from tunewell import Error, compile
from tunewell.database import MemoryStore, open_store, union, upgrade
from tunewell.database.unions import UnionStore

PLAIN, FUSED = matmul(), matmul(relu=True)


def holding(*records):
    store = MemoryStore()
    store.commit([PLAIN, FUSED], records)
    return store


def test_pick_decides_between_members_and_each_keeps_its_own_order():
    mine, shared = record(PLAIN, 5), record(PLAIN, 6)
    final, lucky = record(PLAIN, 3, final=True), record(PLAIN, 2)
    members = [holding(mine, shared), holding(final, lucky, shared)]
    orders = {"first": [mine, shared, final, lucky], "fastest": [final, lucky, mine, shared]}
    for pick, expected in orders.items():
        for limit in (1, 2, 3, 4, None):
            found = UnionStore(members, pick).best([PLAIN], HERE, limit)
            assert found == {PLAIN.hash: expected[:limit]}


@pytest.mark.parametrize("pick", ["first", "fastest"])
def test_the_lookup_order_holds_across_members(pick):
    expected = [record(PLAIN, 3), record(FUSED, 2), record(PLAIN, 1, threads(2))]
    store = UnionStore([holding(r) for r in reversed(expected)], pick)
    for limit in (1, 2, None):
        assert store.best([PLAIN], HERE, limit) == {PLAIN.hash: expected[:limit]}


def test_later_members_are_asked_only_for_what_has_no_exact_hit():
    later = Mock(wraps=holding())
    store = UnionStore([holding(record(PLAIN, 1)), later], "first")
    store.best([PLAIN], HERE)
    later.best.assert_not_called()
    store.best([PLAIN, FUSED], HERE)
    later.best.assert_called_once_with([FUSED], HERE, 1, ())


def test_histories_and_targets_merge():
    old, both, new = (record(PLAIN, 1, created=float(n)) for n in range(3))
    others = sorted(OTHER_MACHINES, key=lambda target: target.id)
    far = [record(PLAIN, 1, other) for other in others]
    store = UnionStore([holding(new, both, *far[1:]), holding(old, both, *far[:2])], "first")
    assert store.history([PLAIN, FUSED], HERE) == {PLAIN.hash: [old, both, new]}
    assert store.other_targets([PLAIN], HERE) == {PLAIN.hash: others}
    assert store.targets() == sorted([HERE, *others], key=lambda target: target.id)
    assert store.stats().records == 8


def test_a_list_compiles_from_a_later_member_and_never_writes_it(tmp_path):
    mine, team = tmp_path / "mine.db", tmp_path / "team.db"
    with open_store(team) as store:
        record_all(matmul_function(), store)
        before = store.stats()
    upgrade(mine)
    a, weight = noise(16, 32), noise(32, 48)
    program = compile(matmul_function(fill=weight), db=[mine, team], threads=1, missing="error")
    assert_close(program.run({"a": a})["c"], a @ weight)
    with open_store([mine, team]) as store:
        store.commit([FUSED], [record(FUSED, 1)])
    with open_store(mine) as first, open_store(team) as second:
        assert (first.stats().records, second.stats()) == (1, before)


def test_mistakes_leave_no_file(tmp_path):
    with pytest.raises(Error, match=r"typo\.db does not exist"):
        open_store([tmp_path / "new.db", tmp_path / "typo.db"]).__enter__()
    with pytest.raises(Error, match="no members"):
        open_store([]).__enter__()
    with pytest.raises(Error, match="'first' or 'fastest'"):
        union(":memory:", pick="best")
    assert os.listdir(tmp_path) == []
