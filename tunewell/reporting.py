"""Telling a service which kernels had no record, so that its idle workers tune them.

Reports leave in a thread of their own. One that fails is dropped, as the next compile repeats it.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Thread
from typing import Any

from tunewell.compiler.errors import Error
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.deserialize import size_from_json
from tunewell.compiler.tir.index import MAX_DIMENSION, Symbol, index
from tunewell.database import DatabaseSpec
from tunewell.database.opening import service_of

_EXIT_SECONDS = 1.0  # the longest that reports delay the end of a process
_USUAL_SIZE = 128  # of a dimension that data decides
_sending: set[Thread] = set()


def recipient(db: DatabaseSpec) -> str | None:
    """The address of the service that is to hear of this database's misses."""
    if os.environ.get("TUNEWELL_REPORT_MISSES", "").strip().lower() in ("0", "false", "no", "off"):
        return None
    with suppress(Error):  # The compile will name what is wrong with it.
        return service_of(db)
    return None


def scale_of(sizes: Iterable[int]) -> tuple[int, ...]:
    """Sizes between the same powers of two are served by one schedule."""
    return tuple((size - 1).bit_length() for size in sizes)


@dataclass(frozen=True, slots=True)
class Demand:
    """What one program wants of a service. `data` is from `stages.demand.demand`."""

    address: str
    target: Target
    data: Mapping[str, Any]

    def report(self, *, dynamic: bool) -> None:
        """The kernels as they were scheduled, with the `dynamic` ones or without."""

        def missed(kernel: Mapping[str, Any]) -> list[Sequence[int]]:
            return [
                own for own, is_hit in kernel["variants"] if not is_hit and (dynamic or not own)
            ]

        self._send(missed)

    def report_run(self, sizes: Mapping[str, int]) -> None:
        """The dynamic kernels at a run's sizes, but for those with a record at that scale."""

        def missed(kernel: Mapping[str, Any]) -> Iterator[Sequence[int]]:
            symbols = [Symbol(name, sizes.get(name, _USUAL_SIZE)) for name in kernel["symbols"]]
            own = [index(size_from_json(size, symbols)).size for size in kernel["dims"]]
            served = (scale_of(each) for each, is_hit in kernel["variants"] if is_hit)
            if own and 1 <= min(own) <= max(own) <= MAX_DIMENSION and scale_of(own) not in served:
                yield own

        self._send(missed)

    def _send(self, missed: Callable[[Mapping[str, Any]], Iterable[Sequence[int]]]) -> None:
        from tunewell.database.http import open_http  # Most users need no HTTP client.

        def work() -> None:
            with suppress(Exception):
                misses = [
                    {
                        "workload": {"hash": hash, "function": self.data["functions"][hash]},
                        "sizes": sizes,
                        "share": min(kernel["share"], 1),
                    }
                    for kernel in self.data["kernels"]
                    for hash in [kernel["workload"]]
                    for sizes in missed(kernel)
                ]
                if misses:
                    with open_http(self.address) as store:
                        store.report_misses(misses, self.target)
            _sending.discard(thread)

        thread = Thread(target=work, name="tunewell misses", daemon=True)
        with suppress(RuntimeError):  # No thread starts while Python ends, or past a limit.
            _sending.add(thread)
            thread.start()


@atexit.register
def wait_for_reports(seconds: float = _EXIT_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    for thread in filter(Thread.is_alive, list(_sending)):
        thread.join(max(deadline - time.monotonic(), 0))
