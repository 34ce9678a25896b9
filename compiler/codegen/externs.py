"""The built-in externs of `tir.externs`, as LLVM assembly that goes into the kernel's module."""

from collections.abc import Sequence

from tunewell.compiler.codegen.builder import Builder, Value, llvm_type
from tunewell.compiler.dtypes import FLOATS, SIGNED

# A stable merge sort of each row's positions, bottom up. The passes go to and fro between `order`
# and `spare`, and start in whichever makes the last one end in `order`.
_ARGSORT = """
define private void @{name}(ptr %keys, ptr %order, ptr %spare, i64 %rows, i64 %n) #0 {{
entry:
  %size = mul i64 %rows, %n
  %last = sub i64 %n, 1
  %zeros = call i64 @llvm.ctlz.i64(i64 %last, i1 false)
  %odd = trunc i64 %zeros to i1
  %first = select i1 %odd, ptr %spare, ptr %order
  %second = select i1 %odd, ptr %order, ptr %spare
  br label %row
row:
  %base = phi i64 [0, %entry], [%end, %pass]
  %end = add i64 %base, %n
  %rows.left = icmp ult i64 %base, %size
  %own = getelementptr {key}, ptr %keys, i64 %base
  %a = getelementptr i64, ptr %first, i64 %base
  %b = getelementptr i64, ptr %second, i64 %base
  br i1 %rows.left, label %number, label %done
number:
  %p = phi i64 [0, %row], [%p.next, %number]
  %p.at = getelementptr i64, ptr %a, i64 %p
  store i64 %p, ptr %p.at
  %p.next = add i64 %p, 1
  %unnumbered = icmp ult i64 %p.next, %n
  br i1 %unnumbered, label %number, label %pass
pass:
  %width = phi i64 [1, %number], [%double, %run]
  %from = phi ptr [%a, %number], [%to, %run]
  %to = phi ptr [%b, %number], [%from, %run]
  %double = shl i64 %width, 1
  %unsorted = icmp ult i64 %width, %n
  br i1 %unsorted, label %run, label %row
run:
  %low = phi i64 [0, %pass], [%high, %merge]
  %middle.far = add i64 %low, %width
  %middle = call i64 @llvm.umin.i64(i64 %middle.far, i64 %n)
  %high.far = add i64 %low, %double
  %high = call i64 @llvm.umin.i64(i64 %high.far, i64 %n)
  %runs.left = icmp ult i64 %low, %n
  br i1 %runs.left, label %merge, label %pass
merge:
  %out = phi i64 [%low, %run], [%out.next, %merge]
  %i = phi i64 [%low, %run], [%i.next, %merge]
  %j = phi i64 [%middle, %run], [%j.next, %merge]
  %i.safe = call i64 @llvm.umin.i64(i64 %i, i64 %last)
  %j.safe = call i64 @llvm.umin.i64(i64 %j, i64 %last)
  %i.at = getelementptr i64, ptr %from, i64 %i.safe
  %j.at = getelementptr i64, ptr %from, i64 %j.safe
  %left = load i64, ptr %i.at
  %right = load i64, ptr %j.at
  %left.at = getelementptr {key}, ptr %own, i64 %left
  %right.at = getelementptr {key}, ptr %own, i64 %right
  %{left_key} = load {key}, ptr %left.at
  %{right_key} = load {key}, ptr %right.at
{less}
  %left.spent = icmp uge i64 %i, %middle
  %right.left = icmp ult i64 %j, %high
  %right.wins = and i1 %right.left, %less
  %take = or i1 %left.spent, %right.wins
  %taken = select i1 %take, i64 %right, i64 %left
  %out.at = getelementptr i64, ptr %to, i64 %out
  store i64 %taken, ptr %out.at
  %step = zext i1 %take to i64
  %j.next = add i64 %j, %step
  %i.far = add i64 %i, 1
  %i.next = sub i64 %i.far, %step
  %out.next = add i64 %out, 1
  %merging = icmp ult i64 %out.next, %high
  br i1 %merging, label %merge, label %run
done:
  ret void
}}
"""
# x < y, where NaN is larger than any number.
_FLOAT_LESS = """
  %below = fcmp ult {key} %x, %y
  %number.x = fcmp ord {key} %x, %x
  %less = and i1 %below, %number.x
"""
_DRAWS = {
    "count": """
@calls = internal global i64 0
define private void @count(ptr %result) #0 {
  %before = atomicrmw add ptr @calls, i64 1 monotonic
  store i64 %before, ptr %result
  ret void
}
""",
    "entropy": """
declare i32 @getentropy(ptr, i64)
define private void @entropy(ptr %result) #0 {
  call i32 @getentropy(ptr %result, i64 8)
  ret void
}
""",
}


def call_draw(b: Builder, name: str, result: Value) -> None:
    b.declarations[_DRAWS[name]] = None
    b.effect(f"call void @{name}({result})")


def call_sort(
    b: Builder, name: str, dtype: str, pointers: Sequence[Value], sizes: Sequence[Value]
) -> None:
    """`sizes` are the number of rows and their length."""
    key, symbol = llvm_type("uint8" if dtype == "bool" else dtype), f"{name}_{dtype}"
    less = f"  %less = icmp {'s' if dtype in SIGNED else 'u'}lt {key} %x, %y"
    left_key, right_key = ("x", "y") if name == "argsort_descending" else ("y", "x")
    text = _ARGSORT.format(
        name=symbol,
        key=key,
        less=_FLOAT_LESS.format(key=key) if dtype in FLOATS else less,
        left_key=left_key,
        right_key=right_key,
    )
    b.declarations[text] = None
    b.effect(f"call void @{symbol}({', '.join(map(str, (*pointers, *sizes)))})")
