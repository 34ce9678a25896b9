"""What happens to a kernel that has no record."""

import warnings
from collections.abc import Sequence

from tunewell.compiler.errors import Error
from tunewell.compiler.records import Store, Workload, at_their_sizes
from tunewell.compiler.target import Target
from tunewell.compiler.tir.printer import format_function

MODES = ("default", "warn", "error")
_MAX_LISTED = 8


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise Error(f"missing={mode!r} is not a mode; use one of {', '.join(map(repr, MODES))}")


def announce_missing(untuned: Sequence[Workload], mode: str, target: Target, store: Store) -> None:
    """Warn or refuse, as the mode says. Every mode tells of records for other targets."""
    if not untuned:
        return
    elsewhere = at_their_sizes(untuned, lambda some, dims: store.other_targets(some, target, dims))
    others = sorted({other.id for targets in elsewhere.values() for other in targets})
    hint = (
        f"records for {_kernels(len(elsewhere))} exist only for other targets "
        f"({_listed(others)}), and are never applied on {target.id}"
    )
    if mode == "error":
        names = _listed(list(map(_label, untuned)))
        raise Error(
            f"the database has no record on {target.id} for {_kernels(len(untuned))}: {names}; "
            + (f"{hint}; " if others else "")
            + "tune the model for this target, or compile with missing='default'"
        )
    if others:
        warnings.warn(f"{hint}; tune the model for this target", stacklevel=2)
    if mode == "warn":
        for workload in untuned:
            warnings.warn(
                f"{_label(workload)} (workload {workload.hash[:12]}) has no record on {target.id}, "
                f"so it gets the default schedule; tune the model to measure it\n"
                f"{format_function(workload.function)}",
                stacklevel=2,
            )


def _label(workload: Workload) -> str:
    return f"{workload.name} at {list(workload.sizes)}" if workload.sizes else workload.name


def _kernels(count: int) -> str:
    return f"{count} kernel{'s' * (count != 1)}"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {more} more" if more > 0 else "")
