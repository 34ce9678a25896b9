"""Hybrid operations: restricted Python functions, which are parsed and never run."""

import ast
import builtins
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from types import FunctionType
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.te.hybrid_blocks import arrange
from tunewell.compiler.te.hybrid_expressions import Source, operand
from tunewell.compiler.te.hybrid_statements import Translator
from tunewell.compiler.te.tensor import Operation


def hybrid(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of loops and assignments into one from tensors and numbers to tensors.

    It also takes `name=`, by default its own. Several results are `name_0`, `name_1` and so on.
    """
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise Error("te.hybrid takes a function that is written with def")
    signature, parsed = inspect.signature(function), cache(lambda: _parse(function))

    @wraps(function)
    def build(*args: Any, **keywords: Any) -> Any:
        name = function.__name__
        if "name" not in signature.parameters:
            name = keywords.pop("name", name)
        if not isinstance(name, str):
            raise Error(f"a name must be a string, not {name!r}")
        try:
            given = signature.bind(*args, **keywords)
        except TypeError as error:
            raise Error(f"{function.__name__}{signature}: {error}") from None
        given.apply_defaults()
        definition, source = parsed()
        params = {key: operand(value) for key, value in given.arguments.items()}
        outside = ChainMap(_closure(function), function.__globals__, vars(builtins))
        routine = Translator(source, definition, params, outside).translate()
        outputs = Operation("hybrid", *arrange(routine, name)).outputs()
        return outputs if routine.many else outputs[0]

    return build


def _parse(function: FunctionType) -> tuple[ast.FunctionDef, Source]:
    try:
        lines, first = inspect.getsourcelines(function.__code__)
    except OSError:
        raise Error(
            f"the source of {function.__name__!r} cannot be found; define it in a file"
        ) from None
    # Under a header, an indented function parses as it stands, whatever its comments and strings.
    nested = lines[0] != textwrap.dedent(lines[0])
    [statement] = ast.parse("if 1:\n" * nested + "".join(lines)).body
    definition = statement.body[0] if isinstance(statement, ast.If) else statement
    ast.increment_lineno(definition, first - 1 - nested)
    source = Source(function.__code__.co_filename, dict(enumerate(lines, first)))
    with source.at(definition):
        if not isinstance(definition, ast.FunctionDef):
            raise Error("a hybrid is a plain function; write it with def")
    return definition, source


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found
