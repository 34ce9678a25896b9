"""What a tune reports, while it runs and when it ends."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

# "waiting": another tune is measuring on this machine.
Stage: TypeAlias = Literal["search", "race", "waiting"]


@dataclass(frozen=True, slots=True)
class KernelProgress:
    """A kernel that runs `count` times in the model, or 0 if a rival is faster.

    Times are of one call, where known. The hardware needs at least `limit_seconds`. A kernel with
    symbolic dimensions is listed once for each of the `sizes` that it is tuned at.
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
        """As `Workload.key`."""
        return "@".join((self.workload, *map(str, self.sizes)))

    @property
    def label(self) -> str:
        return f"{self.name} at {'x'.join(map(str, self.sizes))}" if self.sizes else self.name


@dataclass(frozen=True, slots=True)
class Progress:
    """A tune that has used `elapsed` of its `budget` seconds."""

    stage: Stage
    elapsed: float
    budget: float
    trials: int
    failed: int
    kernels: tuple[KernelProgress, ...]

    @property
    def latency(self) -> float | None:
        """The model's estimated seconds a run, once every kernel has a time."""
        untimed = any(k.count and k.seconds is None for k in self.kernels)
        return None if untimed else sum(self.costs.values())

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
class TuneResult:
    """`trials` distinct candidates were tried in `seconds` of wall time, and `failed` failed.

    `timed` were checked and timed; the rest had the same machine code as an earlier one.
    `untuned` names the kernels that are left without a usable record. `busy` were timed while
    the machine was busy with something else, and stayed so.
    """

    trials: int
    failed: int
    seconds: float
    untuned: tuple[str, ...]
    timed: int
    kernels: tuple[KernelProgress, ...]
    busy: int = 0
