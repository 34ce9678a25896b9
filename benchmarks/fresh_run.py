"""Load a model in a new process, run it, and print the bytes that this keeps resident, as JSON.

python -m benchmarks.fresh_run tunewell|onnxruntime FILE MODEL_NAME THREADS
"""

import ctypes
import json
import re
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import models


def resident_bytes(model: str) -> dict[str, int]:
    """The process's own with those mapped from the model's file, and then with libraries too."""
    ctypes.CDLL(None).malloc_trim(0)  # What loading freed is not memory that running needs.
    sizes = dict(re.findall(r"(\w+):\s*(\d+) kB", Path("/proc/self/status").read_text()))
    pattern = rf"(?s){re.escape(model)}\n.*?Rss:\s*(\d+) kB"
    mapped = sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text())))
    return {"own": (int(sizes["RssAnon"]) + mapped) * 1024, "all": int(sizes["VmRSS"]) * 1024}


if __name__ == "__main__":
    runtime, file, name, threads = sys.argv[1:]
    inputs = models.inputs(name)
    before = resident_bytes(file)
    library = import_module(runtime)
    if runtime == "tunewell":
        loaded, arguments = library.load(file, threads=int(threads)), [inputs]
    else:
        options = library.SessionOptions()
        options.intra_op_num_threads = int(threads)
        loaded, arguments = library.InferenceSession(file, options), [None, inputs]
    for _ in range(3):
        loaded.run(*arguments)
    print(json.dumps({kind: size - before[kind] for kind, size in resident_bytes(file).items()}))
