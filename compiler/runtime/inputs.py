"""Checks a caller's inputs, and converts those that kernels cannot read in place."""

import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tunewell.compiler.dtypes import FLOATS, HALVES, ITEMSIZE, Array
from tunewell.compiler.errors import Error
from tunewell.compiler.runtime.executable import TensorSpec
from tunewell.compiler.runtime.memory import check_fits

_MOST_REMEMBERED = 1024


class SizeConflict(Error):
    """Sizes that a model gives one name differ."""


class Checker:
    """`input_arrays` and `input_sizes`, which it skips for arrays like some that have passed."""

    def __init__(self, specs: Sequence[TensorSpec], state: Container[str]) -> None:
        self._specs, self._state, self._names = specs, state, [spec.name for spec in specs]
        self._passed: dict[tuple[object, ...], dict[str, int]] = {}
        self.on_new_sizes: Callable[[Mapping[str, int]], None] | None = None

    def check(self, inputs: Mapping[str, Any]) -> tuple[list[Array], dict[str, int]]:
        arrays: list[Array] = []
        key: list[object] = []
        if type(inputs) is dict and len(inputs) == len(self._names):
            for name in self._names:
                if type(array := inputs.get(name)) is not np.ndarray:
                    break
                arrays.append(array)
                key += array.dtype, array.shape, array.flags.num
            else:
                if (sizes := self._passed.get(tuple(key))) is not None:
                    return arrays, sizes
        checked = input_arrays(self._specs, inputs, self._state)
        sizes = input_sizes(self._specs, checked)
        if self.on_new_sizes:
            self.on_new_sizes(sizes)
        if len(arrays) == len(checked) and all(map(operator.is_, arrays, checked)):
            if len(self._passed) >= _MOST_REMEMBERED:
                self._passed.clear()
            self._passed[tuple(key)] = sizes
        return checked, sizes


def input_arrays(
    specs: Sequence[TensorSpec], inputs: Mapping[str, object], state: Container[str] = ()
) -> list[Array]:
    """Dense, aligned arrays of the right shapes and types, in the order of `specs`. Those
    named in `state` are updated in place, so they cannot be converted."""
    if not isinstance(inputs, Mapping):
        raise Error(
            f"the inputs are a {type(inputs).__name__}; give a dict from names to arrays. "
            f"The program takes {_describe(specs)}"
        )
    names = {spec.name for spec in specs}
    if names != set(inputs):
        faults = [
            *_listed("unknown", [name for name in inputs if name not in names]),
            *_listed("missing", [spec.name for spec in specs if spec.name not in inputs]),
        ]
        remedy = "use tunewell.Decoder" if state else f"the program takes {_describe(specs)}"
        raise Error(f"{' and '.join(faults)}; {remedy}")
    arrays = [_array(spec, inputs[spec.name]) for spec in specs]
    for spec, array in zip(specs, arrays, strict=True) if state else ():
        if spec.name in state and not (array is inputs[spec.name] and array.flags.writeable):
            raise Error(
                f"input {spec.name!r} is a cache, which a run updates in place; give a dense, "
                f"writable {spec.dtype} array, or use tunewell.Decoder"
            )
    return arrays


def input_sizes(specs: Sequence[TensorSpec], arrays: Sequence[Array]) -> dict[str, int]:
    """The size of each named dimension, in order of appearance."""
    sizes: dict[str, int] = {}
    for spec, array in zip(specs, arrays, strict=True):
        for name, size in zip(spec.shape, array.shape, strict=True):
            if isinstance(name, str) and sizes.setdefault(name, size) != size:
                first = next(other.name for other in specs if name in other.shape)
                raise SizeConflict(
                    f"the dimension {name!r} is {sizes[name]} in input {first!r}, but {size} in "
                    f"input {spec.name!r}; give it one size or, if the model uses that name for "
                    "different sizes, compile it with the shape of each input"
                )
    return sizes


