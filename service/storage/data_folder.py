"""Giving a data folder to a database, whose server deletes the files that it does not know."""

import logging
import os
import shutil
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path

import platformdirs

from tunewell.compiler.errors import Error
from tunewell.compiler.system.saving import making_folder
from tunewell.database.location import Server, locate
from tunewell.database.opening import has_tables
from tunewell.database.sql import SqlStore
from tunewell.service.settings import Settings
from tunewell.service.storage.blobs import Blobs, stored_blobs
from tunewell.service.storage.folder_mark import MARK, Mark, read_mark, write_mark
from tunewell.service.storage.identity import DatabaseIdentity, identify_database
from tunewell.service.storage.models import used_blobs

_log = logging.getLogger(__name__)


def check_before_creating(settings: Settings) -> None:
    """A database that is still to be made has no files, so those that are there are another's."""
    mark = read_mark(settings.data)
    if (mark or stored_blobs(settings.data)) and not has_tables(settings.db):
        raise _refusal(settings.data, mark)


def check_folder(settings: Settings, store: SqlStore) -> None:
    _admit(settings.data, identify_database(store, settings.db), _used(store))


@contextmanager
def claiming_folder(settings: Settings, store: SqlStore) -> Iterator[None]:
    """Make the folder the database's, or refuse another's. If the block fails, that is undone."""
    data, me = settings.data, identify_database(store, settings.db)
    with ExitStack() as stack, ExitStack() as undo:
        new, used = not os.path.exists(data), _used(store)
        stack.enter_context(making_folder(data.parent))
        if new and not used:
            undo.callback(_remove_if_empty, data)
        blobs = Blobs(data)
        with blobs.lock():
            before = _admit(data, me, used)
            mark = _joined(data, before, me, used)
            if mark != before:
                write_mark(data, mark)
                undo.callback(write_mark, data, before)
            if isinstance(locate(settings.db), Server):
                _gather(blobs, data, used)
        if len(mark.databases) > 1:
            _log.warning(
                "several databases use the data folder, so no file is deleted; once the others are "
                f"gone or have folders of their own, delete its {MARK} and start again",
                extra={"data": data, "databases": ", ".join(mark.databases)},
            )
        yield
        undo.pop_all()


def _admit(data: Path, me: DatabaseIdentity, used: Set[str]) -> Mark | None:
    """The folder's mark, unless that is only other databases'."""
    mark = read_mark(data)
    if mark is None or me.id in mark.databases.values():
        return mark
    # It used the folder before that had a mark, or it is a backup from before it had an id.
    if used & (stored_blobs(data) if me.place in mark.databases else set(mark.kept)):
        return mark
    raise _refusal(data, mark)


def _joined(data: Path, mark: Mark | None, me: DatabaseIdentity, used: Set[str]) -> Mark:
    folder, databases = os.path.realpath(data), {me.place: me.id}
    # A folder that is elsewhere now is a copy, and those who marked it go on with the original.
    if mark and mark.folder == folder:
        databases = {at: id for at, id in mark.databases.items() if _may_exist(at)} | databases
        if databases == mark.databases:
            return mark
    return Mark(folder, databases, sorted(stored_blobs(data) - used))


def _may_exist(place: str) -> bool:
    return not os.path.isabs(place) or os.path.exists(place)


def _gather(blobs: Blobs, data: Path, used: Set[str]) -> None:
    """A server's default folder follows from its address, so its files may be in an earlier one."""
    home = platformdirs.user_data_path("tunewell")
    for other in home.glob("*.files") if data.parent == home else ():
        for digest in (used & stored_blobs(other)) - stored_blobs(data):
            source = Blobs(other).path(digest)
            with blobs.scratch() as scratch:
                try:
                    scratch.hardlink_to(source)
                except OSError:  # One of the folders is a link to another disk.
                    shutil.copy(source, scratch)
                blobs.keep(scratch, digest)


def _used(store: SqlStore) -> set[str]:
    with store.connector.transaction() as connection:
        return used_blobs(connection)


def _remove_if_empty(data: Path) -> None:
    if not stored_blobs(data):
        shutil.rmtree(data, ignore_errors=True)


def _refusal(data: Path, mark: Mark | None) -> Error:
    owner = f", which was at {' and '.join(mark.databases)}" if mark else ""
    return Error(
        f"the data folder {data} belongs to another database{owner}; give that database as --db, "
        "or give this one a folder of its own with --data or TUNEWELL_DATA"
    )
