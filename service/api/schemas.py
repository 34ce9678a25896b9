"""The JSON of requests and replies. Times of day are Unix times."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from tunewell.compiler.limits import MAX_RANK
from tunewell.compiler.records.record import Status
from tunewell.compiler.target.target import MAX_THREADS
from tunewell.compiler.tir.deserialize import MAX_BUFFERS
from tunewell.compiler.tir.index import MAX_DIMENSION
from tunewell.database import decoding
from tunewell.service.api import examples
from tunewell.service.jobs.fleet import MAX_PARTS
from tunewell.service.jobs.misses import MissState
from tunewell.service.jobs.types import State
from tunewell.service.storage.tokens import Role

T = TypeVar("T")

DIGEST_PATTERN = "^[0-9a-f]{64}$"
TEXT_PATTERN = r"^[^\x00]*$"  # Matching also refuses half of a surrogate pair.

Digest = Annotated[decoding.Digest, Field(examples=[examples.DIGEST])]
Text = decoding.Text
Count = Annotated[int, Field(strict=True, ge=0, le=2**53)]
Size = Annotated[int, Field(strict=True, ge=1, le=MAX_DIMENSION)]
Sizes = Annotated[list[Size], Field(max_length=MAX_RANK)]
TunedSizes = Annotated[
    list[Annotated[int, Field(strict=True, ge=0, le=MAX_DIMENSION)]], Field(max_length=1000)
]
Threads = Annotated[int, Field(strict=True, ge=1, le=MAX_THREADS)]
Seconds = Annotated[float, Field(strict=True, ge=0)]
_PARTS = Field(min_length=1, max_length=MAX_PARTS)


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


class _Request(BaseModel):
    """A field that is not known is a mistake, such as "second" for "seconds"."""

    model_config = ConfigDict(extra="forbid")


class Failure(BaseModel):
    model_config = _example(detail="no job has the id '0f3a'; see GET /v1/jobs")

    detail: str = Field(description="The cause, and the remedy")


class Items(BaseModel, Generic[T]):
    items: list[T]


class Page(Items[T], Generic[T]):
    next: str | None = Field(description="The `cursor` of the next page, or null after the last")


class Target(BaseModel):
    """An instruction set, the CPU model that is measured on, and a thread count."""

    model_config = _example(**examples.TARGET)

    id: Text | None = Field(None, description="Always in a reply. One that is sent must agree")
    arch: Text
    cpu: Text
    features: list[Text]
    cpu_model: Text
    threads: Threads


class Workload(BaseModel):
    """A kernel before scheduling. The service proves its bounds, and computes its hash."""

    model_config = _example(**examples.WORKLOAD)

    hash: Digest | None = Field(None, description="One that is sent must agree")
    function: dict[str, Any] = Field(description="Its TIR, with no weights")


class WorkloadSummary(BaseModel):
    hash: Digest
    anchor: Digest = Field(description="Its hash without the elementwise epilogue")
    name: str = Field(examples=["fused_matmul_add"])
    flops: float = Field(description="Of a dynamic workload, at its smallest sizes")


class StoredWorkload(WorkloadSummary):
    function: dict[str, Any]


class Trace(BaseModel):
    version: Count
    instructions: list[list[Any]] = Field(description="Each a name, arguments and a result count")


class Evidence(BaseModel):
    """What a tuner attaches to its own measurements. It is dropped if they have been changed."""

    subject: Text
    beside: list[Text] = []
    speedup: Seconds | None = None
    slowdown: Annotated[float, Field(strict=True, ge=1)] = 1.0


class Record(BaseModel):
    """One trace of one workload, tried on one target."""

    model_config = _example(**examples.RECORD)

    id: Digest | None = Field(None, description="Always in a reply. One that is sent must agree")
    workload: Digest
    target: Target
    trace: Trace
    run_secs: list[Seconds]
    status: Status
    error: str | None = None
    final: bool = Field(False, strict=True, description="Whether it won a final comparison")
    arg_types: list[tuple[str, list[Count]]]
    dims: dict[str, Count] = {}
    compiler_version: str
    timing_version: Count
    author: str = Field("", description="Replaced by the token's name")
    created: Seconds
    derived_from: Digest | None = Field(None, description="For a dummy entry, its source's id")
    evidence: Evidence | None = None


class Batch(_Request):
    """Each record's workload is in the batch, or is stored."""

    model_config = _example(workloads=[examples.WORKLOAD], records=[examples.RECORD])

    workloads: list[Workload] = []
    records: list[Record] = []


