"""Starting a job, following one, and the list of all."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from fastapi import Request
from fastapi.responses import Response

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.decoders import decoder_shapes
from tunewell.service.api.routing import MAX_PAGE, Cursor, Service, needs, new_router
from tunewell.service.dashboard import history, lanes
from tunewell.service.dashboard.breakdown import break_down
from tunewell.service.dashboard.rendering import render
from tunewell.service.jobs import presence
from tunewell.service.jobs import store as job_store
from tunewell.service.jobs.types import JobRequest
from tunewell.service.storage import models
from tunewell.service.storage.tokens import Role

router = new_router("dashboard")

_PAGE = 50
_PLACED = ("dims", "shapes", "threads", "target", "seconds", "generate")


@router.get("/new", **needs(Role.READ))
def choose_model(request: Request, service: Service) -> Response:
    return render(request, "upload", models=models.list_models(service.store, MAX_PAGE, None).items)


@router.get("/new/{id}", **needs(Role.READ))
def new_job(request: Request, service: Service, id: str) -> Response:
    model, workers = models.require_model(service.store, id), presence.list_workers(service.store)
    sizes = (size for tensor in model.inputs for size in tensor["shape"] or ())
    served = {worker.target.machine: worker.target for worker in workers}
    return render(
        request,
        "new_job",
        model=model,
        dims=list(dict.fromkeys(size for size in sizes if isinstance(size, str))),
        shapeless=[t for t in model.inputs if t["shape"] is None or None in t["shape"]],
        generates=_is_decoder(model.inputs),
        served=served,
        unserved={t.machine: t for t in service.store.targets() if t.machine not in served},
        max_seconds=service.settings.max_job_seconds,
    )


@router.get("/jobs", **needs(Role.READ))
def jobs_page(request: Request, service: Service, cursor: Cursor = None) -> Response:
    page = job_store.list_jobs(service.store, _PAGE, cursor)
    names = history.model_names(service.store, (job.request.model for job in page.items))
    return render(request, "jobs", page=page, names=names)


@router.get("/jobs/{id}", **needs(Role.READ))
def job_page(request: Request, service: Service, id: str) -> Response:
    store = service.store
    job = job_store.get_job(store, id)
    kernels = job.report["kernels"] if job.report else []
    breakdown = break_down(history.kernel_progress(store, job), job.report)
    return render(
        request,
        "job",
        job=job,
        options=_unusual_options(job.request),
        stored=models.get_model(store, job.request.model) is not None,
        known=store.keys(row.workload for row in breakdown.rows),
        name=history.model_names(store, [job.request.model])[job.request.model],
        activity=history.activity(store, job.id),
        warnings=history.warnings(store, job.id),
        curve=history.latencies(store, job.id),
        breakdown=breakdown,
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
