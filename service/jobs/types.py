"""Jobs, their events and the workers, as plain data. Times are Unix times."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from tunewell.compiler.target.target import Target


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


@dataclass(frozen=True, slots=True)
class JobRequest:
    """The arguments of `tune` and `compile`, for the stored model with this id."""

    kind: Literal["tune", "compile"]
    model: str
    dims: dict[str, int | list[int]] = field(default_factory=dict)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    threads: int | None = None
    target: str | None = None
    seconds: float = 60
    trials: int | None = None
    seed: int = 0
    missing: str = "default"
    precision: str = "fp32"
    generate: bool = False
    inputs: list[str] = field(default_factory=list)  # The blobs of its samples
    max_error: float | None = None
    targets: list[str] | Literal["all"] | None = None
    thread_counts: list[int] = field(default_factory=list)

    @property
    def is_fleet(self) -> bool:
        """Whether it asks for several programs, each of which is a job of its own."""
        return bool(self.targets or self.thread_counts)


@dataclass(frozen=True, slots=True)
class Job:
    """`target` is the one chosen, once the workers allow a choice.

    `waiting` says why no live worker can serve the job. It has tuned for `elapsed` seconds, and
    `failed` of its `trials` failed. `artifact` is the program's SHA-256.
    """

    id: str
    request: JobRequest
    author: str
    state: State
    target: Target | None
    waiting: str | None
    waiting_since: float | None
    created: float
    started: float | None
    finished: float | None
    elapsed: float
    trials: int
    failed: int
    error: str | None
    report: dict[str, Any] | None
    artifact: str | None
    parent: str | None
    measured: list[dict[str, Any]]

    @property
    def target_name(self) -> str | None:
        return self.target.id if self.target else self.request.target


@dataclass(frozen=True, slots=True)
class Event:
    """A job's events are numbered from 1, with no gaps, in the order of their commits."""

    id: int
    kind: str
    created: float
    data: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Worker:
    """A live worker. Its target has as many threads as it has cores."""

    id: str
    name: str
    target: Target
    started: float
    heartbeat: float
