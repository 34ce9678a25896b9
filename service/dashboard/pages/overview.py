"""The front page."""

from fastapi import Request
from fastapi.responses import Response

from tunewell.service.api.routing import Service, gives, needs, new_router
from tunewell.service.dashboard.history import model_names, waits
from tunewell.service.dashboard.rendering import render
from tunewell.service.dashboard.totals import NEWEST
from tunewell.service.errors import Unauthorised
from tunewell.service.jobs import presence
from tunewell.service.jobs import store as job_store
from tunewell.service.jobs.misses import MissState, count_misses
from tunewell.service.jobs.store import unsettled_jobs
from tunewell.service.storage.tokens import Role

router = new_router("service")

_RECENT = 8


@router.get("/", response_class=Response, **needs(None, responses=gives("text/html")))
def home(request: Request, service: Service) -> Response:
    """The dashboard's overview, or the form to sign in with."""
    try:
        request.state.caller = service.gate.identify(request.headers)
    except Unauthorised:
        return render(request, "sign_in")
    request.state.caller.require(Role.READ)
    store = service.store
    active = [job for job in unsettled_jobs(store) if not job.state.ended]
    newest = job_store.list_jobs(store, _RECENT + len(active)).items
    shown = active + [job for job in newest if job.state.ended][:_RECENT]
    return render(
        request,
        "overview",
        jobs=shown,
        active=len(active),
        waits=waits(store),
        misses=count_misses(store)[MissState.WAITING],
        names=model_names(store, (job.request.model for job in shown)),
        workers=presence.list_workers(store),
        targets=store.targets(),
        totals=request.app.state.tally.latest(),
        newest=NEWEST,
    )
