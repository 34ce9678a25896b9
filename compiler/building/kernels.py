"""Builds the kernels that the cache lacks. LLVM's bindings let one thread in at a time, and half
of the work is Python's, so other cores help through child processes."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from tunewell.compiler.building.cache import CodeCache
from tunewell.compiler.building.wire import decode_code, encode_code, encode_target, encode_workload
from tunewell.compiler.codegen.abi import KernelCode
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.cores import usable_cores
from tunewell.compiler.process import Child, open_pool
from tunewell.compiler.records import Workload
from tunewell.compiler.schedule.schedule import Scheduled
from tunewell.compiler.target import Target

# A child takes as long to start as about this many kernels take to build.
_KERNELS_PER_CHILD = 12


@dataclass(frozen=True, slots=True, eq=False)
class Order:
    """A workload, and what its trace has made of it."""

    workload: Workload
    scheduled: Scheduled

    @property
    def symbol(self) -> str:
        return f"kernel_{self.workload.hash[:16]}"


def build_kernels(orders: Sequence[Order], target: Target) -> list[KernelCode]:
    """The same code, whether it comes from the cache, from a child or from this process."""
    cache, machine = CodeCache(), (target.arch, target.cpu, target.features)
    keys = {o: f"{o.workload.key}\n{machine}\n{o.scheduled.trace.to_text()}" for o in orders}
    found = {order: code for order, key in keys.items() if (code := cache.get(key))}
    built = _build([order for order in orders if order not in found], target)
    cache.put({keys[order]: code for order, code in built.items()})
    every = {**found, **built}
    return [decode_code(every[order], order.scheduled.function.symbols) for order in orders]


def _build(orders: Sequence[Order], target: Target) -> Mapping[Order, bytes]:
    """What a child fails to build is built here, where its error has its own type."""
    waiting, built = deque(orders), dict[Order, bytes]()
    busy: list[Future[None]] = []

    def taken() -> Iterator[Order]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def here(order: Order) -> bytes:
        function = order.scheduled.function
        return encode_code(build_kernel(function, target, order.symbol), function.symbols)

    def assist(child: Child) -> None:
        child.call("greet", {}, inf, inf)  # Nobody waits for one that is still starting.
        busy.append(done := Future[None]())
        try:
            for order in taken():
                if not order.workload.tunable:  # It cannot be read back.
                    continue
                request = {
                    "workload": encode_workload(order.workload),
                    "trace": order.scheduled.trace.to_text(),
                    "target": encode_target(target),
                    "symbol": order.symbol,
                }
                built[order] = child.call("build", request, inf, inf)["payload"]
        finally:
            done.set_result(None)

    if len(orders) >= _KERNELS_PER_CHILD and usable_cores() > 1:
        count = min(usable_cores() - 1, len(orders) // (_KERNELS_PER_CHILD // 2) - 1)
        with open_pool("tunewell.compiler.building.child", count) as pool:
            for _ in range(count):
                pool.submit(assist)
            for order in taken():
                built[order] = here(order)
            wait(list(busy))
    return {order: built.get(order) or here(order) for order in orders}
