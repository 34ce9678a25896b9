"""Chat templates. They come with a stranger's model, so they run in Jinja's sandbox."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tunewell.compiler.errors import Error

Message = Mapping[str, str]


class _Generation(Extension):
    """`{% generation %}` marks replies for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012  Jinja declares it so.

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def render(template: str, messages: Sequence[Message], tokens: Mapping[str, str]) -> str:
    """The conversation, up to where the model's reply begins."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    jinja.filters["tojson"] = _to_json
    jinja.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    absent = {"tools": None, "documents": None}
    try:
        page = jinja.from_string(template)
        return page.render(**tokens, **absent, messages=messages, add_generation_prompt=True)
    # A template is a program, and may raise anything.
    except Exception as error:
        raise Error(
            f"the model's chat template failed with {str(error) or type(error).__name__!r:.300}; "
            "change the messages, or write the whole prompt yourself with --raw"
        ) from None


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
