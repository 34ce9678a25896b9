"""Uploaded models: a row in the database, and files among the blobs."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.system.process import Child, Message
from tunewell.compiler.tir.hashing import digest
from tunewell.database.browse import CursorError, Page
from tunewell.database.codec import is_digest, json_text
from tunewell.database.service_tables import jobs, model_blobs, models
from tunewell.database.sql import SqlStore
from tunewell.service.errors import Conflict, NotFound, explaining_child
from tunewell.service.settings import Settings, variable
from tunewell.service.storage.blobs import Blobs, file_digest

_PARSER = "tunewell.service.storage.parse_child"


@dataclass(frozen=True, slots=True)
class Model:
    """`file` is the ONNX file among its `blobs`, and names any others by their digests."""

    id: str
    name: str
    author: str
    created: float
    size: int
    file: str
    blobs: tuple[str, ...]
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]

    @property
    def stem(self) -> str:
        """What its programs' files are called."""
        plain = re.sub(r"[^\w.+-]+", "_", re.sub(r"(?i)\.onnx$", "", self.name))
        return plain[:60].strip("._") or "model"


@dataclass(frozen=True, slots=True)
class Upload:
    """An ONNX file, as a blob or a scratch file, and its external data's blobs by location."""

    path: Path
    digest: str
    external_data: Mapping[str, str]

    @property
    def id(self) -> str:
        return (
            digest([self.digest, dict(self.external_data)]) if self.external_data else self.digest
        )


def add_model(
    store: SqlStore, blobs: Blobs, settings: Settings, upload: Upload, name: str, author: str
) -> Model:
    """A model that is already stored keeps its name and author, and gets back any lost file."""
    stored = get_model(store, upload.id)
    if stored and all(blobs.path(blob).exists() for blob in stored.blobs):
        return stored
    files = {blob: blobs.path(blob) for blob in upload.external_data.values()}
    files[upload.digest] = upload.path
    _size(files)
    with blobs.scratch() as rewritten:
        signature = _parse(upload, rewritten, settings)
        file = file_digest(rewritten) if upload.external_data else upload.digest
        files.setdefault(file, rewritten)
        with blobs.lock():
            size = _size(files)  # again, since another model may have taken a file with it
            for blob, path in files.items():
                if path != blobs.path(blob):
                    blobs.keep(path, blob)
            row = {"id": upload.id, "name": name, "author": author, "created": time.time()}
            row |= {"size": size, "file": file, "signature": json_text(signature)}
            with store.connector.transaction(write=True) as connection:
                if not _select(connection, models.c.id == upload.id):
                    connection.execute(models.insert(), row)
                    owned = [{"model": upload.id, "blob": blob} for blob in files]
                    connection.execute(model_blobs.insert(), owned)
                [model] = _select(connection, models.c.id == upload.id)
                used = used_blobs(connection)
            blobs.sweep(used)
    return model


def add_blobs(connection: sa.Connection, blobs: Blobs, model: str, digests: Sequence[str]) -> None:
    """Make these files the model's too, so that they last as long. Hold the blobs' lock."""
    _size({blob: blobs.path(blob) for blob in digests})
    own = connection.scalars(sa.select(model_blobs.c.blob).where(model_blobs.c.model == model))
    if new := set(digests).difference(own):
        connection.execute(model_blobs.insert(), [{"model": model, "blob": blob} for blob in new])


def get_model(store: SqlStore, id: str) -> Model | None:
    with store.connector.transaction() as connection:
        return next(iter(_select(connection, models.c.id == id)), None)


def require_model(store: SqlStore, id: str) -> Model:
    if is_digest(id) and (model := get_model(store, id)):
        return model
    raise NotFound(f"no model has the id {id[:64]!r}; upload it with POST /v1/models")


def model_path(settings: Settings, model: Model) -> Path:
    """The ONNX file on the server, with its external data beside it."""
    return Blobs(settings.data).path(model.file)


def list_models(store: SqlStore, limit: int, cursor: str | None) -> Page[Model]:
    """By id."""
    if cursor is not None and not is_digest(cursor):
        raise CursorError
    with store.connector.transaction() as connection:
        found = _select(connection, models.c.id > (cursor or ""), limit + 1)
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


def delete_model(store: SqlStore, blobs: Blobs, model: Model) -> None:
    """Free its files and its jobs' artifacts, but for those that another model has too."""
    own = jobs.c.model == model.id
    with blobs.lock():
        with store.connector.transaction(write=True) as connection:
            before = used_blobs(connection)
            # Submitting a job locks this row, so a job is either seen below or refused.
            connection.execute(models.delete().where(models.c.id == model.id))
            unfinished = sa.select(jobs.c.id).where(own, jobs.c.state.in_(["queued", "running"]))
            if job := connection.scalar(unfinished.limit(1)):
                raise Conflict(f"job {job} uses the model; cancel it, or wait until it ends")
            connection.execute(jobs.update().where(own), {"artifact": None})
            used = used_blobs(connection)
        blobs.delete(before - used)
        blobs.sweep(used)


def _size(files: Mapping[str, Path]) -> int:
    if missing := [blob for blob, path in files.items() if not path.exists()]:
        raise Error(f"the blob {missing[0]} is not stored; PUT it to /v1/blobs first")
    return sum(path.stat().st_size for path in files.values())


def _parse(upload: Upload, rewritten: Path, settings: Settings) -> Message:
    request = {
        "source": str(upload.path),
        "external_data": dict(upload.external_data),
        "rewritten": str(rewritten),
        "memory": settings.job_memory_bytes,
    }
    explaining = explaining_child("parsing it", variable("parse_seconds"))
    with naming("the model cannot be read"), explaining, closing(Child(_PARSER)) as child:
        return child.call("parse", request, settings.parse_seconds, math.inf)


def _select(
    connection: sa.Connection, where: sa.ColumnElement[bool], limit: int = 1
) -> list[Model]:
    query = sa.select(models).where(where).order_by(models.c.id).limit(limit)
    rows = connection.execute(query).all()
    owned: dict[str, list[str]] = {row.id: [] for row in rows}
    for row in connection.execute(sa.select(model_blobs).where(model_blobs.c.model.in_(owned))):
        owned[row.model].append(row.blob)
    return [
        Model(
            *(row.id, row.name, row.author, row.created, row.size, row.file),
            blobs=tuple(sorted(owned[row.id])),
            **json.loads(row.signature),
        )
        for row in rows
    ]


def used_blobs(connection: sa.Connection) -> set[str]:
    artifacts = sa.select(jobs.c.artifact).where(jobs.c.artifact.is_not(None))
    return set(connection.scalars(sa.union(sa.select(model_blobs.c.blob), artifacts)))
