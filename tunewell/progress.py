"""A tune's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from tunewell.tuner.progress import Progress

_STAGES = {"search": "Tuning", "race": "Comparing finalists", "waiting": "Waiting for another tune"}
_PLAIN_STEPS = 5


@contextmanager
def show_progress() -> Iterator[Callable[[Progress], None]]:
    """A callback that draws a bar on a terminal, and writes a few plain lines elsewhere."""
    console = Console(stderr=True)
    if not (console.is_interactive or console.is_jupyter):
        yield _plain_lines(console)
        return

    columns = ("{task.description}", rich.progress.BarColumn(20), "{task.fields[status]}")
    # It is drawn only between batches, so as to take no time from a candidate.
    with rich.progress.Progress(*columns, console=console, auto_refresh=False) as bar:
        task = bar.add_task("Tuning", status="")

        def draw(progress: Progress) -> None:
            bar.update(
                task,
                description=_STAGES[progress.stage],
                completed=progress.elapsed,
                total=progress.budget,
                status=_status(progress),
                refresh=True,
            )

        yield draw
        bar.update(task, description="Tuned", completed=1, total=1)


def _plain_lines(console: Console) -> Callable[[Progress], None]:
    shown = set()

    def write(progress: Progress) -> None:
        step = min(int(_PLAIN_STEPS * progress.elapsed / progress.budget), _PLAIN_STEPS)
        if (progress.stage, step) not in shown:
            shown.add((progress.stage, step))
            console.out(f"{_STAGES[progress.stage]}: {_status(progress)}", highlight=False)

    return write


def _status(progress: Progress) -> str:
    parts = [f"{progress.elapsed:.0f}/{progress.budget:g} s", f"{progress.trials} trials"]
    if progress.failed:
        parts.append(f"{progress.failed} failed")
    if progress.latency is not None:
        parts.append(f"about {progress.latency * 1e3:.3g} ms a run")
    return ", ".join(parts)
