"""What a user's `db` names."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import platformdirs
import sqlalchemy as sa

from tunewell.compiler.errors import Error
from tunewell.compiler.system.passwords import holds_password, redacted, unwrapped
from tunewell.database.address import Server, Service, is_address, parse_address
from tunewell.database.connection import CHOOSE_ANOTHER

__all__ = ["File", "Server", "Service", "locate", "sqlite_path"]

_FORMS = (
    'give the path of a SQLite file, a postgresql:// URL, the address of a service, ":memory:" '
    "or an open store"
)
_SMALLEST_PAGE = 512


@dataclass(frozen=True, slots=True)
class File:
    """A SQLite file, which may not exist yet. Nor may the folder of the default one.

    It is `named` unless the user left `db` and $TUNEWELL_DB out.
    """

    path: Path
    exists: bool
    writable: bool
    named: bool = True


def locate(db: object) -> File | Server | Service | None:
    """None stands for memory. Nothing is created."""
    if db is None and not (db := os.environ.get("TUNEWELL_DB")):
        return _file(str(_default_file()), named=False)
    if not isinstance(db, str | os.PathLike):
        raise Error(f"db is of type {type(db).__name__}; {_FORMS}")
    given = os.fsdecode(db)
    if not (text := unwrapped(given)):
        raise Error(f"db is empty; {_FORMS}")
    if text == ":memory:":
        return None
    if os.path.isfile(given) and not holds_password(given):
        return _file(given)
    if not is_address(text):
        return _file(text)
    address = parse_address(text)
    return _from_url(address) if isinstance(address, sa.URL) else address


def sqlite_path(db: str | None) -> Path | None:
    """The file that `db` names, if it names one. It refuses nothing."""
    with suppress(Error):
        if isinstance(place := locate(db), File):
            return place.path
    return None


def _default_file() -> Path:
    return Path(os.path.realpath(platformdirs.user_data_path("tunewell") / "tunewell.db"))


def _from_url(url: sa.URL) -> File | None:
    name = url.database or ":memory:"
    if url.host or url.username or url.port or holds_password(name):
        raise Error("the SQLite URL has a host or a password; write sqlite:///relative/path.db")
    if "uri" in url.query and name.startswith("file:"):
        name = unquote(name.removeprefix("file:"))
    if name == ":memory:" or url.query.get("mode") == "memory":
        return None
    return _file(name, read_only=url.query.get("mode") == "ro" or "immutable" in url.query)


def _file(name: str, *, read_only: bool = False, named: bool = True) -> File:
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
        # A home that cannot be read, as in some containers, holds no default database.
        status = path.stat() if (path.exists() if named else os.path.exists(path)) else None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(
            f"the database {redacted(name)!r} cannot be opened: {cause}; {CHOOSE_ANOTHER}"
        ) from None
    folder = next(each for each in (*path.parents, path) if os.path.isdir(each))
    if folder != path.parent and path != _default_file():
        raise Error(
            f"the folder of the database {redacted(str(path))} does not exist; create it, or mend "
            "the path"
        )
    if name.endswith("/") or (status and stat.S_ISDIR(status.st_mode)):
        raise Error(f"the database {path} is a directory; {CHOOSE_ANOTHER}")
    # SQLite would take a file of one byte for an empty database, and overwrite it.
    if status and (not stat.S_ISREG(status.st_mode) or 0 < status.st_size < _SMALLEST_PAGE):
        raise Error(f"the file {path} is not a database; {CHOOSE_ANOTHER}")
    # The log is written beside the file.
    allowed = os.access(folder, os.W_OK) and (not status or os.access(path, os.W_OK))
    return File(path, status is not None, allowed and not read_only, named)
