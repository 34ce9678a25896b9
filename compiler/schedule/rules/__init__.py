"""Schedule rules. They look at access patterns, never at names."""

from tunewell.compiler.schedule.rules.case_axes import case_periods
from tunewell.compiler.schedule.rules.cases import schedule_cases, stagger_temporaries
from tunewell.compiler.schedule.rules.context import RuleContext
from tunewell.compiler.schedule.rules.elementwise import schedule_elementwise
from tunewell.compiler.schedule.rules.inlining import inline_blocks
from tunewell.compiler.schedule.rules.locality import place
from tunewell.compiler.schedule.rules.reduction import schedule_reduction, trailed_reduction
from tunewell.compiler.schedule.rules.routines import schedule_routine


def apply_rules(ctx: RuleContext) -> None:
    """Schedule every block, consumers first, so that producers can move into their loops."""
    inline_blocks(ctx)
    for stage in ctx.state.stages[::-1]:
        if not stage.fresh or not all(loop.extent for loop in stage.loops):
            continue
        if stage.block.routine:
            schedule_routine(ctx, stage)
        elif stage.block.reduce_axes:
            schedule_reduction(ctx, stage, None)
        elif reduction := trailed_reduction(ctx, stage):
            schedule_reduction(ctx, reduction, stage)
        else:
            place(ctx, stage)
            if periods := case_periods(ctx.state, stage):
                schedule_cases(ctx, stage, periods)
            else:
                schedule_elementwise(ctx, stage)
    stagger_temporaries(ctx)
