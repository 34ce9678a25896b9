"""From decisions to machine code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

from tunewell.compiler.building.kernels import BUILD_SECONDS
from tunewell.compiler.building.wire import encode_workload
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.process import Child, ChildFailure, Pool
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.target import Target
from tunewell.tuner.space import Decision, Overrides, Path
from tunewell.tuner.wire import Binary, decode_binary

T = TypeVar("T")

BUILD_MODULE = "tunewell.tuner.build_child"


@dataclass(frozen=True, slots=True)
class Proposal:
    """Overrides for the schedule rules, or a stored trace to replay."""

    workload: Workload
    recipe: Overrides | Trace


@dataclass(frozen=True, slots=True)
class Rejected:
    """No schedule came of it. The path is unknown if the rules crashed or hung."""

    path: Path | None
    reason: str


@dataclass(frozen=True, slots=True)
class Broken:
    """A schedule that did not compile."""

    trace: Trace
    error: str


@dataclass(frozen=True, slots=True)
class Built:
    trace: Trace
    binary: Binary


Build: TypeAlias = Rejected | Broken | Built


class CandidateBuilder(Protocol):
    """Gives what came of each candidate, in order, or raises `OutOfTime` at the deadline."""

    def schedule(self, candidates: Sequence[Proposal], deadline: float) -> list[Rejected | Trace]:
        """Only schedules them, at about a tenth of the cost."""

    def build(self, candidates: Sequence[Proposal], deadline: float) -> list[Build]: ...


class ProcessBuilder:
    """Schedules and compiles in a pool of children that run `BUILD_MODULE`."""

    def __init__(self, pool: Pool, target: Target) -> None:
        self._pool = pool
        self._target = target_to_json(target)

    def schedule(self, candidates: Sequence[Proposal], deadline: float) -> list[Rejected | Trace]:
        return self._map(self._apply_rules, candidates, deadline)

    def build(self, candidates: Sequence[Proposal], deadline: float) -> list[Build]:
        return self._map(self._build, candidates, deadline)

    def _map(
        self,
        work: Callable[[Proposal, float, Child], T],
        candidates: Sequence[Proposal],
        deadline: float,
    ) -> list[T]:
        jobs = [self._pool.submit(partial(work, each, deadline)) for each in candidates]
        return [job.result() for job in jobs]

    def _apply_rules(self, candidate: Proposal, deadline: float, child: Child) -> Rejected | Trace:
        if candidate.workload.external_code:
            return Trace()
        recipe = candidate.recipe
        request = {
            "workload": encode_workload(candidate.workload),
            "target": self._target,
            **({"trace": recipe.to_text()} if isinstance(recipe, Trace) else {"overrides": recipe}),
        }
        try:
            reply = child.call("schedule", request, BUILD_SECONDS, deadline)
        except ChildFailure as failure:
            return Rejected(None, f"the schedule rules failed: {failure}")
        if "refused" in reply:
            path = (Decision(name, tuple(among), taken) for name, among, taken in reply["path"])
            return Rejected(tuple(path), reply["refused"])
        return Trace.from_text(reply["trace"])

    def _build(self, candidate: Proposal, deadline: float, child: Child) -> Build:
        # Two steps, so that the trace is known even if LLVM takes the child down.
        scheduled = self._apply_rules(candidate, deadline, child)
        if isinstance(scheduled, Rejected):
            return scheduled
        if code := candidate.workload.external_code:
            return Built(scheduled, Binary(code, {}))
        try:
            reply = child.call("compile", {}, BUILD_SECONDS, deadline)
        except ChildFailure as failure:
            return Broken(scheduled, str(failure))
        return Built(scheduled, decode_binary(**reply))
