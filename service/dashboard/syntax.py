"""Colours for traces, TIR and assembly."""

import re

from markupsafe import Markup, escape

_TOKENS = re.compile(
    r"""(?P<comment>\#.*)
    |(?P<string>'[^'\n]*'|"[^"\n]*")
    |(?P<keyword>\b(?:def|for|in|if|else|with|pass|const|out(?=\ \w+\[))\b|(?<=^\t)[a-z]\w*)
    |(?P<call>\b[A-Za-z_]\w*(?=\())
    |(?P<number>(?<![\w.%])[0-9][0-9.e]*\b)""",
    re.VERBOSE | re.MULTILINE,
)


def highlight(code: str) -> Markup:
    pieces: list[str] = []
    end = 0
    for token in _TOKENS.finditer(code):
        before, text = escape(code[end : token.start()]), escape(token[0])
        pieces.append(f'{before}<span class="{token.lastgroup}">{text}</span>')
        end = token.end()
    return Markup("".join([*pieces, escape(code[end:])]))
