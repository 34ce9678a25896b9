"""How threads share out one parallel loop, as LLVM assembly. No step visits every thread.

A loop is cut into grains, and each thread owns one contiguous range of them: the same share in
one kernel after another, so it tends to read what it wrote. A thread works through its own range
from the front, then steals from the back of the nearest others.

Nothing is dealt out. Loops are numbered by an epoch, and a range that bears an earlier one is
still whole. A thread that comes late finds its loop's ranges empty, and touches nothing else.

The ranges are the leaves of a binary tree, numbered as in a heap. It leads a thief past the
subtrees that are known to be empty, and it counts the ranges that are finished.
"""

GRAINS_PER_THREAD = 64

# Each part of a thread's slot takes two cache lines, which processors fetch as a pair. That is also
# room for any system's mutex and condition variable. Slot n also holds node n of the tree.
_PARTS = (
    ("range", "ran"),
    ("emptied", "arrived"),
    ("asleep", "handle"),
    ("mutex",),
    ("condition",),
)
_OFFSETS = {name: 128 * n + 8 * m for n, part in enumerate(_PARTS) for m, name in enumerate(part)}
SLOT_BYTES = 128 * len(_PARTS)


def slot(part: str, thread: str) -> str:
    return f"getelementptr [{SLOT_BYTES} x i8], ptr @slots, i64 {thread}, i64 {_OFFSETS[part]}"


