"""Sums of quantised values are exact, with and without dot-product instructions."""

import numpy as np
import pytest

import tunewell
from tests.compiler.quantised.layers import RUNNABLE, draw, integer_layers
from tests.onnx_graphs import Model
from tunewell.compiler.codegen.kernel import kernel_text
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.host import resolve_target
from tunewell.compiler.target.llvm import assembly


@pytest.mark.parametrize("target", RUNNABLE)
def test_sums_are_exact(target):
    m, expected = integer_layers()
    results = tunewell.compile(m.build(*expected), db=":memory:", target=target).run(m.feeds)
    for name, sums in expected.items():
        np.testing.assert_array_equal(results[name], sums.astype("int32"), strict=True)


@pytest.mark.parametrize(
    ("target", "instruction", "register"),
    [
        ("icelake-server", "vpdpbusd", "zmm"),
        ("alderlake", "vpdpbusd", "ymm"),
        ("x86-64-v3", "vpmaddwd", "ymm"),
    ],
)
def test_the_default_schedule_is_tensorized(target, instruction, register):
    m = Model()
    [task] = extract_tasks(
        m.build(m.MatMulInteger(m.input(draw("uint8", 8, 64)), draw("int8", 64, 64)))
    )
    chosen = resolve_target(target, 1, [])
    scheduled = generate(task.workload.function, chosen)
    lines = assembly(kernel_text(scheduled.function, chosen), chosen).splitlines()
    assert "tensorize" in str(scheduled.trace)
    assert scheduled.layouts[1].tiles[-1] == (0, 4)
    assert any(instruction in line and register in line for line in lines)
    assert not any("maddubs" in line for line in lines), "that one saturates"
