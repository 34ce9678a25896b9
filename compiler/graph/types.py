"""The types of graph values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tunewell.compiler.tir.index import Dim


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dimension is an int wherever it is known, else an index over symbols."""

    shape: tuple[Dim, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape of a tensor whose dimensions have all been set."""
        sizes = tuple(size for size in self.shape if isinstance(size, int))
        assert len(sizes) == len(self.shape), f"{self} has an unset dimension"
        return sizes


@dataclass(frozen=True, slots=True)
class TupleType:
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


Type: TypeAlias = TensorType | TupleType


def tensors(whole: Type) -> list[TensorType]:
    """The tensors in a type, with tuples flattened."""
    if isinstance(whole, TensorType):
        return [whole]
    return [tensor for part in whole.fields for tensor in tensors(part)]
