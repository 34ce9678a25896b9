"""Streaming a decoder's replies to the terminal."""

import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from tunewell.cli.text.template import Message
from tunewell.cli.text.tokenizer import Tokenizer
from tunewell.compiler.decoder import Decoder
from tunewell.compiler.errors import Error

# All control characters but tab and newline. A terminal would obey them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(slots=True)
class Replier:
    """`sampling` has arguments of `Decoder.generate`. `cached` has the decoder's tokens."""

    decoder: Decoder
    tokenizer: Tokenizer
    max_new_tokens: int
    sampling: Mapping[str, Any]
    cached: list[int] = field(default_factory=list)

    def reply(self, ids: Sequence[int], *, continues: bool = False) -> str:
        """Print what follows the prompt, and then the speed. Only the part of the prompt that is
        not in the cache is fed. With `continues`, the reply goes on with the prompt's own text."""
        if not ids:
            raise Error("the prompt has no tokens; give some text")
        if len(ids) >= self.decoder.max_length:
            raise Error(
                f"the prompt has {len(ids):,} tokens, which leaves no room for a reply in "
                f"--max-length {self.decoder.max_length}; raise that, or shorten the prompt"
            )
        # The last token is always fed, since the reply starts from its logits.
        pairs = zip(self.cached, ids[:-1], strict=False)
        shared = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
        self.decoder.rewind(shared)
        started = time.perf_counter()
        tokens = self.decoder.generate(
            ids[shared:], self.max_new_tokens, stop=self.tokenizer.stop, **self.sampling
        )
        fed, self.cached, pieces = time.perf_counter(), list(ids), []
        for piece in self.tokenizer.stream(self._kept(tokens), ids if continues else ()):
            pieces.append(piece)
            print(_printable(piece), end="", flush=True)
        count, ended = len(self.cached) - len(ids), time.perf_counter()
        print(flush=True)
        if count == self.max_new_tokens or self.decoder.length == self.decoder.max_length:
            limit = "--max-new-tokens" if count == self.max_new_tokens else "--max-length"
            _say(f"The reply stopped at {limit}")
        reused = f", after {shared:,} from the cache" if shared else ""
        prompt, reply = _rate(len(ids) - shared, fed - started), _rate(count, ended - fed)
        _say(f"Prompt: {prompt}{reused}. Generation: {reply}")
        return "".join(pieces)

    def chat(self, opening: Sequence[Message]) -> None:
        """Answer each line of standard input. The oldest turns give way when the cache is full."""
        turns: list[Message] = []
        capacity = self.decoder.max_length
        room = capacity - min(self.max_new_tokens, capacity // 4)
        for line in _lines():
            message: Message = {"role": "user", "content": line}
            if len(self.tokenizer.encode_chat([*opening, message])) >= capacity:
                _say(f"That message is left out: it does not fit in --max-length {capacity}")
                continue
            turns.append(message)
            while len(ids := self.tokenizer.encode_chat([*opening, *turns])) > room and turns[1:]:
                del turns[:2]
                _say("The oldest turn is forgotten, to stay within --max-length")
            turns.append({"role": "assistant", "content": self.reply(ids)})

    def _kept(self, tokens: Iterator[int]) -> Iterator[int]:
        for token in tokens:
            self.cached.append(token)
            yield token


def _lines() -> Iterator[str]:
    if not sys.stdin:
        raise Error("standard input is closed, so there is nothing to chat with; give --prompt")
    if attended := sys.stdin.isatty():
        _say("Type a message. Ctrl-D ends the chat.")
    while True:
        if attended:
            print("> ", end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline()
        except UnicodeError as error:
            raise Error(f"standard input is not text ({error}); convert it to UTF-8") from None
        if not line:
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding
    return _CONTROLS.sub("", text).encode(encoding, "replace").decode(encoding)


def _rate(count: int, seconds: float) -> str:
    return f"{count:,} token{'s' * (count != 1)} at {count / seconds:,.1f} tokens/s"


def _say(text: str) -> None:
    print(text, file=sys.stderr)
