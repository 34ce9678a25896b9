"""The reference of the commands, from their own help."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from typer.main import get_command

from tunewell import cli


def reference() -> str:
    return "\n\n".join(_sections("tunewell", get_command(cli.app)))


def _sections(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _sections(f"{name} {word}", inner)
        return
    shown = [each for each in command.params if not each.hidden and each.name != "as_json"]
    usage = " ".join([name, *(_spelling(each) for each in shown if each.required), "[OPTIONS]"])
    lines = [f"### {name}", "", command.help, "", "```text", usage, "```", ""]
    lines += ["| Argument | Meaning |", "|---|---|"]
    yield "\n".join([*lines, *(f"| `{_spelling(each)}` | {_meaning(each)} |" for each in shown)])


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    value = "" if parameter.is_flag else parameter.metavar or parameter.name.upper()
    return f"{parameter.opts[0]} {value}".strip()


def _meaning(parameter: Any) -> str:
    facts = [parameter.help]
    if choices := _choices(parameter.type_descriptor.annotation):
        facts.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}")
    if short := parameter.opts[1:]:
        facts.append(f"Also `{short[0]}`")
    if parameter.envvar:
        facts.append(f"Default: ${parameter.envvar}")
    elif parameter.default is not None and parameter.default is not False:
        facts.append(f"Default: `{parameter.default}`")
    return ". ".join(facts)


def _choices(annotation: object) -> tuple[str, ...]:
    return get_args(annotation) if get_origin(annotation) is Literal else ()
