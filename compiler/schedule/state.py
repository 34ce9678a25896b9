"""A schedule in the making: each block's definition, kept apart from its loops.

Primitives never edit a statement. They change loops and bindings in ways that cover each point
of a block exactly once, and the regions and storage follow from those, so that a legality check
only has to look at structure.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.tir.expr import Buffer, Load
from tunewell.compiler.tir.facts import Facts
from tunewell.compiler.tir.index import Dim, Index, Var, index, typical
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.nodes import Block, Function, LoopKind, Prefetch
from tunewell.compiler.tir.region import Box, read_box


@dataclass(eq=False, slots=True)
class Loop:
    var: Var
    reduces: bool
    kind: LoopKind = "serial"

    @property
    def extent(self) -> Dim:
        return self.var.extent

    @property
    def typical(self) -> int:
        """For estimates only: no primitive depends on the sizes that a kernel is tuned at."""
        return self.var.typical

    @property
    def steps(self) -> int:
        return self.var.steps


@dataclass(eq=False, slots=True)
class Stage:
    """A block with its loops. It is `fresh` until a primitive changes or uses those loops.

    Computed `at` another stage's loop, it covers the box of `extents` at `origin`. `domain`
    holds conditions on the block's axes, outside which a reduction takes no value in.
    """

    block: Block
    domain: tuple[Index, ...] = ()
    at: Loop | None = None
    fresh: bool = True
    init_before: Loop | None = None
    prefetch: Prefetch = field(default_factory=Prefetch)
    loops: list[Loop] = field(init=False)
    bindings: dict[Var, Index] = field(init=False)
    guards: list[Index] = field(init=False)
    origin: tuple[Index, ...] = field(init=False)
    extents: tuple[Dim, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.define(self.block)

    @property
    def typical_extents(self) -> tuple[int, ...]:
        return tuple(map(typical, self.extents))

    def define(self, block: Block) -> None:
        """Become `block`, with one loop for each axis."""
        self.block = block
        self.cover([index(0)] * len(block.axes), [axis.extent for axis in block.axes])

    def cover(self, origin: Sequence[Index], extents: Sequence[Dim]) -> None:
        """Get new loops over a box, less what of it lies outside the block."""
        self.origin, self.extents = tuple(origin), tuple(extents)
        self.loops, self.bindings, self.guards = [], {}, []
        for axis, start, extent in zip(self.block.axes, origin, extents, strict=True):
            position = start + index(self._add_loop(axis, extent, reduces=False))
            self.bindings[axis] = position
            self.add_guards([position, axis.extent - 1 - position])
        for axis in self.block.reduce_axes:
            self.bindings[axis] = index(self._add_loop(axis, axis.extent, reduces=True))

    def add_guards(self, guards: Sequence[Index]) -> None:
        self.guards += [g for g in guards if may_fail(g) and g not in self.guards]

    def substitute(self, values: Mapping[Var, Index]) -> None:
        self.bindings = {axis: at.substitute(values) for axis, at in self.bindings.items()}
        self.guards = [guard.substitute(values) for guard in self.guards]
        self.origin = tuple(start.substitute(values) for start in self.origin)

    def loads_of(self, producer: Stage) -> list[Load]:
        return [load for load in self.block.loads if load.buffer in producer.block.writes]

    def _add_loop(self, axis: Var, extent: Dim, reduces: bool) -> Var:
        self.loops.append(Loop(Var(axis.name, extent), reduces))
        return self.loops[-1].var


@dataclass(eq=False, slots=True)
class State:
    """`stages` lists producers before their consumers."""

    workload: Function
    stages: list[Stage]
    layouts: dict[Buffer, Layout] = field(default_factory=dict)
    multiples: dict[Buffer, tuple[int, ...]] = field(default_factory=dict)
    pinned: frozenset[Buffer] = frozenset()  # What routines touch stays whole, and as it is.

    def require(self, stage: Stage, *, fresh: bool = False, temporary: bool = False) -> None:
        name = stage.block.name
        if stage not in self.stages:
            raise ScheduleError(f"the block {name!r} no longer exists")
        if fresh and not stage.fresh:
            raise ScheduleError(f"the loops of {name!r} are already scheduled")
        if temporary and self.is_output(stage):
            raise ScheduleError(
                f"{name!r} writes an output or serves a routine, so it must be whole"
            )

    def is_output(self, stage: Stage) -> bool:
        return any(b in self.workload.outputs or b in self.pinned for b in stage.block.writes)

    def owner(self, loop: Loop) -> Stage:
        for stage in self.stages:
            if loop in stage.loops:
                return stage
        raise ScheduleError(f"the loop {loop.var.name!r} no longer exists")

    def producer(self, buffer: Buffer) -> Stage | None:
        return next((stage for stage in self.stages if buffer in stage.block.writes), None)

    def consumers(self, producer: Stage) -> list[Stage]:
        written = set(producer.block.writes)
        later = self.stages[self.stages.index(producer) + 1 :]
        return [stage for stage in later if not written.isdisjoint(stage.block.reads)]

    def needed_region(self, producer: Stage, loop: Loop) -> Box:
        """A box around all that `producer`'s consumers read in one iteration of `loop`."""
        fixed = {*(enclosing.var for enclosing in self.path(loop)), producer.block.time}
        readers = [(consumer.block, consumer.bindings) for consumer in self.consumers(producer)]
        return read_box(readers, producer.block.writes, {var for var in fixed if var})

    def attached(self, loop: Loop) -> list[Stage]:
        return [stage for stage in self.stages if stage.at is loop]

    def path(self, loop: Loop | None) -> list[Loop]:
        """A loop and all those around it, the outermost first."""
        path: list[Loop] = []
        while loop:
            stage = self.owner(loop)
            path[:0] = stage.loops[: stage.loops.index(loop) + 1]
            loop = stage.at
        return path

    def around(self, stage: Stage) -> list[Loop]:
        """Every loop around a stage's statement."""
        return self.path(stage.at) + stage.loops

    def under(self, loop: Loop) -> Iterator[Stage]:
        """The stages that run inside a loop."""
        owner = self.owner(loop)
        yield owner
        inside = set(owner.loops[owner.loops.index(loop) :])
        for stage in reversed(self.stages):
            if stage.at in inside:
                inside.update(stage.loops)
                yield stage


def initial_state(workload: Function) -> State:
    blocks = workload.blocks
    pinned = frozenset(b for block in blocks if block.routine for b in block.reads + block.writes)
    return State(workload, [Stage(block) for block in blocks], pinned=pinned)


def may_fail(guard: Index) -> bool:
    return guard.bounds[0] < 0 and not (guard.is_dynamic and Facts().holds(guard))


def reads_in_place(consumer: Stage, producer: Stage) -> bool:
    """Whether each element of `consumer` reads just the same element of `producer`."""
    own = tuple(map(index, consumer.block.axes))
    return (
        consumer.block.reducer is None
        and not consumer.block.routine
        and consumer.block.time is producer.block.time
        and consumer.block.writes[0].shape == producer.block.writes[0].shape
        and all(load.indices == own for load in consumer.loads_of(producer))
    )
