"""Tuning and compiling. No database is touched until the model has proved sound.

The compiler's stages are imported only when needed, so that a cached program starts quickly.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from tunewell.caching import entry_for
from tunewell.compiler.errors import Error
from tunewell.compiler.external import wants_backend
from tunewell.compiler.frontend import hub
from tunewell.compiler.precisions import BF16, EXACT
from tunewell.compiler.program import Program
from tunewell.compiler.records.missing import check_mode
from tunewell.compiler.system.forks import no_fork
from tunewell.compiler.system.garbage import collecting_rarely
from tunewell.compiler.target.host import host_target, resolve_target, thread_count
from tunewell.database import DatabaseSpec, MemoryStore, open_store
from tunewell.reporting import Demand, recipient

if TYPE_CHECKING:
    from tunewell.compiler.lockfile.file import Lock
    from tunewell.compiler.partition.plan import Plan
    from tunewell.compiler.pipeline import Dims, Model, Shapes
    from tunewell.compiler.samples.request import Request
    from tunewell.compiler.target.target import Target
    from tunewell.tuner.progress import TuneResult

    Inputs: TypeAlias = Mapping[str, object] | Sequence[Mapping[str, object]] | None


def tune(
    model: Model,
    *,
    db: DatabaseSpec = None,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: int | None = None,
    target: str = "host",
    seconds: float = 60,
    trials: int | None = None,
    seed: int = 0,
    external: list[str] | tuple[str, ...] | None = None,
    progress: bool = False,
    precision: str = EXACT,
    generate: bool = False,
    inputs: Inputs = None,
    max_error: float | None = None,
) -> TuneResult:
    """Measure schedules for the model's kernels, and store each measurement in `db`.

    It creates the database if need be, and a later call goes on where this one stopped. Every
    dimension needs a size in `dims`, `shapes` or `inputs`. It ends by timing the whole program
    beside the untuned one. The other arguments are those of `compile`.

    Args:
        seconds: The time limit, downloads aside. It may run over by 10% plus 5 s, and by the
            compiles that end it.
        trials: The most candidates to try. The first limit that is reached ends the tune.
        seed: A whole number from 0 up. The same seed, database and timings give the same search.
        progress: Shows a bar and the costliest kernels on standard error, and then a summary.
    """
    options = {
        "dims": dims,
        "shapes": shapes,
        "external": external,
        "precision": precision,
        "generate": generate,
        "inputs": inputs,
        "max_error": max_error,
    }
    budget = {"seconds": seconds, "trials": trials, "seed": seed}
    return plan_and_tune(model, db, options, threads, target, budget, progress)[1]


def plan_and_tune(
    model: Model,
    db: DatabaseSpec,
    options: Mapping[str, Any],
    threads: int | None,
    target: str,
    budget: Mapping[str, Any],
    progress: bool,
) -> tuple[Plan, TuneResult]:
    from tunewell.compiler.pipeline import extract_tasks, for_target
    from tunewell.compiler.records.workload import Task
    from tunewell.progress import show_progress
    from tunewell.tuner.settling import Snapshot
    from tunewell.tuner.tune import check_request, tune_tasks
    from tunewell.tuner.whole_run import closing_seconds, measure_whole

    wants_backend(options["external"])  # A wrong name must not wait for a download.
    check_request(host_target(threads), **budget)
    if isinstance(model, str) and model.startswith(hub.SCHEME):
        model = hub.download(model)
    started = time.monotonic()
    request, plan = _prepare(model, options)
    extract_tasks(plan)

    with open_store(db) as store:
        chosen = resolve_target(target, threads, store.targets())
        check_request(chosen, **budget)
        study = request.study(chosen, store) if request.max_error else None
        if study and request.max_error:
            plan = study.proposal(request.max_error)
        own = for_target(plan, chosen)
        # The other precisions' kernels get a time too, by which they are chosen.
        others = [Task(workload, 0) for workload in study.levels.workloads] if study else []
        idle = dict.fromkeys((task.workload.key for task in others), (0, 0.0))
        tasks = [*extract_tasks(own), *others]
        earlier = Snapshot(store, [task.workload for task in tasks], chosen)
        closing = closing_seconds(budget["seconds"])
        with show_progress() if progress else nullcontext() as show:
            result = tune_tasks(
                tasks,
                chosen,
                store,
                **{**budget, "seconds": budget["seconds"] - closing},
                started=started,
                progress=show,
                weights=lambda best: {**idle, **own.task_weights(best)},
            )
        if study:
            plan, _ = request.within_budget(study)
        runs = measure_whole(plan, chosen, store, request.samples, closing, earlier)
    result = replace(runs.added_to(result), seconds=time.monotonic() - started)
    if result.untuned:
        warnings.warn(
            f"the tune ended with these kernels left without a record: {', '.join(result.untuned)}"
            "; tune again, or for longer",
            stacklevel=3,
        )
    return plan, result


def compile(
    model: Model,
    *,
    db: DatabaseSpec = None,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: int | None = None,
    target: str = "host",
    missing: str = "default",
    external: list[str] | tuple[str, ...] | None = None,
    precision: str = EXACT,
    generate: bool = False,
    lock: str | PathLike[str] | None = None,
    write_lock: str | PathLike[str] | None = None,
    inputs: Inputs = None,
    max_error: float | None = None,
) -> Program:
    """Compile the model with the best schedules in `db`. Nothing is timed.

    If `db` is a service, its idle workers then tune the kernels that had no record.

    Args:
        model: A path, "hf://owner/repo/file.onnx", a file's bytes, an `onnx.ModelProto`, or a
            function from `tunewell.graph` or `tunewell.te`.
        db: A SQLite path, a PostgreSQL URL, a service's address, ":memory:" or a `union`. The
            default is $TUNEWELL_DB, else a file in your data folder. One that is named must exist.
        dims: By dimension name: a size that fixes it, or a list of the sizes that it was tuned
            at. With a list, or left out, it stays dynamic and the program runs at any size.
            One that is left out takes whichever sizes `db` has records for.
        shapes: Whole shapes by input name, for dimensions that have no names. `dims` can also
            call such a dimension `input[axis]`.
        threads: From 1 to 1024. The default is the physical cores that this process may use.
        target: "host", an id from `tunewell targets`, or an LLVM CPU name such as "x86-64-v3".
        missing: What a kernel without a record gets: "default" is the default schedule, "warn"
            adds a warning with the kernel's IR, and "error" is an `Error` that names it.
        external: With ["onnxruntime"], ONNX Runtime takes the sub-graphs where a tune found
            it faster, and the operators that Tunewell lacks.
        precision: "bf16" lets float32 layers round their operands to bfloat16, where the CPU has
            dot products for it. `report["precision"]` then gives the error that this causes.
            "strict" allows no fast algorithm that rounds.
        generate: Compiles a decoder-only language model for `Decoder`, with its cache in place.
            It needs no `dims`.
        lock: A lock file, whose kernels, schedules and target are taken in place of `db`'s. It
            also supplies the `dims`, `shapes`, `external`, `precision` and `generate` that are
            left out.
        write_lock: Where to write the lock file that repeats this compile.
        inputs: A sample, as `run` takes it, or a list of them. A dimension that `dims` does not set
            stays dynamic, and is scheduled for the samples' sizes. They never reach the database.
        max_error: With four or more `inputs`, lets layers compute in 8 or 16 bits. Each float
            output of each sample stays within this share of the float32 one, by its norm.
            `report["precision"]` gives the measured error.
    """
    given = {
        "dims": dims,
        "shapes": shapes,
        "external": external,
        "precision": precision,
        "generate": generate,
        "inputs": inputs,
        "max_error": max_error,
    }
    return compile_and_report(model, db, given, threads, target, missing, lock, write_lock)[0]


@collecting_rarely()
def compile_and_report(
    model: Model,
    db: DatabaseSpec,
    given: Mapping[str, Any],
    threads: int | None,
    target: str = "host",
    missing: str = "default",
    lock: str | PathLike[str] | None = None,
    write_lock: str | PathLike[str] | None = None,
    *,
    dynamic: bool = True,
) -> tuple[Program, Demand | None]:
    """A service hears of the kernels that it has no record for. Without `dynamic`, the caller
    reports the dynamic ones itself, once it knows their sizes."""
    check_mode(missing)
    thread_count(threads)
    options = {name: value for name, value in given.items() if not _is_default(value)}
    options |= {
        name: given[name] for name in ("inputs", "max_error") if given.get(name) is not None
    }
    if lock is not None:
        if write_lock is not None:
            raise Error("a lock cannot be both read and written; give only one of the two")
        from tunewell.compiler.lockfile.read import read_lock  # pydantic is slow to load.

        return _from_lock(model, read_lock(lock), options, target, threads), None

    entry, service, wants = None, recipient(db), None

    def report(chosen: Target, data: Mapping[str, Any]) -> None:
        nonlocal wants
        if service:
            wants = Demand(service, chosen, data)
            wants.report(dynamic=dynamic)

    is_repeatable = (
        write_lock is None and given.get("precision") != BF16 and "inputs" not in options
    )
    if isinstance(model, str | PathLike | bytes) and is_repeatable:
        wants_backend(given.get("external"))
        source = model if isinstance(model, bytes) else hub.local_path(model)
        modes = {"missing": missing, "reports": bool(service)}
        entry = entry_for(source, options | modes, target, threads)
        if entry and (cached := entry.load(db)):
            report(cached.target, entry.demand)
            return Program(cached), wants
        entry = entry if entry and entry.survey() else None
    request, plan = _prepare(model, options)
    from tunewell.compiler.lockfile.file import write_lock as write
    from tunewell.compiler.pipeline import compile_and_lock
    from tunewell.compiler.stages.demand import demand

    with open_store(db, create=False) as store:
        chosen, locked = resolve_target(target, threads, store.targets()), request.options
        if request.max_error:
            plan, locked = request.within_budget(request.study(chosen, store))
        listener = (lambda *decided: report(chosen, demand(*decided))) if service else None
        with entry.recording(store) if entry else nullcontext(store) as asked:
            executable, made = compile_and_lock(plan, chosen, asked, missing, listener)
    del plan, request  # They hold the weights as they came.
    program = Program(executable)
    if entry:
        entry.demand = wants.data if wants else {}
        entry.save(executable)
    if write_lock is not None:  # Last, so that there is no lock without its program.
        write(replace(made, options=locked), write_lock)
    return program, wants


def _is_default(option: object) -> bool:
    is_plain = isinstance(option, str | dict | list | bool)
    return option is None or (is_plain and option in (EXACT, {}, [], False))


def _prepare(model: Model, options: Mapping[str, Any]) -> tuple[Request, Plan]:
    with no_fork:  # Python locks a module while it imports it.
        from tunewell.compiler.samples.request import request_for

    try:
        request = request_for(model, options, MemoryStore())
        return request, request.loaded.plan()
    except MemoryError:
        raise Error("the model's constants do not fit in memory; use smaller tensors") from None


def compile_plan(plan: Plan, db: DatabaseSpec, threads: int | None, target: str) -> Program:
    """The plan that a tune has given, whose model's files may have changed by now."""
    from tunewell.compiler.pipeline import compile_and_lock

    with open_store(db, create=False) as store:
        chosen = resolve_target(target, threads, store.targets())
        return Program(compile_and_lock(plan, chosen, store, "default")[0])


def _from_lock(
    model: Model, lock: Lock, options: Mapping[str, Any], target: str, threads: int | None
) -> Program:
    own = lock.target
    name = own.id if target == "host" else target
    # An id has a thread count of its own. Any other name takes the lock's.
    is_id = str(name).startswith(f"{own.machine}.t")
    asked = resolve_target(name, threads if is_id else threads or own.threads, [own])
    if asked != own:
        raise Error(
            f"the lock is for {own.id}, not for {asked.id}; leave out the target and the threads, "
            "or write a lock for those"
        )
    if not options.keys().isdisjoint(("inputs", "max_error")):
        raise Error("a lock has what its samples decided; leave out inputs and max_error")
    _, plan = _prepare(model, {**lock.options, **options})
    from tunewell.compiler.pipeline import compile_from_lock

    return Program(compile_from_lock(plan, lock))
