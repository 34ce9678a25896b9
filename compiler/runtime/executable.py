"""A compiled model as plain data: what linking makes, a file holds, and a program runs."""

from dataclasses import dataclass, field
from typing import Any

from tunewell.compiler.codegen.abi import KernelCode
from tunewell.compiler.dtypes import Array
from tunewell.compiler.target import Target


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """One of a program's inputs or outputs. `dtype` is NumPy's name for the element type."""

    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Executable:
    """`entry` is called like a kernel, on the weights, an arena, the inputs and the outputs.

    It makes `steps` kernel calls, imports `kernels[n]` as `kernel_symbol(n)`, and asks for enough
    scratch memory for any of them.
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


def kernel_symbol(position: int) -> str:
    return f"tunewell_kernel_{position}"
