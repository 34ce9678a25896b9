"""The graph's operators. Importing this package fills the registry."""

from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Call, Node
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops import (  # noqa: F401
    elementwise,
    gather,
    matmul,
    movement,
    normalize,
    reduction,
    window,
)
from tunewell.compiler.ops.registry import OPERATORS


def call(name: str, /, *args: Node, **attrs: Any) -> Call:
    """A call with its attributes in the one form that passes expect: defaults filled in, tuples
    for lists, and `axis` and `axes` counted from the front."""
    if name not in OPERATORS:
        raise Error(f"there is no operator {name!r}; use one of {', '.join(sorted(OPERATORS))}")
    operator = OPERATORS[name]
    attrs = {key: _frozen(value) for key, value in {**operator.defaults, **attrs}.items()}
    if args and isinstance(first := args[0].type, TensorType):
        rank = len(first.shape)
        if "axis" in attrs:
            attrs["axis"] = _from_front(attrs["axis"], rank)
        if isinstance(attrs.get("axes"), tuple):
            attrs["axes"] = tuple(_from_front(axis, rank) for axis in attrs["axes"])
    return Call(operator, args, attrs)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range) else value


def _from_front(axis: Any, rank: int) -> Any:
    return axis + rank if isinstance(axis, int) and -rank <= axis < 0 else axis
