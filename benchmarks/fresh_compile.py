"""Compile a model for one thread in a new process, and print the seconds that it took.

python -m benchmarks.fresh_compile MODEL DB DIMS_AS_JSON
"""

import json
import os
import sys
import time

import tunewell

if __name__ == "__main__":
    model, db, dims = sys.argv[1:]
    os.environ["TUNEWELL_CACHE_LIMIT"] = "0"
    # The compiler's modules load on first use, so the time includes theirs.
    started = time.perf_counter()
    tunewell.compile(model, db=db, threads=1, dims=json.loads(dims))
    print(f"{time.perf_counter() - started:.1f}")
