"""Which blocks are not worth storing."""

from contextlib import suppress
from math import prod

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.rules.access import accesses, operations, points, tested_axes
from tunewell.compiler.schedule.rules.bands import is_contraction
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.locality import grown_volume
from tunewell.compiler.schedule.rules.register_model import is_window
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import find_dot
from tunewell.compiler.tir.index import Index, size_of
from tunewell.compiler.tir.nodes import Block

_MAX_OPERATIONS = 400
_MANY_CHANNELS, _FEW_ROWS = 16, 8
_CHEAP_OPERATIONS = 48
_LARGE, _LARGE_ELEMENTS = (
    1024,
    4096,
)  # What a symbolic size counts as, and what is worth not storing.


def inline_blocks(ctx: RuleContext) -> None:
    """Consumers go first, so that both sides of a diamond have merged when its top comes up."""
    for stage in ctx.state.stages[::-1]:
        if not (stage.block.reducer or ctx.state.is_output(stage)) and _should_inline(ctx, stage):
            with suppress(ScheduleError):  # A block that cannot be inlined is stored.
                ctx.sch.inline(stage)


def _should_inline(ctx: RuleContext, stage: Stage) -> bool:
    block = stage.block
    reads = {
        consumer: len({load.indices for load in consumer.loads_of(stage)})
        for consumer in ctx.state.consumers(stage)
    }
    if any(operations(c.block) + n * operations(block) > _MAX_OPERATIONS for c, n in reads.items()):
        return False
    if all(isinstance(value, ex.Const) for value in block.values):
        return True
    repeats = sum(n * _runs(consumer.block) for consumer, n in reads.items()) > _runs(block)
    if all(isinstance(value, ex.Load) for value in block.values):
        if repeats and block.axes and any(_needs_dense(consumer, stage) for consumer in reads):
            return all(access.stride(block.axes[-1]) == 1 for access in accesses(block))
        return not (repeats and any(access.scattered for access in accesses(block)))
    if all(_is_barely_reused(consumer, stage) for consumer in reads):
        return True
    if _is_border(stage) and (repeats or any(consumer.block.reduce_axes for consumer in reads)):
        # A test for each load is cheap beside a vector of work, and dear beside one element.
        order = (
            (0, 1) if any(_is_much_reused(ctx, consumer, stage) for consumer in reads) else (1, 0)
        )
        return all(_slides(c, stage) for c in reads) and bool(ctx.decide("inline_border", order))
    return not repeats or (_expands(ctx, stage) and not any(map(is_contraction, reads)))


def _is_barely_reused(consumer: Stage, producer: Stage) -> bool:
    """A padded copy does not pay for the few rows of a contraction, as in decoding."""
    block, positions = producer.block, (ex.indices(x) for x in consumer.loads_of(producer))
    return (
        is_contraction(consumer)
        and len(block.loads) == 1
        and operations(block) <= 8
        and _sized_points(consumer.block) <= _FEW_ROWS * _sized_points(block)
        and all(len(at.leaves) <= 1 for element in positions for at in element)
        and tested_axes(block).isdisjoint(block.axes[-1:])
    )


def _sized_points(block: Block) -> int:
    return prod(size_of(axis.extent) for axis in block.all_axes)


def _is_much_reused(ctx: RuleContext, consumer: Stage, producer: Stage) -> bool:
    """Many rows of a contraction pay for a dense copy. A dynamic kernel may be run on one row."""
    block, least = consumer.block, _LARGE if ctx.is_dynamic else 2 * _FEW_ROWS
    is_shared = bool(block.axes) and not is_window(accesses(block), block.axes[-1])
    return is_shared and points(block) >= least * points(producer.block)


def _expands(ctx: RuleContext, stage: Stage) -> bool:
    """Whether it is cheap, and far larger than all that it is made from, as a causal mask is."""
    sources, work = set(stage.block.reads), operations(stage.block)
    for each in ctx.state.stages[::-1]:
        if not (sources.isdisjoint(each.block.writes) or each.block.reducer or each.block.routine):
            sources = sources.difference(each.block.writes).union(each.block.reads)
            work += operations(each.block)
    size, *given = (grown_volume(b.shape, _LARGE) for b in (stage.block.writes[0], *sources))
    return work <= _CHEAP_OPERATIONS and size >= _LARGE_ELEMENTS and size >= 16 * sum(given)


def _needs_dense(consumer: Stage, producer: Stage) -> bool:
    """A dot instruction takes several steps of a sum from one word. And a window's operand is
    never packed, so each of many channels would have a page of its own."""
    positions = (at.leaves for load in consumer.loads_of(producer) for at in ex.indices(load))
    windowed = any(len(at) > 1 and at.intersection(consumer.block.reduce_axes) for at in positions)
    many = bool(consumer.block.reduce_axes) and producer.block.axes[-1].typical >= _MANY_CHANNELS
    return bool(find_dot(consumer.block)) or (windowed and many)


def _runs(block: Block) -> int:
    return points(block) * (block.time.typical if block.time else 1)


def _is_border(stage: Stage) -> bool:
    """Whether a block only copies, with one value where a condition on its axes fails."""
    match stage.block.values:
        case [ex.Select(condition, then, otherwise)]:
            [copy, border] = sorted((then, otherwise), key=ex.is_uniform)
            is_copy = isinstance(copy, ex.Load) and not ex.is_uniform(copy)
            return is_copy and ex.is_uniform(border) and not ex.loads([condition])
    return False


def _slides(consumer: Stage, producer: Stage) -> bool:
    """Whether the consumer's last axis runs alone along the producer's contiguous dimension."""
    if not consumer.block.axes or not producer.block.axes:
        return False
    along = Index({consumer.block.axes[-1]: 1})
    reads = (access for access in accesses(producer.block) if not ex.is_uniform(access.load))
    contiguous = all(access.stride(producer.block.axes[-1]) == 1 for access in reads)
    return contiguous and all(load.indices[-1] == along for load in consumer.loads_of(producer))
