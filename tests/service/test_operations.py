"""What a service meets over the years: gateways, stalls, failing databases and old history."""

import socket
import ssl
import time
from contextlib import closing, suppress
from urllib.parse import quote

import anyio
import httpx2
import psycopg
import pytest
import sqlalchemy as sa
from starlette.responses import PlainTextResponse

import tunewell
from tests.database.samples import HERE, matmul, record
from tests.gateways import nginx, pgbouncer
from tests.postgres import running_server
from tests.service.bodies import put_blob, refused, sha256
from tests.service.jobs.team import Network, Team
from tests.service.live import bearer, listening, running
from tests.services import SCRIPT, Processes, free_port, wait_for
from tests.tunewell.manual import nginx_location
from tunewell.database import http, open_sql, open_store
from tunewell.database.service_tables import shards
from tunewell.service import client


def run_sql(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def test_the_store_retries_through_a_gateway_and_a_job_is_sent_once(live, monkeypatch):
    monkeypatch.setenv("TUNEWELL_TOKEN", live.secret)
    pauses, failures = [], []
    monkeypatch.setattr(http, "time", type("Clock", (), {"sleep": pauses.append}))

    async def gateway(scope, receive, send):
        if not failures:
            return await live.app(scope, receive, send)
        if (status := failures.pop()) == 504:  # The request got through, and its reply did not.
            await live.app(scope, receive, lambda _: anyio.sleep(0))
        headers = {"Retry-After": "7"} if status == 429 else {}
        return await PlainTextResponse("no", status, headers)(scope, receive, send)

    with listening(gateway) as url, open_store(url) as store, closing(http.Client(url)) as raw:
        failures += [504, 500, 502, 429]
        store.commit([matmul()], [record(matmul(), 1)])
        assert (pauses[0], len(pauses), live.store.stats().records) == (7, 4, 1)
        failures += [503] * 9
        with pytest.raises(tunewell.Error, match=r"is down \(503\)"):
            store.targets()
        assert len(failures) == 3
        with pytest.raises(tunewell.Error, match="is down"):
            client.submit_job(raw, {})
        assert len(failures) == 2


@pytest.mark.slow
def test_stalled_connections_are_closed_and_slow_ones_are_not(tmp_path):
    def is_closed(connection):
        try:
            return not connection.recv(1)
        except ConnectionError:
            return True

    with running(tmp_path, stall_seconds=1) as live:
        address, blob = ("127.0.0.1", httpx2.URL(live.url).port), put_blob(live, bytes(2**25))
        token = f"Host: x\r\nAuthorization: Bearer {live.secret}\r\n"
        starts = [
            "",
            "GET /healthz HTTP/1.1\r\nHo",
            f"POST /v1/models HTTP/1.1\r\n{token}Content-Length: 9\r\n\r\nx",
            f"GET /v1/blobs/{blob} HTTP/1.1\r\n{token}\r\n",
        ]
        *silent, deaf = stalled = [socket.create_connection(address, 30) for _ in starts]
        for connection, start in zip(stalled, starts, strict=True):
            connection.sendall(start.encode())

        def trickle():
            for _ in range(6):
                time.sleep(0.4)
                yield b"x"

        assert live.http.put(f"/v1/blobs/{sha256(b'x' * 6)}", content=trickle()).is_success
        assert all(map(is_closed, silent))
        received = 0
        with suppress(ConnectionError):
            while chunk := deaf.recv(2**20):
                received += len(chunk)
        assert received < 2**25
        for connection in stalled:
            connection.close()
        assert not list(live.settings.data.glob("incoming/*"))


@pytest.mark.slow
def test_the_health_check_fails_while_commits_do(tmp_path, postgres, postgres_url):
    name = sa.make_url(postgres_url).database
    with running(tmp_path, postgres_url) as live:
        assert live.stranger.get("/healthz").is_success
        run_sql(postgres_url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        live.store.connector.engine.dispose()
        assert live.http.get("/v1/stats").is_success
        refused(live.stranger.get("/healthz"), 503, "database cannot be used")


def test_the_health_check_does_not_wait_for_a_locked_file(live, monkeypatch):
    monkeypatch.setattr("tunewell.service.api.routes.status._HEALTH_SECONDS", 0.2)
    with live.store.connector.transaction(write=True):
        assert live.stranger.get("/healthz").status_code == 503
    monkeypatch.setattr("tunewell.service.api.routes.status._HEALTH_SECONDS", 60)
    assert live.stranger.get("/healthz").is_success


def test_no_worker_counts_as_zero(live):
    assert 'tunewell_workers{machine=""} 0.0' in live.http.get("/metrics").text
    live.store.commit([matmul()], [record(matmul(), 1)])
    assert f'tunewell_workers{{machine="{HERE.machine}"}} 0.0' in live.http.get("/metrics").text


@pytest.mark.slow
def test_clients_and_two_workers_share_pgbouncers_sessions(tmp_path, postgres_url):
    with pgbouncer(postgres_url, size=1) as url:
        for seconds in 1, 2:  # The driver would prepare a statement at its fifth use.
            with open_store(url) as store:
                for m in range(1, 9):
                    store.commit([matmul(m)], [record(matmul(m), seconds)])
                    assert len(store.best([matmul(m)], HERE, None)[matmul(m).hash]) == seconds
    with pgbouncer(postgres_url, size=5) as url, Team(tmp_path, url) as team:
        network = Network(tmp_path, 20)
        job = team.restore().succeeded(team.submit(network, trials=6), network)
        assert job["trials"] == 6 and job["measured"]
        assert all(f'"shard": "{job["id"]}-' in worker.log for worker in team.workers)
        assert not any("prepared statement" in each.log for each in (team.server, *team.workers))


@pytest.mark.slow
def test_libpqs_lists_of_hosts_and_sockets(tmp_path, postgres):
    with running_server(unix_socket_directories="/tmp") as server, Processes(tmp_path) as processes:
        login, port = server.url("").partition("@")[0], server.port
        urls = [
            f"{login}@127.0.0.1:{free_port()},127.0.0.1:{port}/postgres?target_session_attrs=primary",
            f"{login}@{quote('/tmp', safe='')}:{port}/postgres",
            f"{login}@/postgres?host=/absent,/tmp&port={port}",
            f"{login}@/?host=/tmp&port={port}&dbname=postgres",
        ]
        for count, url in enumerate(urls, 1):
            with open_sql(url) as store:
                store.commit([matmul()], [record(matmul(), count)])
                assert store.stats().records == count
                assert login.rpartition(":")[2] not in store.connector.location
        for url in urls[0], urls[-1]:
            assert processes.serve(url, workers=0).stop() == 0


@pytest.mark.slow
def test_a_database_that_cannot_serve_gets_an_error(tmp_path, postgres_url):
    url = sa.make_url(postgres_url)
    role = f"tenant_{url.database}"
    run_sql(
        postgres_url,
        f"CREATE ROLE {role} LOGIN PASSWORD 'pw'",
        f"GRANT ALL ON SCHEMA public TO {role}",
    )
    tenant = url.set(username=role, password="pw").render_as_string(hide_password=False)
    with Processes(tmp_path) as processes:
        for db, cause in (
            (postgres_url.rpartition("/")[0], "has no name"),
            (tenant, "CREATE SCHEMA"),
        ):
            refusal = processes.start(SCRIPT, "serve", "--db", db, "--port", 0)
            assert refusal.wait() == 2
            assert cause in refusal.log and "Traceback" not in refusal.log
        run_sql(postgres_url, f"CREATE SCHEMA dbos AUTHORIZATION {role}")
        assert processes.serve(tenant, workers=0).stop() == 0


@pytest.mark.slow
def test_a_job_through_nginx_and_its_history_once_that_is_old(tmp_path, monkeypatch):
    settings = {"TUNEWELL_PREFIX": "/tunewell/", "TUNEWELL_HISTORY_SECONDS": 3}
    with (
        Team(tmp_path, str(tmp_path / "team.db"), workers=1, **settings) as team,
        nginx(nginx_location(team.server.port)) as (origin, certificate),
    ):
        team.restore()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("TUNEWELL_TOKEN", team.token)
        url, network = f"{origin}/tunewell", Network(tmp_path, 20)
        team.client = team.enter_context(closing(http.Client(url)))
        id = team.submit(network, trials=3)
        assert "progress" in {event["event"] for event in client.follow_job(team.client, id)}
        job = team.succeeded(id, network)
        network.check(
            tunewell.compile(network.path, db=url, dims=network.dims, threads=1, missing="error")
        )
        trusting = ssl.create_default_context(cafile=certificate)
        page = httpx2.get(
            f"{url}/jobs/{id}", headers=bearer(team.token), verify=trusting, trust_env=False
        )
        assert f'href="/tunewell/v1/jobs/{id}/artifact"' in page.text

        def rows(table):
            with team.store.connector.transaction() as connection:
                return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()

        wait_for(lambda: not rows("workflow_status") + rows(shards.name), "the pruning")
        assert [event["event"] for event in client.follow_job(team.client, id)] == ["state"] * 3
        assert team.succeeded(id, network) == job
