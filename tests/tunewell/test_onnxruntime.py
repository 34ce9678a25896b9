"""`tunewell.onnxruntime`, beside the real one."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from queue import Queue

import numpy as np
import onnx
import onnxruntime as real
import pytest

import tunewell
from tests.dynamic_models import Dynamic
from tests.onnx_graphs import assert_close, normal
from tunewell import onnxruntime as ours
from tunewell.compiler.runtime.onnxruntime import real_classes

X = normal(2, 3)
FEED = {"x": X}


@pytest.fixture(scope="module")
def model():
    m = Dynamic()
    x, gain = m.input("n", 3, name="x"), m.weight(normal(3))
    m.inputs[gain] = "float32", (3,)
    model = m.build([m.Mul(x, gain), m.ArgMax(x, axis=1)])
    model.graph.name, model.producer_name, model.model_version = "g", "maker", 7
    onnx.helper.set_model_props(model, {"character": "a\nß"})
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


@pytest.fixture(scope="module")
def sessions(model):
    return [
        each.InferenceSession(model, providers=["CPUExecutionProvider"]) for each in (ours, real)
    ]


def refused_model():
    m = Dynamic()
    text = m.Cast(m.input(2, dtype="int64", name="x"), to=onnx.TensorProto.STRING)
    return m.build(m.StringConcat(text, text)).SerializeToString()


def python(script, *args, hidden=False):
    hide = "import sys; sys.modules['onnxruntime'] = None\n" * hidden
    command = [sys.executable, "-c", hide + script, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_it_describes_a_model_alike(sessions):
    def described(session):
        meta = session.get_modelmeta()
        lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        return (
            [[(each.name, each.type, each.shape) for each in own] for own in lists],
            [getattr(meta, name) for name in ours.ModelMetadata.__dataclass_fields__],
            session.get_providers(),
            session.get_provider_options(),
        )

    assert described(sessions[0]) == described(sessions[1])
    assert sessions[0].program.metadata == {"character": "a\nß"}


@pytest.mark.parametrize("names", [None, [], ["v2"], ["v2", "v1"]])
@pytest.mark.parametrize("feed", [FEED, {"x": X.tolist()}, {"x": X.T.T[::-1], "v0": X[0]}])
def test_it_runs_alike(sessions, names, feed):
    assert_close(*(session.run(names, feed) for session in sessions))


@pytest.mark.parametrize(
    ("names", "feed"),
    [(None, {}), (None, {"y": X}), (None, {"x": X.T}), (["z"], FEED), (None, {**FEED, "y": X})],
)
def test_bad_runs_raise_what_callers_catch(sessions, names, feed):
    with pytest.raises(Exception) as theirs:
        sessions[1].run(names, feed)
    with pytest.raises(theirs.type) as caught:
        sessions[0].run(names, feed)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), tunewell.Error)


def test_bindings_and_values(sessions):
    results = []
    for module, session in zip((ours, real), sessions, strict=True):
        x, target, binding = X.copy(), np.zeros_like(X), session.io_binding()
        value = module.OrtValue.ortvalue_from_numpy(x)
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("v1", "cpu", 0, np.float32, target.shape, target.ctypes.data)
        binding.bind_output("v2")
        value.update_inplace(-X)
        session.run_with_iobinding(binding)
        wrapped = session.run_with_ort_values(["v1"], {"x": value})
        facts = value.shape(), value.data_type(), value.device_name(), value.element_type()
        assert facts == ([2, 3], "tensor(float)", "cpu", 1)
        results.append([target, *binding.copy_outputs_to_cpu(), wrapped[0].numpy()])
        results[-1] += session.run(None, {"x": value})
    assert_close(*results)


def test_a_run_on_another_thread_calls_back(sessions):
    calls = Queue()
    sessions[0].run_async(["v1"], FEED, lambda *args: calls.put(args), "mine")
    results, *rest = calls.get(timeout=60)
    assert rest == ["mine", ""]
    assert_close(results, sessions[1].run(["v1"], FEED))


def test_options_that_count_and_those_that_do_not(model):
    options = ours.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 2)
    options.add_initializer("v0", ours.OrtValue.ortvalue_from_numpy(np.ones(3, "float32")))
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        session = ours.InferenceSession(model, options, [("CUDAExecutionProvider", {})])
    assert (session.program.threads, session.get_inputs()[0].shape) == (3, [2, 3])
    assert_close(session.run(["v1"], FEED), [X])


def test_it_has_the_real_options():
    for name in "SessionOptions", "RunOptions":
        fields = {key for key in vars(getattr(ours, name)()) if not key.startswith("_")}
        kind = getattr(real, name)
        theirs = {key for key, value in vars(kind).items() if isinstance(value, property)}
        assert fields == theirs


def test_ranks_and_sizes_are_as_free_as_there():
    m = Dynamic()
    outputs = [m.Relu(m.input("n")), m.Neg(m.input("n")), m.Abs(m.input())]
    model = m.build(outputs)
    model.graph.input[2].type.tensor_type.ClearField("shape")
    sessions = [each.InferenceSession(model.SerializeToString()) for each in (ours, real)]
    for sizes, shape in ((2, 2), (3,)), ((2, 5), (1, 2)), ((4, 1), (3,)):
        feed = {"x0": normal(sizes[0]), "x1": normal(sizes[1]), "x2": normal(*shape)}
        assert_close(*(session.run(None, feed) for session in sessions))
    assert sessions[0].program is not None


def test_a_session_stays_the_model_that_it_opened(model, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model)
    kept, feed = ours.InferenceSession(path), {"x": X, "v0": X[0]}
    path.unlink()
    path.write_bytes(model)
    lost = ours.InferenceSession(path)
    path.write_bytes(refused_model())
    assert_close(kept.run(["v1"], feed), [X * X[0]])
    with pytest.raises(tunewell.Error, match="written to"):
        lost.run(None, feed)


def test_the_real_options_get_a_warning(model):
    with pytest.warns(UserWarning, match="initializers and dimensions are not seen"):
        assert ours.InferenceSession(model, real.SessionOptions()).program


def test_it_reads_the_database_of_the_environment(tmp_path, monkeypatch):
    m = Dynamic()
    onnx.save(m.build(m.MatMul(m.input(8, 16), normal(16, 16))), path := tmp_path / "m.onnx")
    monkeypatch.setenv("TUNEWELL_DB", str(tmp_path / "team.db"))
    with pytest.raises(tunewell.Error, match=r"team\.db"):
        ours.InferenceSession(path)
    tunewell.tune(path, trials=2)
    kernels = ours.InferenceSession(path).program.report["kernels"]
    assert {kernel["schedule"] for kernel in kernels} == {"exact"}


def test_a_refused_model_goes_to_the_real_one_with_one_warning():
    options = ours.SessionOptions()
    options.graph_optimization_level = ours.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with pytest.warns(UserWarning, match="StringConcat") as warned:
        session = ours.InferenceSession(refused_model(), options)
        assert session.run(None, {"x": np.array([1, 20])})[0].tolist() == ["11", "2020"]
    assert len(warned) == 1 and session.program is None
    assert session.get_outputs()[0].type == "tensor(string)"


def test_the_real_one_starts_without_telemetry(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    real_classes()
    assert os.environ == {"ORT_DISABLE_TELEMETRY": "1"}


@pytest.mark.parametrize("hidden", [False, True], ids=["beside the real one", "alone"])
def test_install(model, tmp_path, hidden):
    (tmp_path / "good").write_bytes(model)
    (tmp_path / "refused").write_bytes(refused_model())
    script = """
