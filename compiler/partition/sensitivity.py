"""The values in which an error near zero shows, so that no fast algorithm may compute them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tunewell.compiler.dtypes import FLOATS, HALVES
from tunewell.compiler.graph.matching import is_call, scalar
from tunewell.compiler.graph.nodes import Call, Function, Loop, Node, all_nodes, operands
from tunewell.compiler.graph.registry import OPERATORS, Kind, Operator
from tunewell.compiler.graph.types import tensors
from tunewell.compiler.ops.attention import ATTENTION

# Each has a pole, an infinite slope or a step.
_MAGNIFYING = frozenset(
    (
        *("sqrt", "log", "log1p", "power", "asin", "acos", "acosh", "atanh"),
        *("sign", "equal", "not_equal", "less", "less_equal", "nonzero", "bit_cast"),
        *("floor", "ceil", "round", "mod", "fmod", "quantize", "dynamic_quantize"),
        *("argmax", "argmin", "argsort", "argsort_first", "unique"),
    )
)
# These move or pick elements, though they do not fuse as such.
_MOVING = frozenset(("max", "min", "max_pool", "roi_max_pool", "scatter", "take_first"))


def sensitive_nodes(function: Function) -> set[Node]:
    """Those that reach a magnifying operator through elementwise and moving ones alone."""
    sources: dict[Node, list[Node]] = defaultdict(list)
    pending: list[Node] = []
    for node in all_nodes(function):
        for user, source in _flows(node):
            sources[user].append(source)
        # A comparison matters where it is used, which need not be as a step.
        used = operands(node)[1:] if _is_leaky_relu(node) else operands(node)
        pending += (arg for each in used if is_call(each, "less") for arg in each.args)
        if isinstance(node, Call) and not is_call(node, "less"):
            pending += _magnified(node)
    found: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in found and _has_floats(node):
            found.add(node)
            pending += sources[node]
    return found


def _magnified(node: Call) -> Sequence[Node]:
    assert isinstance(node.callee, Operator)
    name = node.callee.name
    if name == "divide":
        return node.args[1:]
    is_foreign = node.callee not in (OPERATORS.get(name), ATTENTION)  # It may do anything.
    is_cut = name == "cast" and not _has_floats(node)
    return node.args if name in _MAGNIFYING or is_cut or is_foreign else ()


def _is_leaky_relu(node: Node) -> bool:
    """`where(x < 0, x * slope, x)`, whose sides meet at zero."""
    if not (is_call(node, "where") and is_call(test := node.args[0], "less")):
        return False
    (x, bound), (_, scaled, kept) = test.args, node.args
    return scalar(bound) == 0 and kept is x and is_call(scaled, "multiply") and x in scaled.args


def _flows(node: Node) -> Iterator[tuple[Node, Node]]:
    """Pairs of a value, and one whose elements it passes on."""
    if isinstance(node, Loop):
        _, *params = node.body.params
        yield from zip(params, (*node.state, *node.captured), strict=True)
        carriers: list[Node] = [node, *params[: len(node.state)]]
        yield from ((each, node.body.body) for each in carriers)
    elif isinstance(node, Call) and isinstance(operator := node.callee, Operator):
        moves = operator.name in _MOVING or operator.name.startswith(("dynamic_", "gather"))
        if operator.kind > Kind.INJECTIVE and not moves:
            return
    yield from ((node, operand) for operand in operands(node))


def _has_floats(node: Node) -> bool:
    return any(each.dtype in FLOATS + HALVES for each in tensors(node.type))
