"""The Python reference, from signatures and docstrings."""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter

import tunewell


def reference(name: str) -> str:
    """Of one public name, with a class's own methods and properties."""
    public = getattr(tunewell, name)
    if not inspect.isclass(public):
        return f"```text\ntunewell.{_signature(public)}\n```\n\n{_described(public)}"
    parts = [_described(public)]
    for key, member in vars(public).items():
        if not key.startswith("_") and (inspect.isfunction(member) or type(member) is property):
            title = key if type(member) is property else _signature(member)
            parts.append(f"### `{title}`\n\n{_described(member)}")
    return "\n\n".join(parts)


def _signature(function: Callable[..., object]) -> str:
    """Without annotations, whose names are private."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=Parameter.empty) for each in parameters if each.name != "self"]
    line = f"{function.__name__}{inspect.Signature(bare)}".replace("'", '"')
    return line if len(line) < 80 else re.sub(r"(.{1,76},|.+$) ?", r"\1\n    ", line).rstrip()


def _described(member: object) -> str:
    """A docstring, whose list of arguments or attributes becomes a table."""
    prose, *listed = re.split(r"\n\n(Arg|Attribute)s:\n", inspect.getdoc(member) or "")
    if not listed:
        return prose
    entries = re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", listed[1])
    rows = (f"| `{name}` | {' '.join(text.split())} |" for name, text in entries)
    title = "Argument" if listed[0] == "Arg" else "Field"
    return "\n".join([prose, "", f"| {title} | Meaning |", "|---|---|", *rows])
