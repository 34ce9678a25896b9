"""Calls from native code back into Python: externs, the external back end and signal handlers.

ctypes' own callbacks will not do. Python raises KeyboardInterrupt as a function starts, before any
`try`, and ctypes then drops it and lets the run go on without that function's results.
"""

import ctypes
from dataclasses import replace
from functools import cache

from tunewell.compiler.runtime.context import field
from tunewell.compiler.target.abi import OUTSIDE_FAILURE
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.llvm import compile_module

NEVER = 2**63 - 1  # As a context's `next_poll`.
# Taking the GIL from a busy thread costs 5 ms.
_POLL_NANOSECONDS = 200_000_000
_COARSE_CLOCK = 6  # Linux's CLOCK_MONOTONIC_COARSE, which takes a few nanoseconds to read.

_PYTHON = {
    "PyGILState_Ensure": "i32 @{}()",
    "PyGILState_Release": "void @{}(i32)",
    "PyObject_CallFunction": "ptr @{}(ptr, ptr, ...)",
    "PyErr_Fetch": "void @{}(ptr, ptr, ptr)",
    "Py_DecRef": "void @{}(ptr)",
}
PYTHON_IMPORTS = {
    name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _PYTHON
}

_TEXT = f"""
declare i32 @clock_gettime(i32, ptr)
@python_function = external global i8
@one_address = private constant [2 x i8] c"K\\00"

; Calls `python_function(args)`, unless an earlier call of this run has raised.
define void @call(ptr %args, ptr %context) #0 {{
  %type.at = {field("raised_type")}
  %earlier = load ptr, ptr %type.at
  %healthy = icmp eq ptr %earlier, null
  br i1 %healthy, label %enter, label %done
enter:
  %gil = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...)
    @PyObject_CallFunction(ptr @python_function, ptr @one_address, ptr %args)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %keep, label %leave
keep:
  %value.at = {field("raised_value")}
  %traceback.at = {field("raised_traceback")}
  %status.at = {field("status")}
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  store i64 {OUTSIDE_FAILURE}, ptr %status.at
  br label %leave
leave:
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %gil)
  br label %done
done:
  ret void
}}

; The same, but only now and then. A run's first poll only sets the time of the next.
define void @poll(ptr %context) #0 {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {_COARSE_CLOCK}, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %next.at = {field("next_poll")}
  %next = load i64, ptr %next.at
  %due = icmp sge i64 %now, %next
  br i1 %due, label %postpone, label %done
postpone:
  %later = add i64 %now, {_POLL_NANOSECONDS}
  store i64 %later, ptr %next.at
  %first = icmp eq i64 %next, 0
  br i1 %first, label %done, label %enter
enter:
  call void @call(ptr null, ptr %context)
  br label %done
done:
  ret void
}}
"""


class CallbackFailure(Exception):
    """A kernel's own Python code failed, as opposed to a signal's handler."""


@cache
def callback_code() -> bytes:
    """An object file with `call` and `poll`. It imports `PYTHON_IMPORTS` and `python_function`."""
    declarations = "\n".join(f"declare {form.format(name)}" for name, form in _PYTHON.items())
    return compile_module(declarations + _TEXT, replace(host_target(1), features=()))


def handle_signals(_: int) -> None:
    """Python runs the handlers of pending signals as any function starts."""


def raise_from_callback(context: ctypes.Structure) -> None:
    """Raise what a callback of the last run raised, if any did."""
    if context.raised_type:
        raised = context.raised_type, context.raised_value, context.raised_traceback
        context.raised_type = context.status = 0
        ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))(
            *raised
        )
