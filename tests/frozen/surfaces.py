"""What programs are written against, as lines of text. A promise is broken when a line goes."""

import dataclasses
import inspect
from tempfile import TemporaryDirectory
from typing import get_args

import typer

import tunewell
from tunewell import cli
from tunewell.compiler.export.header import CStatus
from tunewell.database import open_sql
from tunewell.service.app import create_app
from tunewell.service.settings import load_settings

_PROSE = {"description", "summary", "title", "examples", "info"}


def python_names():
    for module in tunewell, tunewell.te, tunewell.graph, tunewell.backend, tunewell.onnxruntime:
        for name in module.__all__:
            yield from _object(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"C status {status.name} = {status.value}" for status in CStatus)


def _object(path, value):
    yield path
    if inspect.isfunction(value):
        yield from _parameters(path, value)
    elif value in (tunewell.Decoder, tunewell.Program, tunewell.TuneResult, tunewell.te.Tensor):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for name in {*vars(value), *(field.name for field in fields)}:
            if not name.startswith("_"):
                yield from _object(f"{path}.{name}", getattr(value, name, None))


def _parameters(path, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{path} requires {[p.name for p in parameters if p.default is p.empty]}"
    for position, each in enumerate(parameters):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else position
        yield f"{path}({place}: {each.replace(annotation=each.empty)})"


def command_options():
    def walk(path, command):
        yield f"{path} requires {[each.opts[0] for each in command.params if each.required]}"
        for each in command.params:
            default = each.default if isinstance(each.default, str | int | float) else None
            yield from (f"{path} {option} = {default}" for option in each.opts)
            choices = get_args(each.type_descriptor.annotation)
            yield from (f"{path} {each.opts[0]} takes {choice}" for choice in choices)
        for name, inner in getattr(command, "commands", {}).items():
            yield from walk(f"{path} {name}", inner)

    return walk("tunewell", typer.main.get_command(cli.app))


def openapi():
    def walk(path, data):
        if isinstance(data, dict):
            for key, value in data.items():
                if key not in _PROSE or path.endswith("properties"):
                    yield from walk(f"{path} {key}", value)
        elif isinstance(data, list):
            for item in data:
                name = item.get("name", "") if isinstance(item, dict) else ""
                yield from walk(f"{path}[{name}]", item)
        else:
            yield f"{path.strip()} = {data!r}"

    with TemporaryDirectory() as folder, open_sql(db := f"{folder}/frozen.db") as store:
        return list(walk("", create_app(load_settings(db, None), store).openapi()))
