"""The list of workloads, and each one's trials."""

from collections import Counter
from typing import Annotated, cast, get_args

from fastapi import Query, Request
from fastapi.responses import Response

from tunewell.compiler.errors import Error
from tunewell.compiler.tir.printer import format_function
from tunewell.database import browse, summaries
from tunewell.database.summaries import SortKey, WorkloadFilter
from tunewell.service.api.routing import Service, needs, new_router
from tunewell.service.dashboard import history
from tunewell.service.dashboard.formats import dims_text
from tunewell.service.dashboard.rendering import render
from tunewell.service.errors import NotFound
from tunewell.service.storage.tokens import Role

router = new_router("dashboard")

_WORKLOADS, _TRIALS = 50, 15
_SHORT_ID = 12

_Number = Annotated[int, Query(ge=1, le=10**7)]
_Sort = Annotated[str, Query(pattern=f"^-?({'|'.join(get_args(SortKey))})$")]


@router.get("/workloads", **needs(Role.READ))
def workloads_page(
    request: Request,
    service: Service,
    q: str = "",
    target: str = "",
    untried: bool = False,
    sort: _Sort = "-flops",
    page: _Number = 1,
) -> Response:
    targets = {each.id: each for each in service.store.targets()}
    if target and target not in targets:
        raise NotFound(f"no target has the id {target[:200]!r}; choose one in the list")
    # Times rank only on one target.
    chosen = targets.get(target) or (next(iter(targets.values())) if len(targets) == 1 else None)
    sort = "-flops" if sort.endswith("time") and not chosen else sort
    wanted = WorkloadFilter(
        q.strip(), chosen, untried, cast(SortKey, sort.lstrip("-")), sort[0] == "-"
    )
    offset = (page - 1) * _WORKLOADS
    entries, count = summaries.search(service.store, wanted, _WORKLOADS, offset, all_gains=False)
    shown = {"entries": entries, "count": count, "page": page, "size": _WORKLOADS}
    return render(request, "workloads", wanted=wanted, sort=sort, targets=targets, **shown)


@router.get("/workloads/{hash}", **needs(Role.READ))
def workload_page(
    request: Request,
    service: Service,
    hash: str,
    target: str = "",
    dims: str = "",
    status: str = "",
    page: _Number = 1,
) -> Response:
    store = service.store
    hash = summaries.workload_hash(store, hash.lower()) or hash
    if not (entry := summaries.entry(store, hash)):
        raise NotFound(f"no workload has the hash {hash[:64]!r}; search the list of workloads")
    # A link names the summary that it wants. One that has no records falls back to the busiest.
    shown = max(
        entry.summaries,
        key=lambda each: (each.target.id == target, dims_text(each.dims) == dims),
        default=None,
    )
    trials = summaries.trials(store, hash, shown.target, shown.dims) if shown else []
    listed = [(n, trial) for n, trial in enumerate(trials, 1) if status in ("", trial.status)]
    best = shown and shown.best
    listed.sort(key=lambda pair: (pair[1].id != best, pair[1].seconds is None, pair[1].seconds))
    unranked = None if shown else browse.records(store, hash, _TRIALS)
    others = unranked.items if unranked else []
    # Reports name a kernel by its workload before the layout rewrite.
    sources = store.records(record.derived_from for record in others if record.derived_from)
    uses = history.uses(store, next((source.workload for source in sources.values()), hash))
    try:
        tir = format_function(store.workloads([hash])[hash].function)
    except Error as error:
        tir = f"# This release cannot read it: {error}"
    return render(
        request,
        "workload",
        entry=entry,
        shown=shown,
        chart={
            "seconds": [trial.seconds for trial in trials],
            "ids": [trial.id[:_SHORT_ID] for trial in trials],
        },
        statuses=Counter(trial.status for trial in trials),
        chosen_status=status,
        trials=listed[(page - 1) * _TRIALS :][:_TRIALS],
        paging={"count": len(listed), "page": page, "size": _TRIALS},
        others=others,
        uses=uses,
        names=history.model_names(store, (use.model for use in uses)),
        tir=tir,
    )
