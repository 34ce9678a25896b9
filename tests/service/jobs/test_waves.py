"""Claims and accounts, on the tables alone."""

import pytest

from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.host import host_target
from tunewell.database import open_sql
from tunewell.database.codec import json_text
from tunewell.database.service_tables import models
from tunewell.service.jobs import store as job_store
from tunewell.service.jobs import submission
from tunewell.service.jobs.presence import Identity, beat
from tunewell.service.jobs.shards import Superseded, begin_attempt, finish_shard, report
from tunewell.service.jobs.store import Ended, changing
from tunewell.service.jobs.types import JobRequest, State
from tunewell.service.jobs.waves import Kernel, WeightedKernel, are_over, open_wave, outcome
from tunewell.service.settings import load_settings
from tunewell.service.storage.blobs import Blobs
from tunewell.tuner.progress import Progress

MODEL = "a" * 64


@pytest.fixture
def store(sql_db):
    with open_sql(sql_db) as store:
        model = dict.fromkeys(("id", "name", "author", "file"), MODEL)
        model["signature"] = '{"inputs": [], "outputs": []}'
        with store.connector.transaction(write=True) as connection:
            connection.execute(models.insert(), model | {"created": 0, "size": 0})
        for id, seconds in ("one", 3600), ("two", 3600), ("dead", -1):
            beat(store, Identity(id, "host", host_target(1)), seconds)
        yield store


def running_job(store, **fields):
    job = submission.submit(
        store,
        Blobs(load_settings().data),
        load_settings(),
        JobRequest("tune", MODEL, **fields),
        "ada",
    )
    with changing(store, job.id) as change:
        change.enter(State.RUNNING, target=json_text(target_to_json(host_target(1))))
    return job.id


def weights(*sizes, **weights):
    found = {}
    for name, weight in weights.items():
        key = "@".join(map(str, (name, *sizes)))
        kernel = Kernel(key, name, name, name, 100, {"hash": name, "sizes": sizes})
        found[key] = WeightedKernel(kernel, None, 1, weight)
    return found


def hand(store, job, shard):
    return {workload["hash"]: w for workload, w in begin_attempt(store, job, shard).tasks}


def test_a_wave_deals_by_weight_to_the_live_workers(store):
    job, wanted = running_job(store), weights(a=5, b=1, c=2, beaten=0)
    wave = open_wave(store, job, 1, wanted, 0.5)
    assert [hand(store, job, shard) for shard in wave["rounds"]] == [{"a": 5}, {"b": 1, "c": 2}]
    assert open_wave(store, job, 1, wanted, 0.5) == wave


def test_a_workload_is_lent_only_while_its_shard_lasts(store):
    first, second = running_job(store), running_job(store)
    [lent] = open_wave(store, first, 1, weights(a=1), 0.5)["rounds"]
    wave = open_wave(store, second, 1, weights(a=1, b=1), 0.5)
    [own] = wave["rounds"]
    assert wave["borrowed"] == [lent] and hand(store, second, own) == {"b": 1}
    assert not are_over(store, [lent])

    for job, shard in (first, lent), (second, own):
        finish_shard(store, begin_attempt(store, job, shard))
    assert are_over(store, [lent, own]) and outcome(store, wave) == "done"
    assert open_wave(store, second, 2, weights(a=1, b=1), 1)["borrowed"] == []


def test_a_claim_covers_one_size_of_a_workload(store):
    first, second = running_job(store), running_job(store)
    [lent] = open_wave(store, first, 1, weights(16, a=1), 0.5)["rounds"]
    wave = open_wave(store, second, 1, weights(16, a=1) | weights(128, a=1), 0.5)
    [own] = wave["rounds"]
    assert wave["borrowed"] == [lent]
    assert begin_attempt(store, second, own).tasks == [({"hash": "a", "sizes": [128]}, 1)]


def test_a_shard_that_is_taken_over_keeps_its_account(store):
    job = running_job(store, seconds=100, trials=40)
    [shard] = open_wave(store, job, 1, weights(a=1), 0.5)["rounds"]
    first, progress = begin_attempt(store, job, shard), Progress("search", 10, 50, 8, 1, ())
    for _ in range(2):
        report(store, first, progress)

    second = begin_attempt(store, job, shard)
    assert (second.seconds_left, second.trials_left) == (40, 12)
    with pytest.raises(Superseded):
        report(store, first, progress)
    with pytest.raises(Superseded):
        finish_shard(store, first)
    report(store, second, progress)
    shown = job_store.get_job(store, job)
    assert (shown.elapsed, shown.trials, shown.failed) == (20, 16, 2)

    job_store.cancel(store, job)
    with pytest.raises(Ended):
        report(store, second, progress)
    assert job_store.events_after(store, job, 0)[-1].data["state"] == "cancelled"


def test_a_wave_with_nothing_left_to_try_is_the_last(store):
    job = running_job(store)
    wave = open_wave(store, job, 1, weights(a=1), 0.5)
    finish_shard(store, begin_attempt(store, job, wave["rounds"][0]))
    assert outcome(store, wave) == "dry"
