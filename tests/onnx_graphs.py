"""Small ONNX models, and ways to get their values without generating code."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tunewell.compiler import te
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.graph.nodes import Call, Constant, Tuple, post_order
from tunewell.compiler.passes import PASSES
from tunewell.compiler.te.lower import lower
from tunewell.compiler.tir.evaluate import evaluate


def normal(*shape, seed=None):
    return (
        np.random.default_rng(shape if seed is None else seed).normal(size=shape).astype("float32")
    )


class Model:
    """Builds a model: `m.Relu(m.input(array))`. An argument that is not a name is a weight."""

    def __init__(self, opset=20):
        self.opset, self.nodes, self.weights, self.inputs, self.feeds = opset, [], [], [], {}

    def input(self, data, name=None, shape=...):
        data, name = np.asarray(data), name or f"x{len(self.inputs)}"
        code = helper.np_dtype_to_tensor_dtype(data.dtype)
        shape = data.shape if shape is ... else shape
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        self.feeds[name] = data
        return name

    def weight(self, data):
        data = np.float32(data) if isinstance(data, float) else data
        self.weights.append(numpy_helper.from_array(np.asarray(data), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, op_type):
        def add(*args, outputs=1, **attrs):
            names = [f"v{len(self.nodes)}_{n}" for n in range(outputs)]
            inputs = [arg if isinstance(arg, str) else self.weight(arg) for arg in args]
            self.nodes.append(helper.make_node(op_type, inputs, names, **attrs))
            return names if outputs > 1 else names[0]

        return add

    def build(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, *outputs):
        """The graph after the passes, once its values before and after match ONNX Runtime's."""
        model = self.build(*outputs)
        expected = run_onnxruntime(model, self.feeds)
        imported = load_graph(model)
        result = optimise(imported)
        for function in imported, result:
            assert_close(interpret(function, self.feeds), expected)
        return result

    def run(self, output):
        [result] = interpret(optimise(load_graph(self.build(output))), self.feeds)
        return result


def run_onnxruntime(model, feeds):
    return onnxruntime_session(model).run(None, feeds)


def onnxruntime_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * largest)
        else:
            np.testing.assert_array_equal(got, want)


def optimise(function):
    for _, run in PASSES:
        function = run(function)
    return function


def calls(function):
    return [node for node in post_order([function.body]) if isinstance(node, Call)]


def operators(function):
    return [node.callee.name for node in calls(function)]


def workload(node):
    inputs = [te.placeholder(arg.type.shape, arg.type.dtype) for arg in node.args]
    return lower(te.function(inputs, node.callee.lower(inputs, node.attrs)))


def interpret(function, feeds):
    """A graph's outputs, one operator at a time. Each result must have its inferred type."""
    values = {param: np.asarray(feeds[param.name]) for param in function.params}
    for node in post_order([function.body]):
        if isinstance(node, Constant):
            values[node] = node.data
        elif isinstance(node, Tuple):
            values[node] = [values[field] for field in node.fields]
        elif isinstance(node, Call):
            [values[node]] = evaluate(workload(node), [values[arg] for arg in node.args])
            assert Constant(values[node]).type == node.type
    return values[function.body]
