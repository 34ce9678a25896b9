import numpy as np
import pytest
from hypothesis import given, settings

from tests.random_graphs import graphs, interpret, matrices
from tunewell import graph as g
from tunewell.compiler.graph.dataflow import number_nodes
from tunewell.compiler.graph.extract import partition
from tunewell.compiler.graph.nodes import Call, Function, If, Tuple, post_order
from tunewell.compiler.lowering.fusion import LIMITS, MAX_NODES, fusion_groups, unshare_weights
from tunewell.compiler.lowering.lower import lower_function
from tunewell.compiler.partition.plan import make_plan, partitioned
from tunewell.compiler.passes.wide import split_wide_concats
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate

X, Y = (g.placeholder((4, 4), name=name) for name in "xy")
FLAG = g.placeholder((), "bool", "flag")
WEIGHT, BIAS = np.ones((4, 4), "float32"), np.ones(4, "float32")


def calls(function):
    return [node for node in post_order([function.body]) if isinstance(node, Call)]


def fuse(function):
    graph = number_nodes(unshare_weights(function)[0])
    return partition(graph, fusion_groups(graph))


def steps(*results):
    """The fused graph in execution order: each kernel's operators, and each view in brackets."""
    return [
        "+".join(inner.callee.name for inner in calls(call.callee))
        if isinstance(call.callee, Function)
        else f"[{call.callee.name}]"
        for call in calls(fuse(Function((X, Y, FLAG), Tuple(results))))
    ]


def chain(node, *operators):
    for operator in operators:
        node = g.call(operator, node)
    return node


def turned(node):
    return g.call("transpose", node, order=(1, 0))


def view(node, *shape):
    return g.call("reshape", node, shape=shape)


def test_chains_and_diamonds_fuse_into_a_following_reduction():
    top = g.call("add", X, Y)
    diamond = g.call("multiply", turned(top), chain(top, "exp", "relu"))
    total = g.call("sum", diamond, axes=(1,))
    assert steps(chain(total, "sqrt")) == ["add+transpose+exp+relu+multiply+sum", "sqrt"]


def test_a_value_with_two_readers_is_computed_once():
    shared = chain(X, "exp")
    assert steps(chain(shared, "relu"), chain(shared, "tanh")) == ["exp", "relu", "tanh"]
    assert steps(shared, chain(shared, "tanh")) == ["exp", "tanh"]


def test_an_anchor_takes_its_bias_residual_and_a_diamond_before_a_reduction_can():
    dense = g.call("add", g.call("add", g.call("matmul", X, WEIGHT), BIAS), Y)
    swish = g.call("multiply", dense, chain(dense, "sigmoid"))
    assert steps(g.call("sum", swish, axes=(1,))) == ["matmul+add+add+sigmoid+multiply", "sum"]


def test_an_epilogue_ends_before_a_diamond_that_does_not_close():
    dense = g.call("add", g.call("matmul", X, WEIGHT), BIAS)
    joined = g.call("add", chain(dense, "relu"), turned(dense))
    assert steps(joined) == ["matmul+add", "relu+transpose+add"]


def test_an_epilogue_keeps_the_anchors_shape():
    wider = g.call("add", g.call("matmul", X, Y), np.ones((3, 4, 4), "float32"))
    assert steps(wider) == ["matmul", "add"]


def test_a_kernel_has_one_anchor():
    total = g.call("add", g.call("matmul", X, WEIGHT), g.call("matmul", Y, WEIGHT))
    assert steps(chain(total, "relu")) == ["matmul", "matmul+add+relu"]


def test_data_movement_fuses_in_front_of_its_only_reader():
    half = g.call("slice", turned(chain(X, "exp")), axis=0, stop=2)
    assert steps(g.call("matmul", half, Y)) == ["exp", "transpose+slice+matmul"]
    shared = turned(X)
    assert steps(g.call("matmul", shared, Y), shared) == ["transpose", "matmul"]


def test_a_test_or_a_lookup_stays_out_of_an_anchors_loops():
    padded = g.call("pad", X, pads=((1, 1), (0, 0)))
    assert steps(g.call("matmul", padded, Y)) == ["pad", "matmul"]
    picked = g.call("gather", X, np.array([2, 0]), axis=0)
    assert steps(g.call("matmul", picked, Y)) == ["gather", "matmul"]


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_a_normalisation_takes_the_arithmetic_that_no_anchor_took(name):
    after = chain(g.call(name, g.call("add", turned(X), Y)), "relu")
    assert steps(after) == ["transpose", f"add+{name}", "relu"]
    assert steps(g.call(name, g.call("add", g.call("matmul", X, Y), Y))) == ["matmul+add", name]


def test_views_cost_no_kernel():
    assert steps(view(view(X, 16), 2, 8)) == ["[reshape]", "[reshape]"]
    assert steps(view(chain(view(X, 16), "relu"), 2, 8)) == ["[reshape]", "relu", "[reshape]"]
    assert steps(g.call("matmul", view(X, 8, 2), view(Y, 2, 8)))[-1] == "matmul"
    assert steps(chain(view(chain(X, "exp"), 16), "relu")) == ["exp+reshape+relu"]


def test_no_kernel_crosses_a_branch():
    before = chain(X, "exp", "abs")
    chosen = If(FLAG, chain(before, "relu", "tanh"), before, X.type)
    assert steps(chain(chosen, "sqrt")) == ["exp+abs", "relu+tanh", "sqrt"]


def test_each_use_of_a_weight_is_a_parameter_but_the_graph_holds_it_once():
    weight = g.constant(WEIGHT)
    plan = make_plan(Function((X,), g.call("add", g.call("matmul", X, weight), weight)))
    [call] = calls(partitioned(plan, plan.components[0].decide({}))[0])
    assert call.args == (X, weight, weight)


def test_a_long_chain_is_cut_at_the_depth_limit():
    kernels = steps(chain(g.call("matmul", X, Y), *["tanh"] * 19_999))
    sizes = [kernel.count("+") + 1 for kernel in kernels]
    assert (sum(sizes), max(sizes), len(sizes)) == (20_000, LIMITS.depth, 834)


def test_a_wide_graph_gives_kernels_of_bounded_size():
    shared = chain(X, "exp")
    branches = [chain(g.call("add", shared, float(n)), "relu") for n in range(1000)]
    tree = split_wide_concats(Function((X,), g.call("concat", *branches, axis=0)))
    sizes = [kernel.count("+") + 1 for kernel in steps(tree.body)]
    assert (sum(sizes), max(sizes)) == (2002 + 16, MAX_NODES)


def run_kernel(call, args):
    def flat(value):
        return [a for part in value for a in flat(part)] if isinstance(value, tuple) else [value]

    assert sum(inner.callee.name == "matmul" for inner in calls(call.callee)) <= 1
    [result] = evaluate(lower(lower_function(call.callee, call.args)), flat(tuple(args)))
    return result


@settings(max_examples=60, derandomize=True, deadline=None)
@given(graphs())
def test_fused_and_lowered_graphs_keep_their_values(function):
    fused = fuse(function)
    assert all(isinstance(c.callee, Function) or c.callee.view for c in calls(fused))
    np.testing.assert_allclose(
        interpret(fused, matrices(2), run_kernel), interpret(function, matrices(2)), 1e-4, 1e-5
    )
