"""Which kernel gets the next batch, and when one has had enough."""

from dataclasses import dataclass

# What a trial roughly costs. The clock is not asked, so that a seed reproduces a search.
_BUILD_SECONDS, _SECONDS_PER_BYTE = 0.03, 2e-5
_CALLS_PER_TRIAL = 8
_NEAR_LIMIT = 1.02
_CONVERGED = 192  # trials without a gain
_LEAST_TRIALS = 16
# Few kernels can reach their limit, and few gain more than this share of their time.
_LEAST_GAIN, _MOST_GAIN = 0.02, 0.1


@dataclass(frozen=True, slots=True)
class TaskStatistics:
    """A kernel that is worth `weight` runs, and takes `seconds` at best after `trials` candidates.

    The last `fruitless` of them gained nothing, and `recent` are this tune's own. The hardware
    needs at least `limit` seconds. Its default schedule has `code` bytes of machine code.
    """

    weight: float
    seconds: float
    limit: float
    trials: int
    fruitless: int
    recent: int
    code: float

    @property
    def finished(self) -> bool:
        """Whether it has nothing left to gain. Every tune has a short try of its own first."""
        spent = self.seconds <= _NEAR_LIMIT * self.limit or self.fruitless >= _CONVERGED
        return spent and self.recent >= _LEAST_TRIALS


def priority(statistics: TaskStatistics) -> float:
    """What the model may still gain from a kernel, over the tuning time that it has had.

    Tuning time counts double since the last gain.
    """
    seconds = statistics.seconds
    room = min(max(seconds - statistics.limit, _LEAST_GAIN * seconds), _MOST_GAIN * seconds)
    build_seconds = _BUILD_SECONDS + _SECONDS_PER_BYTE * statistics.code
    trial_seconds = build_seconds + _CALLS_PER_TRIAL * seconds
    spent = (4 + statistics.trials + statistics.fruitless) * trial_seconds
    return statistics.weight * room / spent
