"""The child process that schedules and compiles candidates, and computes references."""

import gc

from tunewell.compiler.building.child import build
from tunewell.compiler.building.wire import decode_workload
from tunewell.compiler.errors import ScheduleError
from tunewell.compiler.schedule.generate import following, generate, replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.tuner.reference import compute_reference
from tunewell.tuner.space import Decision, Overrides
from tunewell.tuner.wire import encode_arrays, encode_layouts


def schedule(
    workload: str, target: Message, overrides: Overrides | None = None, trace: str | None = None
) -> Message:
    function, follow = decode_workload(workload), following(overrides or {})
    path: list[Decision] = []

    def choose(name: str, choices: tuple[int, ...]) -> int:
        path.append(Decision(name, choices, follow(name, choices)))
        return path[-1].taken

    try:
        if trace is None:
            scheduled = generate(function, target_from_json(target), choose)
        else:
            scheduled = replay(function, Trace.from_text(trace))
    except ScheduleError as error:
        return {"path": path, "refused": str(error)}
    return {"trace": scheduled.trace.to_text(), "layouts": encode_layouts(scheduled.layouts)}


def reference(workload: str, target: Message) -> Message:
    found = compute_reference(decode_workload(workload), target_from_json(target))
    payload = encode_arrays([*found.inputs, *found.outputs])
    return {"payload": payload, "tolerances": found.tolerances, "seconds": found.seconds}


if __name__ == "__main__":
    gc.freeze()  # Building makes much garbage, and each collection would search all the modules.
    gc.set_threshold(50_000)
    serve({"schedule": schedule, "build": build, "reference": reference})
