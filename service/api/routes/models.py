"""Models and their files."""

from typing import Annotated

import anyio
from fastapi import Path, Query, Request
from fastapi.responses import FileResponse, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from tunewell.compiler.errors import Error
from tunewell.service.api import examples, schemas
from tunewell.service.api.bodies import check_batch_size, is_json, read_json, save_upload
from tunewell.service.api.replies import describe_faults
from tunewell.service.api.routing import Cursor, Limit, Service, Who, gives, needs, new_router
from tunewell.service.errors import NotFound
from tunewell.service.storage import models
from tunewell.service.storage.blobs import Blobs
from tunewell.service.storage.tokens import Role

router = new_router("models")

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_MANIFEST = {"application/json": {"schema": schemas.Manifest.model_json_schema()}}
_Sha256 = Annotated[str, Path(pattern=schemas.DIGEST_PATTERN, examples=[examples.DIGEST])]
_Name = Annotated[str, Query(pattern=schemas.TEXT_PATTERN, max_length=255, examples=["bert.onnx"])]
FILE_REPLY = gives("application/octet-stream")


class BlobResponse(FileResponse):
    """Always the whole file. Starlette would refuse a bad range in a shape of its own."""

    chunk_size = 2**20

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__({**scope, "headers": []}, receive, send)


def blob_response(blobs: Blobs, digest: str, filename: str | None = None) -> Response:
    try:
        status = blobs.path(digest).stat()
    except FileNotFoundError:
        raise NotFound(f"the file {digest} is not stored; upload or make it again") from None
    headers = {"ETag": f'"{digest}"', "Accept-Ranges": "none"}
    media_type = "application/octet-stream"
    return BlobResponse(blobs.path(digest), 200, headers, media_type, None, filename, status)


@router.post(
    "/v1/models",
    response_model=schemas.Model,
    **needs(
        Role.WRITE, 400, 413, 507, requestBody={"required": True, "content": _BYTES | _MANIFEST}
    ),
)
async def add_model(request: Request, service: Service, caller: Who, name: _Name = "") -> object:
    """The body is an ONNX file, or JSON that names uploaded blobs. The same bytes give the same id.

    A model that is already stored keeps its name and author.
    """
    settings, blobs = service.settings, service.blobs
    with blobs.scratch() as scratch:
        if is_json(request):
            manifest = _manifest((await read_json(request, settings))[1])
            check_batch_size(settings, manifest.external_data)
            file = blobs.path(manifest.model)
            upload = models.Upload(file, manifest.model, manifest.external_data)
        else:
            upload = models.Upload(scratch, await save_upload(request, settings, scratch), {})
        arguments = service.store, blobs, settings, upload, name or upload.id[:12], caller.name
        return await anyio.to_thread.run_sync(models.add_model, *arguments, limiter=service.parsers)


@router.get("/v1/models", response_model=schemas.Page[schemas.Model], **needs(Role.READ))
def list_models(service: Service, limit: Limit = 100, cursor: Cursor = None) -> object:
    """By id."""
    return models.list_models(service.store, limit, cursor)


@router.get("/v1/models/{id}", response_model=schemas.Model, **needs(Role.READ, 404))
def get_model(service: Service, id: str) -> models.Model:
    """With its inputs and their dimensions."""
    return models.require_model(service.store, id)


@router.delete("/v1/models/{id}", status_code=204, **needs(Role.WRITE, 404, 409))
def delete_model(service: Service, caller: Who, id: str) -> None:
    """Free its files and its jobs' artifacts. Records stay. Only its author or an admin may."""
    model = models.require_model(service.store, id)
    caller.require_own(model.author, "the model")
    models.delete_model(service.store, service.blobs, model)


@router.put(
    "/v1/blobs/{sha256}",
    **needs(Role.WRITE, 400, 413, 507, requestBody={"content": _BYTES}),
)
async def put_blob(request: Request, service: Service, sha256: _Sha256) -> schemas.Blob:
    """Store a file under its SHA-256. It is kept for a day, or as long as a model has it."""
    with service.blobs.scratch() as scratch:
        if (found := await save_upload(request, service.settings, scratch)) != sha256:
            raise Error(f"the body's SHA-256 is {found}; send it to that address")
        size = scratch.stat().st_size
        await run_in_threadpool(service.blobs.keep, scratch, sha256)
    return schemas.Blob(sha256=sha256, size=size)


@router.head("/v1/blobs/{sha256}", response_class=Response, **needs(Role.READ, 404))
def has_blob(service: Service, sha256: _Sha256) -> Response:
    """Whether the file is stored."""
    return blob_response(service.blobs, sha256)


@router.get(
    "/v1/blobs/{sha256}", response_class=Response, **needs(Role.READ, 404, responses=FILE_REPLY)
)
def get_blob(service: Service, sha256: _Sha256) -> Response:
    """Workers fetch a model's files here."""
    return blob_response(service.blobs, sha256)


def _manifest(data: object) -> schemas.Manifest:
    try:
        return schemas.Manifest.model_validate(data)
    except ValidationError as error:
        raise Error(describe_faults(error.errors())) from None
