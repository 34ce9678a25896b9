"""Starting a SQLite file, which a failure must not leave behind empty."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tunewell.compiler.errors import Error
from tunewell.compiler.system.saving import making_folder
from tunewell.database.location import File
from tunewell.database.service_tables import identity
from tunewell.database.tables import metadata


@contextmanager
def creating(place: File) -> Iterator[None]:
    """Around the whole use of a file that does not exist yet, with its connections' closing."""
    if not place.writable:
        raise Error(
            f"the database {place.path} does not exist and may not be created; give db, or set "
            "TUNEWELL_DB, to a path that you may write"
        )
    with making_folder(place.path.parent):
        try:
            yield
        except BaseException:
            with suppress(sqlite3.Error, OSError):
                _remove_if_unused(place.path)
            raise


def _remove_if_unused(path: Path) -> None:
    """Another process may have started the same file meanwhile."""
    address = f"{path.as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=0, isolation_level=None)) as connection:
        # This lock is refused while anyone else has the file open in WAL mode.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN EXCLUSIVE")
        names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        for name in (names & metadata.tables.keys()) - {identity.name}:
            if connection.execute(f'SELECT 1 FROM "{name}" LIMIT 1').fetchone():
                return
        connection.execute("ROLLBACK")
        # One who has just opened it will then be told that it is gone, and not write into the void.
        with suppress(sqlite3.OperationalError):  # A full disk must not keep the file.
            connection.execute("PRAGMA journal_mode = OFF")
        for suffix in ("-shm", "-wal", "-journal", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
