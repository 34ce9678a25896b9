"""Load a model in a new process, run it, and print the bytes that this keeps resident as JSON.

python -m benchmarks.fresh_run tunewell|onnxruntime FILE MODEL_NAME THREADS
"""

import ctypes
import re
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import models


def resident_bytes() -> int:
    ctypes.CDLL(None).malloc_trim(0)  # What loading freed is not memory that running needs.
    (kibibytes,) = re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


if __name__ == "__main__":
    runtime, file, name, threads = sys.argv[1:]
    inputs = models.inputs(name)
    before = resident_bytes()
    library = import_module(runtime)
    if runtime == "tunewell":
        loaded, arguments = library.load(file, threads=int(threads)), [inputs]
    else:
        options = library.SessionOptions()
        options.intra_op_num_threads = int(threads)
        loaded, arguments = library.InferenceSession(file, options), [None, inputs]
    for _ in range(3):
        loaded.run(*arguments)
    print(resident_bytes() - before)
