"""Tuning and compiling. No database is touched until the model has proved sound."""

import time
import warnings
from contextlib import nullcontext

from tunewell.compiler.external import wants_backend
from tunewell.compiler.frontend import hub
from tunewell.compiler.host import host_target, resolve_target, thread_count
from tunewell.compiler.missing import check_mode
from tunewell.compiler.pipeline import Dims, Model, Shapes, compile_model, extract_tasks, prepare
from tunewell.compiler.runtime.program import Program
from tunewell.database import DatabaseSpec, open_store
from tunewell.progress import show_progress
from tunewell.tuner.progress import TuneResult
from tunewell.tuner.tune import check_request, tune_tasks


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
) -> TuneResult:
    """Measure schedules for the model's kernels, and store each measurement in `db`.

    It stops after `seconds`, downloads aside, or after `trials` candidates, and a later call goes
    on from there. `progress` shows a bar on standard error.

    Every dimension needs a size in `dims` or `shapes`. One with a list of sizes stays dynamic, and
    is tuned at each of them. The rest is as for `compile`.
    """
    outside = wants_backend(external)
    check_request(host_target(threads), seconds=seconds, trials=trials, seed=seed)
    if isinstance(model, str) and model.startswith(hub.SCHEME):
        model = hub.download(model)
    started = time.monotonic()
    plan = prepare(model, dims, shapes, outside)
    tasks = extract_tasks(plan)

    # A target that is refused must leave no new file behind.
    with open_store(db, create=False) as store:
        chosen = resolve_target(target, threads, store.targets())
    check_request(chosen, seconds=seconds, trials=trials, seed=seed)

    with open_store(db) as store, show_progress() if progress else nullcontext() as show:
        result = tune_tasks(
            tasks,
            chosen,
            store,
            seconds=seconds,
            trials=trials,
            seed=seed,
            started=started,
            progress=show,
            stakes=plan.stakes,
        )
    if result.untuned:
        warnings.warn(
            f"the tune ended with these kernels left without a record: {', '.join(result.untuned)}"
            "; tune again, or for longer",
            stacklevel=2,
        )
    return result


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
) -> Program:
    """Compile the model with the best schedules in `db`. Nothing is measured.

    Args:
        model: A path, "hf://owner/repo/file.onnx", an `onnx.ModelProto`, or a function from
            `tunewell.graph` or `tunewell.te`.
        db: A SQLite path, a SQLAlchemy URL, a service's address, ":memory:" or an open store. The
            default is $TUNEWELL_DB, else a file in the user's data folder.
        dims: By dimension name: a size that fixes it, or a list of the sizes that it was tuned
            at. With a list, or left out, it stays dynamic and the program runs at any size.
            One that is left out takes whichever sizes `db` has records for.
        shapes: Whole shapes by input name, for dimensions that have no names.
        threads: The default is the physical cores that this process may use.
        target: "host", a target id from the database, or an LLVM CPU name.
        missing: A kernel without a record gets the "default" schedule, gets it and a "warn"ing
            with its IR, or is an "error".
        external: With ["onnxruntime"], ONNX Runtime takes the sub-graphs where a tune found
            it faster, and the operators that Tunewell lacks.
    """
    outside = wants_backend(external)
    check_mode(missing)
    thread_count(threads)
    prepared = prepare(model, dims, shapes, outside)
    with open_store(db, create=False) as store:
        chosen = resolve_target(target, threads, store.targets())
        executable = compile_model(prepared, None, None, chosen, store, missing)
    return Program(executable)