def _array(spec: TensorSpec, value: object) -> Array:
    array = value if type(value) is np.ndarray else as_array(spec.name, value)
    if array.dtype != spec.dtype:
        array = _converted(spec, array, value)
    if array.shape != spec.shape and not (
        array.ndim == len(spec.shape)
        and all(isinstance(a, str) or a == b for a, b in zip(spec.shape, array.shape, strict=True))
    ):
        raise Error(
            f"input {spec.name!r} has the shape {array.shape}, but the program was compiled for "
            f"{spec.shape}; give that shape, or compile the model for this one"
        )
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else _dense(spec, array)


def as_array(name: str, value: Any) -> Array:
    try:
        if isinstance(value, np.ndarray) and np.ma.is_masked(value):
            raise ValueError("some of its elements are masked")
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise Error(f"input {name!r} is no array ({error}); give an array of numbers") from error


def _dense(spec: TensorSpec, array: Array) -> Array:
    """A broadcast view may stand for far more memory than it takes."""
    check_fits(array.size * ITEMSIZE[spec.dtype], f"input {spec.name!r}")
    return array.astype(spec.dtype, order="C")


def _is_typed(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) not in (list, tuple, bool, int, float)


def _converted(spec: TensorSpec, array: Array, value: object) -> Array:
    """An array is judged by its dtype. Python's numbers have none, and are judged by value."""
    typed = _is_typed(value)
    source, dtype = array.dtype, np.dtype(spec.dtype)
    if source.kind not in "biuf" and source.name not in HALVES:
        raise Error(
            f"input {spec.name!r} has the dtype {source}, but the program takes {dtype}; "
            "give an array of real numbers"
        )
    if typed and not _holds_all(dtype, source):
        raise Error(
            f"input {spec.name!r} has the dtype {source}, but the program takes {dtype}, which "
            f"could lose information; convert it yourself with .astype({spec.dtype!r})"
        )
    if not typed and source.kind == "f" and dtype.kind in "iu":
        array = np.array(value, object)  # NumPy rounds large ints that it finds no int type for.
    with np.errstate(all="ignore"), suppress(OverflowError, ValueError):
        converted = _dense(spec, array)
        if typed or _same_values(array, converted):
            return converted
    raise Error(
        f"input {spec.name!r} holds values that {dtype} cannot represent; give an array of {dtype}"
    )


def _holds_all(dtype: np.dtype[np.generic], source: np.dtype[np.generic]) -> bool:
    # NumPy calls int64 to float64 safe, although it rounds.
    if source.kind in "iu" and dtype.kind == "f":
        return dtype.itemsize > source.itemsize
    return bool(np.can_cast(source, dtype, "safe"))


def _same_values(original: Array, converted: Array) -> bool:
    # Whoever writes 0.1 means the nearest float of the type at hand.
    if original.dtype.kind == "f" and converted.dtype.name in FLOATS + HALVES:
        return np.array_equal(np.isinf(original), np.isinf(converted))
    # Python compares an int with a float exactly, which NumPy does not.
    return bool(original.tolist() == converted.tolist())


def _listed(fault: str, names: Sequence[object]) -> list[str]:
    return [f"{fault} input{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"] if names else []


def _describe(specs: Iterable[TensorSpec]) -> str:
    return ", ".join(f"{s.name!r} as {s.dtype}{list(s.shape)}" for s in specs) or "no inputs"


def made_up_inputs(specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> dict[str, Array]:
    """Floats lie in [0, 1), so integers become 0, which is an index into anything."""
    rng = np.random.default_rng(0)
    shapes = {s.name: [sizes[n] if isinstance(n, str) else n for n in s.shape] for s in specs}
    try:
        return {s.name: rng.random(shapes[s.name]).astype(s.dtype) for s in specs}
    except (MemoryError, ValueError):
        raise Error(f"inputs of the shapes {shapes} do not fit in memory; give less") from None
