"""The child process that schedules and compiles candidates, and computes references."""

import gc
from collections.abc import Hashable

from tunewell.compiler.building.wire import decode_workload
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.generate import Scheduled, following, generate, replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.tuner.reference import compute_reference
from tunewell.tuner.space import Decision, Overrides, overrides_of
from tunewell.tuner.wire import Binary, encode_arrays, encode_binary

_KEPT = 256


class Workshop:
    """`compile` works on what `schedule` made last. A candidate is often built soon after it was
    scheduled, so the latest schedules are kept."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, tuple[Scheduled, Message]] = {}

    def schedule(
        self,
        workload: str,
        target: Message,
        overrides: Overrides | None = None,
        trace: str | None = None,
    ) -> Message:
        function, follow = decode_workload(workload), following(overrides or {})
        path: list[Decision] = []

        def choose(name: str, choices: tuple[int, ...]) -> int:
            path.append(Decision(name, choices, follow(name, choices)))
            return path[-1].taken

        self._target = target_from_json(target)
        if trace is None and (known := self._recent.get(self._key(workload, overrides or {}))):
            self._scheduled, reply = known
            return reply
        try:
            if trace is None:
                self._scheduled = generate(function, self._target, choose)
            else:
                self._scheduled = replay(function, Trace.from_text(trace))
        except ScheduleError as error:
            return {"path": path, "refused": str(error)}
        reply = {"trace": self._scheduled.trace.to_text()}
        if trace is None:
            self._recent[self._key(workload, overrides_of(tuple(path)))] = self._scheduled, reply
            if len(self._recent) > _KEPT:
                del self._recent[next(iter(self._recent))]
        return reply

    def _key(self, workload: str, overrides: Overrides) -> Hashable:
        return workload, self._target, frozenset(overrides.items())

    def compile(self) -> Message:
        code = build_kernel(self._scheduled.function, self._target)
        return encode_binary(Binary(code, self._scheduled.layouts))


def reference(workload: str, target: Message) -> Message:
    found = compute_reference(decode_workload(workload), target_from_json(target))
    payload = encode_arrays([*found.inputs, *found.outputs])
    return {"payload": payload, "tolerances": found.tolerances, "seconds": found.seconds}


if __name__ == "__main__":
    gc.freeze()  # Building makes much garbage, and each collection would search all the modules.
    gc.set_threshold(50_000)
    workshop = Workshop()
    serve({"schedule": workshop.schedule, "compile": workshop.compile, "reference": reference})
