"""Workloads, records and targets: all that the HTTP store needs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC
from typing import Any, TypeVar

from fastapi.responses import Response

from tunewell.compiler.errors import Error, naming
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import SymbolSizes
from tunewell.compiler.target.codec import target_from_json, target_to_json
from tunewell.compiler.target.host import resolve_target
from tunewell.compiler.target.target import Target
from tunewell.database import browse, codec, decoding, withdraw
from tunewell.database.similar import FamilyKey
from tunewell.database.store import WorkloadKey
from tunewell.database.withdrawal import read_date
from tunewell.service.api import schemas
from tunewell.service.api.bodies import check_batch_size
from tunewell.service.api.routing import (
    JSON_BODY,
    Cursor,
    Limit,
    Service,
    ServiceState,
    Who,
    needs,
    new_router,
    page_of,
)
from tunewell.service.errors import NotFound
from tunewell.service.storage import intake
from tunewell.service.storage.tokens import Role

router = new_router("records")

T = TypeVar("T")


def _listing(path: str, item: Any, role: Role = Role.RECORDS) -> Callable[..., Any]:
    """A route that takes a JSON body, and answers with a list of `item`."""
    return router.post(path, response_model=schemas.Items[item], **needs(role, *JSON_BODY))


@router.get(
    "/v1/workloads", response_model=schemas.Page[schemas.WorkloadSummary], **needs(Role.RECORDS)
)
def list_workloads(service: Service, limit: Limit = 100, cursor: Cursor = None) -> object:
    """By hash. Rewritten workloads are listed too."""
    return browse.workloads(service.store, limit, cursor)


@_listing("/v1/workloads/query", schemas.WorkloadRecords)
def best_records(service: Service, body: schemas.BestQuestion) -> Response:
    """The records that a compile for the target would try, the best first.

    After a workload's own come those of workloads with its anchor, and of other thread counts.
    A workload with none is left out.
    """
    keys, target, dims = _question(service, body)
    return _by_workload(service.store.best(keys, target, body.limit, dims) if target else {})


@_listing("/v1/workloads/history", schemas.WorkloadRecords)
def record_history(service: Service, body: schemas.Question) -> Response:
    """Everything tried for exactly these workloads and this target, the oldest first."""
    keys, target, dims = _question(service, body)
    return _by_workload(service.store.history(keys, target, dims) if target else {})


@_listing("/v1/workloads/other-targets", schemas.WorkloadTargets)
def other_targets(service: Service, body: schemas.Question) -> object:
    """The targets of other machines on which these workloads have ok records."""
    keys, target, dims = _question(service, body)
    if target is None:
        raise Error("no stored target has this id; send the whole target instead")
    found = service.store.other_targets(keys, target, dims).items()
    items = [{"workload": w, "targets": list(map(target_to_json, ts))} for w, ts in found]
    return {"items": items}


@_listing("/v1/workloads/sizes", schemas.WorkloadSizes)
def measured_sizes(service: Service, body: schemas.SizesQuestion) -> object:
    """The sizes at which these workloads have ok records on the target's machine, ascending."""
    keys, target = _keys_and_target(service, body)
    found = service.store.sizes(keys, target) if target else {}
    return {"items": [{"workload": w, "dims": list(map(dict, each))} for w, each in found.items()]}


@_listing("/v1/workloads/measured", schemas.WorkloadTypes)
def measured_types(service: Service, body: schemas.NameQuestion) -> object:
    """The workloads with these names that have ok records on the target's machine, at any size."""
    check_batch_size(service.settings, body.names)
    found = service.store.measured_types(body.names, target_from_json(vars(body.target)))
    return {"items": [{"workload": hash, "arg_types": types} for hash, types in found.items()]}


@_listing("/v1/workloads/similar", schemas.Precedent)
def similar_workloads(service: Service, body: schemas.KinQuestion) -> Response:
    """A sample of the records of the workloads that are most like these, to guide a search."""
    check_batch_size(service.settings, body.workloads)
    keys = [FamilyKey(w.hash, w.family, tuple(w.extents)) for w in body.workloads]
    target, dims = target_from_json(vars(body.target)), decoding.dims_from_json(body.dims)
    items = (
        f'{{"workload":{{"hash":"{records[0].workload}","function":{function}}},'
        f'"records":{_text(records)}}}'
        for function, records in service.store.similar_as_stored(keys, target, dims)
    )
    return _text_reply(f'{{"items":[{",".join(items)}]}}')


@router.get(
    "/v1/workloads/{hash}", response_model=schemas.StoredWorkload, **needs(Role.RECORDS, 404)
)
def get_workload(service: Service, hash: str) -> object:
    """With its function."""
    if (found := browse.workload(service.store, hash)) is None:
        raise _unknown(hash)
    return asdict(found[0]) | {"function": found[1]}


@router.get(
    "/v1/workloads/{hash}/records",
    response_model=schemas.Page[schemas.Record],
    **needs(Role.RECORDS, 404),
)
def list_records(
    service: Service, hash: str, limit: Limit = 100, cursor: Cursor = None
) -> Response:
    """Of all targets: the fastest first, and then those that failed."""
    if (page := browse.records(service.store, hash, limit, cursor)) is None:
        raise _unknown(hash)
    return _text_reply(f'{{"items":{_text(page.items)},"next":{codec.json_text(page.next)}}}')


