"""Whole processes that compile or load ResNet-50, with the files in the page cache."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import models
from benchmarks.results import Options, Row, significant

_IMAGE = "import numpy; x = {'pixel_values': numpy.ones((1, 3, 224, 224), 'float32')}"
_FIRST_RESULT = {
    "Tunewell": "import tunewell; tunewell.load('model.tw').run(x)",
    "ONNX Runtime": "import onnxruntime; onnxruntime.InferenceSession({!r}).run(None, x)",
    "OpenVINO": "import openvino; openvino.compile_model({!r}, 'CPU')(x)",
}


def measure(name: str, options: Options) -> Iterator[Row]:
    model = str(models.fetch("resnet-50"))
    compiling = ["-m", "tunewell", "compile", model, "--db", ":memory:", "-o", "model.tw"]
    cases = {
        "`tunewell compile`, with no cache": (compiling, "0"),
        "`tunewell compile`, repeated": (compiling, ""),
    }
    for runtime, code in _FIRST_RESULT.items():
        script = f"{_IMAGE}; {code.format(model)}"
        cases[f"Import, load and first result: {runtime}"] = ["-c", script], ""
    for label, (arguments, limit) in cases.items():
        env = os.environ | {"TUNEWELL_CACHE": str(options.folder), "TUNEWELL_CACHE_LIMIT": limit}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        command, stamps = [sys.executable, *arguments], []
        for _ in range(6):
            subprocess.run(command, cwd=options.folder, env=env, check=True, capture_output=True)
            stamps.append(time.perf_counter())
        yield {"table": name, "name": label, "seconds": significant(np.median(np.diff(stamps)), 3)}
