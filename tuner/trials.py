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
from tunewell.compiler.records.record import MAX_RIVALS, Evidence, Record, Status, new_record
from tunewell.compiler.records.store import at_their_sizes
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.target.target import Target
from tunewell.database.store import Database
from tunewell.tuner.builder import Broken, Build, Builder, Built, Candidate, Refused, Sketch
from tunewell.tuner.cost_model import CostModel
from tunewell.tuner.ledger import Entry, Ledger
from tunewell.tuner.machine import take_turn
from tunewell.tuner.runner import Measurement, NoReference, Runner
from tunewell.tuner.space import Wishes, path_of
from tunewell.tuner.verdict import ratio, winner

_PAUSE_SECONDS = 0.1
_NOISE = 1.1  # A machine that seems slower by less than this is taken to be as it was.


@dataclass(slots=True)
class Trials:
    """Measuring again on a busy machine may take `patience` seconds in all."""

    target: Target
    store: Database
    builder: Builder
    runner: Runner
    model: CostModel
    lock: Path
    patience: float
    count: int = 0
    failed: int = 0
    timed: int = 0
    busy: int = 0

    @contextmanager
    def turn(
        self, ledgers: Sequence[Ledger], deadline: float, on_wait: Callable[[], None]
    ) -> Iterator[list[Record]]:
        """A turn on the machine. Its records are committed however it ends."""
        workloads, waited = [ledger.workload for ledger in ledgers], False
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
                for ledger in ledgers:
                    for record in history.get(ledger.workload.key, ()):
                        ledger.absorb(record)
            try:
                yield records
            finally:
                if records:
                    own = {workload.hash: workload for workload in workloads}
                    measured = dict.fromkeys(own[record.workload] for record in records)
                    with turn.idle():
                        self.store.commit(list(measured), records)

    def attempt(
        self, proposals: Sequence[tuple[Ledger, Wishes]], records: list[Record], deadline: float
    ) -> list[tuple[Ledger, Build]]:
        """Build all of them, and then measure those that are new."""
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
                with _checking([ledger]):
                    records.append(self._trial(ledger, build, deadline))
        return outcomes

    def race(
        self, ledgers: Sequence[Ledger], end: float, records: list[Record], deadline: float
    ) -> None:
        """Time all kernels' finalists in the same rounds until about `end`, and store each one's
        winner as final. Rivals for a place in the model then meet the same machine."""
        # A winner must have met the incumbent, which a teammate may just have made.
        newest = best_records([ledger.workload for ledger in ledgers], self.target, self.store)
        for ledger in ledgers:
            record = newest.get(ledger.workload.key)
            if record and (record.workload, record.target) == (ledger.workload.hash, self.target):
                ledger.follow(record)
        self._rebuild([(k, entry) for k in ledgers for entry in k.finalists], deadline)
        while field := [
            (k, e, e.built) for k in ledgers if k.checkable for e in k.finalists if e.built
        ]:
            with _checking(ledgers):
                entrants = [(ledger.workload, built.binary) for ledger, _, built in field]
                results = self.runner.race(entrants, max(end - time.monotonic(), 0), deadline)
                by_ledger: dict[Ledger, dict[Entry, Measurement]] = {}
                for (ledger, entry, _), result in zip(field, results, strict=True):
                    by_ledger.setdefault(ledger, {})[entry] = result
                for ledger, slowdown in _slowdowns(by_ledger).items():
                    self._crown(ledger, by_ledger[ledger], slowdown, records)
                return

    def _crown(
        self,
        ledger: Ledger,
        results: dict[Entry, Measurement],
        slowdown: float,
        records: list[Record],
    ) -> None:
        holders = ledger.holders
        finishers = {e: result for e, result in results.items() if result.status == Status.OK}
        for entry, result in results.items():
            if entry not in finishers:
                records.append(self._record(ledger, entry.trace, result))
                ledger.drop(entry)
            elif not result.busy or result.seconds < entry.seconds:
                # Kernels compete by these times, so a busy race never makes one longer.
                entry.run_secs = result.trusted_secs
        if finishers:
            times = [result.run_secs for result in finishers.values()]
            split = sum(entry in holders for entry in finishers)
            best = list(finishers)[winner(times[:split], times[split:])]
            met = *(entry.trace for entry in results if entry is not best), *ledger.unusable
            default = ledger.default and ledger.default.trace
            usual = [finishers[e].run_secs for e in finishers if e.trace == default]
            # A busy race may have left the winner an earlier time, which needs less correction.
            slowdown *= best.seconds / finishers[best].seconds
            race = Evidence(
                "",
                tuple(trace.digest for trace in met)[:MAX_RIVALS],
                ratio(usual[0], finishers[best].run_secs) if usual else None,
                slowdown if slowdown > _NOISE else 1.0,
            )
            records.append(
                self._record(ledger, best.trace, Measurement(Status.OK, best.run_secs), race)
            )
            ledger.crown(best)

    def _trial(self, ledger: Ledger, build: Built | Broken, deadline: float) -> Record:
        timed = None
        if isinstance(build, Broken):
            result = Measurement(Status.BUILD_ERROR, error=build.error)
        elif twin := ledger.by_code.get(build.binary.digest):
            result = twin
        else:
            while ledger.best and not ledger.best[0].built:
                self._rebuild([(ledger, ledger.best[0])], deadline)
            leader = ledger.best[0].built if ledger.best else None
            rival = leader.binary if leader else None
            result = self._calmly(
                partial(self.runner.measure, ledger.workload, build.binary, rival, deadline)
            )
            timed = build
            self.timed += result.status == Status.OK
            self.busy += result.busy
        score = ledger.add_trial(build.trace, result, timed)
        if timed or result.status != Status.OK:
            sketch = Sketch(path_of(build.trace), build.features)
            self.model.learn(ledger.workload.key, sketch, score)
        self.count += 1
        self.failed += result.status != Status.OK
        return self._record(ledger, build.trace, result)

    def _calmly(self, measure: Callable[[], Measurement]) -> Measurement:
        result = measure()
        while result.busy and self.patience > 0:
            started = time.monotonic()
            time.sleep(_PAUSE_SECONDS)
            result = measure()
            self.patience -= time.monotonic() - started
        return result

    def _rebuild(self, entries: Sequence[tuple[Ledger, Entry]], deadline: float) -> None:
        """Give entries from the database their machine code, or drop them."""
        bare = [(ledger, entry) for ledger, entry in entries if not entry.built]
        builds = self.builder.build([Candidate(k.workload, e.trace) for k, e in bare], deadline)
        for (ledger, entry), build in zip(bare, builds, strict=True):
            if isinstance(build, Built):
                entry.built = build
            else:
                ledger.drop(entry)

    def _record(
        self, ledger: Ledger, trace: Trace, result: Measurement, race: Evidence | None = None
    ) -> Record:
        """It is final if it won a `race`."""
        workload, final = ledger.workload, race is not None
        # LLVM may have found that most of the work is needless, but a store would not believe it.
        least = workload.least_seconds(self.target.threads)
        times = [max(seconds, least) for seconds in result.trusted_secs]
        record = new_record(
            workload, self.target, trace, times, result.status, error=result.error, final=final
        )
        if result.status != Status.OK:
            return record
        return replace(record, evidence=replace(race or Evidence(""), subject=record.subject))


def _slowdowns(results: Mapping[Ledger, Mapping[Entry, Measurement]]) -> dict[Ledger, float]:
    """A kernel that has no earlier time gets the median of the others in its race."""
    own = {
        ledger: ledger.slowdown({e.trace: m.seconds for e, m in each.items() if m.seconds < inf})
        for ledger, each in results.items()
    }
    usual = median([slowdown for slowdown in own.values() if slowdown] or [1.0])
    return {ledger: slowdown or usual for ledger, slowdown in own.items()}


@contextmanager
def _checking(ledgers: Sequence[Ledger]) -> Iterator[None]:
    """Give up on a kernel whose candidates cannot be checked, and go on with the others."""
    try:
        yield
    except NoReference as error:
        [ledger] = (each for each in ledgers if each.workload is error.workload)
        ledger.checkable = False
        warn(ledger, f"is not tuned, because {error}")


def warn(ledger: Ledger, what: str) -> None:
    warnings.warn(f"the kernel {ledger.workload.name!r} {what}", stacklevel=2)
