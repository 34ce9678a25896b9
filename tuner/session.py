"""One tune: every default schedule, then a search, then a race for each kernel."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tunewell.compiler.records import Record, Status, Store, new_record
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target import Target
from tunewell.tuner.allocation import Allocation
from tunewell.tuner.builder import Broken, Build, Builder, Built, Candidate, Refused
from tunewell.tuner.ledger import Entry, Ledger
from tunewell.tuner.machine import take_turn
from tunewell.tuner.process import OutOfTime
from tunewell.tuner.progress import Progress, Stage, TuneResult
from tunewell.tuner.runner import RACE_ROUNDS, Measurement, NoReference, Runner
from tunewell.tuner.space import Wishes, path_of
from tunewell.tuner.verdict import winner

# Given the seconds of those measured, each workload's calls in the cheapest cover and its weight.
Stakes: TypeAlias = Callable[[Mapping[str, float]], Mapping[str, tuple[int, float]]]

# Batches do not grow with the cores, so that a seed means the same search on any machine.
BATCH = 8
_DEFAULTS_BATCH = 4

_RACE_SHARE = 0.2  # of the budget, at most
_RACE_SETUP_SECONDS = 0.1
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
    target: Target
    store: Store
    builder: Builder
    runner: Runner
    allocation: Allocation
    lock: Path
    budget: Budget
    progress: Callable[[Progress], None] | None
    stakes: Stakes | None = None
    trials: int = 0
    failed: int = 0
    timed: int = 0

    def run(self) -> TuneResult:
        self._restake()
        self._report("search")
        with suppress(OutOfTime):
            self._try_defaults()
            self._search()
        with suppress(OutOfTime):
            self._race_all()
        return TuneResult(
            trials=self.trials,
            failed=self.failed,
            seconds=time.monotonic() - self.budget.started,
            untuned=tuple(k.workload.name for k in self.ledgers if k.count and not k.best),
            timed=self.timed,
            kernels=tuple(ledger.progress for ledger in self.ledgers),
        )

    def _try_defaults(self) -> None:
        """Kernels with no record come first: those that the model would use now, heaviest first."""
        waiting = sorted(
            self.ledgers, key=lambda k: (bool(k.best), not k.count, -k.weight * k.seconds)
        )
        while waiting and (size := self._room(_DEFAULTS_BATCH)):
            group, waiting = waiting[:size], waiting[size:]
            with self._batch("search", group, self.budget.deadline) as records:
                for ledger, build in self._try([(ledger, {}) for ledger in group], records):
                    if isinstance(build, Built) and ledger.checkable:
                        ledger.set_default(build)
                    elif isinstance(build, Refused):
                        _warn(ledger, f"has no default schedule: {build.reason}")

    def _search(self) -> None:
        while size := self._room(BATCH):
            reserve = min(sum(map(_race_seconds, self.ledgers)), _RACE_SHARE * self.budget.seconds)
            searchable = [k for k in self.ledgers if k.searchable and k.checkable and k.weight]
            if not searchable or time.monotonic() >= self.budget.deadline - reserve:
                return
            ledger = max(searchable, key=lambda each: self.allocation(each.standing))
            with self._batch("search", [ledger], self.budget.deadline) as records:
                if proposals := ledger.propose(size):
                    self._try([(ledger, wishes) for wishes in proposals], records)
                    self._share_best(ledger)
                else:
                    ledger.searchable = False

    def _share_best(self, ledger: Ledger) -> None:
        for other in self.ledgers:
            if (
                ledger.best
                and other is not ledger
                and other.workload.anchor == ledger.workload.anchor
            ):
                other.suggest(ledger.best[0].trace.decisions)

    def _restake(self) -> None:
        if self.stakes:
            stakes = self.stakes({k.workload.hash: k.seconds for k in self.ledgers if k.best})
            for ledger in self.ledgers:
                ledger.count, ledger.weight = stakes[ledger.workload.hash]

    def _try(
        self, proposals: Sequence[tuple[Ledger, Wishes]], records: list[Record]
    ) -> list[tuple[Ledger, Build]]:
        """Build all of them, and then measure those that are new."""
        deadline = self.budget.deadline
        ledgers = list(dict.fromkeys(ledger for ledger, _ in proposals))
        # A resumed tune only looks its defaults up, and needs no reference for that.
        self.runner.prepare([k.workload for k in ledgers if k.default or not k.best], deadline)
        candidates = [Candidate(ledger.workload, wishes) for ledger, wishes in proposals]
        builds = self.builder.build(candidates, deadline)
        outcomes = [(ledger, build) for (ledger, _), build in zip(proposals, builds, strict=True)]
        for ledger, build in outcomes:
            if isinstance(build, Refused):
                if build.path is not None:
                    ledger.space.visit(build.path)
                continue
            ledger.space.visit(path_of(build.trace))
            if ledger.checkable and not ledger.has_tried(build.trace):
                with _checking(ledger):
                    records.append(self._trial(ledger, build))
        return outcomes

    def _trial(self, ledger: Ledger, build: Built | Broken) -> Record:
        timed = None
        if isinstance(build, Broken):
            result = Measurement(Status.BUILD_ERROR, error=build.error)
        elif twin := ledger.by_code.get(build.binary.digest):
            result = twin
        else:
            deadline = self.budget.deadline
            while ledger.best and not ledger.best[0].built:
                self._rebuild(ledger, ledger.best[:1], deadline)
            rival = ledger.best[0].built if ledger.best else None
            self.runner.prepare([ledger.workload], deadline)
            result = self.runner.measure(
                ledger.workload, build.binary, rival.binary if rival else None, deadline
            )
            timed = build
            self.timed += result.status == Status.OK
        ledger.add_trial(build.trace, result, timed)
        self.trials += 1
        self.failed += result.status != Status.OK
        return self._record(ledger, build.trace, result)

    def _race_all(self) -> None:
        waiting = [k for k in self.ledgers if _race_seconds(k) and k.checkable]
        waiting.sort(key=lambda ledger: ledger.weight * ledger.seconds)
        while waiting:
            left = max(self.budget.deadline - time.monotonic(), 0)
            seconds = left * _race_seconds(waiting[-1]) / sum(map(_race_seconds, waiting))
            ledger = waiting.pop()
            with (
                self._batch("race", [ledger], self.budget.last_moment) as records,
                _checking(ledger),
            ):
                self._race(ledger, seconds, records)

    def _race(self, ledger: Ledger, seconds: float, records: list[Record]) -> None:
        workload, deadline = ledger.workload, self.budget.last_moment
        # The newest final record ranks first, so it must meet one that a teammate has just made.
        for record in self.store.best([workload], self.target).get(workload.hash, ()):
            if (record.workload, record.target) == (workload.hash, self.target):
                ledger.absorb(record)
        self.runner.prepare([workload], deadline)
        self._rebuild(ledger, ledger.holders + ledger.challengers, deadline)
        holders = ledger.holders
        field = {entry: entry.built.binary for entry in holders + ledger.challengers if entry.built}
        results = self.runner.race(workload, list(field.values()), seconds, deadline)
        finishers = {}
        for entry, result in zip(field, results, strict=True):
            if result.status == Status.OK:
                finishers[entry], entry.seconds = result, result.seconds
            else:
                records.append(self._record(ledger, entry.trace, result))
                ledger.drop(entry)
        if finishers:
            times = [result.run_secs for result in finishers.values()]
            split = sum(entry in holders for entry in finishers)
            best = list(finishers)[winner(times[:split], times[split:])]
            records.append(self._record(ledger, best.trace, finishers[best], final=True))
            ledger.crown(best)

    def _rebuild(self, ledger: Ledger, entries: Sequence[Entry], deadline: float) -> None:
        """Give entries from the database their machine code, or drop them."""
        bare = [entry for entry in entries if not entry.built]
        builds = self.builder.build([Candidate(ledger.workload, e.trace) for e in bare], deadline)
        for entry, build in zip(bare, builds, strict=True):
            if isinstance(build, Built):
                entry.built = build
            else:
                ledger.drop(entry)

    @contextmanager
    def _batch(
        self, stage: Stage, ledgers: Sequence[Ledger], deadline: float
    ) -> Iterator[list[Record]]:
        """A turn on the machine. Its records are committed however it ends."""
        workloads, waited = [ledger.workload for ledger in ledgers], False
        records: list[Record] = []

        def waiting() -> None:
            nonlocal waited
            waited = True
            self._report("waiting")

        with take_turn(self.lock, deadline, waiting):
            if waited:  # The other tune may have tried the same kernels.
                history = self.store.history(workloads, self.target)
                for ledger in ledgers:
                    for record in history.get(ledger.workload.hash, ()):
                        ledger.absorb(record)
            try:
                yield records
            finally:
                if records:
                    measured = {record.workload for record in records}
                    self.store.commit([w for w in workloads if w.hash in measured], records)
        self._restake()
        self._report(stage)

    def _record(
        self, ledger: Ledger, trace: Trace, result: Measurement, final: bool = False
    ) -> Record:
        workload, times = ledger.workload, result.run_secs
        return new_record(
            workload, self.target, trace, times, result.status, error=result.error, final=final
        )

    def _room(self, wanted: int) -> int:
        cap = self.budget.trials
        return wanted if cap is None else min(wanted, cap - self.trials)

    def _report(self, stage: Stage) -> None:
        if self.progress:
            elapsed = time.monotonic() - self.budget.started
            kernels = tuple(ledger.progress for ledger in self.ledgers)
            counts = self.trials, self.failed
            self.progress(Progress(stage, elapsed, self.budget.seconds, *counts, kernels))


def _race_seconds(ledger: Ledger) -> float:
    """About what a full race would take."""
    if not (ledger.unraced and ledger.weight):
        return 0.0
    lap = (len(ledger.holders) + len(ledger.challengers)) * max(ledger.seconds, _LEAST_TURN_SECONDS)
    return _RACE_SETUP_SECONDS + RACE_ROUNDS * lap


@contextmanager
def _checking(ledger: Ledger) -> Iterator[None]:
    """Give up on a kernel whose candidates cannot be checked, and go on with the others."""
    try:
        yield
    except NoReference as error:
        ledger.checkable = False
        _warn(ledger, f"is not tuned, because {error}")


def _warn(ledger: Ledger, what: str) -> None:
    warnings.warn(f"the kernel {ledger.workload.name!r} {what}", stacklevel=2)
