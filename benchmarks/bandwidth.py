"""How fast some threads read memory."""

import time
from concurrent.futures import ThreadPoolExecutor

from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.target.abi import ALIGNMENT, KernelCode
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.llvm import compile_module

_BYTES = 1 << 30
# One stream leaves a core waiting. How many are best, and whether to prefetch, depends on the CPU.
_STREAMS, _BYTES_AHEAD = (2, 4), (0, 512)


class Reader:
    """Each thread has its own part of a buffer that is far larger than any cache."""

    def __init__(self, threads: int) -> None:
        lines = _BYTES // (threads * ALIGNMENT * max(_STREAMS)) * max(_STREAMS)
        self._parts = aligned_empty((threads, lines * ALIGNMENT), "uint8")
        self._parts.fill(1)
        loops = (_loop(lines, streams, ahead) for streams in _STREAMS for ahead in _BYTES_AHEAD)
        objects = (compile_module(loop, host_target(1)) for loop in loops)
        self._kernels = [LoadedKernel(KernelCode("sum", code, 0, 0), 1) for code in objects]

    def bytes_per_second(self) -> float:
        """With the fastest loop."""
        with ThreadPoolExecutor(len(self._parts)) as pool:
            return self._parts.nbytes / min(self._seconds(each, pool) for each in self._kernels)

    def _seconds(self, kernel: LoadedKernel, pool: ThreadPoolExecutor) -> float:
        started = time.perf_counter()
        list(pool.map(lambda part: kernel.run([part]), self._parts))
        return time.perf_counter() - started


def _loop(lines: int, streams: int, ahead: int) -> str:
    """Adds up its argument's cache lines, from several places at once, into the first."""
    line, steps = f"<{ALIGNMENT // 4} x i32>", lines // streams
    prefetch = "call void @llvm.prefetch.p0(ptr %ahead{}, i32 0, i32 3, i32 1)" if ahead else ""
    reads = "".join(
        f"""
  %start{n} = getelementptr {line}, ptr %data, i64 {n * steps}
  %at{n} = getelementptr {line}, ptr %start{n}, i64 %step
  %ahead{n} = getelementptr i8, ptr %at{n}, i64 {ahead}
  {prefetch.format(n)}
  %line{n} = load {line}, ptr %at{n}
  %sum{n + 1} = add {line} %sum{n}, %line{n}"""
        for n in range(streams)
    )
    return f"""
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
define void @sum(ptr %args, ptr %context) #0 {{
entry:
  %data = load ptr, ptr %args
  br label %loop
loop:
  %step = phi i64 [0, %entry], [%next, %loop]
  %sum0 = phi {line} [zeroinitializer, %entry], [%sum{streams}, %loop]{reads}
  %next = add i64 %step, 1
  %done = icmp eq i64 %next, {steps}
  br i1 %done, label %exit, label %loop
exit:
  store {line} %sum{streams}, ptr %data
  ret void
}}
"""
