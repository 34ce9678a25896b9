"""What the HTTP store does beyond the contract that all stores keep."""

import socket
import subprocess
import sys

import httpx2
import pytest
from starlette.responses import PlainTextResponse

import tunewell
from tests.compiling import TARGET, assert_close, dense, noise, record_all
from tests.database.samples import HERE, matmul, record
from tests.service.live import listening, running
from tunewell import graph as g
from tunewell.database import open_store

WEIGHT = noise(32, 48)


def round_trips(live):
    [requests] = live.app.state.parts.metrics.requests.collect()
    return sum(sample.value for sample in requests.samples if sample.name.endswith("_total"))


def layers(count):
    y = x = g.placeholder((8, 32), name="x")
    for n in range(count):
        y = g.call("relu", g.call("matmul", y, noise(32 + 16 * n, 48 + 16 * n)))
    return g.function([x], {"y": y})


@pytest.mark.parametrize("count", [1, 6])
def test_a_compile_takes_four_round_trips_whatever_its_kernels(live, count):
    record_all(layers(count), live.store)
    kernels = tunewell.compile(layers(count), db=live.url, threads=1).report["kernels"]
    assert [(k["schedule"], k["layout_rewritten"]) for k in kernels] == [("exact", True)] * count
    assert (round_trips(live), live.store.stats().dummies) == (4, count)


@pytest.mark.parametrize(("role", "stored"), [("read", 0), ("write", 1)])
@pytest.mark.parametrize(("activation", "schedule"), [("relu", "exact"), ("tanh", "anchor")])
def test_compiling_with_a_token(live, monkeypatch, role, stored, activation, schedule):
    monkeypatch.setenv("TUNEWELL_TOKEN", live.token("write", "ada"))
    with open_store(live.url) as store:
        record_all(dense(WEIGHT), store)
    monkeypatch.setenv("TUNEWELL_TOKEN", live.token(role) + "\n")
    model, feeds = dense(WEIGHT, activation), {"x": noise(8, 32)}
    program = tunewell.compile(model, db=live.url, threads=1)
    [kernel] = program.report["kernels"]
    assert (kernel["schedule"], kernel["layout_rewritten"]) == (schedule, True)
    assert live.store.records([kernel["record"]])[kernel["record"]].author == "ada"
    assert live.store.stats().dummies == stored
    assert_close(program.run(feeds)["y"], tunewell.compile(model, db=":memory:").run(feeds)["y"])


@pytest.mark.slow
def test_tuning_with_a_token(live, monkeypatch):
    monkeypatch.setenv("TUNEWELL_TOKEN", live.token("write", "ada"))
    result = tunewell.tune(dense(WEIGHT), db=live.url, threads=1, trials=8, seconds=600)
    assert result.trials == 8
    assert round_trips(live) < 12 + 8  # The rest are for the compiles that end it.
    [workload] = live.store.keys([result.kernels[0].workload]).values()
    tried = live.store.history([workload], TARGET)[workload.hash]
    assert len(tried) >= 8
    assert {each.author for each in tried} == {"ada"}


@pytest.mark.parametrize("limit", [{"max_batch": 7}, {"max_json_bytes": 5000}])
def test_batches_shrink_to_the_services_limits(tmp_path, limit):
    workloads = [matmul(m=m) for m in range(1, 41)]
    records = [record(workload, 1) for workload in workloads]
    with running(tmp_path, **limit) as live, open_store(live.url) as store:
        store.commit(workloads, records)
        assert store.best(workloads, HERE) == {each.workload: [each] for each in records}


def test_a_missing_or_weak_token_is_an_error(live, monkeypatch):
    secret = live.token("read")
    monkeypatch.setenv("XDG_DATA_HOME", str(live.settings.data / "another user"))
    with pytest.raises(tunewell.Error, match=r"401.*TUNEWELL_TOKEN"):
        tunewell.compile(dense(WEIGHT), db=live.url)
    monkeypatch.setenv("TUNEWELL_TOKEN", "tw_é")
    with pytest.raises(tunewell.Error, match="TUNEWELL_TOKEN holds"):
        tunewell.compile(dense(WEIGHT), db=live.url)
    monkeypatch.setenv("TUNEWELL_TOKEN", secret)
    with open_store(live.url) as store, pytest.raises(tunewell.Error, match="role write"):
        store.commit([matmul()], [])


def test_an_unreachable_service_is_an_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(tunewell.Error, match=f"{url} cannot be reached"):
            tunewell.compile(dense(WEIGHT), db=url)


def test_a_failure_with_no_message_is_named_by_its_kind(monkeypatch):
    def time_out(*args, **options):
        raise httpx2.ReadTimeout("")

    monkeypatch.setattr(httpx2.Client, "send", time_out)
    with pytest.raises(tunewell.Error, match="cannot be reached: ReadTimeout;"):
        tunewell.compile(dense(WEIGHT), db="http://127.0.0.1:8765")


@pytest.mark.parametrize(
    ("status", "headers", "cause"),
    [
        (200, {}, "not a Tunewell service"),
        (404, {}, "not a Tunewell service"),
        (302, {"Location": "/login"}, "pointing to '/login'"),
        (502, {}, "is down"),
        (200, {"Tunewell-Api": "2"}, "another API version"),
        (200, {"Tunewell-Api": "1"}, "not JSON"),
    ],
)
def test_another_server_is_an_error(status, headers, cause, monkeypatch):
    monkeypatch.setattr("tunewell.database.http._PAUSES", ())

    async def other(scope, receive, send):
        await PlainTextResponse("hello", status, headers)(scope, receive, send)

    with listening(other) as url, pytest.raises(tunewell.Error, match=cause):
        tunewell.compile(dense(WEIGHT), db=url)


@pytest.mark.parametrize(
    "url", ["http://", "http:/a", "http://127.0.0.1:port", "http://a:secret@127.0.0.1", "http://[1"]
)
def test_a_bad_address_is_an_error(url):
    with pytest.raises(tunewell.Error, match="address") as caught, open_store(url):
        pass
    assert "secret" not in str(caught.value)


@pytest.mark.slow
def test_a_client_loads_no_server():
    code = "import sys, tunewell.service.client; assert not {'fastapi', 'dbos'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
