"""One tune: every default schedule, the database's hints, a search, and a race of the finalists."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from tunewell.compiler.records.record import Record
from tunewell.compiler.system.process import OutOfTime
from tunewell.tuner.allocation import Allocation, Standing
from tunewell.tuner.builder import Built, Refused
from tunewell.tuner.guide import Guide
from tunewell.tuner.ledger import Ledger
from tunewell.tuner.progress import Progress, Stage, TuneResult
from tunewell.tuner.runner import RACE_ROUNDS
from tunewell.tuner.space import Wishes
from tunewell.tuner.transfer import Transfer
from tunewell.tuner.trials import Trials, warn

# Given the seconds of those measured, each workload's calls in the cheapest cover and its weight.
Stakes: TypeAlias = Callable[[Mapping[str, float]], Mapping[str, tuple[int, float]]]

# Batches do not grow with the cores, so that a seed means the same search on any machine.
BATCH = 8
_HELPING = 4  # A batch is dealt out to kernels in these.

_RACE_SHARE = 0.15  # of the budget, at most
_RACE_SETUP_SECONDS = 0.05
_LATE_RACE = 2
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
        """Races may run on until then, which is half the overrun that a caller is told of."""
        return self.deadline + 0.05 * self.seconds + 2.5


@dataclass(slots=True)
class Session:
    ledgers: Sequence[Ledger]
    trials: Trials
    transfer: Transfer
    allocation: Allocation
    budget: Budget
    progress: Callable[[Progress], None] | None
    stakes: Stakes | None = None

    def run(self) -> TuneResult:
        self._restake()
        self._report("search")
        try:
            with suppress(OutOfTime):
                self._try_defaults()
                self._try_precedents()
                self._search()
            with suppress(OutOfTime):
                self._race_all()
        except KeyboardInterrupt:
            self._report("search")  # The batch that was cut short has been committed too.
            raise
        return TuneResult(
            trials=self.trials.count,
            failed=self.trials.failed,
            seconds=time.monotonic() - self.budget.started,
            untuned=tuple(k.progress.label for k in self.ledgers if k.count and not k.best),
            timed=self.trials.timed,
            kernels=tuple(ledger.progress for ledger in self.ledgers),
            busy=self.trials.busy,
        )

    def _try_defaults(self) -> None:
        """Kernels with no record come first: those that the model would use now, heaviest first."""
        waiting = sorted(
            self.ledgers, key=lambda k: (bool(k.best), not k.count, -k.weight * k.seconds)
        )
        deadline = self.budget.deadline
        while waiting and (size := self._room(BATCH)):
            group, waiting = waiting[:size], waiting[size:]
            with self._batch("search", group, deadline) as records:
                defaults: list[tuple[Ledger, Wishes]] = [(ledger, {}) for ledger in group]
                for ledger, build in self.trials.attempt(defaults, records, deadline):
                    if isinstance(build, Built) and ledger.checkable:
                        ledger.set_default(build)
                    elif isinstance(build, Refused):
                        warn(ledger, f"has no default schedule: {build.reason}")
                self._note_limits(group)

    def _note_limits(self, ledgers: Sequence[Ledger]) -> None:
        limits = self.trials.runner.limits(self.budget.deadline)
        for ledger in ledgers:
            ledger.limit = limits.seconds(ledger.workload)

    def _try_precedents(self) -> None:
        """Each kernel gets the best trace of its nearest stored relative, before any gets more."""
        waiting = [
            (ledger, seeds)
            for ledger in sorted(self._open(), key=lambda k: -self.allocation(k.standing))
            if (seeds := self.transfer.seeds(ledger, 1, stored=True))
        ]
        while waiting and (size := self._room(BATCH)) and self._may_search():
            group, waiting = waiting[:size], waiting[size:]
            with self._batch("search", [k for k, _ in group], self.budget.deadline) as records:
                adapted = [(k, s.wishes) for k, seeds in group for s in self._guide(k).adapt(seeds)]
                self.trials.attempt(adapted, records, self.budget.deadline)

    def _search(self) -> None:
        while self._may_search() and (shares := self._deal(self._room(BATCH))):
            with self._batch("search", list(shares), self.budget.deadline) as records:
                self.trials.attempt(self._propose(shares), records, self.budget.deadline)

    def _may_search(self) -> bool:
        reserve = min(sum(map(_race_seconds, self.ledgers)), _RACE_SHARE * self.budget.seconds)
        return time.monotonic() < self.budget.deadline - reserve

    def _open(self) -> list[Ledger]:
        return [k for k in self.ledgers if k.searchable and k.checkable and k.weight]

    def _deal(self, size: int) -> Counter[Ledger]:
        """How many candidates each kernel gets. None, once there is nothing left to gain."""
        standings: dict[Ledger, Standing] = {k: k.standing for k in self._open()}
        unfinished = {k: standing for k, standing in standings.items() if not standing.finished}
        if unfinished or self.budget.trials is None:  # Trials that were asked for are all made.
            standings = unfinished
        shares: Counter[Ledger] = Counter()
        while standings and (count := min(size - shares.total(), _HELPING)):
            ledger = max(standings, key=lambda each: self.allocation(standings[each]))
            shares[ledger] += count
            standings[ledger] = replace(standings[ledger], trials=standings[ledger].trials + count)
        return shares

    def _propose(self, shares: Mapping[Ledger, int]) -> list[tuple[Ledger, Wishes]]:
        """Kernels breed side by side, which keeps the builders busy. What they share comes first,
        in order, so that a seed still reproduces the search."""
        trials, hints = self.trials, {}
        for ledger, count in shares.items():
            self.transfer.study(ledger, trials.builder, trials.model, self.budget.deadline)
            hints[ledger] = self.transfer.seeds(ledger, -(-count // 2))
        trials.model.update()

        def breed(ledger: Ledger) -> list[tuple[Ledger, Wishes]]:
            guide = self._guide(ledger)
            seeds = guide.adapt(hints[ledger])
            for seed in seeds:  # so that the search does not propose them again
                ledger.space.visit(seed.path)
            bred = ledger.propose(guide, shares[ledger] - len(seeds))
            ledger.searchable = bool(seeds or bred)
            return [(ledger, wishes) for wishes in (*(seed.wishes for seed in seeds), *bred)]

        threads = ThreadPoolExecutor(len(shares))
        try:
            return [proposal for own in threads.map(breed, shares) for proposal in own]
        finally:
            threads.shutdown(wait=False)  # Ctrl-C does not wait for a sketch.

    def _guide(self, ledger: Ledger) -> Guide:
        trials = self.trials
        return Guide(
            ledger.workload, ledger.space, trials.builder, trials.model, self.budget.deadline
        )

    def _restake(self) -> None:
        if self.stakes:
            stakes = self.stakes({k.workload.key: k.seconds for k in self.ledgers if k.best})
            for ledger in self.ledgers:
                ledger.count, ledger.weight = stakes[ledger.workload.key]

    def _race_all(self) -> None:
        """This tune's kernels race together. Those that an earlier tune left unraced must be built
        again first, so they go a few at a time, and a short tune finishes some of them."""
        waiting = [ledger for ledger in self.ledgers if _race_seconds(ledger)]
        earlier = [ledger for ledger in waiting if not ledger.trials]
        groups = [[ledger for ledger in waiting if ledger.trials]]
        groups += [earlier[n : n + _LATE_RACE] for n in range(0, len(earlier), _LATE_RACE)]
        shares = [sum(map(_race_seconds, group)) for group in groups]
        for number, group in enumerate(groups):
            if group:
                self._report("race")
                now, last = time.monotonic(), self.budget.last_moment
                end = now + (self.budget.deadline - now) * shares[number] / sum(shares[number:])
                with self._batch("race", group, last) as records:
                    self.trials.race(group, end, records, last)

    @contextmanager
    def _batch(
        self, stage: Stage, ledgers: Sequence[Ledger], deadline: float
    ) -> Iterator[list[Record]]:
        with self.trials.turn(ledgers, deadline, lambda: self._report("waiting")) as records:
            yield records
        self._restake()
        self._report(stage)

    def _room(self, wanted: int) -> int:
        cap = self.budget.trials
        return wanted if cap is None else min(wanted, cap - self.trials.count)

    def _report(self, stage: Stage) -> None:
        if self.progress:
            elapsed = time.monotonic() - self.budget.started
            kernels = tuple(ledger.progress for ledger in self.ledgers)
            counts = self.trials.count, self.trials.failed
            self.progress(Progress(stage, elapsed, self.budget.seconds, *counts, kernels))


def _race_seconds(ledger: Ledger) -> float:
    """About what its part in a full race would take."""
    if not (ledger.unraced and ledger.checkable and ledger.best):
        return 0.0
    lap = len(ledger.finalists) * max(ledger.seconds, _LEAST_TURN_SECONDS)
    return _RACE_SETUP_SECONDS + RACE_ROUNDS * lap
