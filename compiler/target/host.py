"""This machine as a target, and what a user's `target` and `threads` mean."""

import ctypes
import platform
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral

from tunewell.compiler.errors import Error
from tunewell.compiler.system.cores import usable_cores
from tunewell.compiler.target.isa import AT_HWCAP, BASELINES, FEATURES, HWCAP_BITS, cpu_features
from tunewell.compiler.target.target import MAX_THREADS, Target


def host_target(threads: int | None = None) -> Target:
    return replace(_host(), threads=thread_count(threads))


def default_threads() -> int:
    """The physical cores that this process may use."""
    return min(usable_cores(), MAX_THREADS)


def thread_count(threads: object) -> int:
    """Check a user's `threads`. None is the default."""
    if threads is None:
        return default_threads()
    if isinstance(threads, Integral) and not isinstance(threads, bool):
        count = int(threads)
        if 1 <= count <= MAX_THREADS:
            return count
    raise Error(
        f"threads is {threads!r}; give a whole number from 1 to {MAX_THREADS}, or leave it out "
        "to use this machine's cores"
    )


def missing_features(target: Target) -> list[str]:
    """What code for `target` may use and this machine lacks. Empty if that code runs here."""
    host = _host()
    if target.arch != host.arch:
        return [target.arch]
    return [feature for feature in target.features if feature not in host.features]


def resolve_target(name: str, threads: int | None, stored: Sequence[Target]) -> Target:
    """The target that a name stands for, given those in the database.

    The name is "host", a target's id with or without its thread count, or an LLVM CPU name. That
    last means the one stored machine of that name, else that instruction set on this CPU model.
    An architecture's name stands for its baseline. `threads` overrides an id's thread count.
    """
    count = thread_count(threads)
    if not isinstance(name, str):
        raise Error(f'target is {name!r}; give "host", a target id or an LLVM CPU name')
    if name == "host":
        _warn_of_other_features(stored)
        return host_target(count)

    machines = {target.machine: target for target in stored}
    suffixed = re.fullmatch(r"(.+)\.t([0-9]{1,9})", name)
    if known := {**machines, _host().machine: _host()}.get(suffixed[1] if suffixed else name):
        if suffixed and threads is None:
            count = thread_count(int(suffixed[2]))
        return replace(known, threads=count)

    fitting = sorted(machine for machine, target in machines.items() if target.cpu == name)
    if len(fitting) > 1:
        raise Error(
            f"the target {name!r} fits several machines in the database; name one of them: "
            + ", ".join(fitting)
        )
    if fitting:
        return replace(machines[fitting[0]], threads=count)
    for arch in FEATURES:
        cpu = BASELINES[arch] if name == arch else name
        if (features := cpu_features(cpu, arch)) is not None:
            # Nothing here is measured for another architecture, so any machine gives one target.
            model = _host().cpu_model if arch == _host().arch else arch
            return Target(arch, cpu, features, model, count)
    raise Error(
        f"the target {name!r} is neither in the database nor an x86-64 or AArch64 CPU that LLVM "
        'knows; give "host", an id from `tunewell targets`, or a name such as "x86-64-v3" or '
        '"neoverse-n1"'
    )


def _warn_of_other_features(stored: Sequence[Target]) -> None:
    """A CPU's id changes if a virtual machine, say, stops hiding some of its extensions."""
    host = _host()
    same_cpu = [each for each in stored if (each.cpu, each.cpu_model) == (host.cpu, host.cpu_model)]
    if any(each.machine == host.machine for each in same_cpu):
        return
    if same_cpu and all(set(each.features) < set(host.features) for each in same_cpu):
        unused = ", ".join(sorted(set(host.features) - set(same_cpu[0].features)))
        warnings.warn(
            f"the database's records for this CPU were measured without {unused}, and do not apply "
            f"to it as it is now; tune again, or compile for the target {same_cpu[0].machine}",
            stacklevel=4,
        )


def cpu_model(cpuinfo: str) -> str:
    """The first processor of /proc/cpuinfo. Clouds give unlike CPUs one brand string, such as
    "AMD EPYC Processor", so the family and model numbers follow it."""
    first = cpuinfo.split("\n\n")[0]
    fields = dict(re.findall(r"^(.+?)[ \t]*:[ \t]*(.*)$", first, re.MULTILINE))
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = [f"{key.split()[-1]} {fields[key]}" for key in keys if key in fields]
    return " ".join([*fields.get("model name", "").split(), *numbers])


@cache
def _host() -> Target:
    import llvmlite.binding as llvm  # Slow to load, and `tunewell --help` needs none of it.

    if (arch := platform.machine()) not in FEATURES:
        raise Error(f"this machine is {arch}; use an x86-64 or AArch64 one")
    # On AArch64, LLVM reports only a few extensions, and the dot product is not among them.
    present = _hardware_capabilities() if arch == "aarch64" else llvm.get_host_cpu_features()
    features = tuple(sorted(feature for feature in FEATURES[arch] if present.get(feature)))
    with open("/proc/cpuinfo", errors="replace") as cpuinfo:
        model = cpu_model(cpuinfo.read(8192))
    return Target(arch, llvm.get_host_cpu_name(), features, model, 1)


def _hardware_capabilities() -> dict[str, bool]:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {feature: bool(getauxval(AT_HWCAP) >> bit & 1) for feature, bit in HWCAP_BITS.items()}
