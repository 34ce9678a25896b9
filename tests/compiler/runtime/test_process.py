"""A program among the other things that a process meets: forks, signals and limits on memory."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.compiler.runtime.scripts import run_script
from tests.compiling import compiled, dense, noise
from tests.onnx_graphs import Model
from tunewell import te
from tunewell.compiler.system.cgroups import memory_limits

pytestmark = pytest.mark.slow

FORKS = """
import os, signal, threading, time, numpy as np, tunewell

def work():
    return tunewell.load("model.tw").run({"x": np.ones((8, 16), "f")})

def keep_working():
    while not done:
        work()

done, statuses = False, set()
(thread := threading.Thread(target=keep_working)).start()
for _ in range(25):  # The first ones meet the thread while it imports.
    time.sleep(0.01)
    if not (child := os.fork()):
        signal.alarm(20)
        work()
        os._exit(0)
    statuses.add(os.waitpid(child, 0)[1])
    if any(statuses):
        break
done = True
thread.join()
print(statuses)
"""


def test_a_child_forked_while_another_thread_loads_can_load(tmp_path):
    compiled(dense(noise(16, 16))).save(tmp_path / "model.tw")
    assert run_script(FORKS, tmp_path) == ["{0}"]


SIGNALS = """
import os, signal, sys, threading, numpy as np, tunewell

def late(*_):
    raise TimeoutError

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, late)
program = tunewell.load("model.tw")
for number in signal.SIGINT, signal.SIGTERM:
    threading.Timer(0.1, os.kill, [os.getpid(), number]).start()
    try:
        program.run({"x0": 2**62})
    except BaseException as error:
        print(type(error).__name__, *program.run({"x0": 3}).values())
"""


def test_a_signal_ends_a_long_loop_and_the_program_still_works(tmp_path):
    def scalars(*names):
        types = TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT
        return map(helper.make_tensor_value_info, names, types[-len(names) :], [[]] * 3)

    m = Model()
    nodes = [helper.make_node("Add", ["sum", m.weight(1.0)], ["more"])]
    body = helper.make_graph(nodes, "body", scalars("n", "go", "sum"), scalars("go", "more"))
    compiled(m.build(m.Loop(m.input(0), "", 0.0, body=body))).save(tmp_path / "model.tw")
    assert run_script(SIGNALS, tmp_path) == ["KeyboardInterrupt 3.0", "TimeoutError 3.0"]


BEFORE_AN_EXTERN = """
import signal, numpy as np, tunewell

signal.signal(signal.SIGALRM, signal.default_int_handler)
program = tunewell.load("model.tw", externs={"copy": np.positive})
x = {"x": np.ones(12000, "f")}
program.run(x)
signal.setitimer(signal.ITIMER_REAL, 0.005)
try:
    print(program.run(x))
except KeyboardInterrupt:
    print("stopped")
"""


def test_ctrl_c_in_the_kernel_before_an_extern_is_not_lost(tmp_path):
    x, k = te.placeholder((12000,), name="x"), te.reduce_axis(12000)
    slow = te.compute(x.shape, lambda i: te.sum(te.sin(x[i] + x[k]), k), "slow")
    y = te.extern(np.positive, [slow], [(x.shape, "float32")], "copy")
    compiled(te.function([x], [y])).save(tmp_path / "model.tw")
    assert run_script(BEFORE_AN_EXTERN, tmp_path) == ["stopped"]


STARVED = """
import resource, numpy as np, tunewell

program = tunewell.load("model.tw")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20), -1))
try:
    program.run({"x0": np.float32([1]), "x1": [100 << 20]})
except tunewell.Error as error:
    print(error)
"""


@pytest.mark.parametrize("fixed", [True, False])
def test_an_output_that_cannot_be_allocated_is_an_error(tmp_path, fixed):
    m = Model()
    x, size = m.input(noise(1)), m.input([1])
    compiled(m.build(m.Expand(x, np.array([200 << 20]) if fixed else size))).save(
        tmp_path / "model.tw"
    )
    [line] = run_script(STARVED, tmp_path)
    assert "cannot allocate the run's inputs or outputs" in line


def test_the_memory_limit_is_that_of_the_processs_own_group(limited_cgroup):
    assert min(memory_limits(limited_cgroup)) == 8 << 20
