"""python -m tests.fuzz --seconds N [--seed S], or --case N to repeat one."""

import argparse
import os
import random
import sys
from itertools import count

from tests.fuzz.campaign import fuzz

parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
parser.add_argument("--seconds", type=float, default=60)
parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="of the first case")
parser.add_argument("--case", type=int, nargs="+", help="only these, shrunk even if undecided")
parser.add_argument("--shrink", type=float, default=60, help="seconds for each failure")
options = parser.parse_args()

os.environ["TUNEWELL_CACHE_LIMIT"] = "0"  # These kernels would only push useful ones out.
if options.case:
    kinds = ("wrong", "refused", "crash", "undecided", "limit")
    summary = fuzz(options.case, float("inf"), options.shrink, kinds)
else:
    print(f"--seed {options.seed}", flush=True)
    summary = fuzz(count(options.seed), options.seconds, options.shrink)
print(summary)
sys.exit(bool(summary.failures))
