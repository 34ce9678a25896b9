"""The thread pool, as LLVM assembly. It needs the clock and the processor's instructions.

A loop is cut into grains, and each thread owns one contiguous range of them: the same share in
one kernel after another, so it tends to read what it wrote. A thread works through its own range
from the front, then steals from the back of the others.

The caller posts to each worker's mailbox, and works as thread 0. When no grain is left it takes
back the posts that were not picked up, so a sleeping or descheduled worker delays nobody.

    IDLE --caller posts--> POSTED --worker accepts--> RUNNING --worker is done--> IDLE
                           POSTED --caller revokes--> IDLE

A post with no task ends the worker.
"""

from tunewell.compiler.runtime.context import field
from tunewell.compiler.target.target import MAX_THREADS

_IDLE, _POSTED, _RUNNING = range(3)
_GRAINS_PER_THREAD = 64
_YIELD_NANOSECONDS = 100_000
_SPIN_NANOSECONDS = 500_000
_STACK_BYTES = 8 << 20

# Each part of a worker slot takes two cache lines, which processors fetch as a pair. That is also
# room for any system's mutex and condition variable.
_SLOT = {"mailbox": 0, "asleep": 4, "handle": 8, "range": 128, "mutex": 256, "condition": 384}


def _slot(part: str, thread: str) -> str:
    return f"getelementptr [512 x i8], ptr @slots, i64 {thread}, i64 {_SLOT[part]}"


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

@slots = internal global [{MAX_THREADS} x [512 x i8]] zeroinitializer, align 128

; Whoever sets `busy` owns the pool, and alone writes `started` and the loop.
@busy = internal global i32 0, align 128
@started = internal global i64 1

%Loop = type {{ ptr, ptr, i64, i64, i64 }}  ; task, closure, count, grains, threads
@loop = internal global %Loop zeroinitializer, align 128

; A forked child has the pool's memory, but none of its threads.
define void @tunewell_forget_workers() #0 {{
  store i32 0, ptr @busy
  store i64 1, ptr @started
  ret void
}}
"""

_WAITING = f"""
; Whether the flag took the wanted value in time. Yielding lets the awaited thread run, should it
; share this core.
define internal i1 @spin_until(ptr %flag, i32 %wanted) #0 {{
entry:
  br label %look
look:
  %looks = phi i8 [0, %entry], [%looks.next, %pause], [0, %clock], [0, %yield]
  %began = phi i64 [0, %entry], [%began, %pause], [%start, %clock], [%start, %yield]
  %yielded = phi i64 [0, %entry], [%yielded, %pause], [%yielded, %clock], [%waited, %yield]
  %value = load atomic i32, ptr %flag acquire, align 4
  %arrived = icmp eq i32 %value, %wanted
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

; The worker sets `asleep` and then reads the mailbox, and `post` does the reverse, so at least
; one of them sees the other.
define internal void @doze(i64 %thread) #0 {{
  %mailbox = {_slot("mailbox", "%thread")}
  %asleep = {_slot("asleep", "%thread")}
  %mutex = {_slot("mutex", "%thread")}
  %condition = {_slot("condition", "%thread")}
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 1, ptr %asleep seq_cst, align 4
  %state = load atomic i32, ptr %mailbox seq_cst, align 4
  %posted = icmp eq i32 %state, {_POSTED}
  br i1 %posted, label %awake, label %wait
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %awake
awake:
  store atomic i32 0, ptr %asleep seq_cst, align 4
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}}

define internal void @post(i64 %thread) #0 {{
  %mailbox = {_slot("mailbox", "%thread")}
  %asleep = {_slot("asleep", "%thread")}
  %mutex = {_slot("mutex", "%thread")}
  %condition = {_slot("condition", "%thread")}
  store atomic i32 {_POSTED}, ptr %mailbox seq_cst, align 4
  %flag = load atomic i32, ptr %asleep seq_cst, align 4
  %sleeps = icmp ne i32 %flag, 0
  br i1 %sleeps, label %wake, label %done
