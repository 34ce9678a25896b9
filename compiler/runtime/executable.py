"""A compiled model as plain data: what linking makes, a file holds, and a program runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tunewell.compiler.dtypes import ITEMSIZE, Array
from tunewell.compiler.runtime.mapping import MappedFile
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.target import Target

WEIGHTS, ARENA, FIRST_INPUT = range(3)
REPORTED_SIZES = 17  # A stack of tensors of the highest rank has that many.


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """One of a program's inputs or outputs. `dtype` is NumPy's name for the element type.

    A size that is known only at run time is a string: a dimension's name, or a formula of those.
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


class FrameLayout:
    """Where things are among the 8-byte words that an entry point is called on.

    After the pointers to the weights, the arena, the inputs and the outputs come: the sizes of
    the inputs' named dimensions; the shape of each output that is not fixed; the sizes that a
    failed check reports; a pointer and a capacity for each slot; and the entry point's own words.
    """

    def __init__(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], slots: int):
        names = (size for spec in inputs for size in spec.shape if isinstance(size, str))
        self.dimensions = tuple(dict.fromkeys(names))
        self.outputs = FIRST_INPUT + len(inputs)
        self.sizes = self.outputs + len(outputs)
        self.shapes: dict[int, int] = {}  # by the output's position
        self.reported = self.sizes + len(self.dimensions)
        for position, spec in enumerate(outputs):
            if not spec.is_fixed:
                self.shapes[position] = self.reported
                self.reported += len(spec.shape)
        self.slots = self.reported + REPORTED_SIZES
        self.own = self.slots + 2 * slots


@dataclass(frozen=True, slots=True, eq=False)
class Executable:
    """`entry` is called like a kernel, on a frame of `words` words.

    It has `steps` places that call a kernel, imports `kernels[n]` as `kernel_symbol(n)`, and asks
    for enough scratch memory for any of them. `checks` has the complaint of each of its checks.
    `externs` are the users' functions that kernels import; a file holds only their names.
    `source` is the file that the weights lie in, if they are mapped. `model` is what an ONNX model
    said of itself.
    """

    target: Target
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    entry: KernelCode
    kernels: tuple[KernelCode, ...] = field(repr=False)
    steps: int
    arena_bytes: int
    weights: Array = field(repr=False)
    report: dict[str, Any] = field(repr=False)
    slots: int
    words: int
    checks: tuple[tuple[str, str], ...] = field(repr=False)
    externs: Mapping[str, Callable[..., object] | None]
    source: MappedFile | None = None
    model: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def fixed_output_bytes(self) -> int:
        fixed = (spec for spec in self.outputs if spec.is_fixed)
        return sum(prod(map(int, spec.shape)) * ITEMSIZE[spec.dtype] for spec in fixed)


def kernel_symbol(position: int) -> str:
    return f"tunewell_kernel_{position}"
