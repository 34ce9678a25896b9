"""Load a model in a new process, run it on one thread, and print the MB that this keeps resident.

python -m benchmarks.fresh_run tunewell|onnxruntime FILE MODEL_NAME
"""

import ctypes
import re
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import models


def resident_bytes() -> int:
    """The process's own, without the pages of shared libraries."""
    ctypes.CDLL(None).malloc_trim(0)  # What loading freed is not memory that running needs.
    (kibibytes,) = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


if __name__ == "__main__":
    runtime, file, name = sys.argv[1:]
    inputs, before = models.inputs(name), resident_bytes()
    library = import_module(runtime)
    if runtime == "tunewell":
        loaded, arguments = library.load(file, threads=1), [inputs]
    else:
        options = library.SessionOptions()
        options.intra_op_num_threads = 1
        loaded, arguments = library.InferenceSession(file, options), [None, inputs]
    for _ in range(3):
        loaded.run(*arguments)
    print(round((resident_bytes() - before) / 1e6))
