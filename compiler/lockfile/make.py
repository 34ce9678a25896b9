"""From a compile's decisions to a lock."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from tunewell.compiler.lockfile.file import Lock, LockedKernel
from tunewell.compiler.records.record import compiler_version
from tunewell.compiler.stages.decisions import Decisions
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.target import Target

_FROM_THE_DATABASE = ("flops", "schedule", "record", "recorded_seconds", "runner_up", "variants")


def lock_of(decisions: Decisions, report: Mapping[str, Any], target: Target) -> Lock:
    """It lacks its options and its code's digests."""
    selections = decisions.selections.items()
    kernels = [
        LockedKernel(
            own["name"],
            own["workload"],
            own["implementation"],
            selection.candidate.groups,
            tuple(workload.sizes for workload in decisions.variants[kernel]),
            {name: own[name] for name in _FROM_THE_DATABASE if name in own},
        )
        for (kernel, selection), own in zip(selections, report["kernels"], strict=True)
    ]
    used = (workload.key for own in decisions.variants.values() for workload in own)
    traces = {key: decisions.matches[key].scheduled.trace for key in used}
    return Lock(compiler_version(), target, {}, kernels, traces, {})


def code_digest(code: KernelCode) -> str:
    return sha256(code.object_code).hexdigest()[:16]
