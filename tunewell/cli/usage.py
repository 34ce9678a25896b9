"""Errors repeat the arguments that they refuse, and one of those may hold a password."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from typer.core import TyperGroup

from tunewell.compiler.system.passwords import holds_password, redacted

_OPTION = re.compile(r"-o|--[a-z][a-z-]+(=.*)?", re.DOTALL)


class Commands(TyperGroup):
    """A group whose usage errors show no password."""

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        with _hiding_passwords():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: Any) -> Any:
        with _hiding_passwords():
            return super().invoke(ctx)


def without_passwords(message: str) -> str:
    """The message, with *** for the parts of this process's arguments that may be a password."""
    for word, shown in _secret_words(sys.argv[1:]):
        # As a path, it has lost its double slashes.
        spellings = (re.sub("/+", "/+", re.escape(text)) for text in (word, repr(word)[1:-1]))
        pattern = rf"(?<!\w)(?:{'|'.join(spellings)})(?!\w)"
        message = shown.join(re.split(pattern, message))
    return message


@contextmanager
def _hiding_passwords() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Typer's own errors have no public base class.
        if isinstance(message := vars(error).get("message"), str):
            vars(error)["message"] = without_passwords(message)
        raise


def _secret_words(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each with what to show for it. A shell splits an address that has spaces and no quotes."""
    options = [n for n, word in enumerate(arguments) if _OPTION.fullmatch(word)]
    for start, end in pairwise([0, *options, len(arguments)]):
        words = [re.sub(r"^--[a-z-]+=", "", word) for word in arguments[start:end]]
        whole = " ".join(words)
        # The words before the first that is redacted are harmless.
        safe = len(redacted(whole).partition("***")[0] if holds_password(whole) else whole)
        for word in words:
            if redacted(word) != word:
                yield word, redacted(word)
            elif word and len(word) > safe:
                yield word, word[: max(safe, 0)] + "***"
            safe -= len(word) + 1
