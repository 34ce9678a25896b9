"""The queue of misses."""

from fastapi import Request
from fastapi.responses import Response

from tunewell.service.api.routing import Cursor, Service, needs, new_router
from tunewell.service.dashboard.rendering import render
from tunewell.service.jobs import misses, presence
from tunewell.service.jobs.placement import tuners
from tunewell.service.storage.tokens import Role

router = new_router("dashboard")

_PAGE = 50


@router.get("/misses", **needs(Role.READ))
def misses_page(request: Request, service: Service, cursor: Cursor = None) -> Response:
    store, workers = service.store, presence.list_workers(service.store)
    waiting = misses.waiting_targets(store)
    return render(
        request,
        "misses",
        page=misses.list_misses(store, _PAGE, cursor),
        aside=misses.list_misses(store, _PAGE, aside=True).items,
        counts=misses.count_misses(store),
        unserved={target: n for target, n in waiting.items() if not tuners(target, workers)},
    )
