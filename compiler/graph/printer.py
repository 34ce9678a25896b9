"""A graph as text, one node a line."""

import re

from tunewell.compiler.graph.nodes import (
    Attrs,
    Call,
    Constant,
    Function,
    If,
    Loop,
    Node,
    Projection,
    Tuple,
    Var,
    operands,
    post_order,
)


def format_graph(function: Function) -> str:
    """The function as `main`, after the functions that it calls. Weights show only their type."""
    texts: dict[Function, str] = {}
    _define(function, texts, "main")
    return "\n\n".join(texts.values()) + "\n"


def _define(function: Function, texts: dict[Function, str], title: str = "") -> str:
    """Add a function's text if it is not there yet, and give its name."""
    if function not in texts:
        names: dict[Node, str] = {param: _quoted(param.name) for param in function.params}
        lines: list[str] = []
        for node in post_order([function.body]):
            if isinstance(node, Constant) and not node.data.ndim:
                names[node] = f"{node.data.dtype}({node.data!s})"
            elif node not in names:
                value = _value(node, [names[operand] for operand in operands(node)], texts)
                names[node] = f"%{len(lines)}"
                lines.append(f"    {names[node]}: {node.type} = {value}")
        params = [f"{names[param]}: {param.type}" for param in function.params]
        attrs = {key: value for key, value in function.attrs.items() if key != "model"}
        head = f"def {title or f'f{len(texts)}'}({_arguments(params, attrs)}):"
        texts[function] = "\n".join([head, *lines, f"    return {names[function.body]}"])
    return texts[function][len("def ") : texts[function].index("(")]


def _value(node: Node, args: list[str], texts: dict[Function, str]) -> str:
    match node:
        case Var(name):
            return f"free {_quoted(name)}"
        case Constant():
            return "constant"
        case Call(callee):
            name = _define(callee, texts) if isinstance(callee, Function) else callee.name
            defaults = {} if isinstance(callee, Function) else callee.defaults
            attrs = {k: v for k, v in node.attrs.items() if k not in defaults or v != defaults[k]}
            return f"{name}({_arguments(args, attrs)})"
        case Tuple():
            return f"({', '.join(args)}{',' * (len(args) == 1)})"
        case Projection(_, position):
            return f"{args[0]}[{position}]"
        case If():
            return f"{args[1]} if {args[0]} else {args[2]}"
        case Loop(body):
            return f"loop({', '.join([_define(body, texts), *args])})"


def _arguments(args: list[str], attrs: Attrs) -> str:
    return ", ".join([*args, *(f"{key}={value!r}" for key, value in attrs.items())])


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.]*", name) else repr(name)
