"""The thread pool, as LLVM assembly. It needs the clock and the processor's instructions.

The caller announces a loop in one cache line that all workers watch, and works as thread 0. It
then waits for the loop's grains, not for the workers, so a sleeping or descheduled one delays
nobody. Workers wake each other along a tree. A loop with no task ends them.
"""

from tunewell.compiler.runtime.context import field
from tunewell.compiler.runtime.stealing import SLOT_BYTES, STEALING, slot
from tunewell.compiler.target.target import MAX_THREADS

_WAKES = 4  # Each thread wakes so many others.
_YIELD_NANOSECONDS = 100_000
_SPIN_NANOSECONDS = 500_000
_STACK_BYTES = 8 << 20

# After the epoch, which is odd while these are written. A loop's program may use `allowed` threads.
_LOOP = {"task": "ptr", "closure": "ptr", "count": "i64", "threads": "i64", "allowed": "i64"}
_AT = {name: f"getelementptr (i64, ptr @loop, i64 {n})" for n, name in enumerate(_LOOP, 1)}
_PARAMETERS = ", ".join(f"{kind} %{name}" for name, kind in _LOOP.items())
_LOADS = "\n  ".join(
    f"%{name} = load atomic {kind}, ptr {_AT[name]} monotonic, align 8"
    for name, kind in _LOOP.items()
)
_STORES = "\n  ".join(
    f"store atomic {kind} %{name}, ptr {_AT[name]} monotonic, align 8"
    for name, kind in _LOOP.items()
)

_STATE = f"""
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @sched_yield()
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

@slots = internal global [{MAX_THREADS} x [{SLOT_BYTES} x i8]] zeroinitializer, align 128

; Whoever sets `busy` owns the pool, and alone writes `started` and the loop.
@busy = internal global i32 0, align 128
@started = internal global i64 1
@loop = internal global [16 x i64] zeroinitializer, align 128

; A forked child has the pool's memory, but none of its threads. A loop may have been under way.
define void @tunewell_forget_workers() #0 {{
  %started = load i64, ptr @started
  %bytes = mul i64 %started, {SLOT_BYTES}
  call void @llvm.memset.p0.i64(ptr @slots, i8 0, i64 %bytes, i1 false)
  store i32 0, ptr @busy
  store i64 1, ptr @started
  ret void
}}
"""

_WAITING = f"""
; Whether it came about in time that the flag has a value, or with `equal` false, another.
; Yielding lets the awaited thread run, should it share this core.
define internal i1 @spin_until(ptr %flag, i32 %wanted, i1 %equal) #0 {{
entry:
  br label %look
look:
  %looks = phi i8 [0, %entry], [%looks.next, %pause], [0, %clock], [0, %yield]
  %began = phi i64 [0, %entry], [%began, %pause], [%start, %clock], [%start, %yield]
  %yielded = phi i64 [0, %entry], [%yielded, %pause], [%yielded, %clock], [%waited, %yield]
  %value = load atomic i32, ptr %flag acquire, align 4
  %same = icmp eq i32 %value, %wanted
  %arrived = icmp eq i1 %same, %equal
  br i1 %arrived, label %done, label %pause
pause:
  call void @relax()
  %looks.next = add i8 %looks, 1
  %due = icmp eq i8 %looks.next, 64
  br i1 %due, label %clock, label %look
clock:
  %now = call i64 @nanoseconds()
  %first = icmp eq i64 %began, 0
  %start = select i1 %first, i64 %now, i64 %began
  %waited = sub i64 %now, %start
  %held = sub i64 %waited, %yielded
  %long = icmp sge i64 %held, {_YIELD_NANOSECONDS}
  br i1 %long, label %yield, label %look
yield:
  call i32 @sched_yield()
  %expired = icmp sge i64 %waited, {_SPIN_NANOSECONDS}
  br i1 %expired, label %done, label %look
done:
  ret i1 %arrived
}}

; The worker sets `asleep` and then reads the epoch, and its waker does the reverse, so at least
; one of them sees the other.
define internal void @doze(i64 %thread, i64 %seen) #0 {{
  %asleep = {slot("asleep", "%thread")}
  %mutex = {slot("mutex", "%thread")}
  %condition = {slot("condition", "%thread")}
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 1, ptr %asleep seq_cst, align 4
  %epoch = load atomic i64, ptr @loop seq_cst, align 8
  %same = icmp eq i64 %epoch, %seen
  br i1 %same, label %wait, label %awake
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %awake
awake:
  store atomic i32 0, ptr %asleep seq_cst, align 4
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}}

define internal void @wake_children(i64 %parent, i64 %threads) #0 {{
entry:
  %before = mul i64 %parent, {_WAKES}
  %far = add i64 %before, {_WAKES + 1}
  %end = call i64 @llvm.smin.i64(i64 %far, i64 %threads)
  br label %next
next:
  %last = phi i64 [%before, %entry], [%thread, %look], [%thread, %wake]
  %thread = add i64 %last, 1
  %more = icmp slt i64 %thread, %end
  br i1 %more, label %look, label %done
look:
  %asleep = {slot("asleep", "%thread")}
  %flag = load atomic i32, ptr %asleep seq_cst, align 4
  %sleeps = icmp ne i32 %flag, 0
  br i1 %sleeps, label %wake, label %next
wake:
  %mutex = {slot("mutex", "%thread")}
  %condition = {slot("condition", "%thread")}
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 0, ptr %asleep seq_cst, align 4  ; one signal is enough, however slow the waking
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %next
done:
  ret void
}}

; A worker that the running program may not use sleeps at once.
define internal ptr @worker(ptr %argument) #0 {{
  %thread = ptrtoint ptr %argument to i64
  call i64 @enter_float_mode()
  br label %read
read:
  %epoch = load atomic i64, ptr @loop seq_cst, align 8
  {_LOADS}
  fence acquire
  %again = load atomic i64, ptr @loop monotonic, align 8
  %settled = icmp eq i64 %again, %epoch
  br i1 %settled, label %check, label %read
check:
  %odd = trunc i64 %epoch to i1
  br i1 %odd, label %wait, label %choose
choose:
  %needed = icmp slt i64 %thread, %threads
  br i1 %needed, label %accept, label %idle
idle:
  %soon = icmp slt i64 %thread, %allowed
  br i1 %soon, label %wait, label %rest
accept:
  call void @wake_children(i64 %thread, i64 %threads)
  %ends = icmp eq ptr %task, null
  br i1 %ends, label %end, label %run
run:
  call void @work(i64 %thread, ptr %task, ptr %closure, i64 %count, i64 %threads, i64 %epoch)
  br label %wait
wait:
  %low = trunc i64 %epoch to i32
  %changed = call i1 @spin_until(ptr @loop, i32 %low, i1 false)
  br i1 %changed, label %read, label %rest
rest:
  call void @doze(i64 %thread, i64 %epoch)
  br label %read
end:
  ret ptr null
}}
"""

