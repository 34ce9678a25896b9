"""Flattens a graph of kernel calls into a list of steps over storages."""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

from tunewell.compiler.dtypes import ITEMSIZE, Array
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    Node,
    Projection,
    Tuple,
    Var,
    post_order,
)
from tunewell.compiler.graph.types import TensorType, Type
from tunewell.compiler.ops.registry import Operator


@dataclass(frozen=True, slots=True, eq=False)
class Storage:
    """The bytes of a tensor and of all its views. A constant's has its `data`."""

    size: int
    data: Array | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Step:
    function: Function
    arguments: tuple[Storage, ...]
    results: tuple[Storage, ...]


@dataclass(frozen=True, slots=True)
class Flattened:
    inputs: tuple[Storage, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Storage, ...]


_Value: TypeAlias = "Storage | tuple[_Value, ...]"


def flatten(graph: Function) -> Flattened:
    """Views, tuples and projections cost no step: they only rename storages."""
    values: dict[Node, _Value] = {param: _fresh(param.type) for param in graph.params}
    # Passes may wrap one array in several constants.
    constants: dict[int, Storage] = {}
    steps = []
    for node in post_order([graph.body]):
        match node:
            case Var():
                assert node in values, f"{node.name} is not a parameter of the graph"
            case Constant(data):
                values[node] = constants.setdefault(id(data), Storage(data.nbytes, data))
            case Tuple(fields):
                values[node] = tuple(values[part] for part in fields)
            case Projection(source, position):
                whole = values[source]
                assert isinstance(whole, tuple)
                values[node] = whole[position]
            case Call(Operator(view=True), args):
                values[node] = values[args[0]]
            case Call(Function() as function, args):
                values[node] = _fresh(node.type)
                arguments = _storages(tuple(values[arg] for arg in args))
                steps.append(Step(function, arguments, _storages(values[node])))
            case _:
                raise AssertionError(f"{node} should have been lowered to a kernel")
    inputs = _storages(tuple(values[param] for param in graph.params))
    return Flattened(inputs, tuple(steps), _storages(values[graph.body]))


def _fresh(whole: Type) -> _Value:
    if isinstance(whole, TensorType):
        return Storage(math.prod(whole.fixed_shape) * ITEMSIZE[whole.dtype])
    return tuple(_fresh(part) for part in whole.fields)


def _storages(value: _Value) -> tuple[Storage, ...]:
    if isinstance(value, Storage):
        return (value,)
    return tuple(storage for part in value for storage in _storages(part))
