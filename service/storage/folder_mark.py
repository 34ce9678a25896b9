"""The file in a data folder that says whose files it holds."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tunewell.compiler.errors import Error
from tunewell.compiler.system.saving import replacing

MARK = "database.json"


@dataclass(frozen=True, slots=True)
class Mark:
    """`databases` has the id of each that uses the folder, by its place.

    `folder` is where the folder was when it was marked. The blobs in `kept` were there then, and
    the database did not know them. Another one may, so they are never deleted.
    """

    folder: str
    databases: dict[str, str]
    kept: list[str]


def read_mark(data: Path) -> Mark | None:
    try:
        found = json.loads((data / MARK).read_bytes())
        return Mark(found["folder"], dict(found["databases"]), list(found["kept"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Error(
            f"the data folder {data} cannot be read: {error.strerror}; give another as --data"
        ) from None
    except (ValueError, KeyError, TypeError):
        raise Error(
            f"{data / MARK} is damaged; delete it, and serve the database that the folder is for"
        ) from None


def write_mark(data: Path, mark: Mark | None) -> None:
    if mark is None:
        (data / MARK).unlink(missing_ok=True)
        return
    with replacing(data / MARK) as file:
        file.write(json.dumps(asdict(mark), indent=2).encode() + b"\n")
