"""Layer norm and GELU, from the small operators that exporters write them with."""

import math
from collections.abc import Iterator

from tunewell.compiler.graph.matching import (
    IsShared,
    either_way,
    is_call,
    rewrite_with_uses,
    scalar,
    shape_of,
    tensor_type,
)
from tunewell.compiler.graph.nodes import Constant, Function, Node
from tunewell.compiler.ops import call

_MAX_FACTORS = 5  # The longest product that is looked for: 0.044715 * x * x * x, and one spare.


def recognise(function: Function) -> Function:
    """Replace each pattern by its operator. Common subexpressions must be merged first."""

    def rule(node: Node, is_shared: IsShared) -> Node:
        return _layer_norm(node) or _affine(node, is_shared) or _gelu(node) or node

    return rewrite_with_uses(function, rule)


def _row_mean(node: Node) -> tuple[Node, int] | None:
    """`x, axis` for a mean of `x` over every axis from that one on."""
    if is_call(node, "mean") and node.attrs["keepdims"]:
        axes = sorted(node.attrs["axes"])
        if axes == list(range(axes[0], len(shape_of(node)))):
            return node.args[0], axes[0]
    return None


def _layer_norm(node: Node) -> Node | None:
    """d / sqrt(mean(d * d) + epsilon), where d = x - mean(x)"""
    if not is_call(node, "divide"):
        return None
    deviation, root = node.args
    if not (is_call(deviation, "subtract") and is_call(root, "sqrt")):
        return None
    x, mean = deviation.args[0], _row_mean(deviation.args[1])
    for variance, epsilon in either_way(root.args[0], "add"):
        squares = _row_mean(variance)
        if (
            mean
            and squares
            and mean == (x, squares[1])
            and (deviation, deviation) in either_way(squares[0], "multiply")
            and scalar(epsilon) is not None
        ):
            return call("layer_norm", x, axis=mean[1], epsilon=scalar(epsilon))
    return None


def _affine(node: Node, is_shared: IsShared) -> Node | None:
    """layer_norm(x) * scale, and layer_norm(x, scale) + bias"""
    for count, name in enumerate(("multiply", "add"), 1):
        for norm, weight in either_way(node, name):
            if (
                is_call(norm, "layer_norm")
                and len(norm.args) == count
                and isinstance(weight, Constant)
                and norm.type == node.type
                and not is_shared(norm)
            ):
                return call("layer_norm", *norm.args, weight, **norm.attrs)
    return None


def _products(node: Node) -> Iterator[tuple[float, list[Node]]]:
    """Ways to see a node as a number times some factors, from the fewest factors to the most."""
    queue: list[tuple[float, list[Node], int]] = [(1.0, [node], 0)]
    for number, factors, steps in queue:
        yield number, factors
        for position, factor in enumerate(factors if steps < _MAX_FACTORS - 1 else ()):
            others = factors[:position] + factors[position + 1 :]
            if is_call(factor, "divide") and (divisor := scalar(factor.args[1])):
                queue.append((number / divisor, [*others, factor.args[0]], steps + 1))
            elif is_call(factor, "multiply"):
                numbers = [value for arg in factor.args if (value := scalar(arg)) is not None]
                rest = [arg for arg in factor.args if scalar(arg) is None]
                queue.append((number * math.prod(numbers), others + rest, steps + 1))


def _multiples(node: Node, number: float) -> Iterator[list[Node]]:
    """The factors, wherever the node is this number times them, as nearly as float32 can say."""
    return (rest for found, rest in _products(node) if math.isclose(found, number, rel_tol=2e-7))


def _gelu(node: Node) -> Node | None:
    """0.5 * x * (1 + curve(x)), with the factors in any order"""
    if not is_call(node, "multiply") or tensor_type(node).dtype != "float32":
        return None
    for factors in _multiples(node, 0.5):
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            for curve, one in either_way(gate, "add"):
                if scalar(one) == 1 and (approximate := _approximation(curve, x)):
                    return call("gelu", x, approximate=approximate)
    return None


def _approximation(curve: Node, x: Node) -> str | None:
    """erf(x / sqrt(2)) is exact, and tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)) is not."""
    if is_call(curve, "erf") and [x] in _multiples(curve.args[0], math.sqrt(0.5)):
        return "none"
    if is_call(curve, "tanh"):
        for inner, *others in filter(None, _multiples(curve.args[0], math.sqrt(2 / math.pi))):
            for linear, cubic in either_way(inner, "add"):
                if not others and linear is x and [x, x, x] in _multiples(cubic, 0.044715):
                    return "tanh"
    return None
