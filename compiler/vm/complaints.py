"""What a failed check tells a user: which nodes made it, and which input is at fault."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from tunewell.compiler.errors import name_nodes
from tunewell.compiler.graph.matching import operator_name, shape_of
from tunewell.compiler.graph.nodes import Call, Var
from tunewell.compiler.graph.requirements import Requirement
from tunewell.compiler.tir.index import MAX_DIMENSION, index, symbols


def place_of(call: Call) -> str:
    """A check that Tunewell added is known only by its nodes."""
    name = operator_name(call) or ""
    operation = f"{name}({', '.join(str(arg.type) for arg in call.args)})"
    if not call.origin:
        return operation
    nodes = name_nodes(call.origin)
    return nodes if name.startswith("expect_") else f"{operation} of {nodes}"


def with_limit(requirement: Requirement, inputs: Sequence[Var]) -> Requirement:
    """If it holds just as long as one of the inputs' sizes is small enough, it says so."""
    if requirement.kind == "shape" or len(own := symbols(requirement.sizes)) != 1:
        return requirement
    [symbol] = own

    def fails(size: int) -> bool:
        a, b = (index(each).substitute({symbol: index(size)}).const for each in requirement.sizes)
        return (
            a < b
            if requirement.kind == "at least"
            else a not in (b, 1 if requirement.kind != "equal" else b)
        )

    names = [repr(each.name) for each in inputs if index(symbol) in shape_of(each)]
    if not names or not fails(MAX_DIMENSION) or fails(1) or fails(2):
        return requirement
    limit = bisect_left(range(MAX_DIMENSION), True, lo=1, key=fails) - 1
    near = (size for step in (1, 2, 3, limit // 2) for size in (limit - step, limit + step))
    if any(fails(size) != (size > limit) for size in near if size > 0):
        return requirement
    subject = f"the inputs {', '.join(names)} are" if names[1:] else f"the input {names[0]} is"
    said = f"{subject} too long, as the model takes a {symbol.name} of at most {limit:,}"
    said = said.replace("{", "{{").replace("}", "}}")
    return replace(requirement, complaint=f"{said} ({requirement.complaint})")
