"""Routines: their independent outer loops are shared among threads, and may be unrolled."""

from tunewell.compiler.schedule.rules.access import operations
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.state import Stage

_MAX_UNROLLED_OPERATIONS = 400
_SCALAR_COST = 8  # A routine's operation, in points of vector code.


def schedule_routine(ctx: RuleContext, stage: Stage) -> None:
    loops, block = list(stage.loops), stage.block
    if not loops:
        return
    fitting = (n for n in (2, 4) if n * operations(block) <= _MAX_UNROLLED_OPERATIONS)
    copies = ctx.decide("unroll", (1, *(n for n in fitting if n < loops[-1].typical)))
    if copies > 1:
        loops[-1], inner = ctx.sch.split(loops[-1], copies)
        ctx.sch.unroll(inner)
    ctx.parallelize(stage, loops, block.flops * _SCALAR_COST)
