"""The store that a Tunewell service offers, and a connection to such a service."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from random import SystemRandom
from typing import Any, TypeVar

import httpx2

from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import DummyKey, Record, dummy_entry
from tunewell.compiler.records.workload import ArgType, SymbolSizes, Workload
from tunewell.compiler.target.codec import target_from_json, target_to_json
from tunewell.compiler.target.target import Target
from tunewell.database import codec, decoding
from tunewell.database.own_service import OwnServiceAuth
from tunewell.database.similar import FamilyMember
from tunewell.database.store import Hashed, SimilarWorkload, Stats, TargetStats, check_batch

# Every reply has this header, by which a client tells a service from any other server.
API_HEADER, API_VERSION = "Tunewell-Api", "1"

_BATCH = 1000  # Half of what a service takes by default.
_PAUSES = (0.25, 0.5, 1, 2, 4)  # between the tries of a request
_LONGEST_PAUSE = 10

T = TypeVar("T")


class Unavailable(Error):
    """The service, or its database, is down. The same request may succeed later."""


class _Passing(Unavailable):
    """It is likely to pass in seconds. The reply may have asked for a `pause`."""

    def __init__(self, message: str, reply: httpx2.Response | None = None) -> None:
        super().__init__(message)
        asked = reply.headers.get("retry-after", "") if reply else ""
        self.pause = min(int(asked), _LONGEST_PAUSE) if re.fullmatch("[0-9]{1,9}", asked) else 0


class Refused(Error):
    """The service answered with this `status`."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Requests to one service, whose failures are `Error`s.

    `token` defaults to $TUNEWELL_TOKEN, and then to that of this user's own server at the address.
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = _checked(url)
        token = (os.environ.get("TUNEWELL_TOKEN", "") if token is None else token).strip()
        if not re.fullmatch("[!-~]*", token):
            raise Error("TUNEWELL_TOKEN holds characters that no token has; copy it again")
        # A server drops an idle connection after 5 s, perhaps just as it is used again.
        limits = httpx2.Limits(keepalive_expiry=2)
        own = OwnServiceAuth(httpx2.URL(self.url))
        self._http = httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            auth=None if token else own,
            timeout=httpx2.Timeout(300, connect=10),
            limits=limits,
            transport=httpx2.HTTPTransport(limits=limits) if own.is_local else None,  # no proxy
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx2.Response]:
        """A successful reply whose body is still to be read. The options are those of httpx2."""
        try:
            with self._http.stream(method, path, **options) as reply:
                self._check(reply)
                yield reply
        except httpx2.RequestError as error:
            cause = str(error) or type(error).__name__
            was_cut = isinstance(
                error, httpx2.ReadError | httpx2.WriteError | httpx2.RemoteProtocolError
            )
            raise (_Passing if was_cut else Unavailable)(
                f"the service at {self.url} cannot be reached: {cause}; "
                "check the address, and that `tunewell serve` runs there"
            ) from None

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        repeatable: bool = False,
        **options: Any,
    ) -> Any:
        """Send `body` as JSON. Gives the reply's JSON, or None if it has no body.

        A GET, or another request that is `repeatable`, is tried again after a passing failure.
        """
        if body is not None:
            options["content"] = codec.json_text(body)
            options["headers"] = {"Content-Type": "application/json"}
        pauses = iter(_PAUSES if repeatable or method == "GET" else ())
        while True:
            try:
                with self.stream(method, path, **options) as reply:
                    return self._json(reply)
            except _Passing as failure:
                if (pause := next(pauses, None)) is None:
                    raise
                # Clients that failed together must not come back together.
                time.sleep(max(failure.pause, pause * SystemRandom().uniform(0.5, 1)))

    def _json(self, reply: httpx2.Response) -> Any:
        try:
            return reply.json() if reply.read() else None
        except ValueError:
            raise Error(f"the reply from {self.url} is not JSON; check any proxy between") from None

    def _check(self, reply: httpx2.Response) -> None:
        status, version = reply.status_code, reply.headers.get(API_HEADER)
        if version == API_VERSION:
            if reply.is_success:
                return
            detail = (self._json(reply) or {}).get("detail", reply.reason_phrase)
            message = f"the service at {self.url} answered {status}: {detail}"
            raise _Passing(message) if status == 503 else Refused(message, status)
        if version:
            raise Error(f"the service at {self.url} has another API version; use its release")
        if status == 429 or status >= 500:
            state = "busy" if status == 429 else "down"
            message = f"the service behind {self.url} is {state} ({status}); try again later"
            raise _Passing(message, reply)
        if status == 413:
            raise Refused(f"a proxy at {self.url} refused the request's size; raise its limit", 413)
        moved = f", pointing to {reply.headers['location']!r}" if reply.next_request else ""
        raise Error(
            f"{self.url} is not a Tunewell service, as something else answered {status}{moved}; "
            "give the address that `tunewell serve` listens on"
        )


