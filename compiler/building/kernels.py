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
from tunewell.compiler.building.wire import decode_code, encode_code, encode_target, encode_workload
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.errors import Error
from tunewell.compiler.records.record import Record
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.schedule import Scheduled
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.cores import usable_cores
from tunewell.compiler.system.process import Child, Failure, open_pool
from tunewell.compiler.target.abi import KernelCode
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
class Order:
    """A workload, and what its trace has made of it. The trace may come from a `record`."""

    workload: Workload
    scheduled: Scheduled
    record: Record | None = None

    @property
    def symbol(self) -> str:
        return f"kernel_{self.workload.hash[:16]}"


def build_kernels(orders: Sequence[Order], target: Target) -> list[KernelCode]:
    """The same code, whether it comes from the cache, from a child or from this process."""
    cache, machine = CodeCache(), (target.arch, target.cpu, target.features)
    keys = {o: f"{o.workload.key}\n{machine}\n{o.scheduled.trace.to_text()}" for o in orders}
    found = {order: code for order, key in keys.items() if (code := cache.get(key))}
    needed, built = [order for order in orders if order not in found], dict[Order, bytes]()
    try:
        _build_unproven([o for o in needed if o.record and not o.record.evidence], target, built)
        _build([order for order in needed if order not in built], target, built)
    finally:  # After a bad record, the next try starts from here.
        cache.put({keys[order]: code for order, code in built.items()})
    every = {**found, **built}
    return [decode_code(every[order], order.scheduled.function.symbols) for order in orders]


def build_apart(
    child: Child, workload: Workload, trace: Trace, target: Target, symbol: str, seconds: float
) -> bytes:
    """In a child that runs `CHILD_MODULE`. Raises `Failure` if it fails, dies or takes longer."""
    request = {
        "workload": encode_workload(workload),
        "trace": trace.to_text(),
        "target": encode_target(target),
        "symbol": symbol,
    }
    return bytes(child.call("build", request, seconds, inf)["payload"])


def _build_unproven(orders: Sequence[Order], target: Target, built: dict[Order, bytes]) -> None:
    """LLVM may hang or abort on these, so only children that can be killed build them."""

    def build(order: Order, child: Child) -> None:
        assert order.record
        recipe = order.workload, order.scheduled.trace, target, order.symbol
        try:
            built[order] = build_apart(child, *recipe, BUILD_SECONDS)
        except Failure as failure:
            raise BadRecord(order.record, order.workload.name, failure) from None

    if orders:
        count = min(usable_cores(), 1 + len(orders) // _KERNELS_PER_CHILD)
        with open_pool(CHILD_MODULE, count) as pool:
            for job in [pool.submit(partial(build, order)) for order in orders]:
                job.result()


def _build(orders: Sequence[Order], target: Target, built: dict[Order, bytes]) -> None:
    """What a child fails to build is built here, where its error has its own type."""
    waiting = deque(orders)
    busy: list[Future[None]] = []

    def taken() -> Iterator[Order]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def here(order: Order) -> bytes:
        function = order.scheduled.function
        try:
            return encode_code(build_kernel(function, target, order.symbol), function.symbols)
        except Error as error:
            if order.record:
                raise BadRecord(order.record, order.workload.name, error) from None
            raise

    def assist(child: Child) -> None:
        child.call("greet", {}, inf, inf)  # Nobody waits for one that is still starting.
        busy.append(done := Future[None]())
        try:
            for order in taken():
                if order.workload.tunable:  # No other can be read back.
                    recipe = order.workload, order.scheduled.trace, target, order.symbol
                    built[order] = build_apart(child, *recipe, inf)
        finally:
            done.set_result(None)

    if len(orders) >= _KERNELS_PER_CHILD and usable_cores() > 1:
        count = min(usable_cores() - 1, len(orders) // (_KERNELS_PER_CHILD // 2) - 1)
        with open_pool(CHILD_MODULE, count) as pool:
            for _ in range(count):
                pool.submit(assist)
            for order in taken():
                built[order] = here(order)
            wait(list(busy))
    for order in orders:
        built[order] = built.get(order) or here(order)
