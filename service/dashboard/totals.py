"""The overview's figures. They read much of the database, so no page waits long for them."""

import logging
import threading
import time
from dataclasses import dataclass

from tunewell.database import summaries
from tunewell.database.connection import DatabaseError
from tunewell.database.sql import SqlStore
from tunewell.database.store import Stats
from tunewell.database.summaries import Summary, WorkloadFilter, WorkloadResults

NEWEST = 1000  # the workloads among which gains are sought
_GAINS = 8
_LEAST_GAIN = 1.02  # Less is noise.
_PATIENCE_SECONDS = 0.1
_REST = 50  # times as long as the last count took, since a worker may be timing on this machine

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Totals:
    stats: Stats
    gains: list[tuple[WorkloadResults, Summary]]
    counted: float


class Tally:
    """Counts in a thread, when a page asks and the last count is old enough."""

    def __init__(self, store: SqlStore) -> None:
        self._store, self._counting = store, threading.Lock()
        self._latest: Totals | None = None
        self._due = 0.0

    def latest(self) -> Totals | None:
        """None until the first count has ended."""
        if time.monotonic() >= self._due and self._counting.acquire(blocking=False):
            thread = threading.Thread(target=self._count, name="tally", daemon=True)
            thread.start()
            thread.join(_PATIENCE_SECONDS)
        return self._latest

    def _count(self) -> None:
        started = time.monotonic()
        try:
            self._latest = Totals(self._store.stats(), _best_gains(self._store), time.time())
        except DatabaseError as error:
            _log.warning("the database failed", extra={"cause": str(error)})
        else:
            self._due = started + _REST * (time.monotonic() - started)
        finally:
            self._counting.release()


def _best_gains(store: SqlStore) -> list[tuple[WorkloadResults, Summary]]:
    entries, _ = summaries.search(store, WorkloadFilter(), NEWEST)
    gains = [(e, s) for e in entries for s in e.summaries if s.gain and s.gain >= _LEAST_GAIN]
    return sorted(gains, key=lambda pair: pair[1].gain or 0, reverse=True)[:_GAINS]
