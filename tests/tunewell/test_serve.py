"""The commands `serve` and `worker`, as real processes."""

import json
import os
import signal
import socket
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx2
import pytest

from tests.services import SCRIPT, Processes, wait_for
from tests.tunewell import models
from tunewell import Error
from tunewell.database.http import Client

pytestmark = pytest.mark.slow


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def workers(server):
    with closing(Client(server.url)) as client:
        return {worker["id"] for worker in client.call("GET", "/v1/workers")["items"]}


def refusal(process):
    assert (process.wait(), process.output) == (2, "")
    (line,) = process.log.splitlines()
    return line


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        ([], {}, "Address already in use; give a free --port"),
        (["--db", ":memory:"], {}, "give a SQLite file or PostgreSQL"),
        ([], {"TUNEWELL_MAX_BATCH": "many"}, "TUNEWELL_MAX_BATCH"),
    ],
)
def test_a_refusal_creates_nothing(processes, busy_port, default_database, options, env, cause):
    assert cause in refusal(processes.start(SCRIPT, "serve", "--port", busy_port, *options, **env))
    assert list(default_database.parent.iterdir()) == []


def test_a_first_start_makes_an_admin_token_that_only_its_user_has(processes, tmp_path, command):
    server = processes.serve("team.db", workers=0)
    file = Path(server.ready()["token_file"])
    secret = file.read_text().strip()
    assert file.stat().st_mode & 0o077 == 0
    assert server.ready()["sign_in"] == f"{server.url}/#token={secret}"
    assert httpx2.get(f"{server.url}/v1/jobs", trust_env=False).status_code == 401
    for url in server.url, f"http://localhost:{server.port}":
        with closing(Client(url)) as client:
            assert client.call("GET", "/v1/me")["role"] == "admin"
    other_user = processes.start(SCRIPT, "targets", "--db", server.url, XDG_DATA_HOME=tmp_path)
    assert "token is missing" in refusal(other_user)
    assert server.stop() == 0 and secret not in server.log

    again = processes.serve("team.db", workers=0)
    assert again.ready() == {"url": again.url, "sign_in": None, "token_file": str(file)}
    assert workers(again) == set()


def test_the_token_never_goes_to_whoever_takes_the_port_of_a_killed_server(processes):
    server, seen = processes.serve("team.db", workers=0), []
    server.kill()

    class Squatter(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", server.port), Squatter) as squatter:
        Thread(target=squatter.handle_request, daemon=True).start()
        with pytest.raises(Error):
            workers(server)
    assert seen == [None]


def test_a_worker_needs_the_database_and_a_write_token(processes, command, default_database):
    reader = command("token", "create", "ana", "--role", "read").stdout.strip()
    url = processes.serve(default_database, workers=0).url
    assert "typo.db" in refusal(processes.worker("typo.db", url))
    assert "TUNEWELL_TOKEN" in refusal(processes.worker(default_database, url))
    assert "write" in refusal(processes.worker(default_database, url, TUNEWELL_TOKEN=reader))


def test_its_worker_is_replaced_and_ends_with_a_killed_server(processes):
    server = processes.start(SCRIPT, "serve", "--port", "0", "--json")
    first = wait_for(lambda: workers(server), "the worker")
    assert len(first) == 1
    for pid in set(server.family()) - {server.pid}:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: workers(server) - first, "another worker")

    server.kill()
    wait_for(lambda: not server.family(), "the worker to end")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_in_the_middle_of_a_job(processes, folder, command, number):
    server = processes.serve("team.db")
    options = ["--server", server.url, *models.DIM_OPTIONS, "--seconds", "600", "--detach"]
    job = command("submit", "model.onnx", *options).stdout.strip()
    with (
        closing(Client(server.url)) as client,
        client.stream("GET", f"/v1/jobs/{job}/events") as stream,
    ):
        lines = stream.iter_lines()
        next(line for line in lines if line == "event: progress")
        os.killpg(server.pid, number)
        list(lines)  # A stream that was cut off would raise here.
    assert server.wait() == 0
    assert server.family() == []

    log = [json.loads(line) for line in server.log.splitlines()]
    assert {line["level"] for line in log} == {"info"}
    assert (log[-1]["message"], log[-1]["pid"]) == ("stopped", server.pid)
    assert any(line.get("path") == "/v1/jobs" and line["status"] == 202 for line in log)
