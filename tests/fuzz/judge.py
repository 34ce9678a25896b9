"""Whether Tunewell's answer to a case is right."""

import re
from dataclasses import dataclass

import numpy as np

from tests.fuzz.bounds import evaluate
from tests.fuzz.faults import RUNTIME_FAULTS
from tests.fuzz.runners import Stopped

# Refusals of valid graphs that the manual lists.
_LIMITS = (
    r"erf\(u?int",
    "Resize node .*'(sizes|scales)' is only known at run time",
    "runtimes differ on the divisor",
    r"a window of \d+ does not fit a padded size",
)

# ONNX Runtime's approximations are coarser than ours, and this is only to catch a wrong meaning.
_SLACK = {2: 1e-2, 4: 1e-4, 8: 1e-5}


@dataclass(frozen=True, slots=True)
class Verdict:
    """`kind` is one of:

    - "both": right by the reference, which ONNX Runtime confirms
    - "reference": right by the reference, where ONNX Runtime cannot run or has a known fault
    - "undecided": the oracles disagree for no known reason, and Tunewell sides with one
    - "limit": refused as the manual says
    - "wrong", "refused" or "crash": a failure
    """

    kind: str
    detail: str = ""
    compared: int = 0
    elements: int = 0

    @property
    def failed(self):
        return self.kind in ("wrong", "refused", "crash")


def judge(case, ours, theirs):
    runs = evaluate(case)
    got = ours(case, case.model({name: runs[0][name].dtype for name in case.outputs}))
    if isinstance(got, Stopped):
        listed = got.kind == "refused" and any(re.search(limit, got.message) for limit in _LIMITS)
        return Verdict("limit" if listed else got.kind, got.message)

    made = [name for node in case.nodes for name in node.output]
    peer = theirs(case, case.model({name: runs[0][name].dtype for name in (*made, *case.outputs)}))
    kind, detail = ("reference", "") if isinstance(peer, Stopped) else _agreement(case, runs, peer)
    for run, known in enumerate(runs):
        for name in case.outputs:
            complaint = _complaint(known[name], got[run][name])
            if complaint and not (
                kind == "undecided" and _alike(got[run][name], peer[run][name], known[name])
            ):
                return Verdict("wrong", f"{name} in run {run} {complaint}")
    outputs = [known[name] for known in runs for name in case.outputs]
    compared = sum(int((~each.unknown).sum()) for each in outputs)
    return Verdict(kind, detail, compared, sum(each.value.size for each in outputs))


def _complaint(wanted, got, slack=0.0):
    if (got.dtype, got.shape) != (wanted.dtype, wanted.value.shape):
        return f"is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.value.shape)}"
    if not (misses := wanted.misses(got, slack)).any():
        return None
    at = tuple(map(int, np.argwhere(misses)[0]))
    return (
        f"is wrong in {misses.sum()} of {got.size} places; at {list(at)} it is {got[at]!s}, "
        f"not {wanted.value[at]} ± {wanted.radius[at]:.2g}"
    )


def _alike(got, peer, wanted):
    if (got.dtype, got.shape) != (peer.dtype, peer.shape):
        return False
    disputed = wanted.misses(got) if got.shape == wanted.value.shape else ...
    slack = _SLACK[got.itemsize] if got.dtype.kind == "f" else 0
    return np.allclose(got[disputed], peer[disputed], slack, slack, equal_nan=True)


def _agreement(case, runs, peer):
    """The first node on which the oracles differ is the one to account for."""
    for node in case.nodes:
        for known, results in zip(runs, peer, strict=True):
            for name in node.output:
                slack = _SLACK.get(known[name].dtype.itemsize, 0)
                if not (complaint := _complaint(known[name], results[name], slack)):
                    continue
                args = [known[each].array for each in node.input if each]
                for operators, applies, reason in RUNTIME_FAULTS:
                    if node.op_type in operators.split() and applies(*args):
                        return "reference", reason
                return "undecided", f"{node.op_type}: ONNX Runtime's {name} {complaint}"
    return "both", ""
