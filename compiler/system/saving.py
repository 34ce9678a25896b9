"""Writing a user's files, so that each appears whole, and a failure leaves all as it was."""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from tunewell.compiler.errors import Error
from tunewell.compiler.system.passwords import holds_password, redacted


@dataclass(frozen=True, slots=True)
class _Change:
    """`draft` is to become `real`, which the user calls `path`. If it is absent, `real` goes."""

    path: Path
    real: Path
    draft: Path


@dataclass(frozen=True, slots=True)
class _Pending:
    scratch: ExitStack
    changes: list[_Change] = field(default_factory=list)


_pending: ContextVar[_Pending | None] = ContextVar("pending", default=None)


def checked_path(path: object, kind: str) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise Error(f"{redacted(repr(path)):.80} is not a path; give the path of a {kind}")
    if holds_password(text := os.fsdecode(path)) and not os.path.lexists(path):
        raise Error(f"{redacted(text)} is a server's address; give the path of a {kind}")
    return Path(os.path.expanduser(text))


def file_state(path: Path) -> tuple[int, ...] | None:
    """It changes whenever the file is written or replaced."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def together() -> Iterator[None]:
    """The files that this block is `replacing` or removes change at its end: all, or none."""
    if _pending.get():
        yield
        return
    with ExitStack() as scratch:
        scratch.callback(_pending.reset, _pending.set(pending := _Pending(scratch)))
        yield
        _apply(pending.changes)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole and, if `durable`, on the disk."""
    with _changing(path) as draft, draft.open("wb") as file:
        yield file
        file.flush()
        if durable:
            os.fsync(file.fileno())
        with suppress(OSError):  # It may be new, or on a file system without permissions.
            shutil.copymode(path, draft)


def remove(path: Path) -> None:
    """Delete a file if it is there, `together` with the other changes."""
    with _changing(path):
        pass


@contextmanager
def making_folder(path: Path) -> Iterator[None]:
    """Make a folder and its parents. If the block fails, the new ones go again."""
    with _explained(path):
        new = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        with _explained(path):
            path.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for folder in new:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def _changing(path: Path) -> Iterator[Path]:
    # A rename would put a file in the place of a symbolic link, or of a device such as /dev/null.
    real = Path(os.path.realpath(path))
    with together(), _explained(path):
        if real.exists() and not real.is_file():
            raise Error(f"cannot write {path}: it is not a regular file; give a file's path")
        pending = _pending.get()
        assert pending
        folder = TemporaryDirectory(dir=real.parent, prefix=".tunewell-")
        yield (draft := Path(pending.scratch.enter_context(folder), "draft"))
        pending.changes.append(_Change(path, real, draft))


def _apply(changes: Sequence[_Change]) -> None:
    with ExitStack() as undo:
        for change in changes:
            with _explained(change.path):
                if len(changes) > 1:
                    _keep_old(change, undo)
                if change.draft.exists():
                    change.draft.replace(change.real)
                else:
                    change.real.unlink(missing_ok=True)
        undo.pop_all()


def _keep_old(change: _Change, undo: ExitStack) -> None:
    old = change.draft.with_name("old")
    try:
        os.link(change.real, old)
    except FileNotFoundError:
        undo.callback(change.real.unlink, missing_ok=True)
        return
    except OSError:  # Some file systems have no hard links.
        change.real.rename(old)
    undo.callback(old.replace, change.real)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some disk space" if full else "choose a folder that you can write to"
        raise Error(f"cannot write {path}: {error.strerror}; {remedy}") from error