@router.post("/v1/records", **needs(Role.WRITE, *JSON_BODY))
def commit_records(service: Service, caller: Who, body: schemas.Batch) -> schemas.Committed:
    """Store all or none. Repeating it changes nothing. An ok record's trace must replay."""
    check_batch_size(service.settings, body.workloads, body.records)
    workloads = _decoded("workloads", map(vars, body.workloads), decoding.workload_from_json)
    records = _decoded("records", map(_record_json, body.records), decoding.record_from_json)
    ids, added = intake.commit(service.store, workloads, records, caller.name)
    service.metrics.records.inc(added)
    return schemas.Committed(ids=ids, added=added)


@router.post("/v1/records/withdraw", **needs(Role.ADMIN, *JSON_BODY))
def withdraw_records(service: Service, body: schemas.RecordFilter) -> schemas.Moved:
    """Take the records that fit every filter out of use. They stay stored."""
    return _moved(service, body, undo=False)


@router.post("/v1/records/restore", **needs(Role.ADMIN, *JSON_BODY))
def restore_records(service: Service, body: schemas.RecordFilter) -> schemas.Moved:
    """Put back the withdrawn records that fit every filter."""
    return _moved(service, body, undo=True)


@_listing("/v1/dummies", schemas.DummyKey, Role.WRITE)
def derive_dummies(service: Service, body: schemas.Rewrites) -> object:
    """Copy each source record to a workload with packed weights. The reply lists those stored.

    An entry is left out unless its source is a stored ok measurement, and its workload, once
    unpacked, has the anchor of the source's.
    """
    check_batch_size(service.settings, body.entries)
    rewritten = (vars(entry.workload) for entry in body.entries)
    workloads = _decoded("entries", rewritten, decoding.workload_from_json)
    entries = [(e.source, workload) for e, workload in zip(body.entries, workloads, strict=True)]
    stored = intake.derive(service.store, entries)
    return {"items": [{"source": source, "workload": hash} for source, hash in stored]}


@_listing("/v1/dummies/query", schemas.Record)
def find_dummies(service: Service, body: schemas.DummyKeys) -> Response:
    """The dummy entries that exist for these keys."""
    check_batch_size(service.settings, body.keys)
    found = service.store.dummies([(key.source, key.workload) for key in body.keys])
    return _text_reply(f'{{"items":{_text(found.values())}}}')


@router.get("/v1/targets", response_model=schemas.Page[schemas.Target], **needs(Role.RECORDS))
def list_targets(service: Service, limit: Limit = 100, cursor: Cursor = None) -> object:
    """Those that have records, by id."""
    page = page_of(service.store.targets(), lambda target: target.id, limit, cursor)
    return browse.Page(list(map(target_to_json, page.items)), page.next)


@router.get("/v1/stats", response_model=schemas.Stats, **needs(Role.RECORDS))
def get_stats(service: Service) -> object:
    """What is stored, in all and for each target."""
    stats = service.store.stats()
    each = [asdict(t) | {"target": target_to_json(t.target)} for t in stats.targets]
    return asdict(stats) | {"targets": each}


def _moved(service: ServiceState, body: schemas.RecordFilter, *, undo: bool) -> schemas.Moved:
    check_batch_size(service.settings, body.ids)
    since = read_date(body.since, UTC) if isinstance(body.since, str) else body.since
    count = withdraw(
        service.store,
        ids=body.ids,
        author=body.author,
        since=since,
        undo=undo,
        dry_run=body.dry_run,
    )
    return schemas.Moved(records=count, dry_run=body.dry_run)


def _question(
    service: ServiceState, body: schemas.Question
) -> tuple[list[WorkloadKey], Target | None, SymbolSizes]:
    return *_keys_and_target(service, body), decoding.dims_from_json(body.dims)


def _keys_and_target(
    service: ServiceState, body: schemas.SizesQuestion
) -> tuple[list[WorkloadKey], Target | None]:
    """The target is None for the id of a machine that has no records."""
    check_batch_size(service.settings, body.workloads)
    keys = [WorkloadKey(w.hash, w.anchor) for w in body.workloads if not isinstance(w, str)]
    if hashes := [w for w in body.workloads if isinstance(w, str)]:
        keys += service.store.keys(hashes).values()
    if not isinstance(body.target, str):
        return keys, target_from_json(vars(body.target))
    # Any other name would take the server's own CPU or cores for the client's.
    if not (id := re.fullmatch(r"(.+\.[0-9a-f]{8})\.t[0-9]{1,9}", body.target)):
        raise Error(f"{body.target!r} is not a target's id; see GET /v1/targets")
    stored = [target for target in service.store.targets() if target.machine == id[1]]
    return keys, resolve_target(body.target, None, stored) if stored else None


def _record_json(record: schemas.Record) -> dict[str, Any]:
    return vars(record) | {
        "target": vars(record.target),
        "trace": vars(record.trace),
        "arg_types": list(map(list, record.arg_types)),
        "evidence": record.evidence and vars(record.evidence),
    }


def _decoded(field: str, items: Iterable[object], decode: Callable[[object], T]) -> list[T]:
    decoded = []
    for number, item in enumerate(items):
        with naming(f"{field}.{number}"):
            decoded.append(decode(item))
    return decoded


def _by_workload(found: Mapping[str, Sequence[Record]]) -> Response:
    items = (f'{{"workload":"{hash}","records":{_text(each)}}}' for hash, each in found.items())
    return _text_reply(f'{{"items":[{",".join(items)}]}}')


def _text(records: Iterable[Record]) -> str:
    """Traces are most of a reply, and go out as they are stored, without being decoded."""
    return f"[{','.join(map(codec.record_to_text, records))}]"


def _text_reply(text: str) -> Response:
    return Response(text, media_type="application/json")


def _unknown(hash: str) -> NotFound:
    return NotFound(f"no workload has the hash {hash[:64]!r}; see GET /v1/workloads")
