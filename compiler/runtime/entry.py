"""Generates a program's entry point, which calls every kernel with no Python in between."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tunewell.compiler.runtime.context import CLOCK, field
from tunewell.compiler.runtime.executable import kernel_symbol

ENTRY_SYMBOL = "tunewell_main"

# LLVM's time grows faster than a function's length, so a long program is cut into parts.
_PART_LENGTH = 64
# What every part is handed. `%list` has room for the addresses of any instruction's places.
_FRAME = "ptr %args, ptr %context, ptr %list"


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
    """Copies `size` bytes from the first place to the second."""

    size: int
    places: tuple[Place, Place]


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

; A table holds a count, and then that many places. As data, places cost LLVM almost no time.
define internal void @resolve(ptr %table, ptr %args, ptr %list) #0 {{
entry:
  %count = load i64, ptr %table
  %places = getelementptr i64, ptr %table, i64 1
  br label %check
check:
  %position = phi i64 [0, %entry], [%next, %add]
  %more = icmp ult i64 %position, %count
  br i1 %more, label %add, label %done
add:
  %place.at = getelementptr {{i64, i64}}, ptr %places, i64 %position
  %place = load {{i64, i64}}, ptr %place.at
  %argument = extractvalue {{i64, i64}} %place, 0
  %offset = extractvalue {{i64, i64}} %place, 1
  %base.at = getelementptr ptr, ptr %args, i64 %argument
  %base = load ptr, ptr %base.at
  %address = getelementptr i8, ptr %base, i64 %offset
  %slot = getelementptr ptr, ptr %list, i64 %position
  store ptr %address, ptr %slot
  %next = add i64 %position, 1
  br label %check
done:
  ret void
}}

; Once a kernel has set the status, its results are not to be read, so no other kernel runs.
define internal void @invoke({_FRAME}, ptr %table, ptr %kernel, i64 %step) #0 {{
  %status.at = {field("status")}
  %status = load i64, ptr %status.at
  %healthy = icmp eq i64 %status, 0
  br i1 %healthy, label %run, label %done
run:
  %step.at = {field("step")}
  store i64 %step, ptr %step.at
  call void @resolve(ptr %table, ptr %args, ptr %list)
  call void %kernel(ptr %list, ptr %context)
  %next = add i64 %step, 1
  call void @read_clock(ptr %context, i64 %next)
  br label %done
done:
  ret void
}}

define internal void @copy({_FRAME}, ptr %table, i64 %size) #0 {{
  call void @resolve(ptr %table, ptr %args, ptr %list)
  %second = getelementptr ptr, ptr %list, i64 1
  %source = load ptr, ptr %list
  %destination = load ptr, ptr %second
  call void @llvm.memcpy.p0.p0.i64(ptr %destination, ptr %source, i64 %size, i1 false)
  ret void
}}
"""


def entry_text(instructions: Sequence[Instruction]) -> str:
    """The LLVM assembly of a function with a kernel's signature that follows the instructions."""
    kernels = sorted({each.kernel for each in instructions if isinstance(each, Invoke)})
    lines = [_PRELUDE, *(f"declare void @{kernel_symbol(kernel)}(ptr, ptr)" for kernel in kernels)]
    calls = []
    for position, instruction in enumerate(instructions):
        lines.append(f"@table{position} = private constant {_table(instruction.places)}")
        calls.append(_call(instruction, f"@table{position}"))
    starts = range(0, len(calls), _PART_LENGTH)
    for start in starts:
        part = calls[start : start + _PART_LENGTH]
        lines += _function(f"internal void @part{start}({_FRAME})", part)
    widest = max((len(instruction.places) for instruction in instructions), default=0)
    body = [
        f"%list = alloca [{widest} x ptr]",
        "call void @read_clock(ptr %context, i64 0)",
        *(f"call void @part{start}({_FRAME})" for start in starts),
    ]
    return "\n".join([*lines, *_function(f"void @{ENTRY_SYMBOL}(ptr %args, ptr %context)", body)])


def _table(places: Sequence[Place]) -> str:
    words = [len(places), *(word for place in places for word in (place.argument, place.offset))]
    return f"[{len(words)} x i64] [{', '.join(f'i64 {word}' for word in words)}]"


def _call(instruction: Instruction, table: str) -> str:
    match instruction:
        case Invoke(step=step, kernel=kernel):
            callee = kernel_symbol(kernel)
            return f"call void @invoke({_FRAME}, ptr {table}, ptr @{callee}, i64 {step})"
        case Copy(size=size):
            return f"call void @copy({_FRAME}, ptr {table}, i64 {size})"


def _function(signature: str, body: Sequence[str]) -> list[str]:
    return [f"define {signature} #0 {{", *body, "ret void", "}"]
