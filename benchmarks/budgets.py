"""Float models with an error budget, beside the peers on the float file."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import tunewell
from benchmarks import models
from benchmarks.peers import peers, session
from benchmarks.results import Options, Row, significant, versions
from benchmarks.samples import real_inputs
from benchmarks.timing import check, speedup, time_in_turns
from tunewell.compiler.samples.errors import relative_error
from tunewell.database import MemoryStore

CASES = {f"{name}-budget": name for name in ("minilm", "resnet-50", "bert-base", "vit-b16")}
BUDGET, _SAMPLES, _UNSEEN = 0.08, 16, 8


def measure(case: str, options: Options) -> Iterator[Row]:
    path, samples = models.fetch(name := CASES[case]), real_inputs(name, _SAMPLES)
    for threads in options.threads:
        common = {"db": MemoryStore(), "dims": models.dims(name), "threads": threads}
        common |= {"inputs": samples, "max_error": BUDGET}
        if options.seconds:
            tunewell.tune(path, **common, seconds=options.seconds, progress=True)
        program, exact = tunewell.compile(path, **common), session(path, threads)
        unseen = max(
            relative_error(list(program.run(each).values()), exact.run(None, each))
            for each in real_inputs(name, _UNSEEN, unseen=True)
        )
        check(f"{name} on unseen inputs", unseen, 1.25 * BUDGET)
        theirs = peers(path, samples[0], threads)
        times = time_in_turns(
            {"tunewell": partial(program.run, samples[0]), **theirs}, options.rounds
        )
        yield {
            "table": "budgets",
            "name": name,
            "threads": threads,
            "budget": BUDGET,
            "seconds": options.seconds,
            "speedup": significant(min(speedup(times["tunewell"], times[k]) for k in theirs), 3),
            "ms": {key: significant(median(turns) * 1e3) for key, turns in times.items()},
            "error": significant(program.report["precision"]["error"], 2),
            "unseen": significant(unseen, 2),
            "peers": versions(*theirs),
        }
