"""LLVM assembly for `i1 @cpu_fits()`: whether the CPU has a target's instructions."""

from tunewell.compiler.target.isa import AT_HWCAP, CPUID_BITS, HWCAP_BITS
from tunewell.compiler.target.target import Target

_OSXSAVE = 1, 0, 2, 27
# The register states that the system must save for each extension.
_SAVED_STATES = {"avx": 0x06, "avx512f": 0xE6}

# LLVM has no intrinsic for cpuid, and can assemble text only for the machine that it runs on.
_X86_INSTRUCTIONS = r"""
; push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
; mov [r8], eax; mov [r8 + 4], ebx; mov [r8 + 8], ecx; pop rbx; ret
define void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked noinline nounwind prologue
    [23 x i8] c"\53\49\89\D0\89\F8\89\F1\0F\A2\41\89\00\41\89\58\04\41\89\48\08\5B\C3" {
  unreachable
}

; xor ecx, ecx; xgetbv; ret
define i32 @saved_states() naked noinline nounwind prologue [6 x i8] c"\31\C9\0F\01\D0\C3" {
  unreachable
}

define internal i1 @has_bit(i32 %leaf, i32 %subleaf, i32 %register, i32 %bit) #0 {
  %registers = alloca [3 x i32]
  call void @cpuid(i32 0, i32 0, ptr %registers)
  %leaves = load i32, ptr %registers
  %known = icmp ule i32 %leaf, %leaves
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %word.at = getelementptr i32, ptr %registers, i32 %register
  %word = load i32, ptr %word.at
  %shifted = lshr i32 %word, %bit
  %set = trunc i32 %shifted to i1
  %has = and i1 %known, %set
  ret i1 %has
}
"""
_AARCH64_INSTRUCTIONS = "declare i64 @getauxval(i64)"


def cpu_check_text(target: Target) -> str:
    """It uses only the architecture's baseline instructions."""
    if target.arch == "aarch64":
        wanted = sum(1 << HWCAP_BITS[feature] for feature in target.features)
        support = _AARCH64_INSTRUCTIONS
        tests = [(f"call i64 @getauxval(i64 {AT_HWCAP})", "i64", wanted)]
    else:
        states = max(_SAVED_STATES.get(feature, 0) for feature in ("", *target.features))
        bits = [CPUID_BITS[feature] for feature in target.features] + [_OSXSAVE] * bool(states)
        support = _X86_INSTRUCTIONS
        arguments = (", ".join(f"i32 {number}" for number in each) for each in bits)
        tests = [(f"call i1 @has_bit({each})", "i1", 1) for each in arguments]
        tests += [("call i32 @saved_states()", "i32", states)] * bool(states)
    steps = "".join(
        f"""
test{n}:
  %found{n} = {call}
  %masked{n} = and {type} %found{n}, {mask}
  %passes{n} = icmp eq {type} %masked{n}, {mask}
  br i1 %passes{n}, label %test{n + 1}, label %lacks"""
        for n, (call, type, mask) in enumerate(tests)
    )
    ends = f"test{len(tests)}:\n  ret i1 true\nlacks:\n  ret i1 false"
    return f"{support}\ndefine internal i1 @cpu_fits() #0 {{{steps}\n{ends}\n}}"
