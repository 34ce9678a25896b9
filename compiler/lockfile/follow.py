"""From a lock back to a compile's decisions."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunewell.compiler.errors import Error, ScheduleError
from tunewell.compiler.lockfile.file import Lock, LockedKernel
from tunewell.compiler.partition.candidates import Candidate
from tunewell.compiler.partition.components import Selection
from tunewell.compiler.partition.cover import Option, cheapest_cover
from tunewell.compiler.partition.plan import Plan, partitioned
from tunewell.compiler.records.lookup import Match, external_match
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import replay
from tunewell.compiler.stages.decisions import Decisions

REMEDY = "compile from a database with --write-lock to renew it"
_OUTWEIGHS_TIME = 10**18  # picoseconds


def follow(plan: Plan, lock: Lock) -> Decisions:
    """The lock's decisions, or an error that names the kernels to which they no longer apply."""
    graph, selections = partitioned(plan, locked_cover(plan, lock))
    _check_kernels([selection.candidate for selection in selections.values()], lock.kernels)
    variants, matches = {}, dict[str, Match]()
    for (kernel, selection), locked in zip(selections.items(), lock.kernels, strict=True):
        try:
            variants[kernel] = own = _variants(selection.candidate, locked)
            matches |= {w.key: _match(w, lock) for w in own if w.key not in matches}
            layouts = [matches[workload.key].scheduled.layouts for workload in own]
            if layouts.count(layouts[0]) < len(layouts):
                raise ScheduleError("its variants pack their weights differently")
        except ScheduleError as error:
            raise Error(
                f"the lock's schedule for {locked.name} does not apply: {error}; {REMEDY}"
            ) from None
    return Decisions(graph, selections, variants, matches)


def with_locked_fields(report: Mapping[str, Any], lock: Lock) -> dict[str, Any]:
    kernels = [
        {name: locked.report.get(name, value) for name, value in own.items()}
        for own, locked in zip(report["kernels"], lock.kernels, strict=True)
    ]
    return {**report, "kernels": kernels}


def announce_changes(lock: Lock, rebuilt: Lock) -> None:
    """The same trace may give other instructions in another release of the compiler or of LLVM."""
    differing = (key for key, code in rebuilt.code.items() if lock.code.get(key, code) != code)
    changed = {key.split("@")[0] for key in differing}
    if names := listed(kernel.name for kernel in lock.kernels if kernel.workload in changed):
        warnings.warn(
            f"these kernels have the lock's schedules, but other machine code than when it was "
            f"written: {names}; use the releases of Tunewell and llvmlite that wrote it, or "
            + REMEDY,
            stacklevel=2,
        )


def locked_cover(plan: Plan, lock: Lock) -> list[Selection]:
    """Each group goes to the very kernel that had it, or else to one that the lock knows, or else
    to one of the same implementation, so that a change is blamed only on the kernels that it
    touches. Among equals, the estimate decides."""
    places = {(each.workload, each.implementation, each.groups) for each in lock.kernels}
    known, implementations = {place[0] for place in places}, {place[1:] for place in places}

    def cost(candidate: Candidate) -> int:
        own = candidate.workload.hash
        if (own, candidate.implementation.name, candidate.groups) in places:
            return 0
        is_in_place = (candidate.implementation.name, candidate.groups) in implementations
        distance = len(candidate.groups) * (1 if own in known else 30 if is_in_place else 1000)
        return distance * _OUTWEIGHS_TIME + round(candidate.estimate * 1e12)

    selections = []
    for component in plan.components:
        options = list(map(Option, component.units, map(cost, component.candidates)))
        chosen = cheapest_cover(options, component.all_units) or []
        selections += [Selection(component.candidates[n], 0, (), 0, False) for n in chosen]
    return selections


def _check_kernels(chosen: Sequence[Candidate], locked: Sequence[LockedKernel]) -> None:
    ours, theirs = [each.workload.hash for each in chosen], [each.workload for each in locked]
    if ours == theirs:
        return
    new, gone = set(ours) - set(theirs), set(theirs) - set(ours)
    faults = {
        "the lock lacks": listed(c.workload.name for c in chosen if c.workload.hash in new),
        "the model no longer has": listed(k.name for k in locked if k.workload in gone),
    }
    said = " and ".join(f"{fault} {names}" for fault, names in faults.items() if names)
    if not said:
        step = next(n for n, hash in enumerate([*ours, ""]) if [hash] != theirs[n : n + 1])
        name = chosen[step].workload.name if step < len(ours) else locked[step].name
        said = f"its kernels run in another order or number, from kernel {step} ({name}) on"
    raise Error(f"the model no longer matches the lock: {said}; {REMEDY}")


def _variants(candidate: Candidate, locked: LockedKernel) -> list[Workload]:
    if any(len(sizes) != len(candidate.workload.sizes) for sizes in locked.sizes):
        raise ScheduleError("it has another number of dimensions")
    if candidate.workload.external_code or not candidate.lowered:
        return [candidate.workload]
    return [candidate.lowered.at(sizes) for sizes in locked.sizes]


def _match(workload: Workload, lock: Lock) -> Match:
    if workload.key not in lock.traces:
        raise ScheduleError("there is none")
    if workload.external_code:
        return external_match(workload)
    return Match(replay(workload.function, lock.traces[workload.key]), "default", None)


def listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
