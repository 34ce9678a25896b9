"""The commands that take a compiled program."""

import statistics
import timeit
from collections.abc import Mapping
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any

from typer import Option

import tunewell
from tunewell.cli import decoding
from tunewell.cli.files import check_output, write_arrays
from tunewell.cli.options import Json, ProgramFile, parse_dims, user_path
from tunewell.cli.output import answer, print_json, print_table
from tunewell.compiler.errors import Error, naming
from tunewell.compiler.system.npz import read_arrays

_Threads = Annotated[int | None, Option(metavar="N", help="Run on this many threads")]


def run(
    file: ProgramFile,
    inputs: Annotated[
        Path, Option(callback=user_path, metavar="IN.npz", help="An array for each input, by name")
    ],
    outputs: Annotated[
        Path, Option(callback=user_path, metavar="OUT.npz", help="The file to write")
    ],
    threads: _Threads = None,
    as_json: Json = False,
) -> None:
    """Run a program once. One that generates text needs only input_ids."""
    check_output(outputs, file, inputs)
    program, given = tunewell.load(file, threads=threads), read_arrays(inputs)
    with naming(str(inputs)):
        results = decoding.run(program, given) if "caches" in program.report else program.run(given)
    results = {name: _storable(result) for name, result in results.items()}
    write_arrays(outputs, results)
    arrays = [{"name": n, "dtype": a.dtype.name, "shape": a.shape} for n, a in results.items()]
    if as_json:
        print_json({"output": str(outputs), "outputs": arrays})
    else:
        print(f"Wrote {outputs}")
        print_table(arrays)


def _storable(result: Any) -> Any:
    """An .npz file holds no objects. Strings go as text, and maps as rows of their values."""
    import numpy as np

    if isinstance(result, list):
        return np.array([list(row.values()) for row in result], "float32")
    return result.astype(str) if result.dtype == object else result


def bench(
    file: ProgramFile,
    inputs: Annotated[
        Path | None,
        Option(
            callback=user_path, metavar="IN.npz", help="Default: random floats, and integers of 0"
        ),
    ] = None,
    dims: Annotated[
        list[str] | None,
        Option("--dim", metavar="NAME=N", help="A dynamic dimension's size, without --inputs"),
    ] = None,
    threads: _Threads = None,
    repeats: Annotated[int, Option(metavar="N", min=1, max=100_000, help="Runs to time")] = 50,
    as_json: Json = False,
) -> None:
    """Time a program, and each of its kernels. For text, a run decodes a token after a prompt."""
    sizes = parse_dims(dims)
    if inputs and sizes:
        raise Error("the arrays of --inputs have sizes of their own; leave out --dim")
    program = tunewell.load(file, threads=threads)
    given, place = read_arrays(inputs) if inputs else None, str(inputs or "with made-up inputs")
    rates: dict[str, float] = {}
    if "caches" in program.report:
        with naming(place):
            ids = decoding.made_up_prompt(sizes) if given is None else decoding.prompt_in(given)
            latency, rates = decoding.time_tokens(program, ids, repeats)
        step = {"length": 1, "past": len(ids), "capacity": len(ids) + 1}
        times = program.profile(_made_up_inputs(program, step), repeats)
    else:
        arrays = _made_up_inputs(program, sizes) if given is None else given
        # Profiling comes first, and so warms up for the timing.
        with naming(place):
            times = program.profile(arrays, repeats)
        runs = timeit.repeat(lambda: program.run(arrays), number=1, repeat=repeats)
        latency = statistics.median(runs)
    total = sum(times)
    kernels = [
        {**kernel, "seconds": seconds, "share": seconds / total if total else 0.0}
        for kernel, seconds in zip(program.report["kernels"], times, strict=True)
    ]
    if as_json:
        print_json({"seconds": latency, "threads": program.threads, "kernels": kernels, **rates})
    else:
        print_table([_row(kernel) for kernel in kernels])
        print(f"Median of {repeats} runs: {latency * 1e3:.3f} ms (threads: {program.threads})")
        if rates:
            print(decoding.SUMMARY.format_map(rates))


def export(
    file: ProgramFile,
    output: Annotated[
        Path,
        Option("--output", "-o", callback=user_path, metavar="DIR", help="The folder to write"),
    ],
    name: Annotated[str, Option(metavar="NAME", help="Begins its files and symbols")] = "model",
    as_json: Json = False,
) -> None:
    """Write a program as a C library that needs no Python."""
    from tunewell.compiler.export.library import export_library
    from tunewell.compiler.runtime.file import read_executable

    files = [str(path) for path in export_library(read_executable(file), output, name)]
    answer(as_json, {"files": files}, f"Wrote {', '.join(files)}")


def _made_up_inputs(
    program: "tunewell.Program", dims: Mapping[str, int | list[int]]
) -> dict[str, Any]:
    from tunewell.compiler.runtime.inputs import made_up_inputs

    names = [*dict.fromkeys(d for s in program.inputs for d in s.shape if isinstance(d, str))]
    sizes = {}
    for name, size in dims.items():
        if name not in names:
            own = f"use its own: {', '.join(names)}" if names else "it has none, so leave out --dim"
            raise Error(f"the program has no dynamic dimension named {name!r}; {own}")
        if isinstance(size, list):
            raise Error(f"bench times one size, and --dim lists sizes for {name!r}; give one")
        sizes[name] = size
    if unset := [name for name in names if name not in sizes]:
        options = " ".join(f"--dim {name}=N" for name in unset)
        raise Error(
            f"the program takes any size for {', '.join(map(repr, unset))}; "
            f"choose with {options}, or give --inputs"
        )
    return made_up_inputs(program.inputs, sizes)


def _row(kernel: dict[str, Any]) -> dict[str, str]:
    seconds = kernel["seconds"]
    # A dynamic kernel's flops are counted at a size that it was scheduled for, not at this one.
    rated = seconds and "variants" not in kernel
    return {
        "kernel": kernel["name"],
        "schedule": kernel["schedule"],
        "ms": f"{seconds * 1e3:.3f}",
        "share": f"{kernel['share']:.1%}",
        "GFLOP/s": f"{kernel['flops'] / seconds / 1e9:.1f}" if rated else "-",
        "nodes": shorten(", ".join(kernel.get("nodes", ())), 80, placeholder=" ..."),
    }
