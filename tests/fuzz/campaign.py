"""Many cases in a row, and their summary."""

import time
import warnings
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tests.fuzz.case import walk
from tests.fuzz.generate import generate
from tests.fuzz.judge import judge
from tests.fuzz.runners import Apart, run_onnxruntime, run_tunewell
from tests.fuzz.shrink import shrink
from tunewell.compiler.frontend.onnx_node import CONVERTERS


@dataclass
class Summary:
    verdicts: dict = field(default_factory=dict)
    operators: set = field(default_factory=set)

    @property
    def failures(self):
        return [seed for seed, verdict in self.verdicts.items() if verdict.failed]

    def __str__(self):
        verdicts = self.verdicts.values()
        kinds = Counter(verdict.kind for verdict in verdicts)
        compared, elements = (
            sum(getattr(v, key) for v in verdicts) for key in ("compared", "elements")
        )
        missed = sorted(
            name for name in CONVERTERS.keys() - self.operators - {"Constant"} if "." not in name
        )
        faults = Counter(v.detail for v in verdicts if v.kind == "reference" and v.detail)
        return "\n".join(
            [
                f"{len(verdicts)} cases, {len(self.failures)} failed {self.failures or ''}",
                f"{kinds['both']} agree with both oracles, {kinds['reference']} with the reference "
                f"alone, {kinds['undecided']} are undecided, {kinds['limit']} meet a stated limit",
                f"{compared:,} of {elements:,} output elements are defined, and were compared",
                *(f"ONNX Runtime's known fault in {count}: {why}" for why, count in faults.items()),
                f"{len(self.operators)} operators covered; not covered: {' '.join(missed)}",
            ]
        )


@contextmanager
def judging(ours=run_tunewell):
    """Gives a function from a case to its verdict."""
    with (
        closing(Apart(ours)) as tunewell,
        closing(Apart(run_onnxruntime)) as peer,
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        yield partial(judge, ours=tunewell, theirs=peer)


def fuzz(seeds, seconds, shrinking=60, shrunk=("wrong", "refused", "crash")):
    """Print each case that fails or is undecided, with a reproducer if its kind is `shrunk`."""
    summary, deadline = Summary(), time.monotonic() + seconds
    with judging() as verdict_of:
        for seed in seeds:
            case = generate(seed)
            verdict = summary.verdicts[seed] = verdict_of(case)
            if verdict.compared:
                summary.operators.update(node.op_type for node in walk(case.nodes))
            if verdict.kind in shrunk:
                case, verdict = shrink(case, verdict, verdict_of, shrinking)
                print(f"--case {seed}: {verdict.kind}: {verdict.detail}\n{case}\n", flush=True)
            elif verdict.kind == "undecided":
                print(f"--case {seed}: undecided: {verdict.detail}\n", flush=True)
            if time.monotonic() > deadline:
                break
    return summary