_CALLING = f"""
; Starts workers as needed. Gives how many threads there are to use, which is fewer than wanted
; only when the system refuses one.
define internal i64 @grow(i64 %wanted) #0 {{
  %attributes = alloca [128 x i8], align 16
  br label %check
check:
  %thread = load i64, ptr @started
  %enough = icmp sge i64 %thread, %wanted
  br i1 %enough, label %done, label %start
start:
  %mutex = {slot("mutex", "%thread")}
  %condition = {slot("condition", "%thread")}
  %handle = {slot("handle", "%thread")}
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 {_STACK_BYTES})
  %argument = inttoptr i64 %thread to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %count, label %done
count:
  %more = add i64 %thread, 1
  store i64 %more, ptr @started
  br label %check
done:
  %threads = call i64 @llvm.smin.i64(i64 %thread, i64 %wanted)
  ret i64 %threads
}}

define internal void @withdraw() #0 {{
  %last = load atomic i64, ptr @loop monotonic, align 8
  %odd = or i64 %last, 1
  store atomic i64 %odd, ptr @loop monotonic, align 8
  fence release
  ret void
}}

; It follows `withdraw`, and gives the new epoch.
define internal i64 @announce({_PARAMETERS}) #0 {{
  {_STORES}
  %odd = load atomic i64, ptr @loop monotonic, align 8
  %epoch = add i64 %odd, 1
  store atomic i64 %epoch, ptr @loop seq_cst, align 8
  call void @wake_children(i64 0, i64 %threads)
  ret i64 %epoch
}}

define void @tunewell_parallel(ptr %context, ptr %task, ptr %closure, i64 %count) #0 {{
  %allowed.at = {field("threads")}
  %allowed = load i64, ptr %allowed.at
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %claim, label %alone
claim:
  %swap = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue {{i32, i1}} %swap, 1
  br i1 %claimed, label %share, label %alone
alone:
  %some = icmp sgt i64 %count, 0
  br i1 %some, label %serial, label %done
serial:
  call void %task(ptr %closure, i64 0, i64 %count, i64 0)
  br label %done
share:
  call void @withdraw()  ; New workers must not take the last loop for theirs.
  %threads = call i64 @grow(i64 %wanted)
  %epoch = call i64 @announce({_PARAMETERS})
  call void @work(i64 0, ptr %task, ptr %closure, i64 %count, i64 %threads, i64 %epoch)
  %low = trunc i64 %epoch to i32
  br label %wait
wait:
  %ended = call i1 @spin_until(ptr @finished, i32 %low, i1 true)
  br i1 %ended, label %release, label %wait
release:
  store atomic i32 0, ptr @busy release, align 4
  br label %done
done:
  ret void
}}

; Waits for the loop that is under way. A later one starts new workers.
define void @tunewell_stop_workers() #0 {{
  br label %claim
claim:
  call i32 @sched_yield()
  %swap = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue {{i32, i1}} %swap, 1
  br i1 %claimed, label %stop, label %claim
stop:
  %threads = load i64, ptr @started
  call void @withdraw()
  call i64 @announce(ptr null, ptr null, i64 0, i64 %threads, i64 %threads)
  br label %check
check:
  %thread = phi i64 [1, %stop], [%next, %join]
  %more = icmp slt i64 %thread, %threads
  br i1 %more, label %join, label %done
join:
  %handle.at = {slot("handle", "%thread")}
  %handle = load i64, ptr %handle.at
  call i32 @pthread_join(i64 %handle, ptr null)
  %next = add i64 %thread, 1
  br label %check
done:
  store i64 1, ptr @started
  store atomic i32 0, ptr @busy release, align 4
  ret void
}}
"""

POOL = _STATE + STEALING + _WAITING + _CALLING
