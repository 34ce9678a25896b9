"""What a tune reports, while it runs and when it ends."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tunewell.compiler.records.workload import key_of

# "waiting": another tune is measuring on this machine.
Phase: TypeAlias = Literal["search", "race", "waiting"]


@dataclass(frozen=True, slots=True)
class KernelProgress:
    """A kernel that runs `count` times in the model, or 0 if an alternative is faster.

    Times are of one call, where known. `default_seconds` is `seconds` times the gain over the
    default schedule, so both are at one speed of the machine. The hardware needs at least
    `limit_seconds`. A kernel with symbolic dimensions is listed once for each of the `sizes` that
    it is tuned at.
    """

    name: str
    workload: str
    count: int
    flops: int
    trials: int
    seconds: float | None
    default_seconds: float | None
    limit_seconds: float | None = None
    sizes: tuple[int, ...] = ()

    @property
    def key(self) -> str:
        return key_of(self.workload, self.sizes)

    @property
    def label(self) -> str:
        return f"{self.name} at {'x'.join(map(str, self.sizes))}" if self.sizes else self.name


@dataclass(frozen=True, slots=True)
class Progress:
    """A tune that has used `elapsed` of its `budget` seconds."""

    stage: Phase
    elapsed: float
    budget: float
    trials: int
    failed: int
    kernels: tuple[KernelProgress, ...]

    @property
    def latency(self) -> float | None:
        """The model's estimated seconds a run, once every kernel has a time."""
        untimed = any(k.count and k.seconds is None for k in self.kernels)
        return None if untimed or not self.kernels else sum(self.costs.values())

    @property
    def costs(self) -> dict[str, float]:
        """Each kernel's seconds in a run, by key. A run meets one size, so they are averaged."""
        variants = Counter(k.workload for k in self.kernels if k.count)
        return {
            k.key: k.count * k.seconds / variants[k.workload]
            for k in self.kernels
            if k.count and k.seconds
        }


@dataclass(frozen=True, slots=True)
class Measured:
    """The median seconds of a whole run at these sizes: tuned, and with default schedules.

    A job also runs ONNX Runtime, and gives the outputs' distance from its own, by their norms.
    """

    dims: dict[str, int]
    seconds: float
    default_seconds: float
    onnxruntime_seconds: float | None = None
    onnxruntime_error: float | None = None


@dataclass(frozen=True, slots=True)
class TuneResult:
    """What a tune did.

    Attributes:
        trials: The distinct candidates that it tried.
        failed: How many of them failed.
        seconds: Its wall time.
        untuned: The names of the kernels that are left without a record. Tune again to reach them.
        timed: The candidates that ran. The rest had the same machine code as an earlier one.
        kernels: Each kernel's `name`, `workload`, `sizes`, `count`, `flops`, `trials`, best
            `seconds`, `default_seconds` and `limit_seconds`. `count` is 0 for one that lost its
            place to an alternative, and a dynamic kernel is listed once for each size.
        busy: The candidates that were timed while the machine stayed busy with something else.
        measured: For each tuned size, its `dims`, and the `seconds` and `default_seconds` of the
            whole program, tuned and untuned. `onnxruntime_seconds` is None. It is empty if the
            model cannot run on made-up inputs, and has no samples.
    """

    trials: int
    failed: int
    seconds: float
    untuned: tuple[str, ...]
    timed: int
    kernels: tuple[KernelProgress, ...]
    busy: int = 0
    measured: list[Measured] = field(default_factory=list)
