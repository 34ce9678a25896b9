"""The native side of the runtime: the pool and the ways into a kernel, loaded once a process."""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int64, c_void_p
from dataclasses import dataclass, replace
from functools import cache

from tunewell.compiler.runtime.context import CLOCK, FIELDS, field
from tunewell.compiler.runtime.jit import Image
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.runtime.pool import POOL
from tunewell.compiler.runtime.processor import PROCESSOR
from tunewell.compiler.system.forks import no_fork
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.llvm import compile_module
from tunewell.compiler.target.target import MAX_THREADS

_CALLS = f"""
define void @tunewell_run(ptr %kernel, ptr %args, ptr %context) #0 {{
  %mode = call i64 @enter_float_mode()
  call void %kernel(ptr %args, ptr %context)
  call i64 @swap_float_mode(i64 %mode)
  ret void
}}

define internal void @meet(ptr %absent, i64 %begin, i64 %end, i64 %thread) #0 {{
  %arrivals = sub i64 %end, %begin
  %narrow = trunc i64 %arrivals to i32
  atomicrmw sub ptr %absent, i32 %narrow monotonic
  call i1 @spin_until(ptr %absent, i32 0, i1 true)
  ret void
}}

; Nanoseconds for `calls` calls, at least one, that cycle through the argument lists in `sets`.
; The threads meet first: in a model they are awake when a kernel starts.
define i64 @tunewell_time(ptr %kernel, ptr %sets, i64 %count, i64 %calls, ptr %context) #0 {{
entry:
  %absent = alloca i32
  %threads.at = {field("threads")}
  %threads = load i64, ptr %threads.at
  %narrow = trunc i64 %threads to i32
  store i32 %narrow, ptr %absent
  call void @tunewell_parallel(ptr %context, ptr @meet, ptr %absent, i64 %threads)
  %mode = call i64 @enter_float_mode()
  %start = call i64 @nanoseconds()
  br label %call
call:
  %made = phi i64 [0, %entry], [%made.next, %call]
  %set = urem i64 %made, %count
  %args.at = getelementptr ptr, ptr %sets, i64 %set
  %args = load ptr, ptr %args.at
  call void %kernel(ptr %args, ptr %context)
  %made.next = add i64 %made, 1
  %more = icmp slt i64 %made.next, %calls
  br i1 %more, label %call, label %done
done:
  %stop = call i64 @nanoseconds()
  call i64 @swap_float_mode(i64 %mode)
  %elapsed = sub i64 %stop, %start
  ret i64 %elapsed
}}
"""


@dataclass(frozen=True, slots=True)
class Runtime:
    """`run` and `time` call the functions above, with the GIL released."""

    image: Image
    parallel: int
    run: Callable[..., None]
    time: Callable[..., int]


class Context(ctypes.Structure):
    """A context with its scratch memory. It serves one call at a time."""

    _fields_ = tuple((name, c_int64) for name in FIELDS)

    def __init__(self, threads: int, scratch_bytes: int) -> None:
        assert 1 <= threads <= MAX_THREADS, f"the pool cannot run {threads} threads"
        self.memory = aligned_empty((scratch_bytes,), "uint8")
        super().__init__(
            parallel=runtime().parallel, threads=threads, scratch=self.memory.ctypes.data
        )


def runtime_text(arch: str) -> str:
    return CLOCK + PROCESSOR[arch] + POOL + _CALLS


def runtime() -> Runtime:
    # `cache` alone lets two first callers each build a pool, and unloads one under its workers.
    with no_fork:
        return _load()


@cache
def _load() -> Runtime:
    baseline = replace(host_target(1), features=())
    image = Image()
    parallel, run, time, forget = image.add(
        compile_module(runtime_text(baseline.arch), baseline),
        ("tunewell_parallel", "tunewell_run", "tunewell_time", "tunewell_forget_workers"),
    )
    os.register_at_fork(after_in_child=CFUNCTYPE(None)(forget))
    return Runtime(
        image,
        parallel,
        CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(run),
        CFUNCTYPE(c_int64, c_void_p, c_void_p, c_int64, c_int64, c_void_p)(time),
    )
