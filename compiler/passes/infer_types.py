"""Type inference."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tunewell.compiler.graph.nodes import (
    Call,
    Function,
    If,
    Loop,
    Node,
    Var,
    operands,
    post_order,
    with_operands,
)
from tunewell.compiler.graph.types import TensorType, TupleType
from tunewell.compiler.tir.index import Index, Symbol, dim, index


def infer_types(function: Function, dims: Mapping[str, int]) -> Function:
    """The function with these named dimensions set, and every node typed and checked anew."""
    sizes = {Symbol(name): index(size) for name, size in dims.items()}
    return replace_sizes(function, lambda size: size.substitute(sizes)) if sizes else function


def replace_sizes(function: Function, rule: Callable[[Index], Index]) -> Function:
    """Apply `rule` to each symbolic size in the parameters' types and in attributes."""
    done: dict[Function, Function] = {}

    def bind(value: Any) -> Any:
        match value:
            case Index():
                return dim(rule(value))
            case tuple():
                return tuple(map(bind, value))
            case TensorType(shape, dtype):
                return TensorType(bind(shape), dtype)
            case TupleType(fields):
                return TupleType(bind(fields))
            case Function():
                return done.get(value) or done.setdefault(value, retyped(value))
        return value

    def retyped(old: Function) -> Function:
        params = tuple(Var(param.name, bind(param.type)) for param in old.params)
        new: dict[Node, Node] = dict(zip(old.params, params, strict=True))
        for node in post_order([old.body]):
            args = tuple(new[operand] for operand in operands(node))
            match node:
                case Call(callee):
                    attrs = {key: bind(value) for key, value in node.attrs.items()}
                    new[node] = Call(bind(callee), args, attrs)
                case If():
                    new[node] = If(args[0], args[1], args[2], bind(node.type), node.found)
                case Loop(body):
                    state, captured = args[1 : 1 + len(node.state)], args[1 + len(node.state) :]
                    changes = {"body": bind(body), "type": bind(node.type), "count": args[0]}
                    new[node] = replace(node, state=state, captured=captured, **changes)
                case _:
                    new.setdefault(node, with_operands(node, args))
        return Function(params, new[old.body], old.attrs)

    return retyped(function)
