"""Child processes that answer requests, can be killed, and never outlive their parent."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe
from queue import LifoQueue
from typing import Any, TypeAlias, TypeVar

from tunewell.compiler.errors import Error

T = TypeVar("T")

# JSON values by name. One of them, "payload", may be bytes.
Message: TypeAlias = dict[str, Any]

_ERROR_BYTES = 400
_LONGEST_POLL = 3600.0


class OutOfTime(Exception):
    """The tune's deadline passed. This says nothing about the work that it cut short."""


class ChildFailure(Exception):
    """A request failed: the child raised an exception, or as the subclasses say."""


class Crashed(ChildFailure):
    pass


class OutOfMemory(ChildFailure):
    pass


class Hung(ChildFailure):
    """It passed the call's time limit, or its own alarm."""


class Child:
    """`python -m module`, started when it is needed, and again after it has died."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()
        self._ready = False
        self._retired = False
        self._starting = threading.Lock()

    def start(self) -> None:
        """Let it load in the background."""
        with self._starting:
            if self._retired:
                raise OutOfTime
            if self._process:
                return
            enter = self._resources.enter_context
            self._connection, theirs = Pipe()
            enter(self._connection)
            self._output = enter(tempfile.TemporaryFile())  # noqa: SIM115
            with theirs:
                process = subprocess.Popen(
                    # -P keeps the user's folder off the path.
                    [sys.executable, "-P", "-m", self._module, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # out of reach of the terminal's Ctrl-C
                )
            self._process = enter(process)

    def call(self, verb: str, request: Message, limit: float, deadline: float) -> Message:
        """The reply, within `limit` seconds and by the `deadline` of `time.monotonic`."""
        if time.monotonic() >= deadline:
            raise OutOfTime
        self.start()
        try:
            if not self._ready:
                self._reply(float("inf"), deadline)
                self._ready = True
            _send(self._connection, {"verb": verb, **request})
            reply = self._reply(limit, deadline)
        except (EOFError, OSError):
            (status, cause), was_ready = self._death(), self._ready
            self.close()
            if was_ready:
                raise (Hung if status == -signal.SIGALRM else Crashed)(cause) from None
            raise Error(
                f"`{sys.executable} -m {self._module}` did not start: it {cause}; check that "
                "Tunewell is installed for this Python, and that memory is free"
            ) from None
        except BaseException:
            self.close()
            raise
        if "raised" in reply:
            raise (OutOfMemory if reply.get("out_of_memory") else ChildFailure)(reply["raised"])
        return reply

    def close(self) -> None:
        with self._starting:
            if self._process:
                self._process.kill()
            self._resources.close()
            self._process, self._ready = None, False

    def retire(self) -> None:
        """Kill it for good. Any thread may do this; a call in flight then fails."""
        with self._starting:
            self._retired = True
            if self._process:
                self._process.kill()

    def _reply(self, limit: float, deadline: float) -> Message:
        patience = time.monotonic() + limit
        end = min(patience, deadline)
        while not self._connection.poll(min(max(end - time.monotonic(), 0), _LONGEST_POLL)):
            if time.monotonic() >= end:
                raise Hung(f"took over {limit:.1f} s") if patience < deadline else OutOfTime
        return _receive(self._connection)

    def _death(self) -> tuple[int, str]:
        assert self._process
        code = self._process.wait()
        self._output.seek(0)
        last_words = self._output.read()[-_ERROR_BYTES:].decode(errors="replace").strip()
        cause = f"died of {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"
        return code, f"{cause}: {last_words}" if last_words else cause


class Pool:
    """Children that work side by side."""

    def __init__(self, children: list[Child], threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._idle: LifoQueue[Child] = LifoQueue()  # the last one used has already started
        for child in children:
            self._idle.put(child)

    def submit(self, job: Callable[[Child], T]) -> Future[T]:
        """Run `job` with a child of its own."""

        def run() -> T:
            child = self._idle.get()
            try:
                return job(child)
            finally:
                self._idle.put(child)

        return self._threads.submit(run)


@contextmanager
def open_pool(module: str, size: int) -> Iterator[Pool]:
    children = [Child(module) for _ in range(size)]
    threads = ThreadPoolExecutor(size)
    try:
        yield Pool(children, threads)
    finally:
        for child in children:
            child.retire()
        threads.shutdown(cancel_futures=True)
        for child in children:
            child.close()


def serve(verbs: Mapping[str, Callable[..., Message]]) -> None:
    """A child's main loop. A request's fields are the keyword arguments of its verb."""

    def exit_with_parent() -> None:
        os.read(0, 1)  # The parent never writes here, so this returns when it is gone.
        os._exit(0)

    # Kernels and LLVM run without the GIL, so this thread acts even while they hang.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(int(sys.argv[1]))
    _send(connection, {})
    while True:
        request = _receive(connection)
        try:
            reply = verbs[request.pop("verb")](**request)
        except Error as error:
            reply = {"raised": str(error)}
        except Exception as error:
            starved = isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM
            reply = {"raised": f"{type(error).__name__}: {error}", "out_of_memory": starved}
        _send(connection, reply)


def _send(connection: Connection, message: Message) -> None:
    header = {name: None if name == "payload" else value for name, value in message.items()}
    connection.send_bytes(json.dumps(header).encode())
    if "payload" in message:
        connection.send_bytes(message["payload"])


def _receive(connection: Connection) -> Message:
    message: Message = json.loads(connection.recv_bytes())
    if "payload" in message:
        message["payload"] = connection.recv_bytes()
    return message
