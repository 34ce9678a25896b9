"""Where the service keeps things, and its limits."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from pydantic import BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tunewell.compiler.errors import Error
from tunewell.compiler.system.confinement import limit_memory
from tunewell.compiler.tir.hashing import digest
from tunewell.database.address import further_address, names_database
from tunewell.database.location import File, Server, locate

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def _with_unit(given: object) -> object:
    parts = re.fullmatch(r"([0-9]{1,15})([KMGT]?)", str(given).strip().upper())
    return min(int(parts[1]) * _UNITS[parts[2]], 2**62) if parts else given


_Limit = Annotated[int, BeforeValidator(_with_unit), Field(gt=0, le=2**62)]


class Settings(BaseSettings):
    """Each field has a variable: TUNEWELL_, then its name in capitals."""

    model_config = SettingsConfigDict(env_prefix="TUNEWELL_", env_ignore_empty=True, frozen=True)

    db: str = Field(repr=False)
    data: Path
    max_upload_bytes: _Limit = 16 * 2**30
    max_json_bytes: _Limit = 16 * 2**20
    max_json_depth: _Limit = 256
    max_batch: _Limit = 2000
    max_job_seconds: _Limit = 24 * 3600
    max_queued_jobs: _Limit = 200
    job_memory_bytes: _Limit = 32 * 2**30
    max_running_tunes: _Limit = 8
    parse_seconds: _Limit = 120
    compile_seconds: _Limit = 1800  # for preparing a model, and for compiling it
    wave_seconds: _Limit = 300  # the longest that a tune goes on before it shares out time again
    dead_seconds: _Limit = 20  # the silence after which a process's work is taken over
    worker_wait_seconds: _Limit = 600  # a job's wait for a worker, and a worker's for the server
    max_misses: _Limit = 20_000
    miss_seconds: _Limit = 4  # of tuning for each
    history_seconds: _Limit = 30 * 24 * 3600  # for which finished workflows and events are kept
    stall_seconds: _Limit = 60
    prefix: str = ""


def load_settings(
    db: str | None = None, data: Path | None = None, prefix: str | None = None
) -> Settings:
    """Arguments win over the environment, and that over the defaults."""
    match place := locate(db):
        case File(path):
            db, folder = str(path), Path(f"{path}.files")
        case Server(url):
            if not names_database(url):
                raise Error(
                    "the database's URL has no name; end it with /NAME, as in postgresql://HOST/tunewell"
                )
            db = url.render_as_string(hide_password=False)
            further = further_address(url)
            name = digest([url.host, url.port, url.database, *map(list, further.items())])[:12]
            folder = platformdirs.user_data_path("tunewell") / f"{name}.files"
        case _:
            raise Error("a service keeps jobs in its database; give a SQLite file or PostgreSQL")
    if isinstance(place, File) and not place.writable:
        raise Error(f"the database {db} is read-only; give the service one that it may write")
    folder = Path(data or os.environ.get(variable("data")) or folder)
    given = (prefix or os.environ.get(variable("prefix"), "")).strip().strip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix := given and f"/{given}", re.ASCII):
        raise Error(f"the prefix {prefix!r} is no plain path; give one such as /tunewell")
    try:
        return Settings(db=db, data=folder.expanduser().absolute(), prefix=prefix)
    except ValidationError as error:
        first = error.errors()[0]
        name = variable(str(first["loc"][0]))
        raise Error(
            f"{name} is {os.environ.get(name)!r}; give a positive whole number, such as 600 or 4G"
        ) from None


def confine(data: dict[str, Any]) -> Settings:
    """A child's settings, from their JSON form. From now on it keeps to the limit on memory."""
    settings = Settings(**data)
    limit_memory(settings.job_memory_bytes)
    return settings


def variable(field: str) -> str:
    return f"TUNEWELL_{field.upper()}"
