"""Jobs and workers."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import anyio
from fastapi import Header, Request
from fastapi.responses import Response, StreamingResponse
from starlette.concurrency import run_in_threadpool

from tunewell.compiler.errors import Error
from tunewell.compiler.target.codec import target_to_json
from tunewell.database.browse import Page
from tunewell.database.codec import json_text
from tunewell.database.connection import DatabaseError
from tunewell.service.api import schemas
from tunewell.service.api.routes.models import FILE_REPLY, blob_response
from tunewell.service.api.routing import (
    JSON_BODY,
    Cursor,
    Limit,
    Service,
    ServiceState,
    Who,
    gives,
    needs,
    new_router,
    page_of,
)
from tunewell.service.errors import Unauthorised
from tunewell.service.jobs import presence, submission
from tunewell.service.jobs import store as job_store
from tunewell.service.jobs.types import Event, Job, JobRequest
from tunewell.service.settings import variable
from tunewell.service.storage.tokens import Role

router = new_router("jobs")

_POLL_SECONDS = 0.25
_QUIET_SECONDS = 15  # Proxies close a stream that says nothing for long.
_EXAMPLE = 'id: 1\nevent: state\ndata: {"state":"queued","error":null}\n\n'
_EVENTS_REPLY = gives("text/event-stream", example=_EXAMPLE)


@router.post(
    "/v1/jobs",
    status_code=202,
    response_model=schemas.Job,
    **needs(Role.WRITE, *JSON_BODY, 404, 429),
)
def submit_job(service: Service, caller: Who, body: schemas.JobRequest) -> object:
    """Queue a job for an uploaded model. The options are those of `tune` and `compile`."""
    limit = service.settings.max_job_seconds
    if "seconds" not in body.model_fields_set or body.kind == "compile":
        body.seconds = min(body.seconds, limit)
    if body.seconds > limit:
        raise Error(
            f"seconds is {body.seconds:g}, and the limit is {limit}; submit several jobs, each of "
            f"which goes on from the last, or raise {variable('max_job_seconds')}"
        )
    fields = body.model_dump(exclude_none=True)
    if isinstance(body.threads, list):
        fields["thread_counts"] = fields.pop("threads")
    arguments = service.store, service.blobs, service.settings, JobRequest(**fields), caller.name
    return _flat(service, submission.submit(*arguments))


@router.get("/v1/jobs", response_model=schemas.Page[schemas.Job], **needs(Role.READ))
def list_jobs(service: Service, limit: Limit = 100, cursor: Cursor = None) -> object:
    """The newest first."""
    page = job_store.list_jobs(service.store, limit, cursor)
    return Page([_flat(service, job) for job in page.items], page.next)


@router.get("/v1/jobs/{id}", response_model=schemas.Job, **needs(Role.READ, 404))
def get_job(service: Service, id: str) -> object:
    """With its report, once it has succeeded."""
    return _flat(service, job_store.get_job(service.store, id))


@router.get(
    "/v1/jobs/{id}/events",
    response_class=Response,
    **needs(Role.READ, 404, responses=_EVENTS_REPLY),
)
def job_events(
    request: Request,
    service: Service,
    id: str,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> Response:
    """Server-sent events, from the one after `Last-Event-ID`. The stream ends when the job does."""
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    stream = _events(service, request, job_store.get_job(service.store, id).id, last_event_id)
    return StreamingResponse(stream, headers=headers, media_type="text/event-stream")


@router.post("/v1/jobs/{id}/cancel", response_model=schemas.Job, **needs(Role.WRITE, 404, 409))
def cancel_job(service: Service, caller: Who, id: str) -> object:
    """Stop it. Its records stay. Only its author or an admin may."""
    caller.require_own(job_store.get_job(service.store, id).author, "the job")
    return _flat(service, job_store.cancel(service.store, id))


@router.get(
    "/v1/jobs/{id}/artifact",
    response_class=Response,
    **needs(Role.READ, 404, 409, responses=FILE_REPLY),
)
def get_artifact(service: Service, id: str) -> Response:
    """The `.tw` file of a job that has succeeded. For several targets, a zip archive of them."""
    digest, job = job_store.artifact(service.store, id), job_store.get_job(service.store, id)
    name = job_store.model_of(service.store, job).stem + (".zip" if job.request.is_fleet else ".tw")
    return blob_response(service.blobs, digest, name)


@router.get("/v1/workers", response_model=schemas.Page[schemas.Worker], **needs(Role.READ))
def list_workers(service: Service, limit: Limit = 100, cursor: Cursor = None) -> object:
    """Those that are alive, by id."""
    page = page_of(presence.list_workers(service.store), lambda worker: worker.id, limit, cursor)
    return Page([asdict(w) | {"target": target_to_json(w.target)} for w in page.items], page.next)


def _flat(service: ServiceState, job: Job) -> dict[str, object]:
    request = job.request
    parts = job_store.parts_of(service.store, job.id) if request.is_fleet else []
    return (
        asdict(request)
        | asdict(job)
        | {
            "target": job.target_name,
            "threads": request.thread_counts or request.threads,
            "max_trials": request.trials,
            "measured": [{"target": job.target_name, **each} for each in job.measured],
            "parts": [part.id for part in parts],
        }
    )


async def _events(
    service: ServiceState, request: Request, id: str, last: int
) -> AsyncIterator[str]:
    def poll() -> tuple[bool, list[Event]]:
        service.gate.identify(request.headers)  # A stream must not outlast its token.
        # In this order, a job that has ended has no events but those that are then read.
        ended = job_store.get_job(service.store, id).state.ended
        return ended, job_store.events_after(service.store, id, last)

    spoke = time.monotonic()
    with suppress(DatabaseError, Unauthorised):  # The client hears the cause when it resumes.
        while not service.stopping.is_set():
            ended, events = await run_in_threadpool(poll)
            for event in events:
                yield f"id: {event.id}\nevent: {event.kind}\ndata: {json_text(event.data)}\n\n"
                last, spoke = event.id, time.monotonic()
            if ended and not events:
                return
            if time.monotonic() - spoke > _QUIET_SECONDS:
                yield ":\n\n"
                spoke = time.monotonic()
            if not ended:
                await anyio.sleep(_POLL_SECONDS)
