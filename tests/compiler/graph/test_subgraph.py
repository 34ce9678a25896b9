from types import SimpleNamespace

import numpy as np
import pytest

from tunewell import graph as g
from tunewell.compiler.graph.dataflow import kind_of, number_nodes
from tunewell.compiler.graph.nodes import Call, Function, If, Projection, Tuple
from tunewell.compiler.graph.registry import Kind, Operator
from tunewell.compiler.graph.subgraph import Limits, SubGraph
from tunewell.compiler.graph.types import TensorType
from tunewell.compiler.tir.index import Symbol, index

ANY = Limits(taps=True)


@pytest.fixture
def d():
    """product -> scaled -> (left, right) -> joined -> last."""
    x, w = g.placeholder((4, 4), name="x"), g.constant(np.ones((4, 4), "float32"))
    product = g.call("matmul", x, w)
    scaled = g.call("multiply", product, 2.0)
    left, right = g.call("relu", scaled), g.call("tanh", scaled)
    joined = g.call("add", left, right)
    last = g.call("transpose", joined, order=(1, 0))
    graph = number_nodes(Function((x,), last))

    def sub(*nodes, **options):
        return SubGraph.of(graph, nodes, **options)

    def nodes(numbers):
        return [graph.nodes[number] for number in numbers]

    return SimpleNamespace(**locals())


def test_what_follows_from_the_set(d):
    part = d.sub(d.product, d.scaled, d.left)
    assert d.nodes(part.entries) == [d.product]
    assert d.nodes(part.exits) == [d.scaled, d.left]
    assert d.nodes(part.inputs) == [d.x, d.w]  # The scalar is inlined.
    assert d.nodes(part.outputs) == [d.right, d.joined]
    assert (part.depth, part.kind, part.label) == (3, Kind.OUTPUT_FUSABLE, "matmul+multiply+relu")
    assert d.sub(d.left, d.right, d.joined).depth == 2


def test_the_graphs_result_is_an_exit(d):
    part = d.sub(d.joined, d.last)
    assert d.nodes(part.exits) == [d.last]
    assert part.outputs == ()


def test_tuples_of_tensors_and_their_projections_are_injective(d):
    pair = Tuple((d.left, d.right))
    deep = Tuple((pair, d.x))
    assert kind_of(pair) == kind_of(Projection(pair, 0)) == Kind.INJECTIVE
    assert kind_of(deep) == kind_of(Projection(deep, 0)) == Kind.OPAQUE


@pytest.mark.parametrize(
    ("dynamic", "needs", "kind"),
    [(True, (0,), Kind.OPAQUE), (True, (), Kind.INJECTIVE), (False, (0,), Kind.INJECTIVE)],
)
def test_a_call_is_opaque_when_its_shape_is_dynamic_and_depends_on_data(d, dynamic, needs, kind):
    result = TensorType((index(Symbol("n")) if dynamic else 3,), "float32")
    operator = Operator("pick", Kind.INJECTIVE, lambda *_: result, shape_needs=needs)
    assert kind_of(Call(operator, (d.x,))) == kind


def test_limits(d):
    arms = d.sub(d.left, d.right)
    assert arms.is_valid(Limits(exits=2, depth=1))
    assert arms.flaw(Limits(exits=1)) == "it has too many exits"
    assert d.sub(d.joined, d.last).flaw(Limits(depth=1)) == "it is too deep"
    assert d.sub().flaw(ANY) == "it is empty"
    assert "scalar" in d.sub(d.scaled, d.scaled.args[1]).flaw(ANY)


def test_a_tap_needs_permission(d):
    tapped = d.sub(d.scaled, d.left)
    assert tapped.flaw(Limits()) == "an exit also feeds the inside"
    assert tapped.is_valid(Limits(taps=True))


def test_no_path_may_leave_and_come_back(d):
    assert d.sub(d.scaled, d.left, d.joined).flaw(ANY) == "a path leaves it and comes back"
    assert d.sub(d.product, d.last).flaw(ANY) == "a path leaves it and comes back"
    assert d.sub(d.scaled, d.left, d.right, d.joined).is_valid(Limits(exits=1))


def test_it_lies_in_one_basic_block():
    x, flag = g.placeholder((4,), name="x"), g.placeholder((), "bool", "flag")
    before = g.call("tanh", x)
    shared = g.call("relu", before)  # Both branches need it, so it runs before either.
    first = g.call("exp", shared)
    then, otherwise = g.call("abs", first), g.call("negative", shared)
    inner = If(flag, then, first, x.type)
    outer = If(flag, inner, otherwise, x.type)
    after = g.call("sqrt", outer)
    graph = number_nodes(Function((x, flag), after))

    for nodes in [before, shared], [first], [then], [otherwise], [after]:
        assert SubGraph.of(graph, nodes).is_valid(ANY)
    for nodes in [shared, first], [first, then], [first, otherwise], [outer, after], [x, before]:
        assert SubGraph.of(graph, nodes).flaw(ANY) == "it does not lie in one basic block"


def test_nested_subgraphs_are_valid_disjoint_subsets(d):
    def flaw(*nested):
        return d.sub(d.scaled, d.left, d.right, d.joined, nested=nested).flaw(ANY)

    assert flaw(d.sub(d.scaled, d.left), d.sub(d.right)) is None
    assert flaw(d.sub(d.product)) == "a nested sub-graph is not a subset of it"
    assert flaw(d.sub(d.left), d.sub(d.left, d.right)) == "its nested sub-graphs overlap"
    assert "comes back" in flaw(d.sub(d.scaled, d.joined))


def test_touching(d):
    assert d.sub(d.scaled).touches(d.sub(d.left))
    assert d.sub(d.left).touches(d.sub(d.scaled))
    assert not d.sub(d.left).touches(d.sub(d.right))  # Neither feeds the other.
    assert not d.sub(d.scaled, d.left).touches(d.sub(d.left, d.right))  # They overlap.
    assert not d.sub(d.scaled, d.left).touches(d.sub(d.joined))  # `right` lies between.


def test_self_contained(d):
    assert d.sub(d.product).is_self_contained(d.sub(d.scaled))
    assert d.sub(d.left, d.right).is_self_contained(d.sub(d.joined))
    assert not d.sub(d.scaled).is_self_contained(d.sub(d.left))  # It also feeds `right`.
    assert not d.sub(d.left).is_self_contained(d.sub(d.joined))  # That also reads `right`.
    assert not d.sub(d.scaled).is_self_contained(d.sub(d.product))


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ({"backend": "a"}, {"backend": "a"}, ["matmul+multiply"]),
        ({"backend": "a"}, {"backend": "b"}, ["matmul", "multiply"]),
        ({"composite": "a"}, {"composite": "a"}, ["matmul", "multiply"]),
    ],
)
def test_a_union_merges_equal_nested_subgraphs_except_composites(d, first, second, labels):
    a = d.sub(d.product, nested=[d.sub(d.product, **first)])
    b = d.sub(d.scaled, nested=[d.sub(d.scaled, **second)])
    union = a | b
    assert union.label == "matmul+multiply"
    assert [part.label for part in union.nested] == labels
    assert union.is_valid(Limits(exits=1))
