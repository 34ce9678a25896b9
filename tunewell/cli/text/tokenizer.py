"""From text and messages to token ids, and back."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tunewell.cli.text.configs import TOKENIZER, find, read_config
from tunewell.cli.text.template import Message, render
from tunewell.compiler.errors import Error

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """That of the first folder which has one. `stop` has the tokens that end a reply."""

    def __init__(self, folders: Sequence[Path]) -> None:
        try:
            import tokenizers
        except ImportError:
            raise Error(
                "generating text needs the tokenizers library; pip install 'tunewell[generate]'"
            ) from None
        file = find(TOKENIZER, folders)
        try:
            self._own = tokenizers.Tokenizer.from_file(str(file))
        # The library raises nothing more specific.
        except Exception as error:
            raise Error(
                f"{file} is not a tokenizer ({str(error)!r:.200}); "
                "get it again from the model's source"
            ) from None
        self._own.no_truncation()
        self._own.no_padding()
        self.config = read_config(folders)
        end = self._own.token_to_id(self.config.tokens.get("eos_token", ""))
        self.stop = self.config.stop | ({end} if end is not None else set())
        added = self._own.get_added_tokens_decoder().values()
        self._special = re.compile("|".join(re.escape(t.content) for t in added if t.special))

    def encode(self, text: str) -> list[int]:
        """A whole prompt, in which the names of special tokens stand for those tokens."""
        return self._ids(text, whole=True)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """Only the template makes special tokens, so no message can end its own turn."""
        assert self.config.template
        mark = secrets.token_hex(16)

        def hidden(name: re.Match[str]) -> str:
            return name[0] and f"{mark}{name[0]}{mark}"

        marked = [{**m, "content": self._special.sub(hidden, m["content"])} for m in messages]
        parts = render(self.config.template, marked, self.config.tokens).split(mark)
        return [id for n, part in enumerate(parts) for id in self._ids(part, literal=n % 2 == 1)]

    def stream(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """The text in pieces, as soon as each has whole characters."""
        pending: list[int] = []
        for token in tokens:
            pending.append(token)
            if (text := self._after(before, pending)) and not text.endswith(_UNFINISHED):
                yield text
                before, pending = pending, []
        yield self._after(before, pending)

    def _after(self, before: Sequence[int], ids: list[int]) -> str:
        """Whether a word begins with a space may depend on what comes before it."""
        known, whole, alone = (self._own.decode([*each]) for each in (before, [*before, *ids], ids))
        return str(whole.removeprefix(known) if whole.startswith(known) else alone)

    def _ids(self, text: str, *, whole: bool = False, literal: bool = False) -> list[int]:
        if re.search("[\ud800-\udfff]", text):
            raise Error("the text has bytes that are not UTF-8; convert it")
        self._own.encode_special_tokens = literal
        try:
            return list(self._own.encode(text, add_special_tokens=whole).ids)
        except Exception as error:
            raise Error(
                f"the tokenizer refuses the text ({str(error)!r:.200}); use the model's own"
            ) from None
