"""The current figures: a JSON Lines file for each CPU model, with a row on each line."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"

# Each has its `table`, `name` and `commit`, and may have `threads`.
Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Options:
    """A tune takes `seconds`, and its database goes into `folder`."""

    threads: list[int]
    seconds: float
    rounds: int
    folder: Path


def load(folder: Path = FOLDER) -> dict[str, list[Row]]:
    """The rows by CPU model, which is on a file's first line."""
    files = (map(json.loads, path.read_text().splitlines()) for path in sorted(folder.iterdir()))
    return {head["cpu"]: rows for head, *rows in files}


def record(cpu: str, row: Row, folder: Path = FOLDER) -> None:
    """Put the row in the place of its last measurement, or else at the end."""
    rows = {_key(each): each for each in [*load(folder).get(cpu, []), row]}
    lines = (json.dumps(each, separators=(",", ":")) for each in [{"cpu": cpu}, *rows.values()])
    text = "".join(f"{line}\n" for line in lines)
    (folder / f"{slug(cpu)}.jsonl").write_text(text)


def slug(cpu: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", cpu.lower()))


def significant(number: float, digits: int = 4) -> float:
    return float(f"{number:.{digits}g}")


def versions(*packages: str) -> dict[str, str]:
    return {name: ".".join(version(name).split(".")[:2]) for name in packages}


def clean_commit() -> str:
    """The commit that is checked out, which must be all that is measured."""
    figures = [":!docs", ":!README.md", ":!benchmarks/results"]
    if _git("status", "--porcelain", "--", *figures):
        sys.exit("A recorded row names its commit; commit your changes first, or omit --record")
    return _git("rev-parse", "--short", "HEAD")


def _key(row: Row) -> tuple[object, ...]:
    return row["table"], row["name"], row.get("sizes"), row.get("threads")


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=FOLDER.parents[1], text=True).strip()
