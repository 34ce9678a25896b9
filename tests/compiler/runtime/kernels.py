"""Small kernels in LLVM assembly, which follow the calling convention without the compiler."""

from functools import cache

from tunewell.compiler.target.abi import INDEX_OUT_OF_RANGE, KernelCode, context_offset
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.llvm import compile_module


@cache
def loop_kernel(count, arguments, body, declarations="", thread_scratch=0, target=None):
    """A parallel loop. `body` sees `%i`, `%thread`, `%context` and the pointers `%arg0`, ..."""
    loads = "\n".join(
        f"%at{n} = getelementptr ptr, ptr %args, i64 {n}\n%arg{n} = load ptr, ptr %at{n}"
        for n in range(arguments)
    )
    text = f"""
    {declarations}
    define internal void @iteration(ptr %args, ptr %context, i64 %i, i64 %thread) #0 {{
      {loads}
      {body}
      ret void
    }}
    define internal void @task(ptr %closure, i64 %begin, i64 %end, i64 %thread) #0 {{
    entry:
      %args = load ptr, ptr %closure
      %context.at = getelementptr ptr, ptr %closure, i64 1
      %context = load ptr, ptr %context.at
      br label %loop
    loop:
      %i = phi i64 [%begin, %entry], [%next, %loop]
      call void @iteration(ptr %args, ptr %context, i64 %i, i64 %thread)
      %next = add i64 %i, 1
      %more = icmp slt i64 %next, %end
      br i1 %more, label %loop, label %done
    done:
      ret void
    }}
    define void @kernel(ptr %args, ptr %context) #0 {{
      %closure = alloca [2 x ptr]
      store ptr %args, ptr %closure
      %context.at = getelementptr ptr, ptr %closure, i64 1
      store ptr %context, ptr %context.at
      %parallel.at = getelementptr i8, ptr %context, i64 {context_offset("parallel")}
      %parallel = load ptr, ptr %parallel.at
      call void %parallel(ptr %context, ptr @task, ptr %closure, i64 {count})
      ret void
    }}
    """
    return KernelCode("kernel", compile_module(text, target or host_target(1)), 0, thread_scratch)


def element(name, argument, kind="float"):
    """Loads element `%i` of an argument as `%name`."""
    return f"""
      %{name}.at = getelementptr {kind}, ptr %arg{argument}, i64 %i
      %{name} = load {kind}, ptr %{name}.at
    """


def result(name, argument, kind="float"):
    """Stores `%name` as element `%i` of an argument."""
    return f"""
      %{name}.to = getelementptr {kind}, ptr %arg{argument}, i64 %i
      store {kind} %{name}, ptr %{name}.to
    """


def binary_kernel(instruction, count, target=None):
    """`c = a op b` in float32."""
    body = f"{element('a', 0)}{element('b', 1)}%c = {instruction} float %a, %b{result('c', 2)}"
    return loop_kernel(count, 3, body, target=target)


def sum_and_difference_kernel(count):
    """`a + b` and `a - b`. The sum passes through the thread's scratch memory."""
    body = f"""
      {element("a", 0)}{element("b", 1)}
      %scratch.at = getelementptr i8, ptr %context, i64 {context_offset("scratch")}
      %scratch = load ptr, ptr %scratch.at
      %mine = getelementptr [64 x i8], ptr %scratch, i64 %thread
      %kept = fadd float %a, %b
      store volatile float %kept, ptr %mine
      %difference = fsub float %a, %b
      {result("difference", 3)}
      %sum = load volatile float, ptr %mine
      {result("sum", 2)}
    """
    return loop_kernel(count, 4, body, thread_scratch=64)


def take_kernel(count):
    """`table[indices]`, for `count` int64 indices into as many float32 values."""
    body = f"""
      {element("index", 1, "i64")}
      %inside = icmp ult i64 %index, {count}
      br i1 %inside, label %take, label %refuse
    refuse:
      %status = getelementptr i8, ptr %context, i64 {context_offset("status")}
      store i64 {INDEX_OUT_OF_RANGE}, ptr %status
      ret void
    take:
      %from = getelementptr float, ptr %arg0, i64 %index
      %value = load float, ptr %from
      {result("value", 2)}
    """
    return loop_kernel(count, 3, body)


def census_kernel(count, microseconds=0):
    """Counts the visits to each iteration, and notes which thread made the last."""
    body = f"""
      %visits = getelementptr i64, ptr %arg0, i64 %i
      atomicrmw add ptr %visits, i64 1 monotonic
      {result("thread", 1, "i64")}
      {f"call i32 @usleep(i32 {microseconds})" if microseconds else ""}
    """
    return loop_kernel(count, 2, body, "declare i32 @usleep(i32)")