class HttpStore:
    """A call is one round trip for each thousand items, and one transaction for each round trip.

    A service makes the token's name the author of a record, which changes its id.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._unstored: dict[DummyKey, Record] = {}

    def commit(self, workloads: Sequence[Workload], records: Sequence[Record]) -> None:
        def body(part: Sequence[Workload | Record]) -> object:
            return {
                "workloads": [codec.workload_to_json(w) for w in part if isinstance(w, Workload)],
                "records": [codec.record_to_json(r) for r in part if isinstance(r, Record)],
            }

        # Only the service knows which workloads it has.
        check_batch(records, {record.workload for record in records})
        items: list[Workload | Record] = [*{w.hash: w for w in workloads}.values(), *records]
        self._post("/v1/records", items, body)

    def best(
        self,
        workloads: Sequence[Hashed],
        target: Target,
        limit: int | None = 1,
        dims: SymbolSizes = (),
    ) -> dict[str, list[Record]]:
        keys = _keys(workloads)
        found = self._ask("query", "workloads", keys, target, dims=dict(dims), limit=limit)
        return {item["workload"]: self._readable(item["records"]) for item in found}

    def history(
        self, workloads: Sequence[Hashed], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Record]]:
        found = self._ask("history", "workloads", _keys(workloads), target, dims=dict(dims))
        return {item["workload"]: self._readable(item["records"]) for item in found}

    def other_targets(
        self, workloads: Sequence[Hashed], target: Target, dims: SymbolSizes = ()
    ) -> dict[str, list[Target]]:
        found = self._ask("other-targets", "workloads", _keys(workloads), target, dims=dict(dims))
        return {i["workload"]: list(map(target_from_json, i["targets"])) for i in found}

    def sizes(self, workloads: Sequence[Hashed], target: Target) -> dict[str, list[SymbolSizes]]:
        found = self._ask("sizes", "workloads", list({w.hash: None for w in workloads}), target)
        return {i["workload"]: list(map(decoding.dims_from_json, i["dims"])) for i in found}

    def measured_types(
        self, names: Sequence[str], target: Target
    ) -> dict[str, tuple[ArgType, ...]]:
        found = self._ask("measured", "names", names, target)
        return {i["workload"]: decoding.arg_types_from_json(i["arg_types"]) for i in found}

    def similar(
        self, workloads: Sequence[FamilyMember], target: Target, dims: SymbolSizes = ()
    ) -> list[SimilarWorkload]:
        keys = [{"hash": w.hash, "family": w.family, "extents": w.extents} for w in workloads]
        found = []
        for item in self._ask("similar", "workloads", keys, target, dims=dict(dims)):
            with suppress(Error):  # Another release's workload is no loss to a search.
                if records := tuple(self._readable(item["records"])):
                    workload = decoding.sized_workload_from_json(item["workload"], dims)
                    found.append(SimilarWorkload(workload, records))
        return found

    def derive(self, entries: Sequence[tuple[Record, Workload]]) -> None:
        def body(part: Sequence[tuple[Record, Workload]]) -> object:
            pairs = [{"source": s.id, "workload": codec.workload_to_json(w)} for s, w in part]
            return {"entries": pairs}

        try:
            replies = self._post("/v1/dummies", entries, body)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            replies = []
        stored = {(key["source"], key["workload"]) for key in _items(replies)}
        for source, rewritten in entries:
            if (key := (source.id, rewritten.hash)) not in stored:
                self._unstored[key] = dummy_entry(source, rewritten)

    def dummies(self, keys: Sequence[DummyKey]) -> dict[DummyKey, Record]:
        def body(part: Sequence[DummyKey]) -> object:
            return {"keys": [{"source": source, "workload": hash} for source, hash in part]}

        found = self._readable(_items(self._post("/v1/dummies/query", keys, body)))
        stored = {(entry.derived_from, entry.workload): entry for entry in found}
        return {key: entry for key in keys if (entry := stored.get(key, self._unstored.get(key)))}

    def report_misses(self, misses: Sequence[object], target: Target) -> None:
        self._post(
            "/v1/misses", misses, lambda part: {"misses": part, "target": target_to_json(target)}
        )

    def targets(self) -> list[Target]:
        pages = [self._client.call("GET", "/v1/targets", params={"limit": _BATCH})]
        while cursor := pages[-1]["next"]:
            query = {"limit": _BATCH, "cursor": cursor}
            pages.append(self._client.call("GET", "/v1/targets", params=query))
        return list(map(target_from_json, _items(pages)))

    def stats(self) -> Stats:
        def counts(data: dict[str, int]) -> tuple[int, int, int, int]:
            return data["workloads"], data["records"], data["failed"], data["stranded"]

        all = self._client.call("GET", "/v1/stats")
        each = (TargetStats(target_from_json(t["target"]), *counts(t)) for t in all["targets"])
        return Stats(self._client.url, all["revision"], *counts(all), all["dummies"], tuple(each))

    def _ask(
        self, question: str, field: str, keys: Sequence[object], target: Target, **more: object
    ) -> list[Any]:
        path, rest = f"/v1/workloads/{question}", {"target": target_to_json(target), **more}
        return _items(self._post(path, keys, lambda part: {field: part, **rest}))

    def _post(
        self, path: str, items: Sequence[T], body: Callable[[Sequence[T]], object]
    ) -> list[Any]:
        """The replies to the items, in batches that shrink until the service takes them."""
        replies, start, size = [], 0, _BATCH
        while part := items[start : start + size]:
            try:
                replies.append(self._client.call("POST", path, body(part), repeatable=True))
                start += len(part)
            except Refused as refusal:
                if refusal.status != 413 or len(part) == 1:
                    raise
                size = len(part) // 2
        return replies

    def _readable(self, found: Iterable[object]) -> list[Record]:
        records = []
        for data in found:
            try:
                records.append(decoding.record_from_json(data))
            except Error as error:
                message = f"skipped a record in {self._client.url} that cannot be read: {error}"
                warnings.warn(message, stacklevel=2)
        return records


@contextmanager
def open_http(url: str) -> Iterator[HttpStore]:
    with closing(Client(url)) as client:
        yield HttpStore(client)


def _keys(workloads: Sequence[Hashed]) -> list[dict[str, str]]:
    return list({w.hash: {"hash": w.hash, "anchor": w.anchor} for w in workloads}.values())


def _items(replies: Iterable[Any]) -> list[Any]:
    return [item for reply in replies for item in reply["items"]]


def _checked(url: str) -> str:
    if "@" in url or "?" in url:  # It may hold a secret, so it is not shown.
        raise Error("a service's address has no user or query; put the token in TUNEWELL_TOKEN")
    try:
        parsed = httpx2.URL(url)
        named = parsed.host.encode("idna") and "%" not in parsed.host
        if parsed.scheme in ("http", "https") and named and 0 <= (parsed.port or 0) < 2**16:
            return str(parsed.copy_with(fragment=None)).rstrip("/")
    except (httpx2.InvalidURL, ValueError):
        pass
    raise Error(f"{url!r} is not a service's address; write it as http://HOST:PORT or https://HOST")
