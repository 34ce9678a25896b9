from hypothesis import given
from hypothesis import strategies as st

from tests.onnx_graphs import Model, normal
from tunewell.compiler.pipeline import compile_model
from tunewell.compiler.target.host import host_target
from tunewell.database import MemoryStore
from tunewell.service.dashboard.lanes import Step, draw, lay_out


def test_a_residual_block_keeps_its_skip_in_a_lane_of_its_own():
    m = Model()
    x = m.Relu(m.MatMul(m.input(normal(4, 32)), normal(32, 32)))
    inner = m.Reshape(m.Relu(m.MatMul(x, normal(32, 64))), [2, 2, 64])
    model = m.build(m.Add(m.MatMul(inner, normal(64, 32)), m.Reshape(x, [2, 2, 32])))
    report = compile_model(model, None, None, host_target(1), MemoryStore()).report

    inputs = [kernel["inputs"] for kernel in report["kernels"]]
    assert inputs == [[], [0], [0, 1]]
    assert lay_out(inputs) == [
        Step(0, (), (), True),
        Step(1, (0,), (0,), True),
        Step(0, (0, 1), (), False),
    ]


@given(st.lists(st.sets(st.integers(0, 40), max_size=3), max_size=40))
def test_following_the_lanes_gives_the_graph_back(choices):
    inputs = [sorted(source for source in each if source < n) for n, each in enumerate(choices)]
    steps, carried = lay_out(inputs), {}
    for n, step in enumerate(steps):
        assert [carried[lane] for lane in step.reads] == inputs[n]
        assert set(carried) == {*step.reads, *step.passing}
        assert step.lane not in step.passing
        carried = {lane: carried[lane] for lane in step.passing}
        carried |= {step.lane: n} if step.is_read else {}
    assert not carried


def test_many_lanes_move_closer_together():
    assert draw(lay_out([[]] * 100 + [list(range(100))])).width == 128
