"""Measure Tunewell beside its peers. Each name gives a few rows of docs/benchmarks.md."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    budgets,
    claims,
    database,
    dynamic,
    halves,
    models,
    networks,
    packages,
    published,
    results,
    scaling,
    short_tunes,
    start_up,
    tables,
)
from benchmarks.language import decoding
from benchmarks.results import Options, Row
from tools import docs
from tunewell.compiler.target.host import host_target

BENCHMARKS: dict[str, Callable[[str, Options], Iterator[Row]]] = {
    **dict.fromkeys(models.MODELS, networks.measure),
    **dict.fromkeys(dynamic.CASES, dynamic.measure),
    **dict.fromkeys(decoding.CASES, decoding.measure),
    **dict.fromkeys(published.CASES, packages.measure),
    **dict.fromkeys(budgets.CASES, budgets.measure),
    **dict.fromkeys(short_tunes.CASES, short_tunes.measure),
    "halves": halves.measure,
    "scaling": scaling.measure,
    "start-up": start_up.measure,
    "database": database.measure,
    "claims": claims.measure,
}


def main() -> None:
    given = _arguments()
    commit = results.clean_commit() if given.record else "-"
    print(cpu := host_target().cpu_model, flush=True)
    rows = []
    with TemporaryDirectory() as scratch:
        (folder := Path(given.keep or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        options = Options(given.threads, given.seconds, given.rounds, folder)
        for name in given.names or models.HEADLINE:
            for row in BENCHMARKS[name](name, options):
                rows.append(row | {"commit": commit})
                if given.record:  # A run that is cut short keeps its rows.
                    results.record(cpu, rows[-1])
                    docs.write()
    for table in tables.TABLES:
        if text := tables.table(table, rows):
            print(f"\n{text}")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = f"any of {', '.join(BENCHMARKS)}; default: the first {len(models.HEADLINE)}"
    parser.add_argument("names", nargs="*", metavar="NAME", help=known)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="default: 1 2")
    parser.add_argument("--seconds", type=float, default=120, help="of a tune, or 0; default: 120")
    parser.add_argument("--rounds", type=int, default=30, help="of timing in turns; default: 30")
    parser.add_argument("--keep", metavar="DIR", help="keep the databases here, and reuse them")
    parser.add_argument("--record", action="store_true", help="put the rows into the docs")
    given = parser.parse_args()
    if unknown := sorted(set(given.names) - set(BENCHMARKS)):
        parser.error(f"there is no benchmark {unknown[0]!r}; give {known}")
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if given.record and given.keep:
        parser.error("recorded rows start from an empty database; leave out --keep")
    return given


if __name__ == "__main__":
    main()
