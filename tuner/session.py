"""One tune: default schedules, a warm start, a search, and a final comparison."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from tunewell.compiler.records.record import Record
from tunewell.compiler.system.process import OutOfTime
from tunewell.tuner.allocation import priority
from tunewell.tuner.builder import Built, Rejected
from tunewell.tuner.guide import Guide
from tunewell.tuner.progress import Phase, Progress, TuneResult
from tunewell.tuner.runner import COMPARISON_ROUNDS
from tunewell.tuner.space import Overrides, overrides_of
from tunewell.tuner.task_state import TaskState
from tunewell.tuner.trials import Trials, warn
from tunewell.tuner.warm_start import WarmStart

# Given the seconds of those measured, each workload's calls in the cheapest cover and its weight.
TaskWeights: TypeAlias = Callable[[Mapping[str, float]], Mapping[str, tuple[int, float]]]

# Batches do not grow with the cores, so that a seed means the same search on any machine.
BATCH = 8
_HELPING = 4  # A batch is dealt out to kernels in these.

_COMPARISON_SHARE = 0.15  # of the budget, at most
_COMPARISON_SETUP_SECONDS = 0.05
_LATE_COMPARISON = 2
_LEAST_TURN_SECONDS = 1e-3


@dataclass(frozen=True, slots=True)
class Budget:
    """`seconds` from the `time.monotonic` reading `started`, and at most `trials` candidates."""

    started: float
    seconds: float
    trials: int | None

    @property
    def deadline(self) -> float:
        return self.started + self.seconds

    @property
    def last_moment(self) -> float:
        """Work that must end may go on until then: half the overrun that a caller is told of."""
        return self.deadline + 0.05 * self.seconds + 2.5


@dataclass(slots=True)
class Session:
    states: Sequence[TaskState]
    trials: Trials
    warm_start: WarmStart
    budget: Budget
    progress: Callable[[Progress], None] | None
    weights: TaskWeights | None = None

    def run(self) -> TuneResult:
        self._reweigh()
        self._report("search")
        try:
            with suppress(OutOfTime):
                self._try_defaults()
                self._try_similar()
                self._search()
            with suppress(OutOfTime):
                self._compare_finalists()
        except KeyboardInterrupt:
            self._report("search")  # The batch that was cut short has been committed too.
            raise
        self.trials.builder.keep(
            (k.workload, e.built) for k in self.states for e in k.incumbents if e.built
        )
        return TuneResult(
            trials=self.trials.count,
            failed=self.trials.failed,
            seconds=time.monotonic() - self.budget.started,
            untuned=tuple(k.progress.label for k in self.states if k.count and not k.best),
            timed=self.trials.timed,
            kernels=tuple(state.progress for state in self.states),
            busy=self.trials.busy,
        )

    def _try_defaults(self) -> None:
        """Kernels with no record come first: those that the model would use now, heaviest first.
        For those, the tune may run over."""
        waiting = sorted(
            self.states, key=lambda k: (bool(k.best), not k.count, -k.weight * k.seconds)
        )
        needed = {state for state in waiting if state.count and not state.best}
        while waiting and (size := self._room(min(len(needed) or BATCH, BATCH))):
            group, waiting = waiting[:size], waiting[size:]
            deadline = self.budget.last_moment if needed else self.budget.deadline
            needed.difference_update(group)
            with self._batch("search", group, deadline) as records:
                defaults: list[tuple[TaskState, Overrides]] = [(state, {}) for state in group]
                for state, build in self.trials.attempt(defaults, records, deadline):
                    if isinstance(build, Built) and state.checkable:
                        state.set_default(build)
                    elif isinstance(build, Rejected):
                        warn(state, f"has no default schedule: {build.reason}")
                limits = self.trials.runner.limits(deadline)
                for state in group:
                    state.limit = limits.seconds(state.workload)

    def _try_similar(self) -> None:
        """Each kernel tries the best trace of the most similar workload in the database."""
        waiting = [
            (state, seeds)
            for state in sorted(self._open(), key=lambda k: -priority(k.statistics))
            if (seeds := self.warm_start.seeds(state, 1, stored=True))
        ]
        while waiting and (size := self._room(BATCH)) and self._may_search():
            group, waiting = waiting[:size], waiting[size:]
            with self._batch("search", [k for k, _ in group], self.budget.deadline) as records:
                adapted = [
                    (k, overrides_of(s)) for k, seeds in group for s in self._guide(k).adapt(seeds)
                ]
                self.trials.attempt(adapted, records, self.budget.deadline)

    def _search(self) -> None:
        while self._may_search() and (shares := self._deal(self._room(BATCH))):
            with self._batch("search", list(shares), self.budget.deadline) as records:
                self.trials.attempt(self._propose(shares), records, self.budget.deadline)

    def _may_search(self) -> bool:
        needed = sum(map(_comparison_seconds, self.states))
        reserve = min(needed, _COMPARISON_SHARE * self.budget.seconds)
        return time.monotonic() < self.budget.deadline - reserve

    def _open(self) -> list[TaskState]:
        return [k for k in self.states if k.searchable and k.checkable and k.weight]

    def _deal(self, size: int) -> Counter[TaskState]:
        """How many candidates each kernel gets. None, once there is nothing left to gain."""
        statistics = {state: state.statistics for state in self._open()}
        unfinished = {state: own for state, own in statistics.items() if not own.finished}
        if unfinished or self.budget.trials is None:  # Trials that were asked for are all made.
            statistics = unfinished
        shares: Counter[TaskState] = Counter()
        while statistics and (count := min(size - shares.total(), _HELPING)):
            state = max(statistics, key=lambda each: priority(statistics[each]))
            shares[state] += count
            statistics[state] = replace(statistics[state], trials=statistics[state].trials + count)
        return shares

    def _propose(self, shares: Mapping[TaskState, int]) -> list[tuple[TaskState, Overrides]]:
        """Kernels breed side by side, which keeps the builders busy. What they share comes first,
        in order, so that a seed still reproduces the search."""
        hints = {k: self.warm_start.seeds(k, -(-count // 2)) for k, count in shares.items()}

        def breed(state: TaskState) -> list[tuple[TaskState, Overrides]]:
            guide = self._guide(state)
            seeds = guide.adapt(hints[state])
            for seed in seeds:  # so that the search does not propose them again
                state.space.visit(seed)
            bred = state.propose(guide, shares[state] - len(seeds))
            state.searchable = bool(seeds or bred)
            return [(state, each) for each in (*map(overrides_of, seeds), *bred)]

        threads = ThreadPoolExecutor(len(shares))
        try:
            return [proposal for own in threads.map(breed, shares) for proposal in own]
        finally:
            threads.shutdown(wait=False)  # Ctrl-C does not wait for a candidate.

    def _guide(self, state: TaskState) -> Guide:
        return Guide(state.workload, state.space, self.trials.builder, self.budget.deadline)

    def _reweigh(self) -> None:
        if self.weights:
            weights = self.weights({k.workload.key: k.seconds for k in self.states if k.best})
            for state in self.states:
                state.count, state.weight = weights[state.workload.key]

    def _compare_finalists(self) -> None:
        """This tune's kernels are compared together. Those that an earlier tune left uncompared
        must be built again first, so they go a few at a time, and a short tune finishes some of
        them."""
        waiting = [state for state in self.states if _comparison_seconds(state)]
        earlier = [state for state in waiting if not state.trials]
        groups = [[state for state in waiting if state.trials]]
        groups += [
            earlier[n : n + _LATE_COMPARISON] for n in range(0, len(earlier), _LATE_COMPARISON)
        ]
        shares = [sum(map(_comparison_seconds, group)) for group in groups]
        for number, group in enumerate(groups):
            if group:
                self._report("race")
                now, last = time.monotonic(), self.budget.last_moment
                end = now + (self.budget.deadline - now) * shares[number] / sum(shares[number:])
                with self._batch("race", group, last) as records:
                    self.trials.compare(group, end, records, last)

    @contextmanager
    def _batch(
        self, stage: Phase, states: Sequence[TaskState], deadline: float
    ) -> Iterator[list[Record]]:
        with self.trials.turn(states, deadline, lambda: self._report("waiting")) as records:
            yield records
        self._reweigh()
        self._report(stage)

    def _room(self, wanted: int) -> int:
        cap = self.budget.trials
        return wanted if cap is None else min(wanted, cap - self.trials.count)

    def _report(self, stage: Phase) -> None:
        if self.progress:
            elapsed = time.monotonic() - self.budget.started
            kernels = tuple(state.progress for state in self.states)
            counts = self.trials.count, self.trials.failed
            self.progress(Progress(stage, elapsed, self.budget.seconds, *counts, kernels))


def _comparison_seconds(state: TaskState) -> float:
    """About what its part in a full comparison would take."""
    if not (state.uncompared and state.checkable and state.best):
        return 0.0
    lap = len(state.finalists) * max(state.seconds, _LEAST_TURN_SECONDS)
    return _COMPARISON_SETUP_SECONDS + COMPARISON_ROUNDS * lap
