"""Brings a lock up to date where the compiler has to change a kernel, though the model has not."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from tunewell.compiler.dtypes import HALVES
from tunewell.compiler.graph.extract import inline_calls
from tunewell.compiler.graph.nodes import Call, Constant, Function, Loop, all_nodes
from tunewell.compiler.lockfile.file import Lock, LockedKernel
from tunewell.compiler.lockfile.follow import REMEDY, listed, locked_cover
from tunewell.compiler.partition.candidates import Candidate, hashes_with_other_weights
from tunewell.compiler.partition.plan import Plan, partitioned
from tunewell.compiler.records.lookup import Match
from tunewell.compiler.records.stranded import NARROW, PARTLY_RELOWERED, REIMPORTED, RELOWERED
from tunewell.compiler.schedule.generate import following, generate
from tunewell.compiler.stages.repacking import sharing_layouts


def upgraded(plan: Plan, lock: Lock) -> Lock:
    """A kernel gets a new schedule, with a warning, if its operators are lowered otherwise than in
    the lock's release, or if its weights no longer allow its algorithm. Any other change is left as
    it is, for `follow` to refuse."""
    cover = locked_cover(plan, lock)
    hashes = sorted(selection.candidate.workload.hash for selection in cover)
    if hashes == sorted(kernel.workload for kernel in lock.kernels):
        return lock
    graph, selections = partitioned(plan, cover)
    chosen = [selection.candidate for selection in selections.values()]
    is_reimported = not _operators(chosen, graph).isdisjoint(REIMPORTED.get(lock.release, ()))
    kernels, traces, names = list[LockedKernel](), dict(lock.traces), list[str]()
    for ours, theirs in _aligned(chosen, lock.kernels):
        if [each.workload.hash for each in ours] == [each.workload for each in theirs]:
            kernels += (replace(k, groups=c.groups) for c, k in zip(ours, theirs, strict=True))
        elif is_reimported or _is_our_change(ours, theirs, lock):
            for candidate in ours:
                matches = _schedules(candidate, theirs, lock)
                traces = {key: match.scheduled.trace for key, match in matches.items()} | traces
                sizes = tuple(w.sizes for w in sharing_layouts(list(candidate.variants), matches))
                own, implementation = candidate.workload, candidate.implementation.name
                kernels.append(
                    LockedKernel(own.name, own.hash, implementation, candidate.groups, sizes, {})
                )
                names.append(own.name)
        else:
            return lock
    warnings.warn(
        f"these kernels are computed otherwise than the lock says, to keep their results right, "
        f"and their schedules are not tuned: {listed(names)}; tune again, and {REMEDY}",
        stacklevel=2,
    )
    return replace(lock, kernels=kernels, traces=traces)


def _aligned(
    chosen: Sequence[Candidate], locked: Sequence[LockedKernel]
) -> Iterator[tuple[Sequence[Candidate], Sequence[LockedKernel]]]:
    """Runs of kernels that stand for each other."""
    if len(chosen) == len(locked):
        yield from (([ours], [theirs]) for ours, theirs in zip(chosen, locked, strict=True))
        return
    hashes = [each.workload.hash for each in chosen], [each.workload for each in locked]
    for _, start, stop, first, end in SequenceMatcher(None, *hashes, False).get_opcodes():
        yield chosen[start:stop], locked[first:end]


def _is_our_change(ours: Sequence[Candidate], theirs: Sequence[LockedKernel], lock: Lock) -> bool:
    changed = *RELOWERED.get(lock.release, ()), *PARTLY_RELOWERED.get(lock.release, ())
    if not _operators(ours).isdisjoint(changed):
        return True
    return len(ours) == len(theirs) and all(
        locked.workload in hashes_with_other_weights(own, lock.target)
        for own, locked in zip(ours, theirs, strict=True)
    )


def _operators(kernels: Sequence[Candidate], *graphs: Function) -> set[str]:
    functions = *graphs, *(inline_calls(each.implementation.function) for each in kernels)
    nodes = [node for function in functions for node in all_nodes(function)]
    callees = (node.callee for node in nodes if isinstance(node, Call))
    loops = {"loop" for node in nodes if isinstance(node, Loop)}
    narrow = {NARROW for node in nodes if isinstance(node, Constant) and node.type.dtype in HALVES}
    return loops | narrow | {callee.name for callee in callees if not isinstance(callee, Function)}


def _schedules(own: Candidate, earlier: Sequence[LockedKernel], lock: Lock) -> dict[str, Match]:
    """The decisions of the kernel that it replaces hold, as far as they can."""
    same = next((k.workload for k in earlier if k.implementation == own.implementation.name), "")
    matches = {}
    for workload in own.variants:
        trace = lock.traces.get(workload.key.replace(workload.hash, same))
        choose = following(trace.decisions if trace else {})
        matches[workload.key] = Match(
            generate(workload.function, lock.target, choose), "default", None
        )
    return matches
