"""The command that hands a model to a service."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from tunewell.cli.files import check_output, read_samples
from tunewell.cli.options import (
    Dims,
    Generate,
    Inputs,
    Json,
    MaxError,
    Model,
    Precision,
    Server,
    Shapes,
    parse_dims,
    parse_shapes,
    user_path,
)
from tunewell.cli.output import measured_line, print_json, print_precision, schedule_counts
from tunewell.compiler.errors import Error, naming
from tunewell.compiler.precisions import check_budget

if TYPE_CHECKING:
    from tunewell.database.http import Client


def submit(
    model: Model,
    server: Server,
    dims: Dims = None,
    shapes: Shapes = None,
    threads: Annotated[
        list[int] | None, Option(metavar="N", help="Repeatable. Default: a worker's cores")
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="T", help="An id, a CPU name or all; repeatable. Default: the workers' own"),
    ] = None,
    precision: Precision = "fp32",
    generate: Generate = False,
    inputs: Inputs = None,
    max_error: MaxError = None,
    seconds: Annotated[float, Option(metavar="S", help="Tune for this long")] = 60,
    trials: Annotated[int | None, Option(metavar="N", help="Or for this many candidates")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the search")] = 0,
    kind: Annotated[
        Literal["tune", "compile"], Option(help="A compile job only applies stored schedules")
    ] = "tune",
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", callback=user_path, metavar="FILE", help="Download the program here"
        ),
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Print the job's id, and do not wait")] = False,
    as_json: Json = False,
) -> None:
    """Have a service tune and compile a model. Ctrl-C cancels the job."""
    from tunewell.compiler.frontend import hub
    from tunewell.compiler.frontend.description import describe
    from tunewell.compiler.frontend.files import read_model
    from tunewell.compiler.frontend.sizes import check_tunable
    from tunewell.database.http import Client
    from tunewell.service.client import download_artifact, submit_job, upload_blob, upload_model

    request: dict[str, Any] = {"dims": parse_dims(dims), "shapes": parse_shapes(shapes)}
    request |= {"kind": kind, "precision": precision}
    request["threads"] = threads[0] if threads and len(threads) == 1 else threads or None
    match target:
        case ["all"]:
            request["targets"] = "all"
        case [one]:
            request["target"] = one
        case [*several]:
            request["targets"] = several
    request |= {"seconds": seconds, "trials": trials, "seed": seed}
    if generate:  # An older service refuses the field.
        request["generate"] = True
    check_budget(max_error, len(read_samples(inputs) or ()), precision)
    if not 0 < seconds < float("inf"):
        raise Error(f"seconds is {seconds}; give a positive number, such as 60")
    if output and detach:
        raise Error("--detach does not wait for the program that -o names; give only one of them")
    if output:
        check_output(output, model, *inputs or ())

    with closing(Client(server)) as client:
        path = hub.local_path(model)
        if kind == "tune" and not (generate or inputs):
            with naming(str(path)):
                declared = json.loads(describe(read_model(path), {}))["inputs"]
            check_tunable(declared, request["dims"], request["shapes"])
        if inputs:
            request["inputs"] = [upload_blob(client, each.expanduser()) for each in inputs]
            request["max_error"] = max_error
        job = submit_job(client, request | {"model": upload_model(client, path)["id"]})
        if not detach:
            job = _finish(client, job["id"])
        if output:
            download_artifact(client, job["id"], output)
    if as_json:
        print_json(job | {"output": output and str(output)})
    else:
        print(job["id"] if detach else _summary(job, output))
        print_precision(job["report"] or {})


def _finish(client: Client, job_id: str) -> dict[str, Any]:
    """The job, once it has succeeded."""
    from tunewell.service.client import cancel_job, follow_job, get_job

    try:
        _say(f"Submitted job {job_id}")
        _show(follow_job(client, job_id))
    except KeyboardInterrupt:
        cancel_job(client, job_id)
        _say(f"Cancelled job {job_id}. Finished measurements are kept; submit again to go on.")
        raise
    job: dict[str, Any] = get_job(client, job_id)
    match job["state"]:
        case "cancelled":
            raise Error(f"job {job_id} was cancelled; submit again to go on from its measurements")
        case "failed":
            raise Error(f"job {job_id} failed: {job['error']}")
    return job


def _show(events: Iterable[dict[str, Any]]) -> None:
    from tunewell.progress import show_progress
    from tunewell.tuner.progress import KernelProgress, Progress

    kernels: dict[str, KernelProgress] = {}
    with show_progress() as draw:
        for event in events:
            match event["event"], event["data"]:
                case "progress", data:
                    # An event has only the kernels that changed.
                    changed = (KernelProgress(**each) for each in data["kernels"])
                    kernels |= {kernel.key: kernel for kernel in changed}
                    rest = {field.name: data[field.name] for field in fields(Progress)}
                    draw(replace(Progress(**rest), kernels=tuple(kernels.values())))
                case "waiting", {"reason": str(reason)}:
                    _say(f"Waiting: {reason}")
                case "warning", {"message": message}:
                    _say(f"warning: {message}")


def _summary(job: dict[str, Any], output: Path | None) -> str:
    parts = len(job["parts"])
    made = (
        f"it made {parts} program{'s' * (parts > 1)}" if parts else schedule_counts(job["report"])
    )
    lines = [f"Job {job['id']} tried {job['trials']} candidates; {made}"]
    lines += [measured_line(each, on_target=bool(parts)) for each in job["measured"]]
    return "\n".join(lines + ([f"Wrote {output}"] if output else []))


def _say(text: str) -> None:
    print(text, file=sys.stderr)
