"""The instruction set extensions that kernels may use, and which of them a named CPU has.

LLVM cannot list a CPU's features, and aborts on a name that is no 64-bit CPU. So this file also
runs as a script, which asks LLVM in a child process.
"""

import re
import subprocess
import sys
from functools import cache

_EAX, _EBX, _ECX = range(3)
# By LLVM's names: the leaf, subleaf, register and bit by which `cpuid` reports each.
CPUID_BITS = {
    "sse3": (1, 0, _ECX, 0),
    "ssse3": (1, 0, _ECX, 9),
    "fma": (1, 0, _ECX, 12),
    "sse4.1": (1, 0, _ECX, 19),
    "sse4.2": (1, 0, _ECX, 20),
    "popcnt": (1, 0, _ECX, 23),
    "avx": (1, 0, _ECX, 28),
    "f16c": (1, 0, _ECX, 29),
    "bmi": (7, 0, _EBX, 3),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512cd": (7, 0, _EBX, 28),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
}
# An entry of the auxiliary vector, which Linux gives each process, and its bits on AArch64. Every
# such CPU has NEON.
AT_HWCAP = 16
HWCAP_BITS = {"dotprod": 20}
FEATURES = {"x86_64": tuple(CPUID_BITS), "aarch64": tuple(HWCAP_BITS)}
# LLVM's name for the least of each architecture's CPUs.
BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}


def is_cpu_name(text: str) -> bool:
    """Whether it has the form of one, and so is safe to hand to LLVM."""
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,39}", text))


@cache
def cpu_features(cpu: str, arch: str = "x86_64") -> tuple[str, ...] | None:
    """The `FEATURES` of an LLVM CPU, sorted, or None if the architecture has no such CPU."""
    if not is_cpu_name(cpu):
        return None
    # -P keeps this folder's modules from shadowing the standard library's.
    command = [sys.executable, "-P", __file__, arch, cpu]
    child = subprocess.run(command, capture_output=True, text=True)
    if "not a recognized processor" in child.stderr or "64-bit code requested" in child.stderr:
        return None
    if child.returncode:
        raise RuntimeError(f"asking LLVM about the CPU {cpu!r} failed:\n{child.stderr}")
    return tuple(sorted(child.stdout.split()))


def _probe(arch: str, cpu: str) -> list[str]:
    """LLVM inlines a function that needs a feature only into a caller whose CPU has it."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(f"{arch}-unknown-linux-gnu").create_target_machine()
    lines = [f'target triple = "{machine.triple}"', "@sink = global i32 0"]
    for n, feature in enumerate(FEATURES[arch]):
        has = f'"target-cpu"="{cpu}"'
        needs = f'{has} "target-features"="+{feature}"'
        lines += [
            f"define void @needs{n}() {needs} {{ store volatile i32 {n}, ptr @sink ret void }}",
            f"define void @has{n}() {has} {{ call void @needs{n}() ret void }}",
        ]
    module = llvm.parse_assembly("\n".join(lines))
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    machine.emit_object(module)
    inlined = ("store" in str(module.get_function(f"has{n}")) for n in range(len(FEATURES[arch])))
    return [feature for feature, has in zip(FEATURES[arch], inlined, strict=True) if has]


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # An abort is an answer, not a fault.
    print(*_probe(*sys.argv[1:]))
