"""The three ways to a scheduled function: by the rules, from a trace, or with no schedule."""

from collections.abc import Mapping

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.rules import apply_rules
from tunewell.compiler.schedule.rules.access import accesses
from tunewell.compiler.schedule.rules.context import Chooser, RuleContext
from tunewell.compiler.schedule.schedule import Schedule, Scheduled
from tunewell.compiler.schedule.trace import MAX_INSTRUCTIONS, Trace
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.nodes import Function

__all__ = ["Chooser", "Scheduled", "following", "generate", "replay", "unscheduled"]


def generate(workload: Function, target: Target, choose: Chooser | None = None) -> Scheduled:
    """Apply the rules. With no chooser, the hardware model decides: the default schedule."""
    sch = Schedule(workload)
    apply_rules(RuleContext(sch, target, choose or following({})))
    return sch.finish()


def following(decisions: Mapping[str, int]) -> Chooser:
    """Takes these decisions where they are still among the choices, and the default elsewhere."""
    return lambda name, choices: decisions[name] if decisions.get(name) in choices else choices[0]


def replay(workload: Function, trace: Trace) -> Scheduled:
    """Carry out a trace from any source. It gives the workload's values, or is refused."""
    if len(trace.instructions) > MAX_INSTRUCTIONS:
        raise ScheduleError(f"a trace has at most {MAX_INSTRUCTIONS} instructions")
    sch = Schedule(workload)
    for number, step in enumerate(trace.instructions):
        try:
            sch.execute(step)
        except ScheduleError as error:
            raise ScheduleError(f"instruction {number} ({step.op}): {error}") from None
    return sch.finish()


def unscheduled(workload: Function) -> Scheduled:
    """The reference: scalar code, with each element's operations in the order written.

    Where a reduction's neighbouring outputs read neighbouring memory, they advance together.
    That changes no bit of the result, and keeps a large reference from taking minutes.
    """
    sch = Schedule(workload)
    for stage in sch.state.stages:
        block = stage.block
        if block.axes and block.reduce_axes and all(loop.extent != 0 for loop in stage.loops):
            last, *reducing = stage.loops[len(block.axes) - 1 :]
            if all(access.stride(block.axes[-1]) in (0, 1) for access in accesses(block)):
                sch.reorder([*reducing, last])
    return sch.finish()
