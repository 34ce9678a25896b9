"""What a tune knows about one kernel."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from math import inf
from statistics import median

from tunewell.compiler.records.record import Record, Status, impossibility
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.tuner.allocation import TaskStatistics
from tunewell.tuner.builder import Built
from tunewell.tuner.comparison import ratio
from tunewell.tuner.guide import Guide
from tunewell.tuner.progress import KernelProgress
from tunewell.tuner.runner import Measurement
from tunewell.tuner.search import Search
from tunewell.tuner.space import Overrides, SearchSpace, path_of

_RELEASE = version("tunewell")
_KEPT = 8
_VISITED = 1000
_CHALLENGERS = 3
_OUTRUN = 1.15
_GAIN = 0.98
# For a first guess at a kernel's time.
_FLOPS_PER_SECOND, _BYTES_PER_SECOND = 5e10, 1e10


@dataclass(slots=True, eq=False)
class Measured:
    """A schedule that worked. `score` is its time with the machine's drift taken out.

    One from the database has no machine code until it is needed. It has the `cost` that its record
    gives it, which is `proven` if a tuner measured that. Its `speedup` over the default schedule is
    that of the last comparison that it won.
    """

    trace: Trace
    run_secs: tuple[float, ...]
    score: float
    built: Built | None = None
    cost: float | None = None
    proven: bool = False
    speedup: float | None = None

    @classmethod
    def of(cls, record: Record) -> "Measured":
        proof = (True, record.evidence.speedup) if record.evidence else (False, None)
        return cls(record.trace, record.run_secs, record.seconds, None, record.cost, *proof)

    @property
    def seconds(self) -> float:
        return median(self.run_secs) if self.run_secs else inf


class TaskState:
    """Starts from the kernel's `history` on this target, oldest first, and its `best`."""

    def __init__(
        self,
        workload: Workload,
        count: int,
        space: SearchSpace,
        search: Search,
        history: Sequence[Record],
        best: Record | None = None,
    ) -> None:
        self.workload, self.count, self.space = workload, count, space
        self.weight: float = count
        self._search = search
        self.limit = 0.0  # the seconds that the hardware needs, once that is known
        self.best: list[Measured] = []
        self.default: Measured | None = None
        self.incumbent: Measured | None = None  # the winner of the last comparison
        self.by_code: dict[str, Measurement] = {}
        self.trials = 0
        self.searchable = self.checkable = True
        self.searched = self.uncompared = False
        self._tried: dict[Trace, Measured] = {}
        # Decoding a trace is slow, so only the newest are, once the search needs them.
        self._unvisited: deque[Trace] = deque(maxlen=_VISITED)
        self._fruitless = 0
        self.met: list[str] = []  # The subjects of the stored incumbents that a winner has beaten.
        self._followed = ""
        for record in history:
            self.absorb(record)
            self.uncompared |= record.status == Status.OK
            if best and record.id == best.id and self.follow(record):
                self._rank_behind_incumbent()  # All before it have lost, however lucky they were.
                self.uncompared = not record.evidence

    @property
    def seconds(self) -> float:
        """The best time, or else a guess."""
        if self.best:
            return self.best[0].seconds
        nbytes = sum(buffer.nbytes for buffer in self.workload.function.params)
        return self.workload.flops / _FLOPS_PER_SECOND + nbytes / _BYTES_PER_SECOND

    @property
    def statistics(self) -> TaskStatistics:
        built = self.default and self.default.built
        return TaskStatistics(
            weight=self.weight,
            seconds=self.seconds,
            limit=self.limit,
            trials=len(self._tried),
            fruitless=self._fruitless,
            recent=self.trials,
            code=len(built.binary.code.object_code) if built else 0,
        )

    @property
    def progress(self) -> KernelProgress:
        return KernelProgress(
            name=self.workload.name,
            workload=self.workload.hash,
            sizes=self.workload.sizes,
            count=self.count,
            flops=self.workload.flops,
            trials=self.trials,
            seconds=self.seconds if self.best else None,
            default_seconds=self.seconds * gain if (gain := self._gain) else None,
            limit_seconds=self.limit or None,
        )

    @property
    def _gain(self) -> float | None:
        if not (self.best and self.default):
            return None
        if (best := self.best[0]).trace == self.default.trace:
            return 1.0  # Two timings of one trace differ only by noise.
        # Scores come from timings in turns. A default that shares another's code has none.
        usual = self.default.score if self.default.score < inf else self.default.seconds
        return best.speedup or max(usual / best.score, 1)

    @property
    def incumbents(self) -> list[Measured]:
        """What a challenger must beat."""
        return list({e.trace: e for e in (self.incumbent, self.default) if e}.values())

    @property
    def finalists(self) -> list[Measured]:
        """The incumbents, and then the challengers. A kernel that cannot win has only one."""
        held = [entry.trace for entry in self.incumbents]
        others = [entry for entry in self.best if entry.trace not in held]
        near = [entry for entry in others if entry.score <= _OUTRUN * self.best[0].score]
        return self.incumbents + near[: _CHALLENGERS if self.weight else 1]

    def has_tried(self, trace: Trace) -> bool:
        return trace in self._tried

    def propose(self, guide: Guide, count: int) -> list[Overrides]:
        self.searched = True
        while self._unvisited:
            if path := path_of(self._unvisited.popleft()):
                self.space.visit(path)
        ranked = [path_of(entry.trace) for entry in self.best]
        return self._search.propose(guide, ranked, count)

    def absorb(self, record: Record) -> None:
        """Learn from a stored record. One that is already known changes nothing."""
        if impossibility(record, self.workload):
            self.met += [record.subject] * record.final
        elif not self.has_tried(record.trace):
            entry = Measured.of(record)
            self._note(entry)
            if record.status == Status.OK:
                self._enter(entry)
            # Another release's rules may make something else of the same decisions.
            if record.compiler_version == _RELEASE:
                self._unvisited.append(record.trace)

    def follow(self, best: Record) -> bool:
        """Learn from the store's best record, and tell whether it is a new incumbent."""
        self.absorb(best)
        if is_new := best.final and best.id != self._followed:
            self.incumbent, self._followed = Measured.of(best), best.id
            self.met.append(best.subject)
        return is_new

    def slowdown(self, seconds: Mapping[Trace, float]) -> float | None:
        """How many times longer the incumbent took in a final comparison than its record says."""
        if not ((held := self.incumbent) and held.cost and held.trace in seconds):
            return None
        own = seconds[held.trace] / held.cost
        if held.proven:
            return own
        if (usual := self.default) and usual.seconds and usual.trace in seconds:
            return min(own, seconds[usual.trace] / usual.seconds)  # Its record may be wrong.
        return None

    def add_trial(self, trace: Trace, result: Measurement, timed: Built | None) -> None:
        """Count a new trace. `timed` is its build, if that was what ran."""
        self.trials += 1
        entry = Measured(trace, result.trusted_secs, result.seconds if timed else inf, timed)
        if timed and result.baseline_secs:
            entry.score = self.best[0].score * ratio(result.run_secs, result.baseline_secs)
        self._note(entry)
        if timed:
            self.by_code[timed.binary.digest] = result
            if result.status == Status.OK:
                self.uncompared = True
                self._enter(entry)

    def set_default(self, built: Built) -> None:
        """Name the default schedule, once it has been tried."""
        if (tried := self._tried[built.trace]).seconds < inf:
            self.default, tried.built = tried, built
            if self.incumbent and self.incumbent.trace == built.trace:
                self.incumbent.built = built

    def promote(self, entry: Measured) -> None:
        self.incumbent, self.uncompared = entry, False
        self._rank_behind_incumbent()

    def drop(self, entry: Measured) -> None:
        """Forget a schedule that no longer works."""
        self.best = [other for other in self.best if other.trace != entry.trace]
        if self.incumbent and self.incumbent.trace == entry.trace:
            self.incumbent, self.uncompared = None, True

    def _note(self, entry: Measured) -> None:
        self._tried[entry.trace] = entry
        gained = entry.score < (_GAIN * self.best[0].score if self.best else inf)
        self._fruitless = 0 if gained else self._fruitless + 1

    def _enter(self, entry: Measured) -> None:
        ranked = sorted([*self.best, entry], key=lambda each: each.score)
        self.best = ranked[:_KEPT]
        for other in ranked[_KEPT:]:
            if other not in (self.default, self.incumbent):
                other.built = None

    def _rank_behind_incumbent(self) -> None:
        assert self.incumbent
        others = [entry for entry in self.best if entry.trace != self.incumbent.trace]
        for entry in others:
            entry.score = max(entry.score, self.incumbent.score)
        self.best = [self.incumbent, *others][:_KEPT]
