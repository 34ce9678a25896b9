"""Builds the kernels that the cache lacks. LLVM's bindings let one thread in at a time, and half
of the work is Python's, so other cores help through child processes."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf

from tunewell.compiler.building.cache import CodeCache
from tunewell.compiler.building.wire import (
    decode_code,
    decode_workload,
    encode_code,
    encode_workload,
)
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import replay
from tunewell.compiler.schedule.schedule import Scheduled
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.cores import usable_cores
from tunewell.compiler.system.process import Child, ChildFailure, open_pool
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.target import Target

# A child takes as long to start as about this many kernels take to build.
_KERNELS_PER_CHILD = 12
CHILD_MODULE = "tunewell.compiler.building.child"
BUILD_SECONDS = 30.0  # for a trace that no tuner has built yet


class BadRecord(Exception):
    """The schedule of this record does not build."""

    def __init__(self, record: Record, kernel: str, cause: object) -> None:
        super().__init__(f"it does not build: {cause}")
        self.record, self.kernel = record, kernel


@dataclass(frozen=True, slots=True, eq=False)
class BuildRequest:
    """A workload, and what its trace has made of it. The trace may come from a `record`."""

    workload: Workload
    scheduled: Scheduled
    record: Record | None = None


def code_key(workload: Workload, trace: Trace, target: Target) -> str:
    """All that machine code depends on. A dynamic workload's sizes are not in it."""
    return f"{workload.hash}\n{target.arch, target.cpu, target.features}\n{trace.to_text()}"


def build_kernels(requests: Sequence[BuildRequest], target: Target) -> list[KernelCode]:
    """The same code, whether it comes from the cache, from a child or from this process."""
    cache, keys = (
        CodeCache(),
        {r: code_key(r.workload, r.scheduled.trace, target) for r in requests},
    )
    distinct = {key: request for request, key in keys.items()}
    found = {key: code for key in distinct if (code := cache.get(key))}
    needed, built = [r for k, r in distinct.items() if k not in found], dict[BuildRequest, bytes]()
    try:
        _build_unproven([r for r in needed if r.record and not r.record.evidence], target, built)
        _build([request for request in needed if request not in built], target, built)
    finally:  # After a bad record, the next try starts from here.
        cache.put(new := {keys[request]: code for request, code in built.items()})
    found |= new
    return [decode_code(found[keys[r]], r.scheduled.function.symbols) for r in requests]


def build_apart(
    child: Child, workload: Workload, trace: Trace, target: Target, seconds: float, end: float = inf
) -> bytes:
    """In a child that serves `child.build`. Raises `ChildFailure` if it fails or takes more than
    `seconds`, and `OutOfTime` at the deadline `end`."""
    message = {
        "workload": encode_workload(workload),
        "trace": trace.to_text(),
        "target": target_to_json(target),
        "symbol": _symbol(workload),
    }
    return bytes(child.call("build", message, seconds, end)["payload"])


def _symbol(workload: Workload) -> str:
    return f"kernel_{workload.hash[:16]}"


def _build_unproven(
    requests: Sequence[BuildRequest], target: Target, built: dict[BuildRequest, bytes]
) -> None:
    """LLVM may hang or abort on these, so only children that can be killed build them."""

    def build_one(request: BuildRequest, child: Child) -> None:
        assert request.record
        recipe = request.workload, request.scheduled.trace, target
        try:
            built[request] = build_apart(child, *recipe, BUILD_SECONDS)
        except ChildFailure as failure:
            raise BadRecord(request.record, request.workload.name, failure) from None

    if requests:
        count = min(usable_cores(), 1 + len(requests) // _KERNELS_PER_CHILD)
        with open_pool(CHILD_MODULE, count) as pool:
            for job in [pool.submit(partial(build_one, request)) for request in requests]:
                job.result()


def _build(
    requests: Sequence[BuildRequest], target: Target, built: dict[BuildRequest, bytes]
) -> None:
    """What a child fails to build is built here, where its error has its own type."""
    waiting = deque(requests)
    busy: list[Future[None]] = []

    def taken() -> Iterator[BuildRequest]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def here(request: BuildRequest) -> bytes:
        function = request.scheduled.function
        if function.symbols and request.workload.tunable:
            # Encoding reorders symbolic sizes' terms, so start from what a child would get.
            with suppress(Error):  # No child builds one that cannot run at its guessed sizes.
                workload = decode_workload(encode_workload(request.workload))
                function = replay(workload, request.scheduled.trace).function
        try:
            return encode_code(
                build_kernel(function, target, _symbol(request.workload)), function.symbols
            )
        except Error as error:
            if request.record:
                raise BadRecord(request.record, request.workload.name, error) from None
            raise

    def assist(child: Child) -> None:
        child.call("greet", {}, inf, inf)  # Nobody waits for one that is still starting.
        busy.append(done := Future[None]())
        try:
            for request in taken():
                if request.workload.tunable:  # No other can be read back.
                    recipe = request.workload, request.scheduled.trace, target
                    built[request] = build_apart(child, *recipe, inf)
        finally:
            done.set_result(None)

    if len(requests) >= _KERNELS_PER_CHILD and usable_cores() > 1:
        count = min(usable_cores() - 1, len(requests) // (_KERNELS_PER_CHILD // 2) - 1)
        with open_pool(CHILD_MODULE, count) as pool:
            for _ in range(count):
                pool.submit(assist)
            for request in taken():
                built[request] = here(request)
            wait(list(busy))
    for request in requests:
        built[request] = built.get(request) or here(request)
