"""The functions that an entry point calls, as LLVM assembly. After a failure none does anything."""

import mmap

from tunewell.compiler.runtime.context import CLOCK, OUT_OF_MEMORY, field
from tunewell.compiler.runtime.memory import HUGE_PAGE
from tunewell.compiler.target.abi import ALIGNMENT

_HUGE = getattr(mmap, "MADV_HUGEPAGE", None)
# What every part is handed. `%list` has room for the addresses of any instruction's places.
FRAME = "ptr %args, ptr %context, ptr %list"

PRELUDE = f"""
{CLOCK}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; The first reading is the latest time. Each other one sums the time of one step.
define internal void @read_clock(ptr %context, i64 %position) #0 {{
  %readings.at = {field("readings")}
  %readings = load ptr, ptr %readings.at
  %wanted = icmp ne ptr %readings, null
  br i1 %wanted, label %read, label %done
read:
  %now = call i64 @nanoseconds()
  %reading = getelementptr i64, ptr %readings, i64 %position
  %before = load i64, ptr %readings
  %so.far = load i64, ptr %reading
  %elapsed = sub i64 %now, %before
  %sum = add i64 %so.far, %elapsed
  store i64 %sum, ptr %reading
  store i64 %now, ptr %readings
  br label %done
done:
  ret void
}}

; A table holds a count, and then that many places. As data, places cost LLVM almost no time.
; Once a kernel has set the status, its results are not to be read, and this gives false.
define internal i1 @resolve({FRAME}, ptr %table) #0 {{
entry:
  %status.at = {field("status")}
  %status = load i64, ptr %status.at
  %healthy = icmp eq i64 %status, 0
  %count = load i64, ptr %table
  %places = getelementptr i64, ptr %table, i64 1
  br i1 %healthy, label %check, label %done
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
  ret i1 %healthy
}}

define internal void @invoke({FRAME}, ptr %table, ptr %kernel, i64 %step) #0 {{
  %healthy = call i1 @resolve({FRAME}, ptr %table)
  br i1 %healthy, label %run, label %done
run:
  %step.at = {field("step")}
  store i64 %step, ptr %step.at
  call void %kernel(ptr %list, ptr %context)
  %next = add i64 %step, 1
  call void @read_clock(ptr %context, i64 %next)
  br label %done
done:
  ret void
}}

define internal void @copy({FRAME}, ptr %table, i64 %size, i64 %skip) #0 {{
  %healthy = call i1 @resolve({FRAME}, ptr %table)
  br i1 %healthy, label %run, label %done
run:
  %second = getelementptr ptr, ptr %list, i64 1
  %source = load ptr, ptr %list
  %start = load ptr, ptr %second
  %destination = getelementptr i8, ptr %start, i64 %skip
  call void @llvm.memcpy.p0.p0.i64(ptr %destination, ptr %source, i64 %size, i1 false)
  br label %done
done:
  ret void
}}
"""

_ADVISE = f"call i32 @madvise(ptr %new, i64 %capacity, i32 {_HUGE})" if _HUGE is not None else ""

# A slot is a pointer and a capacity. The context's `room` is what all slots together may still
# take. One that must keep its first `kept` bytes doubles. Others grow with some to spare, so that a
# size which creeps up is seldom met with a new block. In a new frame they do not: a run that meets
# the limit is tried again in one, and must not fail for bytes that it never asked for.
RESERVE = f"""
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @madvise(ptr, i64, i32)
declare void @free(ptr)

define internal void @reserve(ptr %context, ptr %slot, i64 %size, i64 %kept, ptr %asked) #0 {{
entry:
  %new.at = alloca ptr
  %status.at = {field("status")}
  %status = load i64, ptr %status.at
  %capacity.at = getelementptr i64, ptr %slot, i64 1
  %old.capacity = load i64, ptr %capacity.at
  %healthy = icmp eq i64 %status, 0
  %short = icmp ugt i64 %size, %old.capacity
  %grows = and i1 %healthy, %short
  br i1 %grows, label %measure, label %done
measure:
  %room.at = {field("room")}
  %others = load i64, ptr %room.at
  %room = add i64 %others, %old.capacity
  %keeps = icmp ne i64 %kept, 0
  %reused.at = {field("reused")}
  %reused = load i64, ptr %reused.at
  %quarter = lshr i64 %size, 2
  %margin = mul i64 %quarter, %reused
  %spare = select i1 %keeps, i64 %size, i64 %margin
  %generous = add i64 %size, %spare
  %capacity = call i64 @llvm.umin.i64(i64 %generous, i64 %room)
  %fits = icmp ule i64 %size, %room
  br i1 %fits, label %allocate, label %fail
allocate:
  %large = icmp uge i64 %capacity, {HUGE_PAGE}
  %alignment = select i1 %large, i64 {HUGE_PAGE}, i64 {ALIGNMENT}
  %error = call i32 @posix_memalign(ptr %new.at, i64 %alignment, i64 %capacity)
  %got = icmp eq i32 %error, 0
  br i1 %got, label %move, label %fail
move:
  %new = load ptr, ptr %new.at
  %old = load ptr, ptr %slot
  %left = sub i64 %room, %capacity
  store ptr %new, ptr %slot
  store i64 %capacity, ptr %capacity.at
  store i64 %left, ptr %room.at
  br i1 %large, label %advise, label %release
advise:
  {_ADVISE}
  br label %release
release:
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %kept, i1 false)
  call void @free(ptr %old)
  br label %done
fail:
  store i64 {OUT_OF_MEMORY}, ptr %status.at
  store i64 %size, ptr %asked
  br label %done
done:
  ret void
}}
"""
