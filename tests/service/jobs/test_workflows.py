"""Jobs from end to end, through real processes on both databases."""

import re
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import sqlalchemy as sa

import tunewell
from tests import language_models
from tests.onnx_graphs import Model, assert_close, normal
from tests.service.jobs.team import Network, Team
from tests.services import wait_for
from tunewell.compiler.records.record import Status, new_record
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.target import Target
from tunewell.database import open_sql
from tunewell.database.http import Client, HttpStore
from tunewell.database.service_tables import claims
from tunewell.service import client
from tunewell.service.jobs import presence
from tunewell.service.jobs import store as job_store
from tunewell.service.storage.tokens import create_token

pytestmark = pytest.mark.slow
# For what does not depend on the database's kind.
on_sqlite = pytest.mark.parametrize("_shared_team", ["sqlite"], indirect=True, scope="module")


def schedules(report):
    return {kernel["schedule"] for kernel in report["kernels"]}


def test_one_tune_serves_the_whole_team(team, monkeypatch):
    network = Network(team.folder, 20)
    id = team.submit(network, trials=14)
    events = list(client.follow_job(team.client, id))
    job = team.succeeded(id, network)

    assert job["trials"] == len(team.trials(network)) == 14
    assert schedules(job["report"]) == {"exact"}
    assert {record.author for record in team.records(network)} == {"ada"}
    assert [wave["rounds"] for wave in team.events(id, "wave")] == [2, 2]
    assert all(f'"shard": "{id}-' in worker.log for worker in team.workers)
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    assert [e["state"] for e in team.events(id, "state")] == ["queued", "running", "succeeded"]
    last = team.events(id, "progress")[-1]
    assert last["trials"] == 14 and last["latency"] > 0
    team.await_no_children()

    monkeypatch.setenv("TUNEWELL_TOKEN", create_token(team.store, "bob", "read")[1])
    program = tunewell.compile(network.path, db=team.url, dims=network.dims, threads=1)
    assert schedules(program.report) == {"exact"}
    network.check(program)


def test_a_compile_passes_a_long_tune_and_a_cancel_stops_that(team):
    network = Network(team.folder, 21)
    tune = team.submit(network)
    wait_for(lambda: len({r.workload for r in team.records(network)}) == 3, "a record of each")

    compiled = team.succeeded(team.submit(network, "compile"), network)
    assert schedules(compiled["report"]) == {"exact"} and compiled["trials"] == 0
    assert team.job(tune)["state"] == "running"

    before = {record.id for record in team.records(network)}
    assert team.children()
    assert client.cancel_job(team.client, tune)["state"] == "cancelled"
    team.await_no_children(seconds=5)
    assert before <= {record.id for record in team.records(network)}
    assert team.job(tune)["state"] == "cancelled"


@on_sqlite
def test_a_job_tunes_what_a_cancelled_job_had_claimed(team):
    network = Network(team.folder, 22)
    first = team.submit(network)
    wait_for(lambda: team.events(first, "wave"), "the first job's claims")
    second = team.submit(network, trials=3)
    [wave] = wait_for(lambda: team.events(second, "wave"), "the second job's wave")
    assert wave == {"wave": 1, "rounds": 0, "kernels": 3, "shared": 3}

    client.cancel_job(team.client, first)
    job = team.succeeded(second, network)
    assert job["trials"] == 3


@on_sqlite
def test_a_last_wave_that_shared_some_kernels_with_a_cancelled_job_is_repeated(team):
    network = Network(team.folder, 27)
    first, claimed = team.submit(network), network.workloads[0].hash
    wait_for(lambda: team.events(first, "wave"), "the first job's claims")
    with team.store.connector.transaction(write=True) as connection:
        connection.execute(claims.delete().where(claims.c.workload != claimed))
    second = team.submit(network, seconds=8)
    [wave] = wait_for(lambda: team.events(second, "wave"), "the second job's wave")
    assert wave["shared"] == 1 and wave["rounds"]

    client.cancel_job(team.client, first)
    assert schedules(team.succeeded(second, network)["report"]) == {"exact"}
    assert [wave["shared"] for wave in team.events(second, "wave")] == [1, 0]


