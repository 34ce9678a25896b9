"""From decisions to machine code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from tunewell.compiler.records import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target import Target
from tunewell.compiler.tir.serialize import to_json
from tunewell.tuner.process import Child, Failure, Pool
from tunewell.tuner.space import Decision, Path, Wishes
from tunewell.tuner.wire import Binary, decode_binary, encode_target

BUILD_MODULE = "tunewell.tuner.build_child"
_BUILD_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class Candidate:
    """Wishes for the schedule rules, or a stored trace to replay."""

    workload: Workload
    recipe: Wishes | Trace


@dataclass(frozen=True, slots=True)
class Refused:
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


Build: TypeAlias = Refused | Broken | Built


class Builder(Protocol):
    def build(self, candidates: Sequence[Candidate], deadline: float) -> list[Build]:
        """What came of each, in order. Raises `OutOfTime` at the deadline."""


class ProcessBuilder:
    """Schedules and compiles in a pool of children that run `BUILD_MODULE`."""

    def __init__(self, pool: Pool, target: Target) -> None:
        self._pool = pool
        self._target = encode_target(target)

    def build(self, candidates: Sequence[Candidate], deadline: float) -> list[Build]:
        jobs = [self._pool.submit(partial(self._build, each, deadline)) for each in candidates]
        return [job.result() for job in jobs]

    def _build(self, candidate: Candidate, deadline: float, child: Child) -> Build:
        if code := candidate.workload.outside:
            return Built(Trace(), Binary(code, {}))
        recipe = candidate.recipe
        request = {
            "workload": to_json(candidate.workload.function),
            "target": self._target,
            **({"trace": recipe.to_json()} if isinstance(recipe, Trace) else {"wishes": recipe}),
        }
        # Two steps, so that the trace is known even if LLVM takes the child down.
        try:
            reply = child.call("schedule", request, _BUILD_SECONDS, deadline)
        except Failure as failure:
            return Refused(None, f"the schedule rules failed: {failure}")
        if "refused" in reply:
            path = (Decision(name, tuple(among), taken) for name, among, taken in reply["path"])
            return Refused(tuple(path), reply["refused"])
        trace = Trace.from_json(reply["trace"])
        try:
            reply = child.call("compile", {}, _BUILD_SECONDS, deadline)
        except Failure as failure:
            return Broken(trace, str(failure))
        return Built(trace, decode_binary(**reply))
