"""Which blocks are not worth storing."""

from contextlib import suppress

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.rules.access import accesses, operations, points
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.state import Stage
from tunewell.compiler.tir import expr as ex
from tunewell.compiler.tir.dots import find_dot
from tunewell.compiler.tir.index import Index
from tunewell.compiler.tir.nodes import Block

_MAX_OPERATIONS = 400
_MANY_CHANNELS = 16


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
    if _is_border(stage) and (repeats or any(consumer.block.reduce_axes for consumer in reads)):
        # A test for each load is cheap beside a vector of work, and dear beside one element.
        return all(_slides(c, stage) for c in reads) and bool(ctx.decide("inline_border", (1, 0)))
    return not repeats


def _needs_dense(consumer: Stage, producer: Stage) -> bool:
    """A dot instruction takes several steps of a sum from one word. And a window's operand is
    never packed, so each of many channels would have a page of its own."""
    windowed = any(
        len(at.leaves) > 1 for load in consumer.loads_of(producer) for at in ex.indices(load)
    )
    many = bool(consumer.block.reduce_axes) and producer.block.axes[-1].typical >= _MANY_CHANNELS
    return bool(find_dot(consumer.block)) or (windowed and many)


def _runs(block: Block) -> int:
    return points(block) * (block.time.typical if block.time else 1)


def _is_border(stage: Stage) -> bool:
    """Whether a block only copies, with a constant where a condition on its axes fails."""
    match stage.block.values:
        case [ex.Select(condition, then, otherwise)]:
            kinds = {type(then), type(otherwise)}
            return kinds == {ex.Load, ex.Const} and not ex.loads([condition])
    return False


def _slides(consumer: Stage, producer: Stage) -> bool:
    """Whether the consumer's last axis runs alone along the producer's contiguous dimension."""
    if not consumer.block.axes or not producer.block.axes:
        return False
    along = Index({consumer.block.axes[-1]: 1})
    contiguous = all(a.stride(producer.block.axes[-1]) == 1 for a in accesses(producer.block))
    return contiguous and all(load.indices[-1] == along for load in consumer.loads_of(producer))