def test_two_equal_jobs_share_one_budget(team):
    network = Network(team.folder, 23)
    ids = [team.submit(network, trials=12) for _ in range(2)]
    ended = [team.succeeded(id, network) for id in ids]
    assert sum(job["trials"] for job in ended) == len(team.trials(network)) < 24
    assert all(schedules(job["report"]) == {"exact"} for job in ended)


@on_sqlite
def test_seconds_bound_a_job(team):
    network = Network(team.folder, 24)
    job = team.succeeded(team.submit(network, seconds=2, threads=None), network)
    assert job["elapsed"] <= 2 * 1.1 + 5
    assert job["report"]["threads"] == host_target().threads


@on_sqlite
def test_a_job_tunes_a_quantised_model(team):
    network, m, rng = Network(team.folder, 27), Model(), np.random.default_rng(0)
    q, scale, zero = m.DynamicQuantizeLinear(
        m.input(normal(48, 40), shape=["batch", 40]), outputs=3
    )
    sums = m.MatMulInteger(q, rng.integers(-64, 64, (40, 32), "int8"), zero)
    network.proto, network.feeds = m.build(m.Mul(m.Cast(sums, to=1), scale)), m.feeds
    onnx.save(network.proto, network.path)
    report = team.succeeded(team.submit(network, trials=4), network)["report"]
    assert {"dot_u8s8", "dot_pairs"} & {kernel["intrinsic"] for kernel in report["kernels"]}
    assert schedules(report) == {"exact"}


@on_sqlite
def test_a_job_takes_a_precision(team):
    job = team.ended(team.submit(Network(team.folder, 28), "compile", precision="bf16"))
    offered = "bf16" if "avx512bf16" in host_target().features else "fp32"
    assert job["report"]["precision"]["name"] == offered


@on_sqlite
def test_a_job_makes_a_program_that_generates(team):
    def check(program):
        logits = tunewell.Decoder(program).feed([3, 1, 4])
        assert_close([logits], [language_models.last_logits([3, 1, 4])])

    dims = {"length": [1], "past": [8]}
    network = SimpleNamespace(path=team.folder / "decoder.onnx", dims=dims, check=check)
    onnx.save(language_models.decoder(), network.path)
    job = team.succeeded(team.submit(network, generate=True, trials=1), network)
    assert job["generate"] is True and job["trials"] == 1
    with pytest.raises(tunewell.Error, match="the sizes come from the decoder"):
        team.submit(network, generate=True, dims={"batch": 1})


@on_sqlite
def test_bad_models_and_dims_fail_with_the_cause(team):
    network = Network(team.folder, 25)
    bad_dims = team.submit(network, dims={"batch": 8, "bach": 1})
    missing = team.submit(network, "compile", missing="error")
    m = Model()
    onnx.save(m.build(m.Frobnicate(m.input(normal(8), shape=["batch"]))), network.path)
    bad_model = team.submit(network)

    for id, cause in (bad_dims, "'bach'"), (missing, "no record"), (bad_model, "Frobnicate"):
        job = team.ended(id)
        assert job["state"] == "failed" and cause in job["error"]
        assert str(team.folder) not in job["error"]
    team.await_no_children()


def test_a_job_for_another_cpu_says_that_no_worker_has_it(team):
    network = Network(team.folder, 26)
    other = Target("x86_64", "x86-64-v2", (), "Another CPU", 1)
    record = new_record(network.workloads[0], other, Trace(()), (), Status.CRASH)
    team.store.commit(network.workloads, [record])

    id = team.submit(network, target=other.id)
    job = team.job(id)
    assert job["state"] == "queued" and "'Another CPU'" in job["waiting"]


def test_a_job_outlives_a_killed_worker_and_a_killed_server(team):
    network = Network(team.folder, 30)
    id = team.submit(network, trials=40)
    worker, server = team.workers[0], team.server
    wait_for(lambda: len(worker.family()) > 2, "the worker to be measuring")
    worker.kill()
    before = wait_for(lambda: team.records(network), "a record")
    server.kill()
    assert job_store.get_job(team.store, id).state == "running"
    wait_for(lambda: not worker.family() + server.family(), "their children to end", 30)
    team.restart_server()
    check_survived(team, id, network, before)


