"""A tune's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from tunewell.tuner.progress import KernelProgress, Progress

_STAGES = {"search": "Tuning", "race": "Comparing finalists", "waiting": "Waiting for another tune"}
_PLAIN_STEPS = 5
_KERNELS = 8


@contextmanager
def show_progress() -> Iterator[Callable[[Progress], None]]:
    """A callback that draws a bar and the costliest kernels on a terminal, and writes a few plain
    lines elsewhere. A summary follows, also after Ctrl-C."""
    console, seen = Console(stderr=True), list[Progress]()
    try:
        with ExitStack() as stack:
            if console.is_interactive or console.is_jupyter:
                # It is drawn only between batches, so as to take no time from a candidate.
                live = stack.enter_context(
                    Live(console=console, auto_refresh=False, transient=True)
                )
                draw = _redrawn(live)
            else:
                draw = _plain_lines(console)

            def show(progress: Progress) -> None:
                seen[:] = [progress]
                draw(progress)

            yield show
    except KeyboardInterrupt:
        _summarise(console, "Interrupted", seen)
        console.out("Finished measurements are kept; tune again to go on.", highlight=False)
        raise
    _summarise(console, "Tuned", seen)


def _redrawn(live: Live) -> Callable[[Progress], None]:
    def draw(progress: Progress) -> None:
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress.budget, progress.elapsed, width=20)
        line.add_row(_STAGES[progress.stage], bar, _status(progress))
        live.update(Group(line, _kernels(progress)), refresh=True)

    return draw


def _plain_lines(console: Console) -> Callable[[Progress], None]:
    shown = set()

    def write(progress: Progress) -> None:
        step = min(int(_PLAIN_STEPS * progress.elapsed / progress.budget), _PLAIN_STEPS)
        if (progress.stage, step) not in shown:
            shown.add((progress.stage, step))
            console.out(f"{_STAGES[progress.stage]}: {_status(progress)}", highlight=False)

    return write


def _summarise(console: Console, ending: str, seen: list[Progress]) -> None:
    for progress in seen:
        console.print(_kernels(progress))
        console.out(f"{ending} after {progress.elapsed:.0f} s: {_gains(progress)}", highlight=False)


def _status(progress: Progress) -> str:
    return f"{max(progress.budget - progress.elapsed, 0):.0f} s left, {_gains(progress)}"


def _gains(progress: Progress) -> str:
    parts = [f"{progress.trials} trials"]
    if progress.failed:
        parts.append(f"{progress.failed} failed")
    if progress.latency is not None:
        parts.append(f"about {progress.latency * 1e3:.3g} ms a run")
    return ", ".join(parts)


def _kernels(progress: Progress) -> RenderableType:
    timed = [kernel for kernel in progress.kernels if kernel.count and kernel.seconds]
    if not timed:
        return Group()
    timed.sort(key=_cost, reverse=True)
    titles = ("Calls", "Best, ms", "Of model", "Of limit", "Trials")
    names = Column("Kernel", no_wrap=True, max_width=32)
    table = Table(names, *(Column(title, justify="right") for title in titles), box=None)
    total = sum(map(_cost, timed))
    for kernel in timed[:_KERNELS]:
        seconds = _cost(kernel) / kernel.count
        table.add_row(
            Text(kernel.name),
            str(kernel.count),
            f"{seconds * 1e3:.3g}",
            f"{_cost(kernel) / total:.0%}",
            f"{min(kernel.limit_seconds / seconds, 1):.0%}" if kernel.limit_seconds else "",
            str(kernel.trials),
        )
    if rest := timed[_KERNELS:]:
        table.add_row(f"{len(rest)} more", "", "", f"{sum(map(_cost, rest)) / total:.0%}")
    return table


def _cost(kernel: KernelProgress) -> float:
    return kernel.count * (kernel.seconds or 0)
