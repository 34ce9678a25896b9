"""Files named by their SHA-256: models, their external data, and artifacts."""

import hashlib
import os
import secrets
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tunewell.compiler.errors import Error
from tunewell.service.storage.folder_mark import read_mark

# A file is uploaded before the model or the job that uses it is stored.
UNUSED_SECONDS = 24 * 3600


class Blobs:
    def __init__(self, data: Path) -> None:
        self._folder, self._incoming = data / "blobs", data / "incoming"
        self._data, self._lock = data, data / "lock"
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            self._incoming.mkdir(exist_ok=True)
            self._lock.touch()
        except OSError as error:
            raise Error(
                f"the data folder {data} cannot be written: {error.strerror}; set TUNEWELL_DATA"
            ) from None

    def path(self, digest: str) -> Path:
        return self._folder / digest

    def lock(self) -> FileLock:
        """Held while a file gains or loses a model, so that none is deleted just as it gets one."""
        return FileLock(self._lock)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A name to write to. The file is deleted unless it was kept."""
        path = self._incoming / secrets.token_hex(16)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def keep(self, scratch: Path, digest: str) -> None:
        """No reader ever sees part of the file, even after a power cut."""
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(self.path(digest))

    def delete(self, digests: Iterable[str]) -> None:
        """But for those that another database may use."""
        if (mark := read_mark(self._data)) and len(mark.databases) == 1:
            for digest in set(digests).difference(mark.kept):
                self.path(digest).unlink(missing_ok=True)

    def sweep(self, used: Container[str]) -> None:
        """Delete what nothing came to use, and the uploads that a killed server left."""
        self.delete(path.name for path in _old_files(self._folder) if path.name not in used)
        for path in _old_files(self._incoming):
            path.unlink(missing_ok=True)


def stored_blobs(data: Path) -> set[str]:
    """Those in a data folder, which need not exist."""
    return {path.name for path in data.glob("blobs/*")}


def _old_files(folder: Path) -> Iterator[Path]:
    oldest = time.time() - UNUSED_SECONDS
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < oldest:
                yield path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
