"""ONNX's own node tests, through `tunewell.backend`: each one is right, or refused by name."""

import re
import unittest
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.case.node import collect_testcases

from tunewell import backend
from tunewell.compiler.errors import Error

pytestmark = pytest.mark.slow

PLAIN = {"bool", "float16", "float32", "float64"}
PLAIN |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
# The cases on plain tensors that are refused, by their names. docs/reference/operators.md says why.
REFUSED = (
    "test_image_decoder_",
    "test_not_[234]d$",
    "test_affine_grid_3d_align_corners_expanded",
    "test_dequantizepacked_empty",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
# Those that differ by rounding alone. They may be off by one unit in the last place of their
# largest value, or of 1, in the type of the result.
ROUNDING = (
    "test_attention_4d_causal_fp16_expanded",
    "test_dft_inverse(_opset19)?$",
    "test_geglu(_approximate_none)?(_expanded)?$",
    "test_logsoftmax_small_log_probability_float(32|64).*_expanded(_ver18)?$",
)


def is_among(case, patterns):
    return any(re.match(pattern, case.name) for pattern in patterns)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_plain(case):
    graph = case.model.graph
    codes = [each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)]
    return (
        all(code and onnx.helper.tensor_dtype_to_np_dtype(code).name in PLAIN for code in codes)
        and not any(node.domain for node in graph.node)
        and "training" not in case.name
    )


def check(case):
    prepared = backend.prepare(case.model, threads=1)
    for data in case.data_sets:
        inputs, outputs = (list(map(as_array, part)) for part in data)
        for got, want in zip(prepared.run(inputs), outputs, strict=True):
            compare(case, got, np.asarray(want))


def compare(case, got, want):
    if got.dtype.name == "bfloat16":  # With the tolerance of ONNX's own test runner.
        assert want.dtype == got.dtype
        wide = got.astype("float32"), want.astype("float32")
        np.testing.assert_allclose(*wide, 2**-6, case.atol, err_msg=case.name, strict=True)
    elif got.dtype.kind == "f":
        atol = case.atol
        if is_among(case, ROUNDING):
            atol = np.finfo(want.dtype).eps * abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, case.rtol, atol, err_msg=case.name, strict=True)
    else:
        np.testing.assert_array_equal(got, want, err_msg=case.name, strict=True)


def all_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


def test_each_case_is_right_or_refused():
    refused, passed = {}, 0
    # Each runtime draws other numbers. test_random.py checks their distributions.
    for case in (each for each in all_cases() if "bernoulli" not in each.name):
        try:
            check(case)
            passed += is_plain(case)
        except Error as error:
            if is_plain(case) and not is_among(case, REFUSED):
                refused[case.name] = str(error)
    assert not refused
    assert passed >= 1919  # Those of onnx 1.24, the ones that differ by rounding included.


def test_the_runner_of_onnx_takes_the_backend():
    with warnings.catch_warnings(action="ignore"):
        runner = BackendTest(backend).include("^test_(add_bcast|split_variable_parts_1d.*)_cpu$")
    outcome = unittest.TestResult()
    runner.test_suite.run(outcome)
    assert outcome.wasSuccessful()
    assert outcome.testsRun > len(outcome.skipped)
