import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.random_graphs import graphs, interpret, matrices
from tunewell import graph as g
from tunewell.compiler.graph.dataflow import number_nodes
from tunewell.compiler.graph.extract import extract, inline_calls, partition
from tunewell.compiler.graph.nodes import Call, Constant, Function, Tuple, post_order
from tunewell.compiler.graph.nodeset import NodeSet
from tunewell.compiler.graph.subgraph import Limits, SubGraph, evaluation_order

X, Y = (g.placeholder((4, 4), name=name) for name in "xy")


def called(function):
    nodes = post_order([function.body])
    return [n.callee for n in nodes if isinstance(n, Call) and isinstance(n.callee, Function)]


def test_parameters_are_the_inputs_and_several_exits_make_a_tuple_in_evaluation_order():
    early, late = g.call("multiply", Y, 3.0), g.call("add", X, Y)
    graph = number_nodes(Function((X, Y), g.call("subtract", early, late)))
    function = extract(SubGraph.of(graph, [late, early], backend="other"))

    assert function.attrs == {"backend": "other"}
    assert isinstance(function.body, Tuple)
    assert sum(isinstance(node, Constant) for node in post_order([function.body])) == 1
    x, y = matrices(2)
    np.testing.assert_array_equal(interpret(function, [y, x]), [y * 3, x + y])


def test_nested_subgraphs_become_nested_functions_with_their_attributes():
    product = g.call("matmul", X, Y)
    active = g.call("relu", product)
    last = g.call("tanh", active)
    graph = number_nodes(Function((X, Y), last))
    pattern = SubGraph.of(graph, [product, active], composite="dense_relu")
    kernel = SubGraph.of(graph, [product, active, last], [pattern], primitive=True)
    whole = partition(graph, [SubGraph.of(graph, [product, active, last], [kernel], backend="b")])

    [outer] = called(whole)
    [middle] = called(outer)
    [inner] = called(middle)
    assert [f.attrs for f in (outer, middle, inner)] == [
        {"backend": "b"},
        {"primitive": True},
        {"composite": "dense_relu"},
    ]
    assert called(inline_calls(whole)) == []


def test_a_cover_must_be_disjoint_and_acyclic_as_a_whole():
    a, b = g.call("relu", X), g.call("relu", Y)
    after_a, after_b = g.call("tanh", a), g.call("tanh", b)
    graph = number_nodes(Function((X, Y), g.call("add", after_a, after_b)))
    crossed = [SubGraph.of(graph, [a, after_b]), SubGraph.of(graph, [b, after_a])]
    assert all(part.is_valid(Limits()) for part in crossed)

    with pytest.raises(ValueError, match="wait for each other"):
        partition(graph, crossed)
    with pytest.raises(ValueError, match="overlap"):
        partition(graph, [crossed[0], SubGraph.of(graph, [a])])
    both = SubGraph.of(graph, [a, b, after_a, after_b], crossed)
    assert both.flaw(Limits()) == "its nested sub-graphs wait for each other"


def random_cover(data, graph, numbers, nesting):
    """Disjoint, valid sub-graphs, grown at random. They need not be connected."""
    parts = []
    for number in data.draw(st.permutations(numbers)):
        single = SubGraph(graph, NodeSet.of([number]))
        slot = data.draw(st.integers(0, len(parts) + 1))
        if slot > len(parts):
            continue
        grown = parts[slot] | single if slot < len(parts) else single
        cover = [*parts[:slot], grown, *parts[slot + 1 :]]
        everything = range(len(graph.nodes))
        if grown.is_valid(Limits(taps=True)) and evaluation_order(graph, everything, cover):
            parts = cover
    if not nesting:
        return parts
    inner = (random_cover(data, graph, list(part.nodes), nesting - 1) for part in parts)
    return [SubGraph(graph, p.nodes, tuple(n)) for p, n in zip(parts, inner, strict=True)]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(graphs(branches=True), st.data())
def test_random_rewrites_keep_a_graphs_values(function, data):
    graph = number_nodes(function)
    cover = random_cover(data, graph, range(len(graph.nodes)), nesting=1)
    assert all(part.is_valid(Limits(taps=True)) for part in cover)

    rewritten = partition(graph, cover)
    assert len(called(rewritten)) == len(cover)
    expected = interpret(function, matrices(2))
    np.testing.assert_array_equal(interpret(rewritten, matrices(2)), expected)
    np.testing.assert_array_equal(interpret(inline_calls(rewritten), matrices(2)), expected)
