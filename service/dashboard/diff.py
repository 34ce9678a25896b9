"""Two traces side by side."""

import re
from difflib import SequenceMatcher
from itertools import zip_longest

_VARIABLE = re.compile(r"'[^']*'|\b([vlb][0-9]+)\b")  # Quoted text is passed over.


def side_by_side(left: str, right: str) -> list[tuple[str, str, bool]]:
    """Pairs of lines, and whether they differ. A line with no partner stands beside a blank.

    One more instruction shifts the numbers of all later variables. So lines are paired without
    those, and two variables are the same if they are the results of paired lines.
    """
    ours, theirs = left.splitlines(), right.splitlines()
    matcher = SequenceMatcher(None, _masked(ours), _masked(theirs), autojunk=False)
    pairs = [
        pair
        for _, a, b, c, d in matcher.get_opcodes()
        for pair in zip_longest(ours[a:b], theirs[c:d], fillvalue="")
    ]
    twins: dict[str, str] = {}
    for one, other in pairs:
        twins.update(zip(_results(one), _results(other), strict=False))

    def renamed(line: str) -> str:
        return _VARIABLE.sub(lambda m: twins.get(m[1], "?") if m[1] else m[0], line)

    return [(one, other, renamed(one) != other) for one, other in pairs]


def _masked(lines: list[str]) -> list[str]:
    return [_VARIABLE.sub(lambda m: m[0][0] if m[1] else m[0], line) for line in lines]


def _results(line: str) -> list[str]:
    return _VARIABLE.findall(line.partition("sch.")[0])