STEALING = f"""
@finished = internal global i32 0, align 128  ; the epoch of the last loop that has ended

; Where part `index` starts when `total` is cut into `parts`. Rounding up favours the caller,
; who starts first.
define internal i64 @boundary(i64 %index, i64 %total, i64 %parts) #0 {{
  %scaled = mul i64 %index, %total
  %slack = sub i64 %parts, 1
  %raised = add i64 %scaled, %slack
  %start = udiv i64 %raised, %parts
  ret i64 %start
}}

; A range is one word: its epoch, and then a byte each for its end and its front.
define internal i1 @is_empty(i64 %node, i64 %threads, i64 %epoch) #0 {{
  %inner = icmp ult i64 %node, %threads
  br i1 %inner, label %subtree, label %leaf
subtree:
  %mark.at = {slot("emptied", "%node")}
  %mark = load atomic i64, ptr %mark.at monotonic, align 8
  %marked = icmp uge i64 %mark, %epoch
  ret i1 %marked
leaf:
  %owner = sub i64 %node, %threads
  %range = {slot("range", "%owner")}
  %word = load atomic i64, ptr %range monotonic, align 8
  %tag = lshr i64 %word, 16
  %high = lshr i64 %word, 8
  %front = trunc i64 %word to i8
  %back = trunc i64 %high to i8
  %met = icmp eq i8 %front, %back
  %current = icmp eq i64 %tag, %epoch
  %later = icmp ugt i64 %tag, %epoch
  %empty = select i1 %current, i1 %met, i1 %later
  ret i1 %empty
}}

; The owner of a near range that may have grains left, or -1 if none has. On the way down, the
; bits of a thief's number decide its turns, so that thieves spread out.
define internal i64 @victim(i64 %thread, i64 %threads, i64 %epoch) #0 {{
entry:
  %leaf = add i64 %thread, %threads
  br label %up
up:
  %spent = phi i64 [%leaf, %entry], [%parent, %mark]
  %top = icmp eq i64 %spent, 1
  br i1 %top, label %none, label %beside
beside:
  %node = phi i64 [%spent, %up], [%child, %descend]
  %turns = phi i64 [%thread, %up], [%turns.next, %descend]
  %sibling = xor i64 %node, 1
  %empty = call i1 @is_empty(i64 %sibling, i64 %threads, i64 %epoch)
  br i1 %empty, label %mark, label %down
mark:
  %parent = lshr i64 %node, 1
  %parent.at = {slot("emptied", "%parent")}
  store atomic i64 %epoch, ptr %parent.at monotonic, align 8
  br label %up
down:
  %open = phi i64 [%sibling, %beside], [%child, %descend]
  %bits = phi i64 [%turns, %beside], [%turns.next, %descend]
  %inner = icmp ult i64 %open, %threads
  br i1 %inner, label %descend, label %found
descend:
  %left = shl i64 %open, 1
  %turn = and i64 %bits, 1
  %turns.next = lshr i64 %bits, 1
  %child = or i64 %left, %turn
  %bare = call i1 @is_empty(i64 %child, i64 %threads, i64 %epoch)
  br i1 %bare, label %beside, label %down
found:
  %owner = sub i64 %open, %threads
  ret i64 %owner
none:
  ret i64 -1
}}

; Counts grains that have run. Whoever ends a range goes up the tree, as long as it is the second
; to arrive at a node. That leaves every count at 0 for the next loop.
define internal void @report(i64 %owner, i64 %grains, i64 %size, i64 %threads, i64 %epoch) #0 {{
entry:
  %ran.at = {slot("ran", "%owner")}
  %before = atomicrmw add ptr %ran.at, i64 %grains acq_rel
  %ran = add i64 %before, %grains
  %whole = icmp eq i64 %ran, %size
  br i1 %whole, label %reset, label %done
reset:
  store atomic i64 0, ptr %ran.at monotonic, align 8
  %leaf = add i64 %owner, %threads
  br label %up
up:
  %node = phi i64 [%leaf, %reset], [%parent, %arrive]
  %top = icmp eq i64 %node, 1
  br i1 %top, label %finish, label %arrive
arrive:
  %parent = lshr i64 %node, 1
  %arrived.at = {slot("arrived", "%parent")}
  %earlier = atomicrmw xor ptr %arrived.at, i64 1 acq_rel
  %second = trunc i64 %earlier to i1
  br i1 %second, label %up, label %done
finish:
  %low = trunc i64 %epoch to i32
  store atomic i32 %low, ptr @finished release, align 4
  br label %done
done:
  ret void
}}

; Runs grains until every range is empty. Each bite is a quarter of what is left, so there are few
; of them, and the last are small enough for the threads to end together.
define internal void @work(
    i64 %thread, ptr %task, ptr %closure, i64 %count, i64 %threads, i64 %epoch) #0 {{
entry:
  %finest = mul i64 %threads, {GRAINS_PER_THREAD}
  %grains = call i64 @llvm.smin.i64(i64 %finest, i64 %count)
  %stamp = shl i64 %epoch, 16
  br label %visit
visit:
  %owner = phi i64 [%thread, %entry], [%other, %move]
  %range = {slot("range", "%owner")}
  %next = add i64 %owner, 1
  %start = call i64 @boundary(i64 %owner, i64 %grains, i64 %threads)
  %stop = call i64 @boundary(i64 %next, i64 %grains, i64 %threads)
  %size = sub i64 %stop, %start
  %size.high = shl i64 %size, 8
  %fresh = or i64 %stamp, %size.high
  br label %look
look:
  %stored = load atomic i64, ptr %range monotonic, align 8
  %untouched = icmp ult i64 %stored, %stamp
  %word = select i1 %untouched, i64 %fresh, i64 %stored
  %ends = sub i64 %word, %stamp
  %front = and i64 %ends, 255
  %back = lshr i64 %ends, 8
  %left = sub i64 %back, %front
  %late = icmp ugt i64 %back, 255
  br i1 %late, label %done, label %check
check:
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %move, label %bite
bite:
  %raised = add i64 %left, 3
  %taken = lshr i64 %raised, 2
  %taken.high = shl i64 %taken, 8
  %without.front = add i64 %word, %taken
  %without.back = sub i64 %word, %taken.high
  %own = icmp eq i64 %owner, %thread
  %rest = select i1 %own, i64 %without.front, i64 %without.back
  %swap = cmpxchg ptr %range, i64 %stored, i64 %rest monotonic monotonic
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %run, label %look
run:
  %stolen = sub i64 %back, %taken
  %offset = select i1 %own, i64 %front, i64 %stolen
  %first = add i64 %start, %offset
  %last = add i64 %first, %taken
  %begin = call i64 @boundary(i64 %first, i64 %count, i64 %grains)
  %end = call i64 @boundary(i64 %last, i64 %count, i64 %grains)
  call void %task(ptr %closure, i64 %begin, i64 %end, i64 %thread)
  call void @report(i64 %owner, i64 %taken, i64 %size, i64 %threads, i64 %epoch)
  br label %look
move:
  %other = call i64 @victim(i64 %thread, i64 %threads, i64 %epoch)
  %nobody = icmp slt i64 %other, 0
  br i1 %nobody, label %done, label %visit
done:
  ret void
}}
"""
