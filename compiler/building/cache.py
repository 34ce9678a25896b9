"""Machine code and whole programs on disk.

It only saves time, so a folder that cannot be used is no error.
"""

import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import llvmlite
from platformdirs import user_cache_path

from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.executable import Executable
from tunewell.compiler.runtime.file import read_executable, write_executable
from tunewell.compiler.system.saving import replacing

FOLDER_VARIABLE, LIMIT_VARIABLE = "TUNEWELL_CACHE", "TUNEWELL_CACHE_LIMIT"
_USUAL_LIMIT = 4 << 30
_KERNEL, _PROGRAM = ".kernel", ".program"


class CodeCache:
    """Each entry is a .tw file, or starts with the SHA-256 of its name and its content. Processes
    may share a folder: a file appears whole, by a rename, and its time says when it was last used.
    """

    def __init__(self) -> None:
        folder = os.environ.get(FOLDER_VARIABLE) or user_cache_path("tunewell")
        self._folder = Path(os.path.expanduser(folder))
        limit = os.environ.get(LIMIT_VARIABLE) or str(_USUAL_LIMIT)
        if not (limit.isascii() and limit.isdigit()):
            raise Error(f"{LIMIT_VARIABLE} is {limit!r}; give a whole number of bytes, or 0")
        self._limit = int(limit)

    @property
    def is_on(self) -> bool:
        return bool(self._limit)

    def get_program(self, key: str) -> Executable | None:
        with suppress(Error):
            executable = read_executable(path := self._path(key, _PROGRAM))
            with suppress(OSError):
                path.touch()
            return executable
        return None

    def put_program(self, key: str, executable: Executable) -> None:
        """One that would take over half of the room is left out. The next `put` trims the rest."""
        if 2 * executable.weights.size <= self._limit:
            with suppress(OSError, Error):
                self._make_folder()
                write_executable(executable, self._path(key, _PROGRAM), durable=False)

    def get(self, key: str) -> bytes | None:
        """None for an entry that is missing or damaged."""
        with suppress(OSError):
            if self._limit and (stored := (path := self._path(key)).read_bytes()):
                with suppress(OSError):
                    path.touch()
                return stored[32:] if stored[:32] == _seal(path, stored[32:]) else None
        return None

    def put(self, entries: dict[str, bytes]) -> None:
        """Then the entries that were used longest ago go, until all fit the limit."""
        if not (self._limit and entries):
            return
        with suppress(OSError, Error):
            self._make_folder()
            for key, content in entries.items():
                with replacing(path := self._path(key), durable=False) as file:
                    file.write(_seal(path, content) + content)
        with suppress(OSError):
            self._trim()

    def _make_folder(self) -> None:
        """Whoever can write here can have code run."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)

    def _trim(self) -> None:
        files = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                if entry.name.endswith((_KERNEL, _PROGRAM)):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        room = self._limit
        for _, size, path in sorted(files, reverse=True):
            if (room := room - size) < 0:
                Path(path).unlink(missing_ok=True)

    def _path(self, key: str, suffix: str = _KERNEL) -> Path:
        return self._folder / (sha256(f"{_compiler()}\n{key}".encode()).hexdigest() + suffix)


def _seal(path: Path, content: bytes) -> bytes:
    return sha256(path.name.encode() + content).digest()


@cache
def _compiler() -> str:
    """A version number would not tell two checkouts apart, so this digests the source."""
    digest = sha256(llvmlite.__version__.encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
