from tests.onnx_graphs import normal
from tunewell import graph
from tunewell.compiler.graph.nodes import Call, Function, If, Projection, Tuple
from tunewell.compiler.graph.printer import format_graph


def test_nested_functions_come_first_and_once():
    a = graph.placeholder(("n", 2), name="a")
    pair = Tuple((graph.call("add", a, 0.5), graph.call("softmax", a)))
    inner = Function((a,), pair, {"primitive": True})
    x, flag = graph.placeholder(("n", 3), name="x y"), graph.placeholder((), "bool", "flag")
    first = Projection(Call(inner, (graph.call("matmul", x, normal(3, 2)),)), 0)
    y = If(flag, first, Projection(Call(inner, (first,)), 1), first.type)
    assert format_graph(graph.function([x, flag], {"y": y})).splitlines() == [
        "def f0(a: float32[n, 2], primitive=True):",
        "    %0: float32[n, 2] = add(a, float32(0.5))",
        "    %1: float32[n, 2] = softmax(a, axis=1)",
        "    %2: (float32[n, 2], float32[n, 2]) = (%0, %1)",
        "    return %2",
        "",
        "def main('x y': float32[n, 3], flag: bool[], outputs=('y',)):",
        "    %0: float32[3, 2] = constant",
        "    %1: float32[n, 2] = matmul('x y', %0)",
        "    %2: (float32[n, 2], float32[n, 2]) = f0(%1)",
        "    %3: float32[n, 2] = %2[0]",
        "    %4: (float32[n, 2], float32[n, 2]) = f0(%3)",
        "    %5: float32[n, 2] = %4[1]",
        "    %6: float32[n, 2] = %3 if flag else %5",
        "    %7: (float32[n, 2]) = (%6,)",
        "    return %7",
    ]
