"""The graph's operators. Importing this package fills the registry."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Call, Node
from tunewell.compiler.graph.registry import OPERATORS, Operator
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.ops.checks import simpler
from tunewell.compiler.tir.index import Dim, Index, dim


def call(name: str, /, *args: Node, **attrs: Any) -> Call:
    """A call with its attributes in the one form that passes expect: defaults filled in, tuples
    for lists, and `axis` and `axes` counted from the front.

    Where two symbolic sizes must be equal, one argument is checked to have the other's, so that
    the kernel knows them as one.
    """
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
    return tied(Call(operator, args, attrs))


def tied(node: Call) -> Call:
    """The call, on arguments whose sizes are the same wherever it needs them equal."""
    if isinstance(node.callee, Operator) and not node.callee.view:
        for requirement in node.requirements:
            if requirement.kind == "equal":
                args = tuple(_renamed(arg, *requirement.sizes) for arg in node.args)
                if args != node.args:
                    return tied(Call(node.callee, args, node.attrs))
    return node


def _renamed(arg: Node, one: Dim, other: Dim) -> Node:
    kept = simpler(one, other)
    assert isinstance(arg.type, TensorType)
    shape = tuple(kept if size in (one, other) else size for size in arg.type.shape)
    return arg if shape == arg.type.shape else call("expect_shape", arg, shape=shape)


def _frozen(value: Any) -> Any:
    if isinstance(value, Index):
        return dim(value)
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range) else value


def _from_front(axis: Any, rank: int) -> Any:
    return axis + rank if isinstance(axis, int) and -rank <= axis < 0 else axis


# This comes last, so that a module may import `call`.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
