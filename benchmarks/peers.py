"""The runtimes that Tunewell is timed beside, set for float32 latency."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import onnxruntime
import openvino

from tunewell.compiler.dtypes import Array

Runner = Callable[[], Sequence[Array]]


def peers(model: Path, inputs: Mapping[str, Array], threads: int) -> dict[str, Runner]:
    return {
        "onnxruntime": _onnxruntime(model, inputs, threads),
        "openvino": _openvino(model, inputs, threads),
    }


def session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _onnxruntime(model: Path, inputs: Mapping[str, Array], threads: int) -> Runner:
    return partial(session(model, threads).run, None, inputs)


def _openvino(model: Path, inputs: Mapping[str, Array], threads: int) -> Runner:
    core = openvino.Core()
    network = core.read_model(model)
    # Tunewell compiles for fixed shapes, and OpenVINO is faster when it may do so too.
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = core.compile_model(network, "CPU", settings)
    return lambda: compiled(inputs).to_tuple()
