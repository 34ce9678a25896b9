"""Misses: what compiles found no record for."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated

from fastapi import Query

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.records.workload import dims_of
from tunewell.compiler.target.codec import target_from_json, target_to_json
from tunewell.database.browse import Page
from tunewell.database.decoding import sized_workload_from_json
from tunewell.service.api import schemas
from tunewell.service.api.bodies import check_batch_size
from tunewell.service.api.routing import JSON_BODY, Cursor, Limit, Service, Who, needs, new_router
from tunewell.service.jobs import misses
from tunewell.service.storage.tokens import Role

router = new_router("misses")


@router.post("/v1/misses", **needs(Role.WRITE, *JSON_BODY))
def report_misses(service: Service, caller: Who, body: schemas.MissReport) -> schemas.Queued:
    """Ask idle workers to tune these workloads. Repeating it changes nothing."""
    check_batch_size(service.settings, body.misses)
    target, store = target_from_json(vars(body.target)), service.store
    ids = [
        miss.workload.hash and misses.miss_id(miss.workload.hash, miss.sizes, target)
        for miss in body.misses
    ]
    # Most reports repeat earlier ones, and proving a workload's bounds is slow.
    known = misses.known_misses(store, list(filter(None, ids)))
    shares, workloads = defaultdict[str, float](float), {}
    for number, (id, miss) in enumerate(zip(ids, body.misses, strict=True)):
        if id is None or id not in known:
            with naming(f"misses.{number}"):
                workload = sized_workload_from_json(vars(miss.workload), dims_of(miss.sizes))
                if any(buffer.packing for buffer in workload.function.inputs):
                    raise Error("its weights are packed; report the workload before the rewrite")
            workloads[id := misses.miss_id(workload.hash, miss.sizes, target)] = workload
        shares[id] = min(shares[id] + miss.share, 1)
    limit = service.settings.max_misses
    return schemas.Queued(
        queued=misses.add_misses(store, target, caller.name, shares, workloads, limit)
    )


@router.get("/v1/misses", response_model=schemas.Page[schemas.Miss], **needs(Role.RECORDS))
def list_misses(
    service: Service,
    limit: Limit = 100,
    cursor: Cursor = None,
    aside: Annotated[bool, Query(description="List those that kept failing instead")] = False,
) -> object:
    """Those that wait or are being tuned, the most wanted first."""
    page = misses.list_misses(service.store, limit, cursor, aside=aside)
    return Page([asdict(m) | {"target": target_to_json(m.target)} for m in page.items], page.next)
