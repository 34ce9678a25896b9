"""A tune's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from tunewell.tuner.progress import Progress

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
        average = " on average" if any(kernel.sizes for kernel in progress.kernels) else ""
        parts.append(f"about {progress.latency * 1e3:.3g} ms a run{average}")
    return ", ".join(parts)


def _kernels(progress: Progress) -> RenderableType:
    costs = progress.costs
    timed = sorted((k for k in progress.kernels if k.key in costs), key=lambda k: -costs[k.key])
    if not timed:
        return Group()
    sized = any(kernel.sizes for kernel in timed)
    titles = (*["Sizes"] * sized, "Calls", "Best, ms", "Of model", "Of limit", "Trials")
    names = Column("Kernel", no_wrap=True, max_width=22 if sized else 32)
    table = Table(names, *(Column(title, justify="right") for title in titles), box=None)
    total = sum(costs.values())
    for kernel in timed[:_KERNELS]:
        assert kernel.seconds
        table.add_row(
            Text(kernel.name),
            *["x".join(map(str, kernel.sizes))] * sized,
            str(kernel.count),
            f"{kernel.seconds * 1e3:.3g}",
            f"{costs[kernel.key] / total:.0%}",
            f"{min(kernel.limit_seconds / kernel.seconds, 1):.0%}" if kernel.limit_seconds else "",
            str(kernel.trials),
        )
    if rest := timed[_KERNELS:]:
        share = sum(costs[kernel.key] for kernel in rest) / total
        table.add_row(f"{len(rest)} more", *[""] * (2 + sized), f"{share:.0%}")
    return table
