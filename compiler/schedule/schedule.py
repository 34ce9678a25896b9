"""`Schedule`: the primitives as methods, each of which records itself in a trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule import loops, placement, staging
from tunewell.compiler.schedule.finish import finish
from tunewell.compiler.schedule.state import Loop, Stage, State, initial_state
from tunewell.compiler.schedule.trace import MAX_INSTRUCTIONS, Argument, Instruction, Ref, Trace
from tunewell.compiler.tir.layout import Layout
from tunewell.compiler.tir.nodes import Function

P = ParamSpec("P")
R = TypeVar("R")

# The instructions that a trace may hold, and the types of their arguments.
_SIGNATURES: dict[str, list[Any]] = {}


@dataclass(frozen=True, slots=True)
class Scheduled:
    """`function` takes input number n packed in `layouts[n]`, where there is such an entry."""

    function: Function
    trace: Trace
    layouts: Mapping[int, Layout]


class Decision(int):
    """A sampled number. Passed to a primitive as it is, it is recorded as a reference."""


def _block(state: State, number: int) -> Stage:
    """A block, by its present place in the order of computing."""
    if not 0 <= number < len(state.stages):
        raise ScheduleError(f"there is no block number {number}")
    return state.stages[number]


def _loops(state: State, stage: Stage) -> tuple[Loop, ...]:
    """A block's own loops, the outermost first."""
    state.require(stage)
    return tuple(stage.loops)


def _sample(_: State, name: str, choices: Sequence[int], taken: int) -> Decision:
    """Note a decision, so that a search can take another of its choices."""
    if taken not in choices:
        raise ScheduleError(f"{taken} is not one of the choices for {name!r}")
    return Decision(taken)


def _recorded(
    primitive: Callable[Concatenate[State, P], R],
) -> Callable[Concatenate[Schedule, P], R]:
    op = primitive.__name__.lstrip("_")
    _SIGNATURES[op] = list(get_type_hints(primitive).values())[1:-1]

    def method(self: Schedule, /, *args: P.args, **kwargs: P.kwargs) -> R:
        assert not kwargs, "a trace holds positional arguments only"
        arguments = tuple(map(self._argument, args))
        result = primitive(self.state, *args, **kwargs)
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        self._instructions.append(Instruction(op, arguments, len(results)))
        for value in results:
            self._numbers[id(value)] = len(self._values)
            self._values.append(value)
        return result

    method.__doc__ = primitive.__doc__
    return method


class Schedule:
    """A workload's loops, changed one primitive at a time. A refused one changes nothing."""

    def __init__(self, workload: Function) -> None:
        self.state = initial_state(workload)
        self._instructions: list[Instruction] = []
        self._values: list[object] = []
        self._numbers: dict[int, int] = {}

    block = _recorded(_block)
    sample = _recorded(_sample)
    split = _recorded(loops.split)
    fuse = _recorded(loops.fuse)
    reorder = _recorded(loops.reorder)
    parallel = _recorded(loops.parallel)
    vectorize = _recorded(loops.vectorize)
    unroll = _recorded(loops.unroll)
    tensorize = _recorded(loops.tensorize)
    decompose_reduction = _recorded(loops.decompose_reduction)
    annotate = _recorded(loops.annotate)
    compute_at = _recorded(placement.compute_at)
    reverse_compute_at = _recorded(placement.reverse_compute_at)
    inline = _recorded(placement.inline)
    reverse_inline = _recorded(placement.reverse_inline)
    cache_read = _recorded(staging.cache_read)
    cache_write = _recorded(staging.cache_write)
    rfactor = _recorded(staging.rfactor)
    split_reduction = _recorded(staging.split_reduction)
    transform_layout = _recorded(staging.transform_layout)
    pad = _recorded(staging.pad)
    loops = _recorded(_loops)

    def finish(self) -> Scheduled:
        if len(self._instructions) > MAX_INSTRUCTIONS:
            raise ScheduleError(f"a trace has at most {MAX_INSTRUCTIONS} instructions")
        inputs = enumerate(self.state.workload.inputs)
        layouts = {n: self.state.layouts[b] for n, b in inputs if b in self.state.layouts}
        return Scheduled(finish(self.state), Trace(tuple(self._instructions)), layouts)

    def execute(self, step: Instruction) -> None:
        """Carry out an instruction from a trace that nobody has checked."""
        args = [self._value(argument) for argument in step.args]
        types = _SIGNATURES.get(step.op)
        if types is None or len(types) != len(args) or not all(map(_fits, args, types)):
            raise ScheduleError(f"there is no instruction {step.op!r} with these arguments")
        getattr(self, step.op)(*args)
        if self._instructions[-1].results != step.results:
            raise ScheduleError(f"{step.op!r} does not give {step.results} values here")

    def _argument(self, value: object) -> Argument:
        if isinstance(value, Stage | Loop) and id(value) not in self._numbers:
            # It was taken straight from the state; the trace needs an instruction that finds it.
            if isinstance(value, Loop):
                self.loops(self.state.owner(value))
            else:
                self.state.require(value)
                self.block(self.state.stages.index(value))
        if isinstance(value, Stage | Loop | Decision):
            return Ref(self._numbers[id(value)])
        if isinstance(value, int | str):
            return value
        assert isinstance(value, Sequence)
        return tuple(map(self._argument, value))

    def _value(self, argument: Argument) -> object:
        if isinstance(argument, tuple):
            return tuple(map(self._value, argument))
        if not isinstance(argument, Ref):
            return argument
        if not 0 <= argument.number < len(self._values):
            raise ScheduleError(f"value {argument.number} is used before it is defined")
        return self._values[argument.number]


def _fits(value: object, hint: Any) -> bool:
    if get_origin(hint) is Sequence:
        return isinstance(value, tuple) and all(isinstance(v, get_args(hint)) for v in value)
    return isinstance(value, hint)
