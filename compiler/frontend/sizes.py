"""Setting the shapes of a model's inputs from `dims` and `shapes`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tunewell.compiler.errors import Error, RankNeeded, naming
from tunewell.compiler.limits import check_rank
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, Symbol, index, symbols

MAX_POINTS = 64
# Exporters write these for any size that they do not know, so two of them need not be equal.
_PLACEHOLDERS = ("?", "*", "-1", "None", "unk", "unknown")

# A shape as a model declares it. None stands for an unnamed dimension, or for an unknown rank.
Declared: TypeAlias = Sequence[int | str | None] | None


def tuned_sizes(dims: object) -> dict[str, tuple[int, ...]]:
    """The sizes of each dimension that is given a list, and so stays symbolic."""
    entries = dims.items() if isinstance(dims, Mapping) else ()
    lists = {
        name: tuple(sorted({_size(size, f"each size of {name!r}", lowest=0) for size in sizes}))
        for name, sizes in entries
        if _is_list(sizes)
    }
    for name in (name for name, sizes in lists.items() if not sizes):
        raise Error(f"the dimension {name!r} is given an empty list; give the sizes to tune at")
    if (count := prod(map(len, lists.values()))) > MAX_POINTS:
        raise Error(f"dims makes {count} combinations of sizes; give at most {MAX_POINTS}")
    return lists


def input_shapes(
    given: Mapping[str, Declared], dims: object, shapes: object
) -> dict[str, tuple[Dim, ...]]:
    """The shape of each input, with a symbol wherever no size is set. A full shape also sets the
    named dimensions that it covers. An unnamed one is called `input[axis]`."""
    for name, own in given.items():
        with naming(f"the input {name!r}"):
            check_rank(len(own or ()))
    placeholders = {*_PLACEHOLDERS, *filter(None, map(_catch_all, given.values()))}
    unnamed = placeholders.difference(dims if isinstance(dims, Mapping) else ())
    declared: dict[str, Sequence[int | str] | None] = {
        name: None
        if shape is None
        else [f"{name}[{n}]" if d is None or d in unnamed else d for n, d in enumerate(shape)]
        for name, shape in given.items()
    }
    names = list(
        dict.fromkeys(d for shape in declared.values() for d in shape or () if isinstance(d, str))
    )
    sizes: dict[str, Dim] = {
        name: _size(size, f"the dimension {name!r}")
        for name, size in _entries(dims, "dims", "dimension", names).items()
        if not _is_list(size)
    }
    fixed: dict[str, tuple[Dim, ...]] = {
        name: _full_shape(name, shape, declared[name], sizes)
        for name, shape in _entries(shapes, "shapes", "input", list(declared)).items()
    }
    implied: dict[int | str, set[Dim]] = defaultdict(set)
    for name, full in fixed.items():
        for dimension, size in zip(declared[name] or (), full, strict=False):
            implied[dimension].add(size)
    for name in names:
        if len(implied[name]) == 1:
            if name in tuned_sizes(dims):
                raise Error(f"shapes fixes the dimension {name!r}, and dims lists sizes; give one")
            [sizes[name]] = implied[name]

    for name in declared.keys() - fixed.keys():
        if (shape := declared[name]) is None:
            raise RankNeeded(
                f"the input {name!r} has an unknown shape; give it with "
                f"shapes={{{name!r}: (...)}} or --shape {name}=AxBxC"
            )
        fixed[name] = tuple(
            d if isinstance(d, int) else sizes.get(d, index(Symbol(d))) for d in shape
        )
    return {name: fixed[name] for name in declared}


def refuse_unset(names: Sequence[str]) -> None:
    """For a tune, which these dimensions have no size for."""
    for name in names[:1]:
        raise Error(
            f"no size is set for {_quoted(names)}, and a tune measures at given sizes. Fix each "
            f"with dims={{{name!r}: N}} or --dim {name}=N, keep it dynamic with "
            f"dims={{{name!r}: [N, M]}} or --dim {name}=N,M, or give sample inputs"
        )


def check_tunable(inputs: Sequence[Mapping[str, Any]], dims: object, shapes: object) -> None:
    """By the `name` and `shape` of each input alone. Its import finds any other fault."""
    try:
        found, listed = input_shapes(_declared(inputs), dims, shapes), tuned_sizes(dims)
    except Error:
        return
    every = symbols(size for shape in found.values() for size in shape)
    refuse_unset([symbol.name for symbol in every if symbol.name not in listed])


def open_dimensions(inputs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that `dims` can set, of the inputs whose rank is known."""
    ranked = {name: shape for name, shape in _declared(inputs).items() if shape is not None}
    try:
        found = input_shapes(ranked, None, None)
    except Error:  # Its import will say why.
        return []
    return [symbol.name for symbol in symbols(size for shape in found.values() for size in shape)]


def _declared(inputs: Sequence[Mapping[str, Any]]) -> dict[str, Declared]:
    return {
        each["name"]: each["shape"] and [None if _is_negative(n) else n for n in each["shape"]]
        for each in inputs
    }


def _is_negative(size: object) -> bool:
    return isinstance(size, int) and size < 0


def _catch_all(shape: Declared) -> str | None:
    """A name that an image or a batch of sequences has for each of its several free sizes."""
    free = [size for size in shape or () if not isinstance(size, int)]
    return free[0] if len(shape or ()) > 2 and len(free) > 1 == len(set(free)) else None


def _entries(given: object, option: str, kind: str, known: list[str]) -> Mapping[str, object]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Error(f"{option} must be a dict keyed by {kind} name, not {given!r}")
    if unknown := [name for name in given if name not in known]:
        own = f"use its own: {_quoted(known)}" if known else f"it has none, so leave out {option}"
        raise Error(f"the model has no {kind} named {_quoted(unknown)}; {own}")
    return given


def _is_list(sizes: object) -> bool:
    return isinstance(sizes, list | tuple | range) or getattr(sizes, "ndim", 0) == 1


def _size(size: object, what: str, lowest: int = 1) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise Error(f"{what} must be an int, not {size!r}")
    if not lowest <= size <= MAX_DIMENSION:
        sign = "positive" if lowest else "0 or more"
        raise Error(f"{what} must be {sign} and at most {MAX_DIMENSION}, not {size}")
    return int(size)


def _full_shape(
    name: str, given: object, declared: Declared, sizes: Mapping[str, Dim]
) -> tuple[int, ...]:
    if not isinstance(given, list | tuple):
        raise Error(f"the shape of {name!r} must be a tuple of ints, not {given!r}")
    shape = tuple(_size(size, f"each size in the shape of {name!r}") for size in given)
    if declared is not None:
        known = [sizes.get(d, d) if isinstance(d, str) else d for d in declared]
        if len(known) != len(shape) or any(
            isinstance(want, int) and want != size for want, size in zip(known, shape, strict=True)
        ):
            raise Error(
                f"the input {name!r} has the shape [{', '.join(map(str, known))}], which "
                f"{list(shape)} does not fit; keep its rank and the sizes that are already set"
            )
    return shape


def _quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))
