"""Published models, untuned, through `tunewell.onnxruntime` and through ONNX Runtime itself."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

import tunewell.onnxruntime
from benchmarks import peers
from benchmarks.published import CASES, SPECTRUM
from benchmarks.results import Options, Row, significant, versions
from benchmarks.timing import TOLERANCE, check, relative_error, speedup, time_in_turns
from tunewell.compiler.dtypes import Array

_TURN, _PAUSE = 0.12, 0.05
_STARTS = 3
_FIRST_RESULT = """
import sys, numpy, {0} as runtime
runtime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""
# A quantised LSTM rounds its own state at each step, where no cut can reach.
_LSTM_TOLERANCE = 0.05


def measure(name: str, options: Options) -> Iterator[Row]:
    case, path = CASES[name], Path(CASES[name].model())
    os.environ["TUNEWELL_DB"] = ":memory:"
    for threads in options.threads:
        sessions = _session(path, threads), peers.session(path, threads)
        for sizes in case.sizes:
            inputs, label = case.inputs(*sizes), "x".join(map(str, sizes))
            calls = [partial(each.run, None, inputs) for each in sessions]
            ours, theirs = (list(map(_numbers, call())) for call in calls)
            if name.startswith("kokoro"):
                _check_in_pieces(path, inputs, threads)
            else:
                check(f"{name} at {label}", relative_error(ours, theirs))
            named = dict(zip(("tunewell", "onnxruntime"), calls, strict=True))
            times = time_in_turns(named, options.rounds, _TURN, _PAUSE)
            # Kokoro in int8 speaks for a slightly different time in each runtime.
            ratio = speedup(*times.values()) * ours[0].size / theirs[0].size
            yield {
                "table": "packages",
                "name": name,
                "sizes": label,
                "threads": threads,
                "speedup": significant(ratio, 3),
                "ms": {key: significant(median(turns) * 1e3) for key, turns in times.items()},
                "peers": versions("onnxruntime"),
            }
    yield {"table": "package-starts", "name": name, "seconds": _starts(path, inputs)}


def _session(model: Path | bytes, threads: int) -> tunewell.onnxruntime.InferenceSession:
    options = tunewell.onnxruntime.SessionOptions(intra_op_num_threads=threads)
    session = tunewell.onnxruntime.InferenceSession(model, options)
    if session.program is None:
        sys.exit("ONNX Runtime took the model, so there is nothing to compare")
    return session


def _numbers(result: Any) -> Array:
    """Labels count from 1, as an error is a share of the largest value."""
    if isinstance(result, list):
        return np.array([list(row.values()) for row in result])
    return result + (result.dtype.kind == "i")


def _starts(path: Path, inputs: Mapping[str, Array]) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        np.savez(feed := Path(folder, "inputs.npz"), **inputs)
        env = os.environ | {"TUNEWELL_CACHE": folder}
        env.pop("PYTHONDONTWRITEBYTECODE", None)

        def start(module: str) -> float:
            command = [sys.executable, "-c", _FIRST_RESULT.format(module), path, feed]
            before = time.perf_counter()
            subprocess.run(command, env=env, check=True)
            return significant(time.perf_counter() - before, 3)

        first, modules = start("tunewell.onnxruntime"), ("tunewell.onnxruntime", "onnxruntime")
        ours, theirs = np.median([list(map(start, modules)) for _ in range(_STARTS)], axis=0)
    return {"first": first, "tunewell": float(ours), "onnxruntime": float(theirs)}


def _check_in_pieces(path: Path, inputs: Mapping[str, Array], threads: int) -> None:
    """Wherever a rounding error would grow without bound, both get ONNX Runtime's own value: at
    the phases of the sines and of the spectrum, and at each quantisation."""
    model = onnx.load(path)
    nodes, own = model.graph.node, [each.name for each in model.graph.output]
    fragile = "STFT", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"
    reads = [n.input[0] for n in nodes if n.op_type in fragile or "l_sin_gen/Sin" in n.name]
    lstms = [node.output[0] for node in nodes if node.op_type == "DynamicQuantizeLSTM"]
    cuts = list(dict.fromkeys([*reads, *lstms, SPECTRUM]))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    results = peers.session(model.SerializeToString(), threads).run(None, inputs)
    expected = dict(zip([*own, *cuts], results, strict=True))
    fed = _cut(model, cuts, expected)
    got = _session(model.SerializeToString(), threads).run(None, {**inputs, **fed})
    for (name, want), ours in zip(expected.items(), got, strict=True):
        if name == SPECTRUM:  # A phase counts as much as its magnitude.
            ours, want = (a * np.exp(1j * b) for a, b in (np.split(x, 2, 1) for x in (ours, want)))
        allowed = _LSTM_TOLERANCE if name in lstms else TOLERANCE
        check(f"Kokoro's {name}", relative_error([ours], [want]), allowed)


def _cut(
    model: onnx.ModelProto, cuts: Sequence[str], values: Mapping[str, Array]
) -> dict[str, Array]:
    """Make these tensors' readers take new inputs, and give the feeds of those."""
    for node in model.graph.node:
        node.input[:] = [f"{name}.fed" if name in cuts else name for name in node.input]
    fed = {f"{name}.fed": values[name] for name in cuts}
    for name, value in fed.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, value.shape))
    return fed
