"""Setting the shapes of a model's inputs from `dims` and `shapes`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tunewell.compiler.errors import Error
from tunewell.compiler.tir.index import MAX_DIMENSION

# A shape as a model declares it. None stands for an unnamed dimension, or for an unknown rank.
Declared: TypeAlias = Sequence[int | str | None] | None


def input_shapes(
    declared: Mapping[str, Declared], dims: object, shapes: object
) -> dict[str, tuple[int, ...]]:
    """The fixed shape of each input. A full shape also sets the named dimensions that it covers."""
    names = list(
        dict.fromkeys(d for shape in declared.values() for d in shape or () if isinstance(d, str))
    )
    sizes = {
        name: _size(size, f"the dimension {name!r}")
        for name, size in _entries(dims, "dims", "dimension", names).items()
    }
    fixed = {
        name: _full_shape(name, shape, declared[name], sizes)
        for name, shape in _entries(shapes, "shapes", "input", list(declared)).items()
    }
    implied = {
        pair for name in fixed for pair in zip(declared[name] or (), fixed[name], strict=False)
    }
    for name in names:
        if len(found := [size for dimension, size in implied if dimension == name]) == 1:
            sizes[name] = found[0]

    rest = {name: shape for name, shape in declared.items() if name not in fixed}
    for name, shape in rest.items():
        if shape is None or None in shape:
            raise Error(
                f"the input {name!r} has {_format(shape)}, with sizes that are neither set nor "
                f"named; give its shape with shapes={{{name!r}: (...)}} or --shape {name}=AxBxC"
            )
    needed = {dimension for shape in rest.values() for dimension in shape or ()}
    if unset := [name for name in names if name in needed and name not in sizes]:
        raise Error(
            f"no size is set for {_quoted(unset)}; the model's dimensions are {_quoted(names)}. "
            f"Set each with dims={{{unset[0]!r}: N}} or --dim {unset[0]}=N"
        )
    for name, shape in rest.items():
        fixed[name] = tuple(sizes[d] if isinstance(d, str) else d or 0 for d in shape or ())
    return {name: fixed[name] for name in declared}


def _entries(given: object, option: str, kind: str, known: list[str]) -> Mapping[str, object]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise Error(f"{option} must be a dict keyed by {kind} name, not {given!r}")
    if unknown := [name for name in given if name not in known]:
        own = f"use its own: {_quoted(known)}" if known else f"it has none, so leave out {option}"
        raise Error(f"the model has no {kind} named {_quoted(unknown)}; {own}")
    return given


def _size(size: object, what: str) -> int:
    if isinstance(size, list | tuple):
        raise Error(f"{what} is given a list, but dynamic shapes are not supported; give one int")
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise Error(f"{what} must be an int, not {size!r}")
    if not 0 < size <= MAX_DIMENSION:
        raise Error(f"{what} must be positive and at most {MAX_DIMENSION}, not {size}")
    return int(size)


def _full_shape(
    name: str, given: object, declared: Declared, sizes: Mapping[str, int]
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
                f"the input {name!r} has {_format(known)}, which {list(shape)} does not fit; "
                "keep its rank and the sizes that are already set"
            )
    return shape


def _format(shape: Declared) -> str:
    if shape is None:
        return "an unknown shape"
    return f"the shape [{', '.join('?' if size is None else str(size) for size in shape)}]"


def _quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))
