"""Generates a program's entry point, which calls every kernel with no Python in between."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tunewell.compiler.runtime.context import CLOCK, field
from tunewell.compiler.runtime.executable import kernel_symbol

ENTRY_SYMBOL = "tunewell_main"

# LLVM's time grows faster than a function's length, so a long program is cut into parts.
_PART_LENGTH = 64


@dataclass(frozen=True, slots=True)
class Place:
    """An address: `offset` bytes into one of the entry point's arguments."""

    argument: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Invoke:
    step: int
    kernel: int
    places: tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Copy:
    source: Place
    destination: Place
    size: int


Instruction: TypeAlias = Invoke | Copy

_PRELUDE = f"""
{CLOCK}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define internal void @read_clock(ptr %context, i64 %position) #0 {{
  %readings.at = {field("readings")}
  %readings = load ptr, ptr %readings.at
  %wanted = icmp ne ptr %readings, null
  br i1 %wanted, label %read, label %done
read:
  %now = call i64 @nanoseconds()
  %reading = getelementptr i64, ptr %readings, i64 %position
  store i64 %now, ptr %reading
  br label %done
done:
  ret void
}}

; Once a kernel has set the status, its results are not to be read, so no other kernel runs.
define internal void @invoke(ptr %kernel, ptr %args, ptr %context, i64 %step) #0 {{
  %status.at = {field("status")}
  %status = load i64, ptr %status.at
  %healthy = icmp eq i64 %status, 0
  br i1 %healthy, label %run, label %done
run:
  %step.at = {field("step")}
  store i64 %step, ptr %step.at
  call void %kernel(ptr %args, ptr %context)
  %next = add i64 %step, 1
  call void @read_clock(ptr %context, i64 %next)
  br label %done
done:
  ret void
}}
"""


def entry_text(instructions: Sequence[Instruction]) -> str:
    """The LLVM assembly of a function with a kernel's signature that follows the instructions."""
    invokes = [each for each in instructions if isinstance(each, Invoke)]
    starts = range(0, len(instructions), _PART_LENGTH)
    lines = [_PRELUDE]
    for kernel in sorted({invoke.kernel for invoke in invokes}):
        lines.append(f"declare void @{kernel_symbol(kernel)}(ptr, ptr)")
    for start in starts:
        lines.append(f"define internal void @part{start}(ptr %args, ptr %context, ptr %list) #0 {{")
        for position, instruction in enumerate(instructions[start : start + _PART_LENGTH]):
            lines += _instruction(f"%i{position}", instruction)
        lines += ["ret void", "}"]
    lines += [
        f"define void @{ENTRY_SYMBOL}(ptr %args, ptr %context) #0 {{",
        f"%list = alloca [{max((len(invoke.places) for invoke in invokes), default=0)} x ptr]",
        "call void @read_clock(ptr %context, i64 0)",
        *(f"call void @part{start}(ptr %args, ptr %context, ptr %list)" for start in starts),
        "ret void",
        "}",
    ]
    return "\n".join(lines)


def _instruction(name: str, instruction: Instruction) -> list[str]:
    match instruction:
        case Invoke(step, kernel, places):
            lines = []
            for position, place in enumerate(places):
                address = f"{name}.{position}"
                lines += [
                    *_address(address, place),
                    f"{address}.slot = getelementptr ptr, ptr %list, i64 {position}",
                    f"store ptr {address}, ptr {address}.slot",
                ]
            callee = f"ptr @{kernel_symbol(kernel)}"
            return [*lines, f"call void @invoke({callee}, ptr %list, ptr %context, i64 {step})"]
        case Copy(source, destination, size):
            ends = f"ptr {name}.to, ptr {name}.from"
            return [
                *_address(f"{name}.from", source),
                *_address(f"{name}.to", destination),
                f"call void @llvm.memcpy.p0.p0.i64({ends}, i64 {size}, i1 false)",
            ]


def _address(name: str, place: Place) -> list[str]:
    return [
        f"{name}.argument = getelementptr ptr, ptr %args, i64 {place.argument}",
        f"{name}.base = load ptr, ptr {name}.argument",
        f"{name} = getelementptr i8, ptr {name}.base, i64 {place.offset}",
    ]
