"""Where the service keeps things, and its limits."""

import os
import re
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import platformdirs

from tunewell.compiler.errors import Error
from tunewell.compiler.system.confinement import limit_memory
from tunewell.compiler.tir.hashing import digest
from tunewell.database.address import further_address
from tunewell.database.location import File, Server, locate

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclass(frozen=True, slots=True)
class Settings:
    """Each field has a variable: TUNEWELL_, then its name in capitals."""

    db: str
    data: Path
    max_upload_bytes: int = 16 * 2**30
    max_json_bytes: int = 16 * 2**20
    max_json_depth: int = 256
    max_batch: int = 2000
    max_job_seconds: int = 24 * 3600
    max_queued_jobs: int = 200
    job_memory_bytes: int = 32 * 2**30
    max_running_tunes: int = 8
    parse_seconds: int = 120
    compile_seconds: int = 1800  # for preparing a model, and for compiling it
    wave_seconds: int = 300  # the longest that a tune goes on before it shares out time again
    dead_seconds: int = 20  # the silence after which a process's work is taken over
    worker_wait_seconds: int = 600  # how long a job waits for a worker, and a worker for the server


def load_settings(db: str | None = None, data: Path | None = None) -> Settings:
    """Arguments win over the environment, and that over the defaults."""
    match place := locate(db):
        case File(path):
            db, folder = str(path), Path(f"{path}.files")
        case Server(url):
            db = url.render_as_string(hide_password=False)
            further = further_address(url)
            name = digest([url.host, url.port, url.database, *map(list, further.items())])[:12]
            folder = platformdirs.user_data_path("tunewell") / f"{name}.files"
        case _:
            raise Error("a service keeps jobs in its database; give a SQLite file or PostgreSQL")
    if isinstance(place, File) and not place.writable:
        raise Error(f"the database {db} is read-only; give the service one that it may write")
    limits = {
        field.name: _number(variable(field.name), text)
        for field in fields(Settings)
        if field.type is int and (text := os.environ.get(variable(field.name)))
    }
    folder = Path(data or os.environ.get(variable("data")) or folder)
    return Settings(db, folder.expanduser().absolute(), **limits)


def settings_to_json(settings: Settings) -> dict[str, Any]:
    return asdict(settings) | {"data": str(settings.data)}


def confine(data: dict[str, Any]) -> Settings:
    """A child's settings, from `settings_to_json`. From now on it keeps to the limit on memory."""
    settings = replace(Settings(**data), data=Path(data["data"]))
    limit_memory(settings.job_memory_bytes)
    return settings


def variable(field: str) -> str:
    return f"TUNEWELL_{field.upper()}"


def _number(name: str, text: str) -> int:
    if parts := re.fullmatch(r"([1-9][0-9]{0,14})([KMGT]?)", text.strip().upper()):
        return min(int(parts[1]) * _UNITS[parts[2]], 2**62)
    raise Error(f"{name} is {text!r}; give a positive whole number, such as 600 or 4G")
