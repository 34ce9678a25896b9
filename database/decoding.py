"""Workloads and records, from JSON data that anyone may have written.

Hashes and ids are computed again. One that is given must agree, and one that is left out is no
fault. Unknown fields are ignored.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StrictBool, TypeAdapter

from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.errors import Error
from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.records.record import MAX_BESIDE, Evidence, Record, Status
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.validation import validated
from tunewell.compiler.target.codec import target_from_json
from tunewell.compiler.tir.deserialize import MAX_BUFFERS, from_json
from tunewell.database.codec import json_text
from tunewell.database.store import fitting_sizes

MAX_RUNS = 10_000
MAX_DIMS_TEXT = 1000  # PostgreSQL indexes at most 2,704 bytes of a row.

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
# Matching also refuses half of a surrogate pair.
Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=2000)]
_Count = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
# Sums of these stay finite, and SQLite keeps no negative zero.
_Number = Annotated[float, Field(strict=True, ge=0, le=1e11), AfterValidator(abs)]
_Dtype = Annotated[str, Field(pattern=f"^({'|'.join(ITEMSIZE)})$")]
_Shape = Annotated[tuple[_Count, ...], Field(max_length=MAX_RANK)]
_ArgTypes = Annotated[tuple[tuple[_Dtype, _Shape], ...], Field(max_length=2 * MAX_BUFFERS)]


class _Evidence(BaseModel):
    subject: Text
    beside: tuple[Text, ...] = Field((), max_length=MAX_BESIDE)
    speedup: _Number | None = None
    slowdown: _Number = Field(1.0, ge=1)


class _Record(BaseModel):
    id: Digest | None = None
    workload: Digest
    target: Any
    trace: Any
    run_secs: tuple[_Number, ...] = Field(max_length=MAX_RUNS)
    status: Status
    error: Text | None = None
    final: StrictBool | None = None
    arg_types: _ArgTypes
    dims: Any = None
    compiler_version: Text
    timing_version: _Count = Field(lt=2**31)
    author: Text
    created: _Number
    derived_from: Digest | None = None
    evidence: _Evidence | None = None


class _Workload(BaseModel):
    hash: Digest | None = None
    function: Any


_RECORD, _WORKLOAD = TypeAdapter(_Record), TypeAdapter(_Workload)
_DIMS: TypeAdapter[dict[str, int] | None] = TypeAdapter(dict[Text, _Count] | None)
_ARG_TYPES: TypeAdapter[tuple[ArgType, ...]] = TypeAdapter(_ArgTypes)


def workload_from_json(data: object, sizes: Sequence[int] = ()) -> Workload:
    """The function's bounds are proved again. `sizes` travel beside it, and it must run at them."""
    given = validated(_WORKLOAD, data, "the workload")
    workload = Workload(from_json(given.function, sizes))
    _check_digest("the workload's hash", given.hash, workload.hash)
    return workload


def sized_workload_from_json(data: object, dims: SymbolSizes) -> Workload:
    """As `at_dims` of `workload_from_json`, with the function read only once."""
    workload = workload_from_json(data, fitting_sizes(dims, len(dims)))
    fitting_sizes(dims, len(workload.sizes))
    return workload


def record_from_json(data: object) -> Record:
    """Only the trace's form is checked. Replaying it checks the rest."""
    given = validated(_RECORD, data, "the record")
    fields: dict[str, Any] = vars(given) | {
        "target": target_from_json(given.target),
        "trace": Trace.from_json(given.trace),
        "dims": dims_from_json(given.dims),
        "final": bool(given.final),
        "evidence": given.evidence and Evidence(**vars(given.evidence)),
    }
    del fields["id"]
    record = Record(**fields)
    _check_digest("the record's id", given.id, record.id)
    return record


def arg_types_from_json(data: object) -> tuple[ArgType, ...]:
    return validated(_ARG_TYPES, data, "the list of arg_types")


def dims_from_json(data: object) -> SymbolSizes:
    """From an object of sizes by name, or from null."""
    dims = tuple(sorted((validated(_DIMS, data, "the dims object") or {}).items()))
    if dims and len(json_text(dims)) > MAX_DIMS_TEXT:
        raise Error(f"the dims must fit {MAX_DIMS_TEXT} characters of JSON")
    return dims


def _check_digest(what: str, given: str | None, computed: str) -> None:
    if given not in (None, computed):
        raise Error(
            f"{what} is not valid: the other fields give {computed}; mend it, or leave it out"
        )
