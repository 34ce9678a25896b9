"""One record, two side by side, and the admins' page that withdraws them."""

from typing import Annotated

import anyio
from fastapi import Query, Request
from fastapi.responses import Response

from tunewell.compiler.errors import Error
from tunewell.database.withdrawal import withdrawn_by_author
from tunewell.service.api.routing import Service, needs, new_router
from tunewell.service.dashboard.diff import side_by_side
from tunewell.service.dashboard.inspection import comparable, find_record, inspect
from tunewell.service.dashboard.listings import Listing, listing
from tunewell.service.dashboard.rendering import render
from tunewell.service.storage.tokens import Role

router = new_router("dashboard")


@router.get("/records", **needs(Role.ADMIN))
def records_page(request: Request, service: Service) -> Response:
    return render(request, "records", withdrawn=withdrawn_by_author(service.store))


@router.get("/records/{id}", **needs(Role.READ))
def record_page(request: Request, service: Service, id: str) -> Response:
    return render(request, "record", it=inspect(service.store, id))


@router.get("/records/{id}/code", **needs(Role.READ))
async def record_code(request: Request, service: Service, id: str) -> Response:
    """Building takes a second or more, so a record's page fetches this once it shows."""

    def build() -> Listing:
        record = find_record(service.store, id)
        source = find_record(service.store, record.derived_from or record.id)
        return listing(service.store, service.settings, record, source.workload)

    built = await anyio.to_thread.run_sync(build, limiter=service.parsers)
    return await anyio.to_thread.run_sync(lambda: render(request, "code", listing=built))


@router.get("/compare", **needs(Role.READ))
def compare_page(
    request: Request, service: Service, id: Annotated[list[str], Query(default_factory=list)]
) -> Response:
    if len(id) != 2:
        raise Error(f"a comparison takes two records, not {len(id)}; go back and choose two")
    left, right = (inspect(service.store, each.strip()) for each in id)
    decisions = left.decisions | right.decisions
    return render(
        request,
        "compare",
        left=left,
        right=right,
        comparable=comparable(left.record, right.record),
        decisions=decisions,
        differing=[d for d in decisions if left.decisions.get(d) != right.decisions.get(d)],
        lines=side_by_side(left.trace, right.trace),
    )
