"""ONNX's own node tests: each one is right, or refused with a `tunewell.Error`."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from tests.compiling import compiled
from tests.onnx_graphs import interpret, optimise, run_onnxruntime, workload
from tunewell.compiler.errors import Error
from tunewell.compiler.frontend.converters import CONVERTERS
from tunewell.compiler.frontend.load import load_graph
from tunewell.compiler.graph.nodes import Call, Constant, Tuple, Var, post_order
from tunewell.compiler.graph.types import tensors
from tunewell.compiler.ops.registry import Kind

# This one rounds to float16 after each node. ONNX Runtime computes in float32, as we do.
STEPWISE = "test_attention_4d_causal_fp16_expanded"
# These want log(1 + tiny) for a `tiny` below the type's epsilon, where the sum rounds to 1.
BELOW_EPSILON = "test_logsoftmax_small_log_probability"


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def load(model, feeds):
    """The cases pass all arguments as inputs. Those that must be known become constants."""
    for name in reversed(feeds):
        try:
            return load_graph(model)
        except Error as error:
            if "only known at run time" not in str(error):
                raise
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds[name]), name))
    return load_graph(model)


def results_of(model, feeds):
    """Interpreting is quicker, but only compiled code has routines, branches and found sizes."""
    graph = load(model, feeds)
    function = optimise(graph)
    if all(map(can_interpret, post_order([function.body]))):
        return interpret(function, feeds)
    return list(
        compiled(graph).run({each.name: feeds[each.name] for each in graph.params}).values()
    )


def can_interpret(node):
    if not isinstance(node, Call):
        return isinstance(node, Var | Constant | Tuple)
    known = not node.callee.shape_needs and all(each.is_fixed for each in tensors(node.type))
    opaque = node.callee.kind is Kind.OPAQUE
    return known and not (opaque and any(block.routine for block in workload(node).blocks))


def check(case):
    inputs, outputs = (list(map(as_array, part)) for part in case.data_sets[0])
    feeds = dict(zip((each.name for each in case.model.graph.input), inputs, strict=True))
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    results = results_of(model, feeds)
    if case.name == STEPWISE:
        outputs = run_onnxruntime(model, feeds)
    for got, want in zip(results, outputs, strict=True):
        if got.dtype.name == "bfloat16":  # With the tolerance of ONNX's own test runner.
            assert want.dtype == got.dtype
            wide = got.astype("float32"), want.astype("float32")
            np.testing.assert_allclose(*wide, 2**-6, case.atol, err_msg=case.name, strict=True)
        elif got.dtype.kind == "f":
            atol = np.finfo(got.dtype).eps if case.name.startswith(BELOW_EPSILON) else case.atol
            np.testing.assert_allclose(got, want, case.rtol, atol, err_msg=case.name, strict=True)
        else:
            np.testing.assert_array_equal(got, want, err_msg=case.name, strict=True)


@pytest.mark.slow
def test_each_case_is_right_or_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    passed = set()
    for case in cases:
        try:
            check(case)
        except Error:
            continue
        passed.update(node.op_type for node in case.model.graph.node)
    standard = {name for name in CONVERTERS if "." not in name}
    assert passed >= standard, "refusing everything must not pass"
