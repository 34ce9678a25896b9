"""The tokens that this user's servers made, and how this user's clients find them.

A token's secret is a file, named by the token's id. A server also puts up a notice for its address,
which names that id, and holds a lock on it. The kernel frees the lock and the port together, so a
notice that is locked shows that whoever listens there is still that server.
"""

import fcntl
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from tunewell.compiler.errors import Error
from tunewell.compiler.system.saving import replacing
from tunewell.compiler.tir.hashing import digest


def secret_file(token_id: str) -> Path:
    return _folder() / token_id


def read_secret(token_id: str) -> str:
    """Empty if this user does not have it."""
    try:
        return secret_file(token_id).read_text("ascii").strip()
    except (OSError, ValueError):
        return ""


def write_secret(token_id: str, secret: str) -> None:
    _write_locked(secret_file(token_id), f"{secret}\n").close()


@contextmanager
def announced(host: str, port: int, token_id: str) -> Iterator[None]:
    """Have this user's clients send the token here. Hold the port for the whole block."""
    notice = _notice(host, port)
    with _write_locked(notice, token_id):
        try:
            yield
        finally:
            notice.unlink(missing_ok=True)


def secret_for(host: str, port: int) -> str:
    """That of this user's server which listens at the address now, or else empty."""
    try:
        with _notice(host, port).open() as notice:
            try:
                fcntl.flock(notice, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return read_secret(notice.read())
    except OSError:
        pass
    return ""


def _folder() -> Path:
    return platformdirs.user_data_path("tunewell") / "tokens"


def _notice(host: str, port: int) -> Path:
    # Machines may share a home folder, and each has a loopback of its own.
    return _folder() / f"{digest([platform.node(), host, port])[:16]}.address"


def _write_locked(path: Path, text: str) -> IO[str]:
    """No other user can ever read the file, and no reader sees it in part or not yet locked."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.exists():  # Its replacement inherits its mode.
            path.chmod(0o600)
        with replacing(path) as file:
            os.fchmod(file.fileno(), 0o600)
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(text.encode())
            return os.fdopen(os.dup(file.fileno()), "w")
    except OSError as error:
        raise Error(
            f"the service's token cannot be kept in {path.parent}: {error.strerror}; set "
            "XDG_DATA_HOME to a folder that you may write"
        ) from None
