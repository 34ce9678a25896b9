"""One step in a new process, which prints its seconds and its peak of resident bytes.

python -m benchmarks.language.fresh compile MODEL DB THREADS PROGRAM
python -m benchmarks.language.fresh generate PROGRAM THREADS PROMPT_TOKENS NEW_TOKENS
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import tunewell

_SAMPLE_SECONDS = 0.1


def cost(*arguments: object) -> tuple[float, int]:
    """The seconds, and the most bytes that the process and those under it held together."""
    command, sampled = [sys.executable, "-m", __name__, *map(str, arguments)], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
        while child.poll() is None:
            sampled = max(sampled, sum(_resident(child.pid)))
            time.sleep(_SAMPLE_SECONDS)
        output, _ = child.communicate()
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    seconds, own = json.loads(output)
    return seconds, max(own, sampled)


def _resident(process: int | str) -> Iterator[int]:
    with suppress(OSError):  # It may end at any time.
        yield _status_bytes(process, "VmRSS")
        for task in Path(f"/proc/{process}/task").iterdir():
            for child in (task / "children").read_text().split():
                # Until it starts its own program, a child reports its parent's pages.
                if Path(f"/proc/{child}/cmdline").read_bytes() != (task / "cmdline").read_bytes():
                    yield from _resident(child)


def _status_bytes(process: int | str, field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 if found else 0


if __name__ == "__main__":
    os.environ["TUNEWELL_CACHE_LIMIT"] = "0"
    started = time.perf_counter()
    match sys.argv[1:]:
        case ["compile", model, db, threads, saved]:
            tunewell.compile(model, db=db, threads=int(threads), generate=True).save(saved)
        case ["generate", saved, threads, prompt, new]:
            program = tunewell.load(saved, threads=int(threads))
            decoder = tunewell.Decoder(program, int(prompt) + int(new))
            list(decoder.generate(list(range(int(prompt))), int(new)))
        case _:
            sys.exit(__doc__)
    print(json.dumps([time.perf_counter() - started, _status_bytes("self", "VmHWM")]))
