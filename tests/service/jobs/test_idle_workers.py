"""Misses, fleets and measured results, through real processes on both databases."""

import zipfile

import pytest

import tunewell
from tests.service.jobs.team import Network
from tests.services import wait_for
from tunewell.compiler.target.host import host_target
from tunewell.reporting import wait_for_reports
from tunewell.service import client

pytestmark = pytest.mark.slow
on_sqlite = pytest.mark.parametrize("_shared_team", ["sqlite"], indirect=True, scope="module")


@pytest.fixture
def compile_with(team, monkeypatch):
    monkeypatch.delenv("TUNEWELL_REPORT_MISSES")
    monkeypatch.setenv("TUNEWELL_TOKEN", team.token)

    def compile(network):
        program = tunewell.compile(network.path, db=team.url, dims=network.dims, threads=1)
        wait_for_reports(60)
        return program

    return compile


def states(team):
    return {miss["state"] for miss in team.get("/v1/misses")["items"]}


def schedules(program):
    return {kernel["schedule"] for kernel in program.report["kernels"]}


def test_a_later_compile_hits_what_an_earlier_one_missed_through_kill_9(team, compile_with):
    network, jobs = Network(team.folder, 50), team.get("/v1/jobs")
    files = set(team.folder.glob("data/blobs/*"))
    assert schedules(compile_with(network)) == {"default"}
    before = wait_for(lambda: team.records(network), "a record")
    [worker] = (each for each in team.workers if len(each.family()) > 2)
    worker.kill()
    team.server.kill()
    team.restart_server()

    wait_for(lambda: not states(team), "the queue to empty")
    network.check(program := compile_with(network))
    assert schedules(program) == {"exact"} and not states(team)
    assert {r.id for r in before if not r.final} <= {r.id for r in team.trials(network)}
    assert not team.get("/v1/misses?aside=true")["items"]
    assert (team.get("/v1/jobs"), set(team.folder.glob("data/blobs/*"))) == (jobs, files)
    team.await_no_children()


@on_sqlite
def test_idle_work_gives_way_to_a_job_and_goes_on_after_it(team, compile_with):
    missed, submitted = Network(team.folder, 51), Network(team.folder, 52)
    compile_with(missed)
    wait_for(lambda: states(team) == {"tuning"}, "a worker to take them")
    id = team.submit(submitted)
    wait_for(lambda: states(team) == {"waiting"}, "the worker to give way", 8)
    wait_for(lambda: all(f'"shard": "{id}-' in w.log for w in team.workers), "both to join the job")
    assert [miss["failures"] for miss in team.get("/v1/misses")["items"]] == [0, 0, 0]

    client.cancel_job(team.client, id)
    wait_for(lambda: not states(team), "the queue to empty")
    assert schedules(compile_with(missed)) == {"exact"}


@on_sqlite
def test_one_job_makes_and_measures_a_program_for_each_target(team):
    network, counts = Network(team.folder, 53), sorted({1, host_target().threads})
    fields = {"targets": "all", "threads": counts, "dims": {"batch": [2, 48]}, "trials": 6}
    job = team.succeeded(team.submit(network, **fields), network)
    parts = list(map(team.job, job["parts"]))

    ids = [host_target(count).id for count in counts]
    assert [(part["target"], part["parent"]) for part in parts] == [(id, job["id"]) for id in ids]
    assert team.events(job["id"], "progress")[-1]["trials"] == job["trials"]
    assert job["trials"] == 6 * len(counts) and job["threads"] == counts
    assert job["measured"] == [each for part in parts for each in part["measured"]]
    assert [(m["target"], m["dims"]) for m in job["measured"]] == [
        (id, {"batch": size}) for id in ids for size in (2, 48)
    ]
    for each in job["measured"]:
        assert each["seconds"] == each["default_seconds"] > 0  # Only the defaults were tried.
        assert each["onnxruntime_seconds"] > 0 and each["onnxruntime_error"] < 1e-5
    with zipfile.ZipFile(path := team.folder / f"{job['id']}.tw") as archive:
        assert archive.namelist() == [f"net53.{id}.tw" for id in ids]
    assert [tunewell.load(path, threads=count).target.id for count in counts] == ids


@on_sqlite
def test_a_job_for_several_targets_ends_with_its_parts(team):
    network = Network(team.folder, 54)
    id = team.submit(network, threads=[1, 999])
    assert "999 cores" in wait_for(lambda: team.job(id)["waiting"], "the reason")
    client.cancel_job(team.client, id)
    assert {team.ended(part)["state"] for part in team.job(id)["parts"]} == {"cancelled"}

    id = team.submit(network, "compile", threads=[5], missing="warn")
    team.succeeded(id, network)
    assert all(".t5, " in each["message"] for each in team.events(id, "warning"))
    assert len(team.events(id, "warning")) >= 3

    id = team.submit(network, "compile", targets=["x86-64", "host"], missing="error", threads=3)
    job = team.ended(id)
    assert job["state"] == "failed" and all(part in job["error"] for part in job["parts"])
    with pytest.raises(tunewell.Error, match="not both"):
        team.submit(network, target="host", targets=["host"])
    with pytest.raises(tunewell.Error, match="neither in the database"):
        team.submit(network, targets=["host", "pentium-x"])
