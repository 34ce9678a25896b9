"""What `tunewell submit` and the workers ask of a service."""

import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.frontend.files import (
    data_file,
    external_location,
    external_tensors,
    read_model,
)
from tunewell.compiler.records.record import storable
from tunewell.compiler.system.saving import replacing
from tunewell.database.http import Client, Refused, Unavailable
from tunewell.service.storage.blobs import file_digest
from tunewell.service.storage.models import Model

_RECONNECTS = 300  # a second apart
_MAX_EVENT_BYTES = 2**26


def upload_blob(client: Client, path: Path) -> str:
    """The file's digest. A file that the service has is not sent again."""
    try:
        digest = file_digest(path)
        if not _has_blob(client, digest):
            with path.open("rb") as file:
                client.call("PUT", f"/v1/blobs/{digest}", content=file)
    except OSError as error:
        raise Error(f"cannot read {path} ({error.strerror}); check the file") from None
    return digest


def upload_model(client: Client, path: Path) -> Any:
    """Send an ONNX file and its external data."""
    with naming(str(path)):
        tensors = dict(external_tensors(read_model(path)))
        locations = {key: external_location(each) for key, each in tensors.items()}
        files = {key: data_file(path, at) for key, at in locations.items() if at}
    external_data = {key: upload_blob(client, file) for key, file in files.items()}
    manifest = {"model": upload_blob(client, path), "external_data": external_data}
    return client.call("POST", "/v1/models", manifest, params={"name": storable(path.name)})


def fetch_model(client: Client, model: Model, folder: Path) -> Path:
    """The model's ONNX file, with its external data beside it. Nothing is fetched twice."""
    folder.mkdir(parents=True, exist_ok=True)
    for blob in model.blobs:
        if not (folder / blob).exists():
            _download(client, f"/v1/blobs/{blob}", folder / blob)
    return folder / model.file


def submit_job(client: Client, request: dict[str, Any]) -> Any:
    return client.call("POST", "/v1/jobs", request)


def get_job(client: Client, id: str) -> Any:
    return client.call("GET", f"/v1/jobs/{id}")


def cancel_job(client: Client, id: str) -> Any:
    return client.call("POST", f"/v1/jobs/{id}/cancel")


def download_artifact(client: Client, id: str, path: Path) -> None:
    _download(client, f"/v1/jobs/{id}/artifact", path)


def follow_job(client: Client, id: str) -> Iterator[dict[str, Any]]:
    """The `id`, `event` and `data` of each event until the job ends, across server restarts."""
    last, failures = "0", 0
    while True:
        try:
            resume = {"Last-Event-ID": last}
            with client.stream("GET", f"/v1/jobs/{id}/events", headers=resume) as reply:
                failures = 0
                for event in httpx2.EventSource(reply, _MAX_EVENT_BYTES):
                    last, data = event.id, json.loads(event.data)
                    yield {"id": int(last), "event": event.event, "data": data}
                    if event.event == "state" and data["state"] not in ("queued", "running"):
                        return
        except Unavailable:
            if (failures := failures + 1) > _RECONNECTS:
                raise
        time.sleep(1)


def _has_blob(client: Client, digest: str) -> bool:
    try:
        # A reply to HEAD cannot say why it refuses. That to a GET can, and its body is left unread.
        with client.stream("GET", f"/v1/blobs/{digest}"):
            return True
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False


def _download(client: Client, route: str, path: Path) -> None:
    """The file appears whole and checked, or not at all."""
    with client.stream("GET", route) as reply, replacing(path) as file:
        digest = hashlib.sha256()
        for chunk in reply.iter_bytes():
            digest.update(chunk)
            file.write(chunk)
        if digest.hexdigest() not in reply.headers.get("etag", ""):
            raise Error(f"the file at {client.url}{route} is damaged; delete its model, and resend")
