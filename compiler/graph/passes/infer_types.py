"""Type inference."""

from collections.abc import Mapping
from typing import Any

from tunewell.compiler.graph.nodes import (
    Call,
    Function,
    Loop,
    Node,
    Var,
    operands,
    post_order,
    with_operands,
)
from tunewell.compiler.graph.types import TensorType, TupleType, Type
from tunewell.compiler.tir.index import Index, Symbol, dim, index


def infer_types(function: Function, dims: Mapping[str, int]) -> Function:
    """The function with these named dimensions set, and every node typed and checked anew."""
    sizes = {Symbol(name): index(size) for name, size in dims.items()}
    return _bind_function(function, sizes, {}) if sizes else function


def _bind_function(
    function: Function, sizes: Mapping[Symbol, Index], done: dict[Function, Function]
) -> Function:
    if function in done:
        return done[function]
    params = tuple(Var(param.name, _bind_type(param.type, sizes)) for param in function.params)
    new: dict[Node, Node] = dict(zip(function.params, params, strict=True))
    for node in post_order([function.body]):
        args = tuple(new[operand] for operand in operands(node))
        match node:
            case Call(callee):
                if isinstance(callee, Function):
                    callee = _bind_function(callee, sizes, done)
                attrs = {key: _bind(value, sizes) for key, value in node.attrs.items()}
                new[node] = Call(callee, args, attrs)
            case Loop(body):
                new[node] = Loop(_bind_function(body, sizes, done), args[0], args[1], args[2:])
            case _:
                new.setdefault(node, with_operands(node, args))
    done[function] = Function(params, new[function.body], function.attrs)
    return done[function]


def _bind_type(whole: Type, sizes: Mapping[Symbol, Index]) -> Type:
    if isinstance(whole, TupleType):
        return TupleType(tuple(_bind_type(part, sizes) for part in whole.fields))
    return TensorType(_bind(whole.shape, sizes), whole.dtype)


def _bind(value: Any, sizes: Mapping[Symbol, Index]) -> Any:
    if isinstance(value, tuple):
        return tuple(_bind(part, sizes) for part in value)
    return dim(value.substitute(sizes)) if isinstance(value, Index) else value
