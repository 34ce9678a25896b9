"""Claims and accounts, on the tables alone."""

import pytest

from tunewell.compiler.target.host import host_target
from tunewell.database import open_sql
from tunewell.database.codec import json_text, target_to_json
from tunewell.database.service_tables import models
from tunewell.service import jobs
from tunewell.service.jobs.board import Ended, changing
from tunewell.service.jobs.presence import Identity, beat
from tunewell.service.jobs.rounds import Superseded, begin_attempt, finish_round, report
from tunewell.service.jobs.waves import Kernel, Stake, are_over, open_wave, outcome
from tunewell.service.settings import load_settings
from tunewell.tuner.progress import Progress


@pytest.fixture
def store(sql_db):
    with open_sql(sql_db) as store:
        model = dict.fromkeys(("id", "name", "author", "file", "signature"), "m")
        with store.connector.transaction(write=True) as connection:
            connection.execute(models.insert(), model | {"created": 0, "size": 0})
        for id, seconds in ("one", 3600), ("two", 3600), ("dead", -1):
            beat(store, Identity(id, "host", host_target(1)), seconds)
        yield store


def running_job(store, **fields):
    job = jobs.submit(store, load_settings(), jobs.JobRequest("tune", "m", **fields), "ada")
    with changing(store, job.id) as change:
        change.enter(jobs.State.RUNNING, target=json_text(target_to_json(host_target(1))))
    return job.id


def stakes(*sizes, **weights):
    found = {}
    for name, weight in weights.items():
        key = "@".join(map(str, (name, *sizes)))
        kernel = Kernel(key, name, name, name, 100, {"hash": name, "sizes": sizes})
        found[key] = Stake(kernel, None, 1, weight)
    return found


def hand(store, job, round):
    return {workload["hash"]: w for workload, w in begin_attempt(store, job, round).tasks}


def test_a_wave_deals_by_weight_to_the_live_workers(store):
    job, wanted = running_job(store), stakes(a=5, b=1, c=2, beaten=0)
    wave = open_wave(store, job, 1, wanted, 0.5)
    assert [hand(store, job, round) for round in wave["rounds"]] == [{"a": 5}, {"b": 1, "c": 2}]
    assert open_wave(store, job, 1, wanted, 0.5) == wave


def test_a_workload_is_lent_only_while_its_round_lasts(store):
    first, second = running_job(store), running_job(store)
    [lent] = open_wave(store, first, 1, stakes(a=1), 0.5)["rounds"]
    wave = open_wave(store, second, 1, stakes(a=1, b=1), 0.5)
    [own] = wave["rounds"]
    assert wave["borrowed"] == [lent] and hand(store, second, own) == {"b": 1}
    assert not are_over(store, [lent])

    for job, round in (first, lent), (second, own):
        finish_round(store, begin_attempt(store, job, round))
    assert are_over(store, [lent, own]) and outcome(store, wave) == "done"
    assert open_wave(store, second, 2, stakes(a=1, b=1), 1)["borrowed"] == []


def test_a_claim_covers_one_size_of_a_workload(store):
    first, second = running_job(store), running_job(store)
    [lent] = open_wave(store, first, 1, stakes(16, a=1), 0.5)["rounds"]
    wave = open_wave(store, second, 1, stakes(16, a=1) | stakes(128, a=1), 0.5)
    [own] = wave["rounds"]
    assert wave["borrowed"] == [lent]
    assert begin_attempt(store, second, own).tasks == [({"hash": "a", "sizes": [128]}, 1)]


def test_a_round_that_is_taken_over_keeps_its_account(store):
    job = running_job(store, seconds=100, trials=40)
    [round] = open_wave(store, job, 1, stakes(a=1), 0.5)["rounds"]
    first, progress = begin_attempt(store, job, round), Progress("search", 10, 50, 8, 1, ())
    for _ in range(2):
        report(store, first, progress)

    second = begin_attempt(store, job, round)
    assert (second.seconds_left, second.trials_left) == (40, 12)
    with pytest.raises(Superseded):
        report(store, first, progress)
    with pytest.raises(Superseded):
        finish_round(store, first)
    report(store, second, progress)
    shown = jobs.get_job(store, job)
    assert (shown.elapsed, shown.trials, shown.failed) == (20, 16, 2)

    jobs.cancel(store, job)
    with pytest.raises(Ended):
        report(store, second, progress)
    assert jobs.events_after(store, job, 0)[-1].data["state"] == "cancelled"


def test_a_wave_with_nothing_left_to_try_is_the_last(store):
    job = running_job(store)
    wave = open_wave(store, job, 1, stakes(a=1), 0.5)
    finish_round(store, begin_attempt(store, job, wave["rounds"][0]))
    assert outcome(store, wave) == "dry"
