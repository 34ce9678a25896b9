"""Starting a job, following one, and the lists of all and of a model's."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Query, Request
from fastapi.responses import Response

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.decoders import decoder_shapes
from tunewell.compiler.frontend.sizes import open_dimensions
from tunewell.compiler.records.record import storable
from tunewell.service.api.routing import MAX_PAGE, Cursor, Service, needs, new_router
from tunewell.service.dashboard import history, lanes
from tunewell.service.dashboard.rendering import render
from tunewell.service.jobs import presence
from tunewell.service.jobs import store as job_store
from tunewell.service.jobs.types import JobRequest
from tunewell.service.storage import models
from tunewell.service.storage.tokens import Role

router = new_router("dashboard")

_PAGE = 50
_PLACED = ("dims", "shapes", "threads", "target", "seconds", "generate", "thread_counts")
_IN_THE_FORM = ("trials", "precision")
_USUAL_SECONDS = 120


@router.get("/new", **needs(Role.READ))
def choose_model(request: Request, service: Service) -> Response:
    return render(request, "upload", models=models.list_models(service.store, MAX_PAGE, None).items)


@router.get("/new/{id}", **needs(Role.READ))
def new_job(request: Request, service: Service, id: str, like: str = "") -> Response:
    """The form is filled in `like` an earlier job."""
    model, workers = models.require_model(service.store, id), presence.list_workers(service.store)
    generates = _is_decoder(model.inputs)
    fresh = JobRequest("tune", id, seconds=_USUAL_SECONDS, generate=generates)
    given = job_store.get_job(service.store, like).request if like else fresh
    shapeless = [t["name"] for t in model.inputs if t["shape"] is None or t["name"] in given.shapes]
    dims = open_dimensions([t for t in model.inputs if t["name"] not in shapeless])
    if given.inputs or given.shapes:  # Those set the others.
        dims = [name for name in dims if name in given.dims]
    served = {worker.target.machine: worker.target for worker in workers}
    unusual = _unusual_options(given)
    return render(
        request,
        "new_job",
        model=model,
        given=given,
        kept={name: value for name, value in unusual.items() if name not in _IN_THE_FORM},
        dims=list(dict.fromkeys([*dims, *given.dims])),
        shapeless=shapeless,
        generates=generates,
        served=served,
        unserved={t.machine: t for t in service.store.targets() if t.machine not in served},
        max_seconds=service.settings.max_job_seconds,
    )


@router.get("/jobs", **needs(Role.READ))
def jobs_page(request: Request, service: Service, cursor: Cursor = None) -> Response:
    page = job_store.list_jobs(service.store, _PAGE, cursor)
    names = history.model_names(service.store, (job.request.model for job in page.items))
    return render(request, "jobs", page=page, names=names, waits=history.waits(service.store))


@router.get("/models/{id}", **needs(Role.READ))
def model_page(request: Request, service: Service, id: str, cursor: Cursor = None) -> Response:
    """A deleted model keeps its jobs, and so its page."""
    store, id = service.store, storable(id)
    page, names = job_store.list_jobs(store, _PAGE, cursor, id), history.model_names(store, [id])
    model = models.get_model(store, id) if page.items else models.require_model(store, id)
    shown = {"page": page, "names": names, "waits": history.waits(store)}
    return render(request, "model", model=model, name=names[id], **shown)


@router.get("/jobs/{id}", **needs(Role.READ))
def job_page(
    request: Request, service: Service, id: str, size: Annotated[int, Query(ge=1)] = 1
) -> Response:
    store = service.store
    job = job_store.get_job(store, id)
    kernels, sizes = job.report["kernels"] if job.report else [], history.job_sizes(store, job.id)
    position = max(min(size, len(sizes)) - 1, 0)
    figures = history.job_figures(store, job, sizes[position] if sizes else None)
    return render(
        request,
        "job",
        job=job,
        parts=job_store.parts_of(store, job.id),
        options=_unusual_options(job.request),
        stored=models.get_model(store, job.request.model) is not None,
        known=store.keys(row.workload for row in figures.rows),
        name=history.model_names(store, [job.request.model])[job.request.model],
        activity=history.activity(store, job.id),
        waits=history.waits(store),
        warnings=job_store.warnings_of(store, job.id),
        sizes=sizes,
        figures=figures,
        curve=history.curve(store, job, figures, position),
        kernels=kernels,
        drawing=lanes.draw(lanes.lay_out([kernel["inputs"] for kernel in kernels])),
        row_height=lanes.ROW_HEIGHT,
    )


def _is_decoder(inputs: Iterable[Mapping[str, Any]]) -> bool:
    try:
        return bool(decoder_shapes({tensor["name"]: tensor["shape"] for tensor in inputs}))
    except Error:
        return False


def _unusual_options(request: JobRequest) -> dict[str, object]:
    """Those that are not at their defaults, and have no place of their own on the page."""
    usual = asdict(JobRequest(request.kind, request.model))
    changed = {name: value for name, value in asdict(request).items() if value != usual[name]}
    return {name: value for name, value in changed.items() if name not in _PLACED}
