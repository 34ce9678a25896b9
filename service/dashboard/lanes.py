"""The picture of a partitioned graph, drawn like a commit history.

Each kernel has a row, in execution order. Its result runs down a lane to the last kernel that reads
it. So a deep network is a narrow strip beside real text, which can wrap into columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

ROW_HEIGHT = 26
_LANE_WIDTH, _MAX_WIDTH, _MARGIN = 14, 112, 8


@dataclass(frozen=True, slots=True)
class Step:
    """A kernel's dot is in `lane`. It `reads` some lanes, and others are `passing` its row."""

    lane: int
    reads: tuple[int, ...]
    passing: tuple[int, ...]
    is_read: bool


@dataclass(frozen=True, slots=True)
class Drawing:
    """For each row, the x of its dot and the SVG path of its lines."""

    width: float
    rows: list[tuple[float, str]]


def lay_out(inputs: Sequence[Sequence[int]]) -> list[Step]:
    """`inputs[n]` lists the earlier kernels that kernel n reads."""
    last_reader = {source: n for n, sources in enumerate(inputs) for source in sources}
    lanes: dict[int, int] = {}  # of the results that are still to be read
    steps = []
    for n, sources in enumerate(inputs):
        reads = tuple(lanes[source] for source in sources)
        lanes = {source: lane for source, lane in lanes.items() if last_reader[source] > n}
        passing = set(lanes.values())
        # Where it can, a chain goes straight on.
        lane = min(set(reads) - passing or set(range(len(passing) + 1)) - passing)
        steps.append(Step(lane, reads, tuple(sorted(passing)), n in last_reader))
        if n in last_reader:
            lanes[n] = lane
    return steps


def draw(steps: Sequence[Step]) -> Drawing:
    last = max((step.lane for step in steps), default=0)
    pitch, middle = min(_LANE_WIDTH, _MAX_WIDTH / max(last, 1)), ROW_HEIGHT // 2

    def x(lane: int) -> float:
        return round(_MARGIN + lane * pitch, 1)

    def path(step: Step) -> str:
        lines = [f"M{x(lane)} 0V{ROW_HEIGHT}" for lane in step.passing]
        lines += [f"M{x(lane)} 0Q{x(lane)} {middle} {x(step.lane)} {middle}" for lane in step.reads]
        return "".join(lines) + f"M{x(step.lane)} {middle}V{ROW_HEIGHT}" * step.is_read

    return Drawing(x(last) + _MARGIN, [(x(step.lane), path(step)) for step in steps])
