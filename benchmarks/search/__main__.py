"""Tune models with random and learned search, and race what each had reached over time."""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import tunewell
from benchmarks import models
from benchmarks.race import race, speedup
from benchmarks.search import ranking
from benchmarks.search.plot import plot
from benchmarks.search.runs import RANDOM, Run, programs, tune
from benchmarks.tables import markdown
from tunewell.compiler.pipeline import prepare
from tunewell.compiler.target.host import host_target

RELATED = {"resnet-18": "resnet-18-odd", "minilm": "minilm-odd"}
_CURVES = ("random", "learned", "related")
_TURN_SECONDS = 0.08  # There are many contenders, and they share one pool of threads.

Point = dict[str, Any]


def main() -> None:
    options = _options()
    target = host_target(options.threads)
    print(f"{target.cpu_model}; threads: {options.threads}", flush=True)
    with TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        points, examples = {}, {}
        for model in options.models:
            runs = _runs(model, options, folder)
            points[model] = _race(runs, options, folder)
            print(f"\n{model}\n{_table(points[model])}\n", flush=True)
            workloads = prepare(models.fetch(model), models.dims(model)).workloads
            dbs = [run.db(folder) for run in runs if run.name in ("random", "learned")]
            examples |= ranking.examples(workloads, dbs, target)
    print(_ranking_table(ranking.held_out(examples)))
    if options.plot:
        options.plot.write(plot({model: _curves(each) for model, each in points.items()}))
    if options.json:
        json.dump(points, options.json, indent=2)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=RELATED, default=list(RELATED))
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    parser.add_argument("--longest", type=float, default=300, help="seconds; default: 300")
    parser.add_argument("--rounds", type=int, default=30, help="of each race; default: 30")
    parser.add_argument("--keep", metavar="DIR", help="keep the tunes here, and reuse those there")
    parser.add_argument("--plot", type=argparse.FileType("w"), help="write an SVG file")
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the results here")
    return parser.parse_args()


def _runs(model: str, options: argparse.Namespace, folder: Path) -> list[Run]:
    related = Run("earlier", RELATED[model], 60)
    _tuned(related, options.threads, folder)
    runs = []
    for seed in range(options.seeds):
        runs += [
            Run("random", model, 30, seed, RANDOM),
            Run("learned", model, 30, seed),
            Run("related", model, 20, seed, start=related.db(folder)),
        ]
    return [*runs, Run("loaded", model, 30, loaded=True), Run("longest", model, options.longest)]


def _tuned(run: Run, threads: int, folder: Path) -> dict[str, float]:
    account = run.db(folder).with_suffix(".json")
    if not account.exists():
        run.db(folder).unlink(missing_ok=True)
        account.write_text(json.dumps(tune(run, threads, folder)))
        print(f"{run.model}, {run.name}, seed {run.seed}: {account.read_text()}", flush=True)
    return json.loads(account.read_text())


def _race(runs: Sequence[Run], options: argparse.Namespace, folder: Path) -> list[Point]:
    """Each run at its end and, for the curves, after each 10 s. The untuned program is first."""
    model, threads = runs[0].model, options.threads
    accounts = [_tuned(run, threads, folder) for run in runs]
    path, dims, inputs = models.fetch(model), models.dims(model), models.inputs(model)
    points = [{"name": "untuned", "seed": 0, "after": 0, "trials": 0}]
    field = [tunewell.compile(path, db=":memory:", dims=dims, threads=threads)]
    for run, account in zip(runs, accounts, strict=True):
        stops = list(range(10, int(run.seconds), 10)) if run.name in _CURVES else []
        moments = [*(account["began"] + stop for stop in stops), math.inf]
        reached = programs(run, threads, folder, moments)
        for after, (trials, program) in zip([*stops, run.seconds], reached, strict=True):
            points.append({"name": run.name, "seed": run.seed, "after": after, "trials": trials})
            field.append(program)
        points[-1] |= account
    calls = {str(n): lambda program=program: program.run(inputs) for n, program in enumerate(field)}
    times = list(race(calls, options.rounds, _TURN_SECONDS, pause=0).values())
    # Each round's median stands for the machine's speed during that round.
    pace = [median(turns) for turns in zip(*times, strict=True)]
    return [
        point | {"latency": median(pace) / speedup(own, pace)}
        for point, own in zip(points, times, strict=True)
    ]


def _table(points: Sequence[Point]) -> str:
    best, groups = min(point["latency"] for point in points), defaultdict(list)
    for point in points:
        groups[point["name"], point["after"]].append(point)
    rows = []
    for (name, after), each in groups.items():
        ended = [point for point in each if "timed" in point]
        rates = [f"{p['timed'] / p['seconds']:.1f}" for p in ended]
        rows.append(
            {
                "Search": name,
                "After, s": f"{after:g}",
                "Trials": f"{mean(p['trials'] for p in each):.0f}",
                "ms": f"{mean(p['latency'] for p in each) * 1e3:.2f}",
                "Of the best speed": ", ".join(f"{best / p['latency']:.1%}" for p in each),
                "Candidates/s": ", ".join(rates),
                "Recorded / measured": ", ".join(
                    f"{p['estimate'] / p['latency']:.2f}" for p in ended
                ),
            }
        )
    return markdown(rows)


def _ranking_table(scores: dict[str, dict[str, float]]) -> str:
    return markdown(
        [
            {
                "On unseen workloads": name,
                "Workloads": str(score["workloads"]),
                "Pairs in the right order": f"{score['pairs']:.0%}",
                "Speed of its first four, of the best": f"{score['top_4']:.1%}",
            }
            for name, score in scores.items()
        ]
    )


def _curves(points: Sequence[Point]) -> tuple[dict[str, list[list[tuple[float, float]]]], float]:
    untuned, seeds = points[0], sorted({point["seed"] for point in points})

    def curve(name: str, seed: int) -> list[tuple[float, float]]:
        own = [point for point in points if (point["name"], point["seed"]) == (name, seed)]
        return [(point["after"], point["latency"] * 1e3) for point in (untuned, *own)]

    curves = {name: [curve(name, seed) for seed in seeds] for name in _CURVES}
    return curves, min(point["latency"] for point in points) * 1e3


if __name__ == "__main__":
    main()
