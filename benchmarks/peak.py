"""One core's float32 FMA peak and int8 peak, each measured with a loop that touches no memory."""

from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.memory import aligned_empty
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.host import host_target
from tunewell.compiler.target.llvm import compile_module

# Enough independent sums to hide the latency on every FMA port, and few enough for 16 registers.
_SUMS = 12
_STEPS = 1_000_000


def fma_peak() -> float:
    """FLOPs a second."""
    lanes = host_target(1).lanes("float32")
    return _peak(f"<{lanes} x float>", f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32")


def int8_peak() -> float | None:
    """Operations a second, on a processor with VNNI."""
    host = host_target(1)
    if {"avx512vnni", "avxvnni"}.isdisjoint(host.features):
        return None
    lanes = host.lanes("int32")
    call = f"@llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    return 4 * _peak(f"<{lanes} x i32>", f"<{4 * lanes} x i8>", call)


def _peak(vector: str, operand: str, call: str) -> float:
    """The best of several timings, since noise only lowers it."""
    target = host_target(1)
    lanes = target.lanes("float32")
    code = KernelCode("peak", compile_module(_loop(vector, operand, call), target), 0, 0)
    kernel = LoadedKernel(code, 1)
    data = aligned_empty((_SUMS + 1, lanes), "float32")
    data[...] = 0.5
    seconds = min(kernel.time([[data]], 10) for _ in range(20))
    return 2 * _SUMS * lanes * _STEPS / seconds


def _loop(vector: str, operand: str, fma: str) -> str:
    """Repeats `row = fma(row, last, last)` on each row of its argument but the last."""
    sums = range(_SUMS)
    factor = f"{operand} %factor"
    lines = [
        f"declare {vector} {fma}({vector}, {operand}, {operand})",
        "define void @peak(ptr %args, ptr %context) #0 {",
        "entry:",
        "%data = load ptr, ptr %args",
        *(f"%row{n} = getelementptr {vector}, ptr %data, i64 {n}" for n in range(_SUMS + 1)),
        *(f"%first{n} = load {vector}, ptr %row{n}" for n in range(_SUMS + 1)),
        f"%factor = bitcast {vector} %first{_SUMS} to {operand}",
        "br label %loop",
        "loop:",
        f"%left = phi i64 [{_STEPS}, %entry], [%rest, %loop]",
        *(f"%sum{n} = phi {vector} [%first{n}, %entry], [%next{n}, %loop]" for n in sums),
        *(f"%next{n} = call {vector} {fma}({vector} %sum{n}, {factor}, {factor})" for n in sums),
        "%rest = sub i64 %left, 1",
        "%done = icmp eq i64 %rest, 0",
        "br i1 %done, label %exit, label %loop",
        "exit:",
        *(f"store {vector} %next{n}, ptr %row{n}" for n in sums),
        "ret void",
        "}",
    ]
    return "\n".join(lines)
