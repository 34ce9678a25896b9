"""Code for what an entry point decides from sizes: whether they fit, and which variant runs."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from tunewell.compiler.codegen.builder import Builder, Value, integer, literal
from tunewell.compiler.codegen.indexing import index_value
from tunewell.compiler.graph.requirements import MAX_ELEMENTS, Requirement
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.tir.index import MAX_DIMENSION, Leaf, symbols

_ONE = literal(1, "float64")


def is_met(b: Builder, requirement: Requirement, sizes: Sequence[Value]) -> Value:
    match requirement.kind:
        case "shape":
            # In floating point, since the product of sizes that do not fit may overflow.
            elements = reduce(partial(b.binary, "fmul"), (_at_least_one(b, n) for n in sizes))
            tests = [b.binary("icmp ule", size, integer(MAX_DIMENSION)) for size in sizes]
            tests.append(b.binary("fcmp ole", elements, literal(MAX_ELEMENTS, "float64")))
            return reduce(partial(b.binary, "and"), tests)
        case "at least":
            return b.binary("icmp sge", *sizes)
        case "equal":
            return b.binary("icmp eq", *sizes)
        case "one or equal":
            is_one = b.binary("icmp eq", sizes[0], integer(1))
            return b.binary("or", b.binary("icmp eq", *sizes), is_one)


def nearest(
    b: Builder, options: Mapping[tuple[int, ...], Sequence[Value]], sizes: Sequence[Value]
) -> Sequence[Value]:
    """The option whose own sizes are off by the smallest factor."""
    (first, best), *others = options.items()
    if all(option == best for _, option in others):
        return best
    least = _distance(b, first, sizes)
    for own, option in others:
        closer = b.binary("fcmp ole", factor := _distance(b, own, sizes), least)
        best = [b.select(closer, new, old) for new, old in zip(option, best, strict=True)]
        least = b.select(closer, factor, least)
    return best


def scratch_varies(code: KernelCode) -> bool:
    return bool(symbols(code.scratch or ()))


def scratch_bytes(
    b: Builder, code: KernelCode, sizes: Mapping[str, Value], threads: Value
) -> Value:
    """`sizes` go by name, since each variant has symbols of its own."""
    assert code.scratch
    own: dict[Leaf, Value] = {symbol: sizes[symbol.name] for symbol in symbols(code.scratch)}
    shared, each = (index_value(b, size, own) for size in code.scratch)
    return b.binary("add", shared, b.binary("mul", each, threads))


def _distance(b: Builder, tuned: Sequence[int], sizes: Sequence[Value]) -> Value:
    factor = _ONE
    for size, wanted in zip(sizes, tuned, strict=True):
        ratio = b.binary("fmul", _at_least_one(b, size), literal(1 / max(wanted, 1), "float64"))
        inverse = b.binary("fdiv", _ONE, ratio)
        larger = b.select(b.binary("fcmp ogt", ratio, inverse), ratio, inverse)
        factor = b.binary("fmul", factor, larger)
    return factor


def _at_least_one(b: Builder, size: Value) -> Value:
    one = b.select(b.binary("icmp sgt", size, integer(1)), size, integer(1))
    return b.convert("sitofp", one, "float64")
