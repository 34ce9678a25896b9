"""Traces: the instructions that made a schedule, as data."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from tunewell.compiler.errors import ScheduleError

TRACE_VERSION = 1
MAX_INSTRUCTIONS = 4096
_MAX_NESTING = 3
_OPENING = f'{{"version":{TRACE_VERSION},"instructions":'

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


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


class Trace:
    """Immutable. It starts as instructions or as their text, and makes the other on first use,
    since most stored traces are only hashed and passed on."""

    def __init__(self, instructions: tuple[Instruction, ...] = ()) -> None:
        vars(self)["instructions"] = instructions

    @cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        steps = _steps(_parse(self.to_text()))
        return tuple(Instruction(op, _decode(args), results) for op, args, results in steps)

    @cached_property
    def steps_text(self) -> str:
        """The list of instructions as compact JSON, which equal traces share."""
        return _compact([[step.op, _encode(step.args), step.results] for step in self.instructions])

    @property
    def decisions(self) -> dict[str, int]:
        """What each sampling instruction chose, by name."""
        return {name: taken for name, _, taken in self._samples()}

    @property
    def choices(self) -> dict[str, tuple[int, ...]]:
        """What each sampling instruction could choose from, the most promising first."""
        return {name: choices for name, choices, _ in self._samples()}

    @property
    def is_default(self) -> bool:
        """Whether it left every decision to the hardware model."""
        return all(choices[:1] == (taken,) for _, choices, taken in self._samples())

    def to_json(self) -> dict[str, Any]:
        return {"version": TRACE_VERSION, "instructions": json.loads(self.steps_text)}

    @staticmethod
    def from_json(data: object) -> Trace:
        """Check the form of a trace. Replaying it checks the rest."""
        return Trace._undecoded(_compact(_steps(data)))

    def to_text(self) -> str:
        """`to_json`, as compact text."""
        return f"{_OPENING}{self.steps_text}}}"

    @staticmethod
    def from_text(text: str) -> Trace:
        """From what `to_text` wrote. Its form is checked only when the instructions are read."""
        if text.startswith(_OPENING) and text.endswith("}"):
            return Trace._undecoded(text[len(_OPENING) : -1])
        return Trace.from_json(_parse(text))

    @staticmethod
    def _undecoded(steps_text: str) -> Trace:
        trace = Trace.__new__(Trace)
        vars(trace)["steps_text"] = steps_text
        return trace

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self.steps_text == other.steps_text

    def __hash__(self) -> int:
        return hash(self.steps_text)

    def __repr__(self) -> str:
        return f"Trace({self.instructions!r})"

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


def _check(steps: list[object]) -> None:
    """Importing spends most of its time here, so this builds nothing and matches no pattern."""
    if len(steps) > MAX_INSTRUCTIONS:
        raise ScheduleError(f"a trace has at most {MAX_INSTRUCTIONS} instructions")
    for step in steps:
        op, args, results = step if type(step) is list and len(step) == 3 else (None, None, None)
        named = type(op) is str and op.isidentifier()
        if not (named and type(args) is list and type(results) is int and 0 <= results <= 64):
            raise ScheduleError(
                "an instruction is a list of its name, its arguments and a result count"
            )
        _check_arguments(args, 1)


def _check_arguments(arguments: list[Any], depth: int) -> None:
    for data in arguments:
        kind = type(data)
        if kind is int:
            valid = -(2**31) < data < 2**31
        elif kind is dict:
            valid = len(data) == 1 and type(data.get("ref")) is int and 0 <= data["ref"] < 2**31
        elif kind is list and depth < _MAX_NESTING:
            _check_arguments(data, depth + 1)
            continue
        else:
            valid = kind is str
        if not valid:
            raise ScheduleError(
                "an argument is a 32-bit int, a string, a reference or a list of them"
            )


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_decode, data))
    return Ref(data["ref"]) if isinstance(data, dict) else data


def _steps(data: object) -> list[Any]:
    """The checked instructions of a trace's JSON data."""
    match data:
        case {"version": int(version)} if version != TRACE_VERSION:
            raise ScheduleError(
                f"the trace has format {version}, and this release reads {TRACE_VERSION}; "
                "upgrade Tunewell"
            )
        case {"version": int(), "instructions": list(steps)}:
            _check(steps)
            return steps
    raise ScheduleError("a trace is a JSON object with a version and a list of instructions")


def _parse(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ScheduleError("the trace is not JSON") from None
