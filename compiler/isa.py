"""The x86-64 extensions that kernels may use, and which of them a named CPU has.

LLVM cannot list a CPU's features, and aborts on a name that is no 64-bit CPU. So this file also
runs as a script, which asks LLVM in a child process.
"""

import re
import subprocess
import sys
from functools import cache

FEATURES = (
    *("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "f16c", "fma", "avx2", "bmi", "bmi2"),
    *("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"),
    *("avx512vnni", "avxvnni", "avx512bf16"),
)


@cache
def cpu_features(cpu: str) -> tuple[str, ...] | None:
    """The `FEATURES` of an LLVM CPU, sorted, or None if there is no such x86-64 CPU."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,39}", cpu):
        return None
    # -P keeps this folder's modules from shadowing the standard library's.
    child = subprocess.run([sys.executable, "-P", __file__, cpu], capture_output=True, text=True)
    if "not a recognized processor" in child.stderr or "64-bit code requested" in child.stderr:
        return None
    if child.returncode:
        raise RuntimeError(f"asking LLVM about the CPU {cpu!r} failed:\n{child.stderr}")
    return tuple(sorted(child.stdout.split()))


def _probe(cpu: str) -> list[str]:
    """LLVM inlines a function that needs a feature only into a caller whose CPU has it."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine()
    lines = [f'target triple = "{machine.triple}"', "@sink = global i32 0"]
    for n, feature in enumerate(FEATURES):
        needs = f'"target-cpu"="x86-64" "target-features"="+{feature}"'
        lines += [
            f"define void @needs{n}() {needs} {{ store volatile i32 {n}, ptr @sink ret void }}",
            f'define void @has{n}() "target-cpu"="{cpu}" {{ call void @needs{n}() ret void }}',
        ]
    module = llvm.parse_assembly("\n".join(lines))
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    machine.emit_object(module)
    return [f for n, f in enumerate(FEATURES) if "store" in str(module.get_function(f"has{n}"))]


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # An abort is an answer, not a fault.
    print(*_probe(sys.argv[1]))
