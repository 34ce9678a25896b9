"""Real `tunewell serve` and `tunewell worker` processes, on free loopback ports.

with Processes(tmp_path) as processes:
    server = processes.serve(db, workers=0)
    worker = processes.worker(db, server.url)
    ...
    server.kill()
    server = processes.serve(db, workers=0, port=server.port)
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

PATIENCE = 180
SCRIPT = str(Path(sys.executable).with_name("tunewell"))
_MARK = "TEST_PROCESS_FAMILY"


def wait_for(condition, what, seconds=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    """A command whose standard output and error go to files."""

    def __init__(self, command, folder, env):
        self._mark = uuid.uuid4().hex
        self._out, self._err = (folder / f"{self._mark}.{name}" for name in ("out", "log"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self._popen = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=os.environ | {k: str(v) for k, v in env.items()} | {_MARK: self._mark},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self._popen.pid

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def url(self):
        """A server's address, once it answers."""
        return self.ready()["url"]

    @property
    def port(self):
        return urlsplit(self.url).port

    def ready(self):
        """What a server or a worker prints with --json when it has started."""
        wait_for(lambda: self.output.endswith("\n") or not self.running, "the process to start")
        assert self.output, f"it ended with status {self._popen.returncode}:\n{self.log}"
        return json.loads(self.output)

    def family(self):
        """The ids of this process and of all that it started, orphans too, that still live."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"{_MARK}={self._mark}".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def wait(self):
        return self._popen.wait(PATIENCE)

    def stop(self):
        """SIGTERM, and the exit status."""
        self._popen.terminate()
        return self.wait()

    def kill(self):
        """`kill -9` of this process alone."""
        self._popen.kill()
        self.wait()


class Processes:
    """Starts processes in a folder. On leaving, kills what is left of them and shows their logs.

    Keywords in capitals are environment variables, such as `TUNEWELL_TOKEN=secret`.
    """

    def __init__(self, folder):
        self._folder = Path(folder)
        self._started = []

    def start(self, *command, **env):
        self._started.append(Process(command, self._folder, env))
        return self._started[-1]

    def serve(self, db, *, workers=1, port=0, **env):
        """A server that answers. Servers of one `Processes` share a data folder."""
        options = ["--db", db, "--port", port, "--workers", workers, "--json"]
        env = {"TUNEWELL_DATA": self._folder / "data"} | env
        server = self.start(SCRIPT, "serve", *options, **env)
        server.ready()
        return server

    def worker(self, db, server, **env):
        """A worker that is starting; `.ready()` waits for it."""
        return self.start(SCRIPT, "worker", "--db", db, "--server", server, "--json", **env)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self._started:
            process.kill()
            for pid in process.family():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            # pytest shows this if the test fails, and it stays out of what `capsys` reads.
            logging.getLogger(__name__).warning("log of %d:\n%s", process.pid, process.log)
