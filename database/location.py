"""What a user's `db` names."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import platformdirs
import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.database.connection import CHOOSE_ANOTHER

_FORMS = (
    'give the path of a SQLite file, a postgresql:// URL, the address of a service, ":memory:" '
    "or an open store"
)
_SMALLEST_PAGE = 512


@dataclass(frozen=True, slots=True)
class File:
    """A SQLite file, which may not exist yet."""

    path: Path
    exists: bool
    writable: bool


@dataclass(frozen=True, slots=True)
class Server:
    url: sa.URL
    shown: str


@dataclass(frozen=True, slots=True)
class Service:
    address: str
    shown: str


def locate(db: object) -> File | Server | Service | None:
    """None stands for memory. Nothing is created but the folder of the default file."""
    if db is None:
        db = _default(make_folder=True)
    if not isinstance(db, str | os.PathLike):
        raise Error(f"db is of type {type(db).__name__}; {_FORMS}")
    text = os.fsdecode(db)
    if not text:
        raise Error(f"db is empty; {_FORMS}")
    if text == ":memory:":
        return None
    # A URL that went through `Path` has lost a slash.
    return _from_url(text) if re.match(r"[\w+]+:/", text) else _file(text, read_only=False)


def sqlite_path(db: str | None) -> Path | None:
    """The file that `db` names, if it names one. It refuses nothing and creates nothing."""
    with suppress(Error):
        if isinstance(place := locate(_default(make_folder=False) if db is None else db), File):
            return place.path
    return None


def _default(*, make_folder: bool) -> str | Path:
    if named := os.environ.get("TUNEWELL_DB"):
        return named
    try:
        return platformdirs.user_data_path("tunewell", ensure_exists=make_folder) / "tunewell.db"
    except OSError as error:
        raise Error(
            f"the default database's folder cannot be made: {error}; give db, or set TUNEWELL_DB"
        ) from None


def _from_url(text: str) -> File | Server | Service | None:
    shown = re.sub(r"(?s)(:/+).*@", r"\1***@", text, count=1).partition("?")[0]
    if re.match(r"(?i)https?:", text):
        return Service(text, shown)
    try:
        url = sa.make_url(re.sub("^postgres:", "postgresql:", text))  # libpq takes both.
    except (sa.exc.ArgumentError, ValueError):
        raise Error(f"the database URL {shown} is not well formed; {_FORMS}") from None
    if url.get_backend_name() == "postgresql":
        if "@" in f"{url.host}{url.database}":  # The driver would print the password's tail.
            raise Error(f"the database URL {shown} has a second @; write it as %40 in a password")
        return Server(url, shown)
    if url.get_backend_name() != "sqlite":
        raise Error(f"the database {shown} is neither SQLite nor PostgreSQL; {_FORMS}")
    if url.host or url.username or url.port:
        raise Error(f"the database URL {shown} has a host; write sqlite:///relative/path.db")
    name = url.database or ":memory:"
    if "uri" in url.query and name.startswith("file:"):
        name = unquote(name.removeprefix("file:"))
    if name == ":memory:" or url.query.get("mode") == "memory":
        return None
    return _file(name, read_only=url.query.get("mode") == "ro" or "immutable" in url.query)


def _file(name: str, *, read_only: bool) -> File:
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
        status = path.stat() if path.exists() else None
    except (OSError, ValueError) as error:
        raise Error(f"the database {name!r} cannot be opened: {error}; {CHOOSE_ANOTHER}") from None
    if not path.parent.is_dir():
        raise Error(
            f"the folder of the database {path} does not exist; create it, or mend the path"
        )
    if name.endswith("/") or (status and stat.S_ISDIR(status.st_mode)):
        raise Error(f"the database {path} is a directory; {CHOOSE_ANOTHER}")
    # SQLite would take a file of one byte for an empty database, and overwrite it.
    if status and (not stat.S_ISREG(status.st_mode) or 0 < status.st_size < _SMALLEST_PAGE):
        raise Error(f"the file {path} is not a database; {CHOOSE_ANOTHER}")
    # The log is written beside the file.
    allowed = os.access(path.parent, os.W_OK) and (not status or os.access(path, os.W_OK))
    writable = allowed and not read_only
    if not status and not writable:
        raise Error(f"the database {path} does not exist and may not be created; mend the path")
    return File(path, status is not None, writable)
