"""The innermost loops of a kernel's assembly."""

import re

from tunewell.compiler.codegen.kernel import kernel_text
from tunewell.compiler.target.llvm import assembly


def inner_loops(function, target):
    """Each is the list of instructions from a label to the jump back, with no label between."""
    text = assembly(kernel_text(function, target), target)
    found = re.findall(r"(?m)^(\.LBB\w+):.*\n((?:(?!\.LBB).*\n)*?.*\s\1\n)", text)
    lines = (map(str.strip, body.splitlines()) for _, body in found)
    return [[line for line in own if line and line[0] not in ".#/"] for own in lines]


def blocks(function, target):
    """Each is the list of instructions from one label or jump to the next."""
    text = assembly(kernel_text(function, target), target)
    lines = (map(str.strip, body.splitlines()) for body in re.split(r".*\.LBB\w+.*", text))
    return [[line for line in own if line and line[0] not in ".#/"] for own in lines]


def count(loop, pattern):
    return sum(bool(re.match(pattern, line)) for line in loop)


def spills(loop):
    """The instructions that move a vector register to or from a fixed place on the stack."""
    vector, stack = r"%[xyz]mm\d|\b[qv]\d+\b", r"\(%rsp\)|\[sp[,\]]"
    return [line for line in loop if re.search(vector, line) and re.search(stack, line)]
