"""Traces: the instructions that made a schedule, as data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tunewell.compiler.errors import ScheduleError

TRACE_VERSION = 1
MAX_INSTRUCTIONS = 4096
_MAX_NESTING = 3


@dataclass(frozen=True, slots=True)
class Ref:
    """The n-th value that the trace's instructions returned: a block, a loop or a decision."""

    number: int


Argument: TypeAlias = "Ref | int | str | tuple[Argument, ...]"


@dataclass(frozen=True, slots=True)
class Instruction:
    """A call of a `Schedule` method that returned `results` values.

    The arguments of `sample` are the decision's name, its choices, and the one that was taken.
    """

    op: str
    args: tuple[Argument, ...]
    results: int


@dataclass(frozen=True, slots=True)
class Trace:
    instructions: tuple[Instruction, ...] = ()

    @property
    def decisions(self) -> dict[str, int]:
        """What each sampling instruction chose, by name."""
        return {name: taken for name, _, taken in self._samples()}

    @property
    def choices(self) -> dict[str, tuple[int, ...]]:
        """What each sampling instruction could choose from, the most promising first."""
        return {name: choices for name, choices, _ in self._samples()}

    def with_decision(self, name: str, value: int) -> Trace:
        """The same instructions, with one decision changed."""
        if value not in self.choices.get(name, ()):
            raise ScheduleError(f"the trace has no decision {name!r} with the choice {value}")
        return Trace(
            tuple(
                replace(step, args=(*step.args[:2], value))
                if step.op == "sample" and step.args[:1] == (name,)
                else step
                for step in self.instructions
            )
        )

    def to_json(self) -> dict[str, Any]:
        steps = [[step.op, _encode(step.args), step.results] for step in self.instructions]
        return {"version": TRACE_VERSION, "instructions": steps}

    @staticmethod
    def from_json(data: object) -> Trace:
        """Check the form of a trace. Replaying it checks the rest."""
        match data:
            case {"version": int(version)} if version != TRACE_VERSION:
                raise ScheduleError(
                    f"the trace has format {version}, and this release reads {TRACE_VERSION}; "
                    "upgrade Tunewell"
                )
            case {"version": int(), "instructions": list(steps)}:
                if len(steps) > MAX_INSTRUCTIONS:
                    raise ScheduleError(f"a trace has at most {MAX_INSTRUCTIONS} instructions")
                return Trace(tuple(map(_decode_instruction, steps)))
        raise ScheduleError("a trace is a JSON object with a version and a list of instructions")

    def __str__(self) -> str:
        """The trace as Python calls on a `Schedule` named `sch`."""
        names: list[str] = []

        def spell(argument: Argument) -> str:
            if isinstance(argument, Ref):
                return names[argument.number] if argument.number < len(names) else "undefined"
            if isinstance(argument, tuple):
                return f"[{', '.join(map(spell, argument))}]"
            return repr(argument)

        lines = []
        for step in self.instructions:
            call = f"sch.{step.op}({', '.join(map(spell, step.args))})"
            letter = "v" if step.op == "sample" else "l" if step.op in _GIVE_LOOPS else "b"
            results = [f"{letter}{len(names) + n}" for n in range(step.results)]
            names += results
            comma = "," if step.op == "loops" and step.results == 1 else ""
            lines.append(f"{', '.join(results)}{comma} = {call}" if results else call)
        return "\n".join(lines)

    def _samples(self) -> list[tuple[str, tuple[int, ...], int]]:
        found = []
        for step in self.instructions:
            match step:
                case Instruction("sample", (str(name), tuple(choices), int(taken))):
                    found.append((name, tuple(c for c in choices if isinstance(c, int)), taken))
        return found


_GIVE_LOOPS = ("loops", "split", "fuse")


def _encode(argument: Argument) -> Any:
    if isinstance(argument, tuple):
        return [_encode(part) for part in argument]
    return {"ref": argument.number} if isinstance(argument, Ref) else argument


def _decode_instruction(step: object) -> Instruction:
    match step:
        case [str(op), list(args), int(results)] if (
            op.isidentifier() and type(results) is int and 0 <= results <= 64
        ):
            return Instruction(op, tuple(_decode(arg, 1) for arg in args), results)
    raise ScheduleError("an instruction is a list of its name, its arguments and a result count")


def _decode(data: object, depth: int) -> Argument:
    match data:
        case bool():
            pass
        case int() if abs(data) < 2**31:
            return data
        case str():
            return data
        case {"ref": int(number)} if number >= 0:
            return Ref(int(number))
        case list() if depth < _MAX_NESTING:
            return tuple(_decode(part, depth + 1) for part in data)
    raise ScheduleError("an argument is a 32-bit int, a string, a reference or a list of them")
