"""The commands that take a model."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import tunewell
from tunewell.cli.files import check_output, read_samples
from tunewell.cli.options import (
    Db,
    Dims,
    External,
    Generate,
    Inputs,
    Json,
    MaxError,
    Model,
    Precision,
    Shapes,
    TargetName,
    Threads,
    parse_dims,
    parse_shapes,
    user_path,
)
from tunewell.cli.output import measured_line, print_json, print_precision, schedule_counts
from tunewell.compiler.system.saving import together


def tune(
    model: Model,
    db: Db = None,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: Threads = None,
    target: TargetName = "host",
    external: External = None,
    precision: Precision = "fp32",
    generate: Generate = False,
    inputs: Inputs = None,
    max_error: MaxError = None,
    seconds: Annotated[float, Option(metavar="S", help="Stop after this long")] = 60,
    trials: Annotated[int | None, Option(metavar="N", help="Or after this many candidates")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the search")] = 0,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", callback=user_path, metavar="FILE", help="Then compile to this file"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure schedules for a model's kernels, into the database."""
    from tunewell.api import compile_plan, plan_and_tune
    from tunewell.database.location import sqlite_path

    options = _model_options(dims, shapes, external, precision, generate)
    options |= {"inputs": read_samples(inputs), "max_error": max_error}
    if output:
        check_output(output, model, sqlite_path(db), *inputs or ())
    budget = {"seconds": seconds, "trials": trials, "seed": seed}
    plan, result = plan_and_tune(model, db, options, threads, target, budget, progress=True)
    if result.busy > result.timed / 4:
        busy = f"{result.busy} of {result.timed} timings"
        print(f"The machine was busy during {busy}; a quiet one tunes better.", file=sys.stderr)
    summary = asdict(result)
    if not as_json:
        print(f"Tried {result.trials} candidates in {result.seconds:.1f} s; {result.failed} failed")
        for each in result.measured:
            print(measured_line(asdict(each)))
    if output:
        program = compile_plan(plan, db, threads, target)
        program.save(output)
        summary |= _announce(program, output, as_json)
    if as_json:
        print_json(summary)


def compile(
    model: Model,
    output: Annotated[
        Path,
        Option("--output", "-o", callback=user_path, metavar="FILE", help="The .tw file to write"),
    ],
    db: Db = None,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: Threads = None,
    target: TargetName = "host",
    external: External = None,
    precision: Precision = "fp32",
    generate: Generate = False,
    inputs: Inputs = None,
    max_error: MaxError = None,
    missing: Annotated[
        Literal["default", "warn", "error"], Option(help="What a kernel without a record gets")
    ] = "default",
    write_lock: Annotated[
        Path | None,
        Option(
            callback=user_path, metavar="FILE", help="Also write the chosen kernels and schedules"
        ),
    ] = None,
    lock: Annotated[
        Path | None,
        Option(
            callback=user_path, metavar="FILE", help="Take those from this file, with no database"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile a model with the best schedules in the database."""
    from tunewell.database.location import sqlite_path

    options = _model_options(dims, shapes, external, precision, generate)
    options |= {"inputs": read_samples(inputs), "max_error": max_error}
    options |= {"db": db, "threads": threads, "target": target, "missing": missing}
    check_output(output, model, sqlite_path(db), lock, write_lock, *inputs or ())
    if write_lock:
        check_output(write_lock, model, sqlite_path(db), *inputs or ())
    with together():
        program = tunewell.compile(model, **options, lock=lock, write_lock=write_lock)
        program.save(output)
    summary = _announce(program, output, as_json)
    if as_json:
        print_json(summary)


def _model_options(
    dims: Dims, shapes: Shapes, external: External, precision: str, generate: bool
) -> dict[str, Any]:
    sizes = {"dims": parse_dims(dims), "shapes": parse_shapes(shapes)}
    return {"external": external, "precision": precision, "generate": generate, **sizes}


def _announce(program: "tunewell.Program", output: Path, quiet: bool) -> dict[str, Any]:
    if not quiet:
        print(f"Wrote {output} for {program.target.id}; {schedule_counts(program.report)}")
        print_precision(program.report)
    return {"output": str(output), "report": program.report}
