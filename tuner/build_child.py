"""The child process that schedules and compiles candidates, and computes references."""

from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.generate import following, generate, replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.tir.deserialize import from_json
from tunewell.tuner.process import Message, serve
from tunewell.tuner.reference import compute_reference
from tunewell.tuner.space import Decision, Wishes
from tunewell.tuner.wire import Binary, decode_target, encode_arrays, encode_binary


class Workshop:
    """`compile` works on what `schedule` made last."""

    def schedule(
        self,
        workload: Message,
        target: Message,
        wishes: Wishes | None = None,
        trace: Message | None = None,
    ) -> Message:
        function, follow = from_json(workload), following(wishes or {})
        path: list[Decision] = []

        def choose(name: str, choices: tuple[int, ...]) -> int:
            path.append(Decision(name, choices, follow(name, choices)))
            return path[-1].taken

        self._target = decode_target(target)
        try:
            if trace is None:
                self._scheduled = generate(function, self._target, choose)
            else:
                self._scheduled = replay(function, Trace.from_json(trace))
        except ScheduleError as error:
            return {"path": path, "refused": str(error)}
        return {"trace": self._scheduled.trace.to_json()}

    def compile(self) -> Message:
        code = build_kernel(self._scheduled.function, self._target)
        return encode_binary(Binary(code, self._scheduled.layouts))


def reference(workload: Message, target: Message) -> Message:
    found = compute_reference(from_json(workload), decode_target(target))
    payload = encode_arrays([*found.inputs, *found.outputs])
    return {"payload": payload, "tolerances": found.tolerances, "seconds": found.seconds}


if __name__ == "__main__":
    workshop = Workshop()
    serve({"schedule": workshop.schedule, "compile": workshop.compile, "reference": reference})
