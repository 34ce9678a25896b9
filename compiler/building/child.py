"""The child process that builds kernels."""

import gc

from tunewell.compiler.building.wire import decode_workload, encode_code
from tunewell.compiler.codegen.kernel import build_kernel
from tunewell.compiler.schedule.generate import replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json


def build(workload: str, trace: str, target: Message, symbol: str) -> Message:
    function = replay(decode_workload(workload), Trace.from_text(trace)).function
    code = build_kernel(function, target_from_json(target), symbol)
    return {"payload": encode_code(code, function.symbols)}


if __name__ == "__main__":
    gc.freeze()  # Building makes much garbage, and each collection would search all the modules.
    serve({"build": build, "greet": dict})
