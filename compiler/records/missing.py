"""What happens to a kernel that has no record."""

from collections.abc import Iterator, Sequence

from tunewell.compiler.errors import Error, warn
from tunewell.compiler.records.record import storable
from tunewell.compiler.records.store import Store, at_their_sizes
from tunewell.compiler.records.workload import ArgType, Workload
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.printer import format_function

MODES = ("default", "warn", "error")
_MAX_LISTED = 8


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise Error(f"missing={mode!r} is not a mode; use one of {', '.join(map(repr, MODES))}")


def announce_missing(
    untuned: Sequence[Workload], own: Sequence[Workload], mode: str, target: Target, store: Store
) -> None:
    """Warn or refuse, as the mode says. Every mode tells of records for other targets or sizes.

    `own` are all of the model's candidates.
    """
    if not untuned:
        return
    hints = [*_other_targets(untuned, target, store), *_other_sizes(untuned, own, target, store)]
    if mode == "error":
        names = _listed(list(map(_label, untuned)))
        raise Error(
            f"the database has no record on {target.id} for {_kernels(len(untuned))}: {names}; "
            + "".join(f"{fact}; " for fact, _ in hints)
            + "tune the model for this target, or compile with missing='default'"
        )
    for fact, remedy in hints:
        warn(f"{fact}; {remedy}")
    if mode == "warn":
        for workload in untuned:
            warn(
                f"{_label(workload)} (workload {workload.hash[:12]}) has no record on {target.id}, "
                f"so it gets the default schedule; tune the model to measure it\n"
                f"{format_function(workload.function)}"
            )


def _other_targets(
    untuned: Sequence[Workload], target: Target, store: Store
) -> Iterator[tuple[str, str]]:
    elsewhere = at_their_sizes(untuned, lambda some, dims: store.other_targets(some, target, dims))
    if others := sorted({other.id for targets in elsewhere.values() for other in targets}):
        yield (
            f"records for {_kernels(len(elsewhere))} exist only for other targets "
            f"({_listed(others)}), and are never applied on {target.id}",
            "tune the model for this target",
        )


def _other_sizes(
    untuned: Sequence[Workload], own: Sequence[Workload], target: Target, store: Store
) -> Iterator[tuple[str, str]]:
    """A fixed size is part of a kernel's hash. Its layer is known by its name and its weights."""
    measured = store.measured_types(list({storable(workload.name) for workload in untuned}), target)
    foreign = {measured[hash] for hash in measured.keys() - {workload.hash for workload in own}}
    wanted = {(workload.hash, workload.arg_types) for workload in own}
    elsewhere = {hash for hash, types in measured.items() if (hash, types) not in wanted}
    resized = {
        workload.hash
        for workload in untuned
        if (workload.sizes and workload.hash in elsewhere)
        or any(_is_same_layer(workload, types) for types in foreign)
    }
    if resized:
        yield (
            f"records for {_kernels(len(resized))} exist only for other sizes",
            "compile with the dims or shapes that the model was tuned with (--dim, --shape), or "
            "tune it at these",
        )


def _is_same_layer(workload: Workload, types: Sequence[ArgType]) -> bool:
    def weights(params: Sequence[ArgType]) -> list[tuple[str, list[int]]]:
        pairs = zip(workload.function.params, params, strict=True)
        return [(dtype, [n for n in shape if n > 1]) for b, (dtype, shape) in pairs if b.constant]

    own = weights(workload.arg_types)
    is_telling = any(len(shape) > 1 for _, shape in own)
    is_resized = len(types) == len(workload.arg_types) and tuple(types) != workload.arg_types
    return is_telling and is_resized and weights(types) == own


def _label(workload: Workload) -> str:
    return f"{workload.name} at {list(workload.sizes)}" if workload.sizes else workload.name


def _kernels(count: int) -> str:
    return f"{count} kernel{'s' * (count != 1)}"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {more} more" if more > 0 else "")
