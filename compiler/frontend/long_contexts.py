"""Decoders that change their rotary angles once a sequence is long, as Phi-3 does.

Their files choose by the tokens so far, so a prompt's first chunk would choose otherwise than the
whole prompt. They are made to choose by a size that the decoder gives for the whole sequence.
"""

from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.building import integer, number
from tunewell.compiler.frontend.onnx_node import all_known
from tunewell.compiler.graph.matching import is_call, shape_of, tensor_type
from tunewell.compiler.graph.nodes import (
    Call,
    Constant,
    Function,
    If,
    Node,
    Projection,
    Tuple,
    Var,
    operands,
    post_order,
    rewrite,
    symbolic_attributes,
    with_operands,
)
from tunewell.compiler.ops import call
from tunewell.compiler.runtime.generation import TOKENS
from tunewell.compiler.tir.index import Dim, dim, volume

_MOST_STEPS = 10  # From a comparison back to the sizes behind it


def choosing_by(body: Node, so_far: Dim, whole: Dim) -> tuple[Node, tuple[int, ...]]:
    """The value with `whole` in those choices, and the lengths past which a choice changes."""
    thresholds: set[int] = set()

    def rule(node: Node) -> Node:
        if isinstance(node, If) or is_call(node, "where"):
            condition, *arms = operands(node)
            if (test := _test(condition, so_far)) and test[0] > 0 and _are_constant(*arms):
                threshold, when_long = test
                thresholds.add(threshold)
                is_long = call("less", integer(threshold), integer(whole))
                is_long = call("reshape", is_long, shape=shape_of(condition))
                return with_operands(node, [is_long, *(arms if when_long else arms[::-1])])
        return _gathered_first(node)

    body = rewrite(Function((), body), rule).body
    _check_angles(body)
    return body, tuple(sorted(thresholds))


def _are_constant(*values: Node) -> bool:
    return not any(
        isinstance(part, Var) or (isinstance(part, Call) and any(symbolic_attributes(part)))
        for part in post_order(values)
    )


def _test(condition: Node, size: Dim) -> tuple[int, bool] | None:
    """The value of the size past which a condition changes, and what it then is."""
    while is_call(condition, "reshape", "cast"):
        condition = condition.args[0]
    if not is_call(condition, "less", "less_equal") or volume(shape_of(condition)) != 1:
        return None
    left, right = map(_highest, condition.args)
    if left is None or right is None:
        return None
    margin = right - left + is_call(condition, "less_equal")  # It holds where this is positive.
    if isinstance(threshold := dim(size - margin), int):
        return threshold, True
    return (threshold - 1, False) if isinstance(threshold := dim(size + margin), int) else None


def _highest(node: Node, steps: int = _MOST_STEPS) -> Dim | None:
    """The last and highest of some positions, or the value of a size."""
    if isinstance(node, Constant):
        return (
            int(node.data.item()) if node.data.size == 1 and node.data.dtype.kind == "i" else None
        )
    if is_call(node, "sizes") and len(node.attrs["values"]) == 1:
        return dim(node.attrs["values"][0])
    if is_call(node, "arange"):
        return dim(node.attrs["count"] - 1)
    if not (steps and is_call(node, "add", "max", "reshape", "cast", "broadcast_to")):
        return None
    terms = all_known([_highest(each, steps - 1) for each in node.args])
    return None if terms is None else sum(terms)


def _check_angles(body: Node) -> None:
    """Dynamic scaling gives each length its own angles, so no chunk could know the prompt's."""
    turns = [node for node in post_order([body]) if is_call(node, "cos", "sin")]
    behind = list(post_order(turns))
    if not any(isinstance(node, Var) and node.name == TOKENS for node in behind) and any(
        is_call(node, "max") and not tensor_type(node.args[0]).is_fixed for node in behind
    ):
        raise Error(
            "the model scales its rotary angles by the length of each run, so a prompt cannot go "
            "in chunks; export it without dynamic rope scaling"
        )


def _gathered_first(node: Node) -> Node:
    """Chooses between the rows of two tables, since an `If` would copy a whole one in each run."""
    if not (is_call(node, "gather") and isinstance(table := node.args[0], Projection)):
        return node
    if not (
        isinstance(choice := table.source, If) and _are_constant(choice.then, choice.otherwise)
    ):
        return node
    assert isinstance(choice.then, Tuple) and isinstance(choice.otherwise, Tuple)
    rows, first = node.args[1], number(0, tensor_type(node.args[1]).dtype)
    # The table that is not chosen may be too short for the rows.
    sides = [
        with_operands(node, [arm.fields[table.position], call("where", choice.condition, *own)])
        for arm, own in ((choice.then, (rows, first)), (choice.otherwise, (first, rows)))
    ]
    fits = all(shape_of(side) == shape_of(node) for side in sides)
    return call("where", choice.condition, *sides) if fits else node
