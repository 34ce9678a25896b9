"""A kernel in terms of dimensions of its own, so that layers and models share its workload."""

from collections.abc import Sequence
from contextlib import suppress

from tunewell.compiler.errors import Error
from tunewell.compiler.graph.nodes import Call, Function, post_order, symbolic_attributes
from tunewell.compiler.graph.types import tensors
from tunewell.compiler.passes.infer_types import replace_sizes
from tunewell.compiler.tir.index import Index, Symbol, index, symbols


def abstract(kernel: Function) -> tuple[Function, tuple[Index, ...]]:
    """The kernel on the symbols `own_symbol(n)`, and the model's dimension that each stands for.

    A parameter's whole dimension, such as `batch * length`, becomes one symbol if nothing else in
    the kernel depends on its parts. The kernel's calls must be inlined.
    """
    shapes = (size for p in kernel.params for each in tensors(p.type) for size in each.shape)
    given = list(dict.fromkeys(size for size in shapes if isinstance(size, Index)))
    named = (size for call in _calls(kernel) for size in symbolic_attributes(call))
    every = list(dict.fromkeys((*given, *named)))
    if not every:
        return kernel, ()
    alone = [s for s in given if all(s == o or s.leaves.isdisjoint(o.leaves) for o in every)]
    with suppress(Error):
        function, dims = _on_own_symbols(kernel, every, alone)
        if _open_questions(function) <= _open_questions(kernel):
            return function, dims
    return _on_own_symbols(kernel, every, [])


def own_symbol(number: int, size: int = 1) -> Symbol:
    return Symbol(f"d{number}", size)


def at_sizes(kernel: Function, sizes: Sequence[int]) -> Function:
    """An abstract kernel, to be scheduled for these sizes."""
    new = {own_symbol(n): index(own_symbol(n, size)) for n, size in enumerate(sizes)}
    return replace_sizes(kernel, lambda size: size.substitute(new)) if sizes else kernel


def _on_own_symbols(
    kernel: Function, every: Sequence[Index], whole: Sequence[Index]
) -> tuple[Function, tuple[Index, ...]]:
    parts = ([size] if size in whole else map(index, symbols([size])) for size in every)
    dims = tuple(dict.fromkeys(part for own in parts for part in own))
    new = {size: index(own_symbol(n)) for n, size in enumerate(dims)}
    roots = {symbols([size])[0]: new[size] for size in dims if size not in whole}
    return replace_sizes(kernel, lambda size: new.get(size) or size.substitute(roots)), dims


def _calls(function: Function) -> list[Call]:
    return [node for node in post_order([function.body]) if isinstance(node, Call)]


def _open_questions(function: Function) -> int:
    needs = (each for call in _calls(function) for each in call.requirements)
    return sum(each.kind != "at least" for each in needs)
