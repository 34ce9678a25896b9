"""Files named by their SHA-256: models, their external data, and artifacts."""

import hashlib
import os
import secrets
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tunewell.compiler.errors import Error

# A file is uploaded before the model or the job that uses it is stored.
UNUSED_SECONDS = 24 * 3600


class Blobs:
    def __init__(self, data: Path) -> None:
        self._folder, self._incoming = data / "blobs", data / "incoming"
        self._lock = data / "lock"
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

    def sweep(self, used: Container[str]) -> None:
        """Delete what nothing came to use, and the uploads that a killed server left."""
        oldest = time.time() - UNUSED_SECONDS
        for path in (*self._folder.iterdir(), *self._incoming.iterdir()):
            with suppress(FileNotFoundError):
                if path.name not in used and path.stat().st_mtime < oldest:
                    path.unlink()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
