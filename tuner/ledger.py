"""What a tune knows about one kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from math import inf

from tunewell.compiler.records import Record, Status, Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.tir.hashing import digest
from tunewell.tuner.allocation import Standing
from tunewell.tuner.builder import Built
from tunewell.tuner.progress import KernelProgress
from tunewell.tuner.runner import Measurement
from tunewell.tuner.search import Search
from tunewell.tuner.space import Space, Wishes, path_of
from tunewell.tuner.verdict import ratio

_RELEASE = version("tunewell")
_KEPT = 8
_CHALLENGERS = 3
_GAIN = 0.98
# For a first guess at a kernel's time.
_FLOPS_PER_SECOND, _BYTES_PER_SECOND = 5e10, 1e10


@dataclass(slots=True, eq=False)
class Entry:
    """A schedule that worked. `score` is its time with the machine's drift taken out.

    One from the database has no machine code until it is needed.
    """

    trace: Trace
    seconds: float
    score: float
    built: Built | None = None


class Ledger:
    """Starts from the kernel's `history` for this target, the oldest record first."""

    def __init__(
        self,
        workload: Workload,
        count: int,
        space: Space,
        search: Search,
        history: Sequence[Record],
        seeds: Sequence[Wishes],
    ) -> None:
        self.workload, self.count, self.space = workload, count, space
        self.weight: float = count
        self._search, self._seeds = search, list(seeds)
        self.best: list[Entry] = []
        self.default: Entry | None = None
        self.incumbent: Entry | None = None  # the winner of the last race
        self.by_code: dict[str, Measurement] = {}
        self.trials = 0
        self.searchable = self.checkable = True
        self.unraced = False
        self._tried: dict[str, float] = {}  # each trace's digest, with its seconds
        self._fruitless = 0
        self._crowned = -inf
        for record in history:
            self.absorb(record)
            if record.final:  # All before it have lost, however lucky their times were.
                self._rank_behind_incumbent()
            if record.status == Status.OK:
                self.unraced = not record.final

    @property
    def seconds(self) -> float:
        """The best time, or else a guess."""
        if self.best:
            return self.best[0].seconds
        nbytes = sum(buffer.nbytes for buffer in self.workload.function.params)
        return self.workload.flops / _FLOPS_PER_SECOND + nbytes / _BYTES_PER_SECOND

    @property
    def standing(self) -> Standing:
        return Standing(self.weight, self.seconds, len(self._tried), self._fruitless)

    @property
    def progress(self) -> KernelProgress:
        return KernelProgress(
            name=self.workload.name,
            workload=self.workload.hash,
            count=self.count,
            flops=self.workload.flops,
            trials=self.trials,
            seconds=self.seconds if self.best else None,
            default_seconds=self.default.seconds if self.default else None,
        )

    @property
    def holders(self) -> list[Entry]:
        """What a challenger must beat."""
        return list({e.trace: e for e in (self.incumbent, self.default) if e}.values())

    @property
    def challengers(self) -> list[Entry]:
        held = [entry.trace for entry in self.holders]
        return [entry for entry in self.best if entry.trace not in held][:_CHALLENGERS]

    def suggest(self, wishes: Wishes) -> None:
        """Try these next: they did well on a kernel with the same anchor."""
        self._seeds.append(wishes)

    def has_tried(self, trace: Trace) -> bool:
        return _key(trace) in self._tried

    def propose(self, count: int) -> list[Wishes]:
        seeds = [seed for seed in self._seeds[::-1] if self.space.is_new(seed)][: min(count, 2)]
        self._seeds.clear()
        ranked = [path_of(entry.trace) for entry in self.best]
        return seeds + self._search.propose(self.space, ranked, count - len(seeds))

    def absorb(self, record: Record) -> None:
        """Learn from a stored record. One that is already known changes nothing."""
        entry = Entry(record.trace, record.seconds, record.seconds)
        if not self.has_tried(record.trace):
            self._note(entry)
            if record.status == Status.OK:
                self._enter(entry)
            # Another release's rules may make something else of the same decisions.
            if record.compiler_version == _RELEASE:
                self.space.visit(path_of(record.trace))
        if record.final and record.created > self._crowned:
            self.incumbent, self._crowned = entry, record.created

    def add_trial(self, trace: Trace, result: Measurement, timed: Built | None) -> None:
        """Count a new trace. `timed` is its build, if that was what ran."""
        self.trials += 1
        entry = Entry(trace, result.seconds, result.seconds if timed else inf, timed)
        if self.best and result.status != Status.OK:
            self._search.observe(path_of(trace), path_of(self.best[0].trace), inf)
        elif timed and result.rival_secs:
            slowdown = ratio(result.run_secs, result.rival_secs)
            self._search.observe(path_of(trace), path_of(self.best[0].trace), slowdown)
            entry.score = self.best[0].score * slowdown
        self._note(entry)
        if timed:
            self.by_code[timed.binary.digest] = result
            if result.status == Status.OK:
                self.unraced = True
                self._enter(entry)

    def set_default(self, built: Built) -> None:
        """Name the default schedule, once it has been tried."""
        if (seconds := self._tried[_key(built.trace)]) < inf:
            self.default = Entry(built.trace, seconds, seconds, built)
            for entry in self.best:
                if entry.trace == built.trace:
                    entry.built = built

    def crown(self, entry: Entry) -> None:
        self.incumbent, self.unraced = entry, False
        self._rank_behind_incumbent()

    def drop(self, entry: Entry) -> None:
        """Forget a schedule that no longer works."""
        self.best = [other for other in self.best if other.trace != entry.trace]
        if self.incumbent and self.incumbent.trace == entry.trace:
            self.incumbent, self.unraced = None, True

    def _note(self, entry: Entry) -> None:
        self._tried[_key(entry.trace)] = entry.seconds
        gained = entry.score < (_GAIN * self.best[0].score if self.best else inf)
        self._fruitless = 0 if gained else self._fruitless + 1

    def _enter(self, entry: Entry) -> None:
        self.best = sorted([*self.best, entry], key=lambda each: each.score)[:_KEPT]

    def _rank_behind_incumbent(self) -> None:
        assert self.incumbent
        others = [entry for entry in self.best if entry.trace != self.incumbent.trace]
        for entry in others:
            entry.score = max(entry.score, self.incumbent.score)
        self.best = [self.incumbent, *others][:_KEPT]


def _key(trace: Trace) -> str:
    return digest(trace.to_json())
