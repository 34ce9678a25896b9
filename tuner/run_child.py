"""The child process that checks and times candidates."""

import time
from functools import cache, partial
from math import inf
from random import Random
from statistics import median
from typing import Any

from tunewell.compiler.building.wire import decode_target, decode_workload
from tunewell.compiler.runtime.kernel import LoadedKernel
from tunewell.compiler.runtime.native import Context
from tunewell.compiler.system.process import Message, serve
from tunewell.tuner.cold import Ring, ordinary_numbers
from tunewell.tuner.station import Contender, Station
from tunewell.tuner.verdict import is_precise
from tunewell.tuner.wire import decode_arrays, decode_binary
from tunewell.tuner.yardstick import Yardstick

_WARM_UP_BELOW = 0.05
_LEAST_SCRATCH = 16 << 20

# After each round of a duel, the share of its rival's time that a candidate may take and go on.
_DUEL_MARGINS = (1.2, 1.04, 1.01, 1.0, 0.995, 0.99, 0.99, 0.99)
_DUEL_SECONDS = 0.25

_LEAST_RACE_ROUNDS = 3
_RACE_MARGIN = 1.1

# A timing that something disturbed is taken again, for this long in a duel, or share of a race.
_DUEL_PATIENCE, _RACE_PATIENCE, _MOST_PATIENCE = 0.03, 0.3, 3.0


class Bench:
    """Holds what the parent tells it to: workloads by key, and their contenders by digest."""

    def __init__(self) -> None:
        self._ring = ordinary_numbers()
        self._stations: dict[str, Station] = {}
        self._last: Station | None = None
        self._yardstick_for = cache(Yardstick)
        self._scratch_bytes = -1

    def limits(self, target: Message) -> Message:
        chosen = decode_target(target)
        # Threads share the memory bus, so this is more than they get, as a limit must be.
        reading = self._ring.bytes_per_second() * chosen.threads
        peak = self._yardstick_for(chosen).flops_per_second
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
        chosen = decode_target(target)
        self._threads, self._yardstick = chosen.threads, self._yardstick_for(chosen)
        for gone in self._stations.keys() - keep:
            self._stations.pop(gone).contenders.clear()
        function = decode_workload(workload)
        self._stations[key] = Station(function, decode_arrays(payload), tolerances, seconds)
        return {}

    def check(self, key: str, keep: list[str], **fields: Any) -> Message:
        station, binary = self._stations[key], decode_binary(**fields)
        station.contenders = {digest: station.contenders[digest] for digest in keep}
        # Kernels share their scratch memory, as they do in a model.
        if (needed := binary.code.scratch_bytes(self._threads)) > self._scratch_bytes:
            self._scratch_bytes = max(2 * needed, _LEAST_SCRATCH)
            self._context = Context(self._threads, self._scratch_bytes)
        kernel = LoadedKernel(binary.code, self._threads, self._context)
        outcome = station.check(binary, kernel, self._ring_for)
        if isinstance(outcome, str):
            return {"mismatch": outcome}
        station.contenders[binary.digest] = outcome
        return {"seconds": outcome.fastest}

    def duel(self, field: list[list[str]]) -> Message:
        """Time the first in turns with its rival, for as long as it might be the faster."""
        times = self._line_up(field, _DUEL_PATIENCE)
        end, (own, *rivals) = time.monotonic() + _DUEL_SECONDS, times.values()
        for margin in _DUEL_MARGINS:
            for contender in times:
                times[contender].append(self._sample(contender))
            if (rivals and min(own) > margin * min(rivals[0])) or time.monotonic() > end:
                break
        return self._outcome(times)

    def race(self, field: list[list[str]], rounds: int, seconds: float) -> Message:
        """Time all in turns, in a new order each round. One that is well behind another of its
        workload drops out, and steady times end the race early."""
        end = time.monotonic() + seconds
        times = self._line_up(field, min(_RACE_PATIENCE * seconds, _MOST_PATIENCE))
        running, rng = list(times), Random(0)
        for lap in range(1, rounds + 1):
            rng.shuffle(running)
            for contender in running:
                times[contender].append(self._sample(contender))
            if lap < _LEAST_RACE_ROUNDS:
                continue
            if time.monotonic() > end or all(is_precise(times[each]) for each in running):
                break
            leaders: dict[Station, float] = {}
            for each in running:
                leaders[each.station] = min(leaders.get(each.station, inf), median(times[each]))
            running = [c for c in running if min(times[c]) <= _RACE_MARGIN * leaders[c.station]]
        return self._outcome(times)

    def _ring_for(self, nbytes: int) -> Ring:
        if nbytes > self._ring.nbytes:
            self._ring = ordinary_numbers(2 * nbytes)
        return self._ring

    def _line_up(self, field: list[list[str]], patience: float) -> dict[Contender, list[float]]:
        """Warm the activations. `time` wakes the threads."""
        self._field = [self._stations[key].contenders[digest] for key, digest in field]
        self._patience = patience
        self._calm: dict[Contender, list[float]] = {contender: [] for contender in self._field}
        quickest = min(self._field, key=lambda contender: contender.fastest)
        if quickest.fastest < _WARM_UP_BELOW:
            quickest.time(switched=False)
        self._last = quickest.station
        return {contender: [] for contender in self._field}

    def _outcome(self, times: dict[Contender, list[float]]) -> Message:
        return {
            "times": [times[each] for each in self._field],
            "calm": [self._calm[each] for each in self._field],
        }

    def _sample(self, contender: Contender) -> float:
        """A calm timing, or else the fastest of those that were tried."""
        switched, self._last = contender.station is not self._last, contender.station
        fastest = inf
        while True:
            started = time.monotonic()
            seconds, calm = self._yardstick.watch(partial(contender.time, switched=switched))
            if calm:
                self._calm[contender].append(seconds)
                return seconds
            fastest = min(fastest, seconds)
            self._patience -= time.monotonic() - started
            if self._patience <= 0:
                return fastest


if __name__ == "__main__":
    bench = Bench()
    serve({verb: getattr(bench, verb) for verb in ("limits", "open", "check", "duel", "race")})