import sys, numpy, tunewell.onnxruntime
tunewell.onnxruntime.install()
tunewell.onnxruntime.install()
import onnxruntime
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
session = InferenceSession(sys.argv[1] + "/good")
print(onnxruntime is tunewell.onnxruntime, session.program is not None)
try:
    session.run(None, {"x": numpy.ones(2, "float32")})
except InvalidArgument:
    print("caught")
try:
    print(InferenceSession(sys.argv[1] + "/refused").program)
    from onnxruntime.quantization import quantize_dynamic
except Fail as error:
    print("StringConcat" in str(error))
"""
    last = "True" if hidden else "None"
    assert python(script, tmp_path, hidden=hidden) == ["True", "True", "caught", last]


def test_a_program_goes_to_a_worker_process(sessions, tmp_path):
    sessions[0].program.save(tmp_path / "m.tw")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for program in sessions[0].program, tunewell.load(tmp_path / "m.tw", mmap=True):
            results = pool.submit(program.run, FEED).result()
            assert_close(list(results.values()), sessions[1].run(None, FEED))


def test_a_tilde_works_in_every_path(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "m.onnx").write_bytes(model)
    np.savez(tmp_path / "in.npz", **FEED)
    assert ours.InferenceSession("~/m.onnx").program
    tunewell.compile("~/m.onnx", write_lock="~/m.lock").save("~/m.tw")
    tunewell.compile("~/m.onnx", lock="~/m.lock")
    tunewell.load("~/m.tw")
    commands = "compile ~/m.onnx -o ~/n.tw", "run ~/n.tw --inputs ~/in.npz --outputs ~/out.npz"
    for command in commands:
        subprocess.run([sys.executable, "-m", "tunewell", *command.split()], check=True)
    assert_close([np.load(tmp_path / "out.npz")["v1"]], [X * normal(3)])


def test_a_home_that_cannot_be_written_is_no_error(model, monkeypatch):
    for name in "XDG_DATA_HOME", "XDG_CACHE_HOME", "TUNEWELL_CACHE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", "/proc/self/nobody")  # Not even root can make this one.
    assert_close(ours.InferenceSession(model).run(["v1"], FEED), [X * normal(3)])
