"""Which kernel gets the next batch."""

from dataclasses import dataclass
from typing import Protocol

# What a trial roughly costs. The clock is not asked, so that a seed reproduces a search.
_BUILD_SECONDS = 0.05
_CALLS_PER_TRIAL = 8


@dataclass(frozen=True, slots=True)
class Standing:
    """A kernel that is worth `weight` runs, and takes `seconds` at best after `trials` candidates.

    The last `fruitless` of them gained nothing. Trials of earlier tunes count too.
    """

    weight: float
    seconds: float
    trials: int
    fruitless: int


class Allocation(Protocol):
    def __call__(self, standing: Standing, /) -> float:
        """A priority. The kernel with the highest goes next."""


def by_cost(standing: Standing) -> float:
    """The kernel's time in the model, over the tuning time that it has had.

    Tuning time then follows cost, and counts double since the last gain.
    """
    trial_seconds = _BUILD_SECONDS + _CALLS_PER_TRIAL * standing.seconds
    spent = (1 + standing.trials + standing.fruitless) * trial_seconds
    return standing.weight * standing.seconds / spent
