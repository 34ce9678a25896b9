"""Building and measuring candidates, and recording what came of them."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path
from statistics import median

from tunewell.compiler.records.lookup import best_records
from tunewell.compiler.records.record import MAX_BESIDE, Evidence, Record, Status, new_record
from tunewell.compiler.records.store import at_their_sizes
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target
from tunewell.database.store import Database
from tunewell.tuner.builder import (
    Broken,
    Build,
    Built,
    CandidateBuilder,
    Proposal,
    Rejected,
)
from tunewell.tuner.comparison import ratio, winner
from tunewell.tuner.measuring_lock import take_turn
from tunewell.tuner.runner import Measurement, NoReference, Runner
from tunewell.tuner.space import Overrides, path_of
from tunewell.tuner.task_state import Measured, TaskState

_PAUSE_SECONDS = 0.1
_NOISE = 1.1  # A machine that seems slower by less than this is taken to be as it was.


@dataclass(slots=True)
class Trials:
    """Measuring again on a busy machine may take `patience` seconds in all."""

    target: Target
    store: Database
    builder: CandidateBuilder
    runner: Runner
    lock: Path
    patience: float
    count: int = 0
    failed: int = 0
    timed: int = 0
    busy: int = 0

    @contextmanager
    def turn(
        self, states: Sequence[TaskState], deadline: float, on_wait: Callable[[], None]
    ) -> Iterator[list[Record]]:
        """A turn on the machine. Its records are committed however it ends."""
        workloads, waited = [state.workload for state in states], False
        records: list[Record] = []

        def waiting() -> None:
            nonlocal waited
            waited = True
            on_wait()

        with take_turn(self.lock, deadline, waiting) as turn:
            if waited:  # The other tune may have tried the same kernels.
                with turn.idle():
                    history = at_their_sizes(
                        workloads, lambda some, dims: self.store.history(some, self.target, dims)
                    )
                turn.take()
                for state in states:
                    for record in history.get(state.workload.key, ()):
                        state.absorb(record)
            try:
                yield records
            finally:
                if records:
                    own = {workload.hash: workload for workload in workloads}
                    measured = dict.fromkeys(own[record.workload] for record in records)
                    with turn.idle():
                        self.store.commit(list(measured), records)

    def attempt(
        self,
        proposals: Sequence[tuple[TaskState, Overrides]],
        records: list[Record],
        deadline: float,
    ) -> list[tuple[TaskState, Build]]:
        """Build all of them, and then measure those that are new."""
        states = list(dict.fromkeys(state for state, _ in proposals))
        # A resumed tune only looks its defaults up, and needs no reference for that.
        self.runner.prepare([k.workload for k in states if k.default or not k.best], deadline)
        candidates = [Proposal(state.workload, overrides) for state, overrides in proposals]
        builds = self.builder.build(candidates, deadline)
        outcomes = [(state, build) for (state, _), build in zip(proposals, builds, strict=True)]
        for state, build in outcomes:
            if isinstance(build, Rejected):
                if build.path is not None:
                    state.space.visit(build.path)
                continue
            state.space.visit(path_of(build.trace))
            if state.checkable and not state.has_tried(build.trace):
                with _checking([state]):
                    records.append(self._trial(state, build, deadline))
        return outcomes

    def compare(
        self, states: Sequence[TaskState], end: float, records: list[Record], deadline: float
    ) -> None:
        """Time all kernels' finalists in the same rounds until about `end`, and store each one's
        winner as final. Alternatives for a place in the model then meet the same machine."""
        # A winner must have met the incumbent, which a teammate may just have made.
        newest = best_records([state.workload for state in states], self.target, self.store)
        for state in states:
            record = newest.get(state.workload.key)
            if record and (record.workload, record.target) == (state.workload.hash, self.target):
                state.follow(record)
        self._rebuild([(k, entry) for k in states for entry in k.finalists], deadline)
        while field := [
            (k, e, e.built) for k in states if k.checkable for e in k.finalists if e.built
        ]:
            with _checking(states):
                finalists = [(state.workload, built.binary) for state, _, built in field]
                results = self.runner.compare(finalists, max(end - time.monotonic(), 0), deadline)
                by_state: dict[TaskState, dict[Measured, Measurement]] = {}
                for (state, entry, _), result in zip(field, results, strict=True):
                    by_state.setdefault(state, {})[entry] = result
                for state, slowdown in _slowdowns(by_state).items():
                    self._promote(state, by_state[state], slowdown, records)
                return

    def _promote(
        self,
        state: TaskState,
        results: dict[Measured, Measurement],
        slowdown: float,
        records: list[Record],
    ) -> None:
        incumbents = state.incumbents
        finishers = {e: result for e, result in results.items() if result.status == Status.OK}
        for entry, result in results.items():
            if entry not in finishers:
                records.append(self._record(state, entry.trace, result))
                state.drop(entry)
            elif not result.busy or result.seconds < entry.seconds:
                # Kernels compete by these times, so a busy comparison never makes one longer.
                entry.run_secs = result.trusted_secs
        if finishers:
            times = [result.run_secs for result in finishers.values()]
            split = sum(entry in incumbents for entry in finishers)
            best = list(finishers)[winner(times[:split], times[split:])]
            default = state.default and state.default.trace
            usual = [finishers[e].run_secs for e in finishers if e.trace == default]
            # A busy comparison may have left the winner an earlier time, which needs less
            # correction.
            slowdown *= best.seconds / finishers[best].seconds
            comparison = Evidence(
                "",
                tuple(state.met[-MAX_BESIDE:]),
                ratio(usual[0], finishers[best].run_secs) if usual else None,
                slowdown if slowdown > _NOISE else 1.0,
            )
            trusted = Measurement(Status.OK, best.run_secs, calm_secs=best.run_secs)
            records.append(self._record(state, best.trace, trusted, comparison))
            best.speedup = comparison.speedup
            state.promote(best)

    def _trial(self, state: TaskState, build: Built | Broken, deadline: float) -> Record:
        timed = None
        if isinstance(build, Broken):
            result = Measurement(Status.BUILD_ERROR, error=build.error)
        elif twin := state.by_code.get(build.binary.digest):
            result = twin
        else:
            while state.best and not state.best[0].built:
                self._rebuild([(state, state.best[0])], deadline)
            leader = state.best[0].built if state.best else None
            baseline = leader.binary if leader else None
            result = self._calmly(
                partial(self.runner.measure, state.workload, build.binary, baseline, deadline)
            )
            timed = build
            self.timed += result.status == Status.OK
            self.busy += result.busy
        state.add_trial(build.trace, result, timed)
        self.count += 1
        self.failed += result.status != Status.OK
        return self._record(state, build.trace, result)

    def _calmly(self, measure: Callable[[], Measurement]) -> Measurement:
        result = measure()
        while result.busy and self.patience > 0:
            started = time.monotonic()
            time.sleep(_PAUSE_SECONDS)
            result = measure()
            self.patience -= time.monotonic() - started
        return result

    def _rebuild(self, entries: Sequence[tuple[TaskState, Measured]], deadline: float) -> None:
        """Give entries from the database their machine code, or drop them."""
        bare = [(state, entry) for state, entry in entries if not entry.built]
        builds = self.builder.build([Proposal(k.workload, e.trace) for k, e in bare], deadline)
        for (state, entry), build in zip(bare, builds, strict=True):
            if isinstance(build, Built):
                entry.built = build
            else:
                state.drop(entry)

    def _record(
        self,
        state: TaskState,
        trace: Trace,
        result: Measurement,
        comparison: Evidence | None = None,
    ) -> Record:
        """It is final if it won a `comparison`."""
        workload, final = state.workload, comparison is not None
        # LLVM may have found that most of the work is needless, but a store would not believe it.
        least = workload.least_seconds(self.target.threads)
        times = [max(seconds, least) for seconds in result.trusted_secs]
        record = new_record(
            workload, self.target, trace, times, result.status, error=result.error, final=final
        )
        if result.status != Status.OK:
            return record
        return replace(record, evidence=replace(comparison or Evidence(""), subject=record.subject))


def _slowdowns(
    results: Mapping[TaskState, Mapping[Measured, Measurement]],
) -> dict[TaskState, float]:
    """A kernel that has no earlier time gets the median of the others in its comparison."""
    own = {
        state: state.slowdown({e.trace: m.seconds for e, m in each.items() if m.seconds < inf})
        for state, each in results.items()
    }
    usual = median([slowdown for slowdown in own.values() if slowdown] or [1.0])
    return {state: slowdown or usual for state, slowdown in own.items()}


@contextmanager
def _checking(states: Sequence[TaskState]) -> Iterator[None]:
    """Give up on a kernel whose candidates cannot be checked, and go on with the others."""
    try:
        yield
    except NoReference as error:
        [state] = (each for each in states if each.workload is error.workload)
        state.checkable = False
        warn(state, f"is not tuned, because {error}")


def warn(state: TaskState, what: str) -> None:
    warnings.warn(f"the kernel {state.workload.name!r} {what}", stacklevel=2)
