"""Prometheus metrics. Requests are this process's; jobs and workers are the whole service's."""

import time
from collections import Counter as Tally
from collections.abc import Iterator
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tunewell.database.sql import SqlStore
from tunewell.service.api.replies import HEADERS
from tunewell.service.jobs import misses, presence
from tunewell.service.jobs import store as job_store


class Metrics:
    def __init__(self, store: SqlStore) -> None:
        self._store = store
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "tunewell_http_requests",
            "Requests that were answered",
            ["method", "route", "status"],
            registry=self.registry,
        )
        self.seconds = Histogram(
            "tunewell_http_request_seconds",
            "Time from a request's start to its reply's",
            ["method", "route"],
            registry=self.registry,
        )
        self.records = Counter(
            "tunewell_records_posted", "New records committed over HTTP", registry=self.registry
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts, workers = job_store.count_jobs(self._store), presence.list_workers(self._store)
        by_state = GaugeMetricFamily("tunewell_jobs", "Jobs in each state", labels=["state"])
        for state, count in counts.items():
            by_state.add_metric([state], count)
        live = GaugeMetricFamily("tunewell_workers", "Live workers", labels=["machine"])
        machines = Tally(worker.target.machine for worker in workers)
        # An alert on too few workers needs a 0 to see.
        known = {
            target.machine
            for target in (*self._store.targets(), *misses.waiting_targets(self._store))
        }
        for machine in sorted({*known, *machines}) or [""]:
            live.add_metric([machine], machines[machine])
        queued = GaugeMetricFamily("tunewell_misses", "Misses in each state", labels=["state"])
        for name, count in misses.count_misses(self._store).items():
            queued.add_metric([name], count)
        yield from (by_state, live, queued)


def observed(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Count and time each request, and give its reply the service's headers."""

    async def observe(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        def count(status: int) -> None:
            # Labels come from fixed sets, so that no client can grow the registry.
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "other")
            metrics.requests.labels(method, route, status).inc()
            metrics.seconds.labels(method, route).observe(time.monotonic() - started)

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)  # A page has a policy of its own.
                count(message["status"])
            await send(message)

        try:
            await app(scope, receive, reply)
        except Exception:
            count(500)
            raise

    return observe
