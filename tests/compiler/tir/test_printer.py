import ast
from textwrap import dedent

from tests.database.samples import HERE, matmul, workload
from tunewell import te
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.tir.printer import format_function


def body(function):
    """The printed statements, which must parse as Python."""
    text = dedent(format_function(function).split("\n):\n")[1])
    ast.parse(text)
    return text


def test_a_plain_function():
    assert format_function(matmul(relu=True).function) == dedent("""\
        def d(
            a: float32[16, 32],
            b: const float32[32, 48],
            d: out float32[16, 48],
        ):
            c = allocate(float32[16, 48])
            for i in range(16):
                for j in range(48):
                    for k in range(32):
                        if k == 0: c[i, j] = 0.0
                        c[i, j] += a[i, k] * b[k, j]
            for i in range(16):
                for j in range(48):
                    d[i, j] = max(c[i, j], 0.0)""")


def test_a_scheduled_function():
    text = body(generate(matmul(131, 256, 203, relu=True).function, HERE).function)
    for part in ("in parallel(", "in vector(", "in unrolled(", "allocate(", "] = 0.0", "] += "):
        assert part in text


def test_names_are_unique_and_tidy():
    x, y = te.placeholder((4,), name="i"), te.placeholder((4,), name="i")
    z = te.compute((4,), lambda i: te.select(i < 3, x[i + 1], y[i]), "0/out\nput")
    assert body(workload([x, y], [z]).function) == dedent("""\
        for i_ in range(4):
            _0_out_put[i_] = i[i_ + 1] if (i_ < 3) else i_1[i_]""")


def test_a_tuple_reduction_updates_its_outputs_together():
    x, k = te.placeholder((4,), name="x"), te.reduce_axis(4)
    outputs = te.compute((), lambda: te.argmin(x[k], k), "m")
    assert body(workload([x], list(outputs)).function).count("m_0[()], m_1[()] = ") == 2


def test_shared_expressions_are_printed_once():
    def squares(i):
        value = x[i]
        for _ in range(40):
            value = value * value
        return value

    x = te.placeholder((4,))
    assert body(workload([x], [te.compute((4,), squares)]).function).count("*") == 40