@on_sqlite
def test_a_stopped_worker_hands_its_shard_back(team):
    network = Network(team.folder, 31)
    id = team.submit(network)
    leaving, staying = team.workers
    wait_for(lambda: all(len(w.family()) > 2 for w in team.workers), "both to be measuring")
    assert leaving.stop() == 0
    assert [worker.id for worker in presence.list_workers(team.store)] == [staying.ready()["id"]]
    wait_for(lambda: not leaving.family(), "its children to end", 30)

    [shard] = re.findall(f"{id}-1-[01]", leaving.log)
    status = sa.text("SELECT status FROM workflow_status WHERE workflow_uuid = :round")

    def is_queued():
        with team.store.connector.transaction() as connection:
            return connection.scalar(status, {"round": shard}) == "ENQUEUED"

    wait_for(lambda: is_queued() or shard in staying.log, "the round to be handed on")
    assert team.job(id)["state"] == "running"


@pytest.mark.parametrize("_shared_team", ["postgresql"], indirect=True, scope="module")
def test_a_job_outlives_a_restart_of_postgresql(team, postgres):
    network = Network(team.folder, 27)
    id = team.submit(network, trials=40)
    before = wait_for(lambda: team.records(network), "a record")
    postgres.stop(crash=True)
    # A worker may meet the outage only inside DBOS, which words it in its own way.
    wait_for(lambda: all("Connection refused" in w.log for w in team.workers), "them to notice")
    postgres.start()
    check_survived(team, id, network, before)
    assert all(process.running for process in (team.server, *team.workers))


def check_survived(team, id, network, before):
    job = team.succeeded(id, network)
    assert job["trials"] == 40 and schedules(job["report"]) == {"exact"}
    assert {record.id for record in before} <= {record.id for record in team.records(network)}
    assert len(team.trials(network)) == 40
    team.await_no_children()


def test_a_job_gives_up_when_no_usable_worker_comes(tmp_path):
    limits = {"TUNEWELL_WORKER_WAIT_SECONDS": 1}
    with Team(tmp_path, str(tmp_path / "team.db"), workers=0, **limits) as team:
        refused = team.start_worker(create_token(team.store, "reader", "read")[1])
        with open_sql(tmp_path / "other.db"):
            astray = team.start_worker(team.token, tmp_path / "other.db")
        job = team.ended(team.submit(Network(tmp_path, 20)))
        assert job["state"] == "failed" and "no worker is live" in job["error"]
        assert refused.wait() == 2 and "403" in refused.log
        assert astray.wait() == 2 and "give both the same --db" in astray.log


@on_sqlite
def test_a_dynamic_model_is_tuned_at_each_size_and_runs_at_any(team):
    network = Network(team.folder, 40)
    job = team.succeeded(team.submit(network, dims={"batch": [2, 48]}, trials=12), network)
    for kernel in job["report"]["kernels"]:
        variants = [(each["sizes"], each["schedule"]) for each in kernel["variants"]]
        assert variants == [([2], "exact"), ([48], "exact")]
    events = team.events(job["id"], "progress")
    last = {(k["workload"], *k["sizes"]): k for event in events for k in event["kernels"]}
    assert len(last) == 6 and all(kernel["seconds"] for kernel in last.values())
    assert sum(kernel["trials"] for kernel in last.values()) == job["trials"] == 12

    unset = team.succeeded(team.submit(network, "compile", dims={}, missing="error"), network)
    assert unset["report"] == job["report"]
    program = tunewell.load(team.folder / f"{unset['id']}.tw")
    for rows in 1, 2, 7, 100:
        network.feeds = {"x": normal(rows, 40)}
        network.check(program)
    # The same records, through the HTTP store.
    with closing(Client(team.url, team.token)) as connection:
        mine = tunewell.compile(network.path, db=HttpStore(connection), threads=1, missing="error")
    assert mine.report == job["report"]
