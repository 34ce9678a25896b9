"""Addresses as people paste them, whose passwords must stay out of messages and file names.

Such text is often malformed, so these patterns take in too much rather than too little.
"""

import re

# A password may hold any character, so it runs to the end of the text, or to the last @.
_SETTING = re.compile(r"""(?is)((?:password|passwd|pwd|[?&#]\w*token)["']?\s*=).*""")
_LOGIN = re.compile(r"(?s)(:/+(?=[^/]*[:@])|:(?!/)).*@")
_URL_WITH_LOGIN = re.compile(r"(?is)(?:\w:|postgres\w*|https?)/+[^/]*:.*@")
TOKEN_SECRET = re.compile(r"tw_[\w-]{32,}")
_BLANKS = " \t\r\n\u00a0\u200b\ufeff"
_QUOTES = ('""', "''", "``", "<>", "\u2018\u2019", "\u201c\u201d")


def redacted(text: str) -> str:
    """One argument, with *** in place of whatever may be a password or a token."""
    return _LOGIN.sub(r"\1***@", _SETTING.sub(r"\1***", TOKEN_SECRET.sub("***", text)))


def holds_password(text: str) -> bool:
    """Whether it is a URL with a password, or sets one. No file should be named so."""
    return bool(_SETTING.search(text) or _URL_WITH_LOGIN.search(text))


def unwrapped(text: str) -> str:
    """An address without the blanks and quotes that pasting, or an env file, leaves around it."""
    text = text.strip(_BLANKS)
    while len(text) > 1 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1].strip(_BLANKS)
    return text
