"""The process that replays a record's trace and builds it, for reading. It runs no kernel."""

from dataclasses import dataclass

from tunewell.compiler.codegen.kernel import kernel_text
from tunewell.compiler.records.lookup import apply_trace
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.stages.repacking import restore
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.compiler.target.llvm import assembly
from tunewell.compiler.target.target import Target
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.nodes import Function
from tunewell.compiler.tir.printer import format_function
from tunewell.service.settings import confine


@dataclass(slots=True)
class _Lister:
    scheduled: tuple[Function, Target] | None = None

    def schedule(
        self,
        settings: Message,
        function: Message,
        sizes: list[int],
        trace: str,
        tuned_for: str,
        target: Message,
    ) -> Message:
        confine(settings)
        plain, machine = from_json(function, sizes), target_from_json(target)
        # As in a compile, a dummy entry's trace applies to the workload with its weights unpacked.
        packed = any(buffer.packing for buffer in plain.inputs)
        workload = Workload(restore(plain) if packed else plain)
        result = apply_trace(workload, Trace.from_text(trace), tuned_for, machine).function
        self.scheduled = result, machine
        return {"text": format_function(result)}

    def assemble(self) -> Message:
        assert self.scheduled
        function, target = self.scheduled
        return {"text": assembly(kernel_text(function, target), target)}


if __name__ == "__main__":
    lister = _Lister()
    serve({"schedule": lister.schedule, "assemble": lister.assemble})