wake:
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i32 0, ptr %asleep seq_cst, align 4  ; one signal is enough, however slow the waking
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %done
done:
  ret void
}}

define internal void @revoke_or_await(i64 %thread) #0 {{
  %mailbox = {_slot("mailbox", "%thread")}
  %swap = cmpxchg ptr %mailbox, i32 {_POSTED}, i32 {_IDLE} acquire acquire
  br label %wait
wait:
  %idle = call i1 @spin_until(ptr %mailbox, i32 {_IDLE})
  br i1 %idle, label %done, label %wait
done:
  ret void
}}
"""

_WORKING = f"""
; Where part `index` starts when `total` is cut into `parts`. Rounding up favours the caller,
; who starts first.
define internal i64 @boundary(i64 %index, i64 %total, i64 %parts) #0 {{
  %scaled = mul i64 %index, %total
  %slack = sub i64 %parts, 1
  %raised = add i64 %scaled, %slack
  %start = udiv i64 %raised, %parts
  ret i64 %start
}}

; A range is one word: its first grain in the low half, and its end in the high half.
define internal void @deal(i64 %thread, i64 %grains, i64 %threads) #0 {{
  %range = {_slot("range", "%thread")}
  %next = add i64 %thread, 1
  %front = call i64 @boundary(i64 %thread, i64 %grains, i64 %threads)
  %back = call i64 @boundary(i64 %next, i64 %grains, i64 %threads)
  %high = shl i64 %back, 32
  %word = or i64 %high, %front
  store atomic i64 %word, ptr %range monotonic, align 8
  ret void
}}

; Runs grains until every range is empty. Each bite is a quarter of what is left, so there are few
; of them, and the last are small enough for the threads to end together.
define internal void @work(i64 %thread) #0 {{
entry:
  %loop = load %Loop, ptr @loop
  %task = extractvalue %Loop %loop, 0
  %closure = extractvalue %Loop %loop, 1
  %count = extractvalue %Loop %loop, 2
  %grains = extractvalue %Loop %loop, 3
  %threads = extractvalue %Loop %loop, 4
  br label %look
look:
  %owner = phi i64 [%thread, %entry], [%owner, %bite], [%owner, %run], [%neighbour, %move]
  %range = {_slot("range", "%owner")}
  %word = load atomic i64, ptr %range monotonic, align 8
  %front = and i64 %word, u0xFFFFFFFF
  %back = lshr i64 %word, 32
  %left = sub i64 %back, %front
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %move, label %bite
bite:
  %raised = add i64 %left, 3
  %size = lshr i64 %raised, 2
  %size.high = shl i64 %size, 32
  %without.front = add i64 %word, %size
  %without.back = sub i64 %word, %size.high
  %own = icmp eq i64 %owner, %thread
  %rest = select i1 %own, i64 %without.front, i64 %without.back
  %swap = cmpxchg ptr %range, i64 %word, i64 %rest monotonic monotonic
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %run, label %look
run:
  %stolen = sub i64 %back, %size
  %first = select i1 %own, i64 %front, i64 %stolen
  %last = add i64 %first, %size
  %begin = call i64 @boundary(i64 %first, i64 %count, i64 %grains)
  %end = call i64 @boundary(i64 %last, i64 %count, i64 %grains)
  call void %task(ptr %closure, i64 %begin, i64 %end, i64 %thread)
  br label %look
move:
  %after = add i64 %owner, 1
  %neighbour = urem i64 %after, %threads
  %round = icmp eq i64 %neighbour, %thread
  br i1 %round, label %done, label %look
done:
  ret void
}}

define internal ptr @worker(ptr %argument) #0 {{
  %thread = ptrtoint ptr %argument to i64
  %mailbox = {_slot("mailbox", "%thread")}
  call i64 @enter_float_mode()
  br label %wait
