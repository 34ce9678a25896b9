"""Many clients at once, each with its own connection."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest

from tests.database.samples import HERE, matmul, record, threads
from tests.service.live import serving
from tunewell.database import open_store

CLIENTS = 20
WORKLOADS = [matmul(m=m) for m in range(1, 7)]


def commit_together(db):
    """All bring the same new workloads and targets in different orders, and one record that is
    the same. Each also reads while the others write."""
    shared, together = record(WORKLOADS[0], 1), Barrier(CLIENTS, timeout=120)

    def client(number):
        mine = []
        with open_store(db) as store:
            together.wait()
            for turn in range(3):
                some = WORKLOADS[:: 1 if number % 2 else -1]
                batch = [record(w, number + 2, threads(1 + (number + turn) % 8)) for w in some]
                store.commit(some, [shared, *batch])
                assert len(store.best(some, HERE)) == len(some)
                mine += batch
        return mine

    with ThreadPoolExecutor(CLIENTS) as pool:
        sent = {shared, *(r for mine in pool.map(client, range(CLIENTS)) for r in mine)}
    with open_store(db) as store:
        found = store.best(WORKLOADS, replace(HERE, threads=1), None)
        assert {r for records in found.values() for r in records} == sent
        assert store.stats().records == len(sent) == 1 + CLIENTS * 3 * len(WORKLOADS)


@pytest.mark.slow
def test_twenty_clients_lose_nothing(sql_db):
    commit_together(sql_db)


@pytest.mark.slow
def test_twenty_clients_of_a_service_lose_nothing(tmp_path):

    with serving(tmp_path) as url:
        commit_together(url)
