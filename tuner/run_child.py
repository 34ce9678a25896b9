"""The child process that checks and times candidates."""

import time
from functools import cache, partial
from math import inf
from random import Random
from statistics import median
from typing import Any

from tunewell.compiler.building.wire import decode_workload
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.native import Context
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.tuner.calibration import Calibration
from tunewell.tuner.cold import Ring, ordinary_numbers
from tunewell.tuner.comparison import is_precise
from tunewell.tuner.measurer import CheckedKernel, Measurer
from tunewell.tuner.wire import decode_arrays, decode_binary

_WARM_UP_BELOW = 0.05
_LEAST_SCRATCH = 16 << 20

# After each round of a trial, the share of its baseline's time that a candidate may take and go on.
_TRIAL_MARGINS = (1.2, 1.04, 1.01, 1.0, 0.995, 0.99, 0.99, 0.99)
_TRIAL_SECONDS = 0.25

_LEAST_COMPARISON_ROUNDS = 3
_COMPARISON_MARGIN = 1.1

# A timing that something disturbed is taken again, for so many seconds in a trial, or for
# this share of a final comparison.
_TRIAL_PATIENCE, _COMPARISON_PATIENCE, _MOST_PATIENCE = 0.03, 0.3, 3.0


class Bench:
    """Holds what the parent tells it to: workloads by key, and their contenders by digest."""

    def __init__(self) -> None:
        self._ring = ordinary_numbers()
        self._measurers: dict[str, Measurer] = {}
        self._last: Measurer | None = None
        self._calibration_for = cache(Calibration)
        self._scratch_bytes = -1

    def limits(self, target: Message) -> Message:
        chosen = target_from_json(target)
        # Threads share the memory bus, so this is more than they get, as a limit must be.
        reading = self._ring.bytes_per_second() * chosen.threads
        peak = self._calibration_for(chosen).flops_per_second
        return {"flops_per_second": peak, "bytes_per_second": reading}

    def open(
        self,
        key: str,
        keep: list[str],
        workload: str,
        target: Message,
        payload: bytes,
        tolerances: list[float],
        seconds: float,
    ) -> Message:
        chosen = target_from_json(target)
        self._threads, self._calibration = chosen.threads, self._calibration_for(chosen)
        for gone in self._measurers.keys() - keep:
            self._measurers.pop(gone).checked_kernels.clear()
        function = decode_workload(workload)
        self._measurers[key] = Measurer(function, decode_arrays(payload), tolerances, seconds)
        return {}

    def check(self, key: str, keep: list[str], **fields: Any) -> Message:
        measurer, binary = self._measurers[key], decode_binary(**fields)
        measurer.checked_kernels = {digest: measurer.checked_kernels[digest] for digest in keep}
        # Kernels share their scratch memory, as they do in a model.
        if (needed := binary.code.scratch_bytes(self._threads)) > self._scratch_bytes:
            self._scratch_bytes = max(2 * needed, _LEAST_SCRATCH)
            self._context = Context(self._threads, self._scratch_bytes)
        kernel = LoadedKernel(binary.code, self._threads, self._context)
        outcome = measurer.check(binary, kernel, self._ring_for)
        if isinstance(outcome, str):
            return {"mismatch": outcome}
        measurer.checked_kernels[binary.digest] = outcome
        return {"seconds": outcome.fastest}

    def trial(self, field: list[list[str]]) -> Message:
        """Time the first in turns with its baseline, for as long as it might be the faster."""
        times = self._line_up(field, _TRIAL_PATIENCE)
        end, (own, *baselines) = time.monotonic() + _TRIAL_SECONDS, times.values()
        for margin in _TRIAL_MARGINS:
            for checked in times:
                times[checked].append(self._sample(checked))
            if (baselines and min(own) > margin * min(baselines[0])) or time.monotonic() > end:
                break
        return self._outcome(times)

    def compare(self, field: list[list[str]], rounds: int, seconds: float) -> Message:
        """Time all in turns, in a new order each round. One that is well behind another of its
        workload drops out, and steady times end the final comparison early."""
        end = time.monotonic() + seconds
        times = self._line_up(field, min(_COMPARISON_PATIENCE * seconds, _MOST_PATIENCE))
        running, rng = list(times), Random(0)
        for lap in range(1, rounds + 1):
            rng.shuffle(running)
            for checked in running:
                times[checked].append(self._sample(checked))
            if lap < _LEAST_COMPARISON_ROUNDS:
                continue
            if time.monotonic() > end or all(is_precise(times[each]) for each in running):
                break
            leaders: dict[Measurer, float] = {}
            for each in running:
                leaders[each.measurer] = min(leaders.get(each.measurer, inf), median(times[each]))
            running = [
                c for c in running if min(times[c]) <= _COMPARISON_MARGIN * leaders[c.measurer]
            ]
        return self._outcome(times)

    def _ring_for(self, nbytes: int) -> Ring:
        if nbytes > self._ring.nbytes:
            self._ring = ordinary_numbers(2 * nbytes)
        return self._ring

    def _line_up(self, field: list[list[str]], patience: float) -> dict[CheckedKernel, list[float]]:
        """Warm the activations. `time` wakes the threads."""
        self._field = [self._measurers[key].checked_kernels[digest] for key, digest in field]
        self._patience = patience
        self._calm: dict[CheckedKernel, list[float]] = {checked: [] for checked in self._field}
        quickest = min(self._field, key=lambda checked: checked.fastest)
        if quickest.fastest < _WARM_UP_BELOW:
            quickest.time(switched=False)
        self._last = quickest.measurer
        return {checked: [] for checked in self._field}

    def _outcome(self, times: dict[CheckedKernel, list[float]]) -> Message:
        return {
            "times": [times[each] for each in self._field],
            "calm": [self._calm[each] for each in self._field],
        }

    def _sample(self, checked: CheckedKernel) -> float:
        """A calm timing, or else the fastest of those that were tried."""
        switched, self._last = checked.measurer is not self._last, checked.measurer
        fastest = inf
        while True:
            started = time.monotonic()
            seconds, calm = self._calibration.watch(partial(checked.time, switched=switched))
            if calm:
                self._calm[checked].append(seconds)
                return seconds
            fastest = min(fastest, seconds)
            self._patience -= time.monotonic() - started
            if self._patience <= 0:
                return fastest


if __name__ == "__main__":
    bench = Bench()
    serve({verb: getattr(bench, verb) for verb in ("limits", "open", "check", "trial", "compare")})