wait:
  %posted = call i1 @spin_until(ptr %mailbox, i32 {_POSTED})
  br i1 %posted, label %accept, label %rest
rest:
  call void @doze(i64 %thread)
  br label %wait
accept:
  %swap = cmpxchg ptr %mailbox, i32 {_POSTED}, i32 {_RUNNING} acquire monotonic
  %accepted = extractvalue {{i32, i1}} %swap, 1
  br i1 %accepted, label %read, label %wait
read:
  %task = load ptr, ptr @loop
  %ends = icmp eq ptr %task, null
  br i1 %ends, label %end, label %run
end:
  ret ptr null
run:
  call void @work(i64 %thread)
  store atomic i32 {_IDLE}, ptr %mailbox release, align 4
  br label %wait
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
  %mailbox = {_slot("mailbox", "%thread")}
  %asleep = {_slot("asleep", "%thread")}
  %mutex = {_slot("mutex", "%thread")}
  %condition = {_slot("condition", "%thread")}
  %handle = {_slot("handle", "%thread")}
  store i32 {_IDLE}, ptr %mailbox
  store i32 0, ptr %asleep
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

define void @tunewell_parallel(ptr %context, ptr %task, ptr %closure, i64 %count) #0 {{
  %allowed.at = {field("threads")}
  %allowed = load i64, ptr %allowed.at
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %claim, label %alone
claim:
  %swap = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue {{i32, i1}} %swap, 1
  br i1 %claimed, label %describe, label %alone
alone:
  %some = icmp sgt i64 %count, 0
  br i1 %some, label %serial, label %done
serial:
  call void %task(ptr %closure, i64 0, i64 %count, i64 0)
  br label %done
describe:
  %threads = call i64 @grow(i64 %wanted)
  %finest = mul i64 %threads, {_GRAINS_PER_THREAD}
  %grains = call i64 @llvm.smin.i64(i64 %finest, i64 %count)
  %loop.0 = insertvalue %Loop poison, ptr %task, 0
  %loop.1 = insertvalue %Loop %loop.0, ptr %closure, 1
  %loop.2 = insertvalue %Loop %loop.1, i64 %count, 2
  %loop.3 = insertvalue %Loop %loop.2, i64 %grains, 3
  %loop.4 = insertvalue %Loop %loop.3, i64 %threads, 4
  store %Loop %loop.4, ptr @loop
  br label %deal
deal:
  %dealt = phi i64 [0, %describe], [%dealt.next, %deal]
  call void @deal(i64 %dealt, i64 %grains, i64 %threads)
  %dealt.next = add i64 %dealt, 1
  %all = icmp eq i64 %dealt.next, %threads
  br i1 %all, label %workers, label %deal
workers:
  call void @each_worker(ptr @post, i64 %threads)
  call void @work(i64 0)
  call void @each_worker(ptr @revoke_or_await, i64 %threads)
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
  store ptr null, ptr @loop
  call void @each_worker(ptr @post, i64 %threads)
  call void @each_worker(ptr @join, i64 %threads)
  store i64 1, ptr @started
  store atomic i32 0, ptr @busy release, align 4
  ret void
}}

define internal void @join(i64 %thread) #0 {{
  %handle.at = {_slot("handle", "%thread")}
  %handle = load i64, ptr %handle.at
  call i32 @pthread_join(i64 %handle, ptr null)
  ret void
}}

define internal void @each_worker(ptr %action, i64 %threads) #0 {{
entry:
  br label %check
check:
  %thread = phi i64 [1, %entry], [%next, %act]
  %more = icmp slt i64 %thread, %threads
  br i1 %more, label %act, label %done
act:
  call void %action(i64 %thread)
  %next = add i64 %thread, 1
  br label %check
done:
  ret void
}}
"""

POOL = _STATE + _WAITING + _WORKING + _CALLING
