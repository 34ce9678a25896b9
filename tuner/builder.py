"""From decisions to machine code."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

from tunewell.compiler.building.cache import CodeCache
from tunewell.compiler.building.kernels import BUILD_SECONDS, build_apart, code_key
from tunewell.compiler.building.wire import decode_code, encode_code, encode_workload
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.process import Child, ChildFailure, Message, OutOfTime, Pool
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.layout import Layout
from tunewell.tuner.space import Decision, Overrides, Path, overrides_of, path_of
from tunewell.tuner.wire import Binary, decode_layouts

BUILD_MODULE = "tunewell.tuner.build_child"
_KEPT = 256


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

    def keep(self, builds: Iterable[tuple[Workload, Built]]) -> None:
        """Compiles are about to need these."""


class _Scheduled(NamedTuple):
    trace: Trace
    layouts: dict[int, Layout]


class ProcessBuilder:
    """Schedules and compiles in a pool of children that run `BUILD_MODULE`. It shares its machine
    code with compiles, through their cache."""

    def __init__(self, pool: Pool, target: Target) -> None:
        self._pool, self._target, self._cache = pool, target, CodeCache()
        # A candidate is built soon after it was scheduled, and a dynamic one at several sizes.
        self._schedules: dict[Hashable, _Scheduled] = {}
        self._code: dict[str, Future[bytes]] = {}

    def schedule(self, candidates: Sequence[Proposal], deadline: float) -> list[Rejected | Trace]:
        outcomes = self._scheduled(candidates, deadline)
        return [each if isinstance(each, Rejected) else each.trace for each in outcomes]

    def build(self, candidates: Sequence[Proposal], deadline: float) -> list[Build]:
        outcomes = list(zip(candidates, self._scheduled(candidates, deadline), strict=True))
        pending = [self._start(each.workload, own, deadline) for each, own in outcomes]
        builds = [finish() for finish in pending]
        self._schedules = dict(list(self._schedules.items())[-_KEPT:])
        self._code = dict(list(self._code.items())[-_KEPT:])
        return builds

    def keep(self, builds: Iterable[tuple[Workload, Built]]) -> None:
        self._cache.put(
            {
                code_key(w, built.trace, self._target): encode_code(code, w.function.symbols)
                for w, built in builds
                if not (code := built.binary.code).backend
            }
        )

    def _scheduled(
        self, candidates: Sequence[Proposal], deadline: float
    ) -> list[Rejected | _Scheduled]:
        jobs = [self._pool.submit(partial(self._apply_rules, c, deadline)) for c in candidates]
        return [job.result() for job in jobs]

    def _apply_rules(
        self, candidate: Proposal, deadline: float, child: Child
    ) -> Rejected | _Scheduled:
        workload, recipe = candidate.workload, candidate.recipe
        if workload.external_code:
            return _Scheduled(Trace(), {})
        request: Message = {
            "workload": encode_workload(workload),
            "target": target_to_json(self._target),
        }
        if isinstance(recipe, Trace):
            request["trace"] = recipe.to_text()
        elif known := self._schedules.get((workload.key, frozenset(recipe.items()))):
            return known
        else:
            request["overrides"] = recipe
        try:
            reply = child.call("schedule", request, BUILD_SECONDS, deadline)
        except ChildFailure as failure:
            return Rejected(None, f"the schedule rules failed: {failure}")
        if "refused" in reply:
            path = (Decision(name, tuple(among), taken) for name, among, taken in reply["path"])
            return Rejected(tuple(path), reply["refused"])
        scheduled = _Scheduled(Trace.from_text(reply["trace"]), decode_layouts(reply["layouts"]))
        if not isinstance(recipe, Trace):
            decisions = overrides_of(path_of(scheduled.trace))
            self._schedules[workload.key, frozenset(decisions.items())] = scheduled
        return scheduled

    def _start(
        self, workload: Workload, scheduled: Rejected | _Scheduled, deadline: float
    ) -> Callable[[], Build]:
        """Gives what waits for the outcome."""
        if isinstance(scheduled, Rejected):
            return lambda: scheduled
        trace, layouts = scheduled
        if external := workload.external_code:
            return lambda: Built(trace, Binary(external, {}))
        key = code_key(workload, trace, self._target)

        def compiled(child: Child) -> bytes:
            recipe = workload, trace, self._target
            return self._cache.get(key) or build_apart(child, *recipe, BUILD_SECONDS, deadline)

        job = self._code.get(key)
        if not job or (job.done() and isinstance(job.exception(), OutOfTime)):
            self._code[key] = job = self._pool.submit(compiled)

        def finish() -> Build:
            try:
                code = decode_code(job.result(), workload.function.symbols)
            except ChildFailure as failure:
                return Broken(trace, str(failure))
            return Built(trace, Binary(code, layouts))

        return finish
