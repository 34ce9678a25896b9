"""Building a model by hand, for `tune` and `compile`. See docs/guide/graph.md."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tunewell.compiler import dtypes, ops
from tunewell.compiler.errors import Error
from tunewell.compiler.graph import nodes
from tunewell.compiler.graph.nodes import Function, Node
from tunewell.compiler.graph.printer import format_graph as text
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.te import const
from tunewell.compiler.tir.index import MAX_DIMENSION, Dim, Index, Symbol, index

__all__ = ["Function", "Node", "call", "constant", "function", "placeholder", "text"]


def placeholder(
    shape: Sequence[int | str], dtype: npt.DTypeLike = "float32", name: str = "input"
) -> Node:
    """An input, which `Program.run` takes under this name. A string names a dimension."""
    if not isinstance(name, str):
        raise Error(f"an input's name must be a string, not {name!r}")
    return nodes.Var(name, TensorType(_shape(shape, lowest=0), dtypes.canonical(dtype)))


def constant(array: npt.ArrayLike) -> Node:
    """A weight, which is copied."""
    return nodes.Constant(dtypes.weight(array))


def call(operator: str, /, *args: Node | npt.ArrayLike, **attrs: Any) -> Node:
    """An operator's result. An array is a constant, and so is a number, which takes the element
    type of the last argument that is not one."""
    given = [arg if isinstance(arg, Node | int | float) else constant(arg) for arg in args]
    types = [arg.type for arg in given if isinstance(arg, Node)]
    dtype = types[-1].dtype if types and isinstance(types[-1], TensorType) else "float32"
    if operator == "where" and len(types) == 1:  # A condition lends its branches no type.
        dtype = "float32"
    if "shape" in attrs:
        attrs["shape"] = _shape(attrs["shape"], lowest=-1)
    operands = (arg if isinstance(arg, Node) else _number(arg, dtype) for arg in given)
    result = ops.call(operator, *operands, **attrs)
    if not isinstance(result.type, TensorType):
        raise Error(f"{operator} gives several results; use its ONNX operator in a model instead")
    return result


def function(inputs: Sequence[Node], outputs: Mapping[str, Node]) -> Function:
    """A model from placeholders to named outputs."""
    if not (
        isinstance(inputs, Sequence)
        and isinstance(outputs, Mapping)
        and outputs
        and all(isinstance(name, str) and isinstance(outputs[name], Node) for name in outputs)
    ):
        raise Error("graph.function takes a list of inputs and a dict from output names to nodes")
    params = tuple(node for node in inputs if isinstance(node, nodes.Var))
    if len({param.name for param in params}) != len(inputs):
        raise Error("each input must come from graph.placeholder, with a name of its own")
    for node in nodes.post_order(outputs.values()):
        if isinstance(node, nodes.Var) and node not in params:
            raise Error(f"the placeholder {node.name!r} is used; add it to the inputs")
    return Function(params, nodes.Tuple(tuple(outputs.values())), {"outputs": tuple(outputs)})


def _number(value: float, dtype: str) -> Node:
    const(value, dtype)  # Refuses a number that the type cannot hold.
    return nodes.Constant(np.array(value, dtype))


def _shape(shape: Sequence[int | str], lowest: int) -> tuple[Dim, ...]:
    if not isinstance(shape, tuple | list) or not all(
        isinstance(size, str | Index)
        or (isinstance(size, int | np.integer) and lowest <= size <= MAX_DIMENSION)
        for size in shape
    ):
        raise Error(f"a shape must be a tuple of sizes and names of dimensions, not {shape!r}")
    return tuple(map(_dim, shape))


def _dim(size: int | str | Index) -> Dim:
    if isinstance(size, str):
        return index(Symbol(size))
    return size if isinstance(size, Index) else int(size)
