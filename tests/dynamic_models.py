"""ONNX models with symbolic sizes and sub-graphs, compiled once and compared at many sizes."""

from itertools import count, product

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tunewell
from tests.onnx_graphs import assert_close, onnxruntime_session

LAST = 2**63 - 1


def ints(*values):
    return np.array(values, "int64")


def _declared(name, dtype, shape):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)


class Dynamic:
    """Builds a model: `m.Relu(m.input("n", 3))`. An argument that is not a name is a weight."""

    def __init__(self, opset=20, domains=()):
        self.domains = dict(domains)
        self.opset, self.nodes, self.weights, self.inputs = opset, [], [], {}
        self.names = (f"v{n}" for n in count())

    def input(self, *shape, dtype="float32", name=None):
        name = name or f"x{len(self.inputs)}"
        self.inputs[name] = dtype, shape
        return name

    def weight(self, data):
        data = np.float32(data) if isinstance(data, float) else data
        self.weights.append(numpy_helper.from_array(np.asarray(data), next(self.names)))
        return self.weights[-1].name

    def __getattr__(self, op_type):
        def add(*args, outputs=1, **attrs):
            names = [next(self.names) for _ in range(outputs)]
            inputs = [arg if isinstance(arg, str) else self.weight(arg) for arg in args]
            self.nodes.append(helper.make_node(op_type, inputs, names, **attrs))
            return names if outputs > 1 else names[0]

        return add

    def size(self, x, axis):
        """One of a tensor's sizes, as a vector."""
        return self.Gather(self.Shape(x), ints(axis))

    def graph(self, body, *params):
        """A sub-graph. Each parameter is a dtype and a rank."""
        outer, self.nodes = self.nodes, []
        inputs = [_declared(next(self.names), dtype, [None] * rank) for dtype, rank in params]
        results = body(*(each.name for each in inputs))
        results = [results] if isinstance(results, str) else results
        outputs = [onnx.ValueInfoProto(name=self.Identity(each)) for each in results]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, next(self.names), inputs, outputs)

    def branch(self, condition, then, otherwise, outputs=1):
        arms = {"then_branch": self.graph(then), "else_branch": self.graph(otherwise)}
        return self.If(condition, outputs=outputs, **arms)

    def loop(self, trips, go_on, state, body, ranks, outputs=None):
        """`ranks` are those of the states, which are float32."""
        params = [("int64", 0), ("bool", 0), *(("float32", rank) for rank in ranks)]
        graph = self.graph(body, *params)
        return self.Loop(trips, go_on, *state, body=graph, outputs=outputs or len(state))

    def build(self, outputs):
        inputs = [_declared(name, *kind) for name, kind in self.inputs.items()]
        names = [outputs] if isinstance(outputs, str) else outputs
        results = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.weights)
        opsets = [helper.make_opsetid(*each) for each in {"": self.opset, **self.domains}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def compile(self, outputs, **options):
        return tunewell.compile(self.build(outputs), **{"db": ":memory:", "threads": 2, **options})

    def feeds(self, **given):
        """`given` has the dimensions' sizes, and the values of inputs that are not to be random."""
        rng, feeds = np.random.default_rng(0), {}
        for name, (dtype, shape) in self.inputs.items():
            data = given.get(name)
            data = rng.normal(size=[given.get(d, d) for d in shape]) if data is None else data
            feeds[name] = np.asarray(data, dtype)
        return feeds

    def check(self, outputs, cases=({},), **options):
        """The program, once it has matched ONNX Runtime in each case."""
        program, session = self.compile(outputs, **options), self.session(outputs)
        for case in cases:
            feeds = self.feeds(**case)
            try:
                assert_close(list(program.run(feeds).values()), session.run(None, feeds))
            except Exception as error:
                error.add_note(f"in the case {case}")
                raise
        return program

    def session(self, outputs):
        return onnxruntime_session(self.build(outputs))


def every(**choices):
    return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]