class Committed(BaseModel):
    ids: list[Digest] = Field(description="Of the records as they are stored, in the order sent")
    added: int = Field(description="How many were new")


class RecordFilter(_Request):
    """A record must fit all that are given, and at least one must be."""

    model_config = _example(author="ada", since="2026-03-02T14:00:00Z", dry_run=True)

    ids: list[Text] = Field([], description="Each may be cut to its first 8 digits")
    author: Text | None = None
    since: Text | Annotated[float, Field(strict=True)] | None = Field(
        None, description="A Unix time, or a date as text, which is in UTC unless it says"
    )
    dry_run: bool = Field(False, strict=True, description="Only count them")


class Moved(BaseModel):
    records: int
    dry_run: bool


class ReportedMiss(_Request):
    workload: Workload
    sizes: TunedSizes = Field([], description="Of its symbols, d0, d1 and so on")
    share: float = Field(strict=True, ge=0, le=1, description="Its estimated part of a run's time")


class MissReport(_Request):
    model_config = _example(
        target=examples.TARGET, misses=[{"workload": examples.WORKLOAD, "share": 0.25}]
    )

    target: Target
    misses: list[ReportedMiss]


class Queued(BaseModel):
    queued: int = Field(description="How many of them are now in the queue, or set aside")


class Miss(BaseModel):
    id: Digest
    state: MissState
    workload: Digest
    name: str
    sizes: list[int]
    target: Target
    wanted: float = Field(description="The sum of the shares in `wanted_by`")
    wanted_by: dict[str, float] = Field(description="Each token's name, and its largest share")
    reported: float = Field(description="When it was last reported, or last failed")
    failures: int
    error: str | None = Field(description="Why it last failed")


class WorkloadKey(_Request):
    """With its anchor, a workload that is not stored still finds the records of similar ones."""

    hash: Digest
    anchor: Digest


class NameQuestion(_Request):
    model_config = _example(names=["fused_matmul_add"], target=examples.TARGET)

    names: list[Text]
    target: Target


class WorkloadTypes(BaseModel):
    workload: Digest
    arg_types: list[tuple[str, list[Count]]]


class SizesQuestion(_Request):
    model_config = _example(workloads=[examples.DIGEST], target=examples.TARGET["id"])

    workloads: list[Digest | WorkloadKey]
    target: Text | Target = Field(description="A target, or its id")


class Question(SizesQuestion):
    dims: dict[Text, Count] = Field(
        {}, description="Sizes of the workloads' symbols, d0, d1 and so on. Empty for fixed shapes"
    )


class BestQuestion(Question):
    limit: Annotated[int, Field(strict=True, ge=1, le=10**6)] | None = Field(
        1, description="Records for each workload. Null is all"
    )


class Kin(_Request):
    hash: Digest
    family: Digest = Field(description="Its hash without sizes, arithmetic and elementwise blocks")
    extents: list[Count] = Field(max_length=MAX_BUFFERS * 2 * MAX_RANK)


class KinQuestion(_Request):
    model_config = _example(
        workloads=[{"hash": examples.DIGEST, "family": examples.DIGEST, "extents": [8, 64, 32]}],
        target=examples.TARGET,
    )

    workloads: list[Kin]
    target: Target
    dims: dict[Text, Count] = {}


class Precedent(BaseModel):
    workload: Workload
    records: list[Record] = Field(description="Of one target: the best, then from fast to slow")


class WorkloadRecords(BaseModel):
    workload: Digest
    records: list[Record]


class WorkloadTargets(BaseModel):
    workload: Digest
    targets: list[Target]


class WorkloadSizes(BaseModel):
    workload: Digest
    dims: list[dict[str, Count]] = Field(examples=[[{"d0": 16}, {"d0": 128}]])


class Rewrite(_Request):
    source: Digest = Field(description="The id of the record whose trace packs the weights")
    workload: Workload = Field(description="The workload that takes them packed")


class Rewrites(_Request):
    entries: list[Rewrite]


class DummyKey(_Request):
    source: Digest
    workload: Digest


class DummyKeys(_Request):
    keys: list[DummyKey]


class Counts(BaseModel):
    workloads: int
    records: int
    failed: int
    stranded: int = Field(description="Records that no longer apply in this release")


