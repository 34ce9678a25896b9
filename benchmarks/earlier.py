"""Time this checkout beside an earlier commit, on one thread. Each tunes for itself."""

import argparse
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np

from benchmarks import models
from benchmarks.tables import markdown
from benchmarks.timing import speedup, time_in_turns
from tunewell.compiler.target.host import host_target

_ROOT = Path(__file__).parents[1]

# It uses only names that every commit has, and runs the model once for each line that it reads.
_CONTENDER = """
import ast, os, sys
import numpy, tunewell
model, dims, inputs, db, seconds = sys.argv[1:]
options = {"dims": ast.literal_eval(dims), "threads": 1}
if not float(seconds):
    db = ":memory:"
elif not os.path.exists(db):
    tunewell.tune(model, db=(draft := f"{db}.{os.getpid()}"), seconds=float(seconds), **options)
    os.rename(draft, db)
program, arrays = tunewell.compile(model, db=db, **options), dict(numpy.load(inputs))
for _ in sys.stdin:
    program.run(arrays)
    print(flush=True)
"""


def main() -> None:
    options = _options()
    print(host_target().cpu_model, end="\n\n", flush=True)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        folder = Path(options.keep or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        commit = _git("rev-parse", "--verify", "--end-of-options", options.commit).decode().strip()
        earlier, rows = _unpacked(commit, scratch), []
        for model in options.models:
            np.savez(inputs := scratch / "inputs.npz", allow_pickle=False, **models.inputs(model))
            given = [str(models.fetch(model)), repr(models.dims(model)), str(inputs)]
            then = [str(folder / f"{model}.{commit}.db"), str(options.seconds)]
            now = [str(folder / f"{model}.t1.db"), str(options.seconds)]
            with _started(earlier, given + then) as old, _started(scratch, given + now) as new:
                times = time_in_turns({"earlier": old, "now": new}, options.rounds)
            row = {f"{key}, ms": f"{median(own) * 1e3:.2f}" for key, own in times.items()}
            ratio = speedup(times["now"], times["earlier"])
            rows.append({"Model": model, **row, "now / earlier": f"{ratio:.2f}x"})
    print(markdown(rows))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.earlier", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--models", nargs="+", choices=models.MODELS, default=list(models.HEADLINE))
    parser.add_argument("--seconds", type=float, default=0, help="of each tune; default: none")
    parser.add_argument("--rounds", type=int, default=30, help="of timing; default: 30")
    parser.add_argument("--keep", metavar="DIR", help="keep the tunes here, and reuse those there")
    return parser.parse_args()


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=_ROOT)


def _unpacked(commit: str, scratch: Path) -> Path:
    """A folder in which `import tunewell` gives the commit's code."""
    (tree := scratch / "tree").mkdir()
    subprocess.run(["tar", "-x"], input=_git("archive", commit), cwd=tree, check=True)
    project = tomllib.loads((tree / "pyproject.toml").read_text())
    for package, source in project["tool"]["setuptools"]["package-dir"].items():
        (tree / source).rename(tree.joinpath(*package.split(".")))
    return tree


@contextmanager
def _started(folder: Path, arguments: list[str]) -> Iterator[partial[None]]:
    """A call that runs the model, once the tune is over. The tuner's children get the same code."""
    command = ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-c", _CONTENDER, *arguments]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        run = partial(_run, process.stdin, process.stdout)
        run()
        yield run


def _run(requests: IO[bytes], replies: IO[bytes]) -> None:
    requests.write(b"\n")
    if not replies.readline():
        sys.exit("A contender ended early; its error is above.")


if __name__ == "__main__":
    main()
