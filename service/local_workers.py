"""The workers that a server runs itself. DBOS allows one executor a process, so each is a child."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Event, Thread

from tunewell.service.settings import Settings

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.2
_RESTART_SECONDS = 3


@contextmanager
def local_workers(count: int, settings: Settings, server: str, token: str) -> Iterator[None]:
    # -P keeps the user's folder off the path.
    command = [sys.executable, "-P", "-m", "tunewell", "worker", "--server", server, "--child"]
    # Any user can read a command line, and both of these may be secret.
    environment = os.environ | {"TUNEWELL_DB": settings.db, "TUNEWELL_TOKEN": token}
    environment["TUNEWELL_DATA"] = str(settings.data)
    stopping = Event()
    keepers = [Thread(target=_keep, args=(command, environment, stopping)) for _ in range(count)]
    try:
        for keeper in keepers:
            keeper.start()
        yield
    finally:
        stopping.set()
        for keeper in filter(Thread.is_alive, keepers):
            keeper.join()


def _keep(command: Sequence[str], environment: Mapping[str, str], stopping: Event) -> None:
    """Keep one worker running. It stops when its standard input closes, as it does if we die."""
    while not stopping.is_set():
        with subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        ) as worker:
            while worker.poll() is None:
                if stopping.wait(_POLL_SECONDS):
                    return
        _log.warning("a worker ended, and another will start", extra={"status": worker.returncode})
        stopping.wait(_RESTART_SECONDS)