class TargetCounts(Counts):
    target: Target


class Stats(Counts):
    """Of measurements, and the workloads that have some. Dummy entries count apart."""

    revision: str
    dummies: int
    targets: list[TargetCounts]


class Blob(BaseModel):
    sha256: Digest
    size: int


class Manifest(_Request):
    """A model whose files were uploaded as blobs. A location is a key, never a path."""

    model_config = _example(model=examples.DIGEST, external_data={"weights.bin": examples.DIGEST})

    model: Digest
    external_data: dict[Text, Digest] = {}


class Tensor(BaseModel):
    model_config = _example(name="input_ids", dtype="int64", shape=["batch_size", 128])

    name: str
    dtype: str | None
    shape: list[int | str | None] | None


class Model(BaseModel):
    id: Digest
    name: str = Field(examples=["resnet50.onnx"])
    author: str
    created: float
    size: int = Field(description="The bytes of all its files")
    file: Digest = Field(description="The ONNX file, in which each location is a blob's digest")
    blobs: list[Digest]
    inputs: list[Tensor]
    outputs: list[Tensor]


class JobOptions(BaseModel):
    kind: Literal["tune", "compile"] = Field(description="A tune job ends by compiling")
    model: Digest
    dims: dict[Text, Size | TunedSizes] | None = Field(
        None, max_length=1000, description="A size fixes a dimension; a list keeps it dynamic"
    )
    shapes: dict[Text, Sizes] | None = Field(None, max_length=1000)
    threads: Threads | Annotated[list[Threads], _PARTS] | None = Field(
        None, description="With a list, the job makes a program for each"
    )
    target: Text | None = Field(None, description="Required when the workers' CPUs differ")
    targets: Annotated[list[Text], _PARTS] | Literal["all"] | None = Field(
        None, description='Makes a program for each. "all" is each machine with a live worker'
    )
    seconds: float = Field(60, strict=True, gt=0)
    seed: Count = 0
    missing: Literal["default", "warn", "error"] = "default"
    precision: Literal["fp32", "bf16", "strict"] = "fp32"
    generate: bool = Field(
        False, strict=True, description="Compiles a language model for generating text"
    )
    inputs: list[Digest] | None = Field(
        None,
        max_length=1024,
        description="Samples: .npz files that were PUT to /v1/blobs. They join the model's files",
    )
    max_error: float | None = Field(
        None, strict=True, gt=0, lt=1e9, description="The error budget on those samples"
    )


class JobRequest(JobOptions, _Request):
    model_config = _example(kind="tune", model=examples.DIGEST, dims={"batch_size": 1}, seconds=120)

    trials: Annotated[int, Field(strict=True, ge=1, le=2**53)] | None = None


class Measured(BaseModel):
    """The median seconds of the whole program, at one size."""

    dims: dict[str, int]
    seconds: float
    default_seconds: float = Field(description="With the default schedules")
    onnxruntime_seconds: float | None
    onnxruntime_error: float | None = Field(description="The outputs' distance, by their norms")
    target: str


class Job(JobOptions):
    id: str = Field(examples=["5f0c2a9be1d34c77"])
    state: State
    target: str | None = Field(description="The id of the one chosen, and until then as asked")
    waiting: str | None = Field(description="Why no live worker can serve it")
    author: str
    created: float
    started: float | None
    finished: float | None
    elapsed: float = Field(description="Seconds tuned so far")
    max_trials: int | None = Field(description="The request's `trials`")
    trials: int = Field(description="Candidates tried so far")
    failed: int = Field(description="How many of them failed")
    error: str | None
    report: dict[str, Any] | None = Field(description="The program's. Null in a list")
    artifact: Digest | None = Field(description="The SHA-256 of its program, or of their archive")
    measured: list[Measured] = Field(description="For each tuned size, once a tune has ended")
    parts: list[str] = Field(description="If it is for several targets, the job for each")
    parent: str | None = Field(description="The job that it is a part of")


class Worker(BaseModel):
    id: str
    name: str
    target: Target = Field(description="With as many threads as it has cores")
    started: float
    heartbeat: float


class Caller(BaseModel):
    model_config = _example(name="ada", role="write")

    name: str
    role: Role


class Health(BaseModel):
    status: Literal["ok"]
    version: str = Field(examples=["0.1.0"])
