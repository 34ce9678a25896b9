"""The context that kernels are called with, and the clock that native code reads."""

import time

from tunewell.compiler.target.abi import CONTEXT_FIELDS

FIELDS = (
    *CONTEXT_FIELDS,
    "step",  # the last step that a program began, or the number of the check that failed
    "readings",  # null, or the latest clock reading and then each step's nanoseconds
    "room",  # the bytes that a program may still allocate
    "reused",  # 1 if an earlier run has had this frame
    "next_poll",  # when a loop next lets Python handle signals; 0 before its first step
    *("raised_type", "raised_value", "raised_traceback"),  # what a callback raised, or null
)
# Statuses that only an entry point stores.
FAILED_CHECK = 3
OUT_OF_MEMORY = 4
# An entry point imports `void poll(context)`, and calls it before each step of a loop. It may set
# the status.
POLL_SYMBOL = "tunewell_poll"


def field(name: str) -> str:
    """The LLVM expression for the address of a field of `%context`."""
    return f"getelementptr i64, ptr %context, i64 {FIELDS.index(name)}"


CLOCK = f"""
declare i32 @clock_gettime(i32, ptr)

define internal i64 @nanoseconds() #0 {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}}
"""
