"""Compile a model in a new process, and print the seconds and peak bytes that it took as JSON.

python -m benchmarks.fresh_compile MODEL DB THREADS DIMS_AS_JSON
"""

import json
import os
import re
import sys
import time
from pathlib import Path

import tunewell

if __name__ == "__main__":
    model, db, threads, dims = sys.argv[1:]
    os.environ["TUNEWELL_CACHE_LIMIT"] = "0"
    # The compiler's modules load on first use, so the time includes theirs.
    started = time.perf_counter()
    tunewell.compile(model, db=db, threads=int(threads), dims=json.loads(dims))
    seconds = time.perf_counter() - started
    # getrusage's peak would include that of the process that started this one.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({"seconds": seconds, "peak_bytes": int(kibibytes) * 1024}))
