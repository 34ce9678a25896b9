"""The child that holds a job's model on the server, and plans its tune."""

from dataclasses import dataclass
from pathlib import Path

from tunewell.compiler.partition.plan import Plan
from tunewell.compiler.pipeline import extract_tasks, for_target
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.stages.demand import calls_by_size
from tunewell.compiler.system.confinement import time_limit
from tunewell.compiler.system.process import Message, serve
from tunewell.compiler.target.codec import target_from_json
from tunewell.database import MemoryStore
from tunewell.database.codec import workload_to_json
from tunewell.service.jobs.loading import load_request, working_on
from tunewell.service.jobs.types import JobRequest
from tunewell.service.settings import confine


@dataclass(slots=True)
class _Planner:
    """Keeps the plan from wave to wave, so that workers do not wait for the model to load."""

    plan: Plan | None = None

    def kernels(
        self, settings: Message, request: Message, path: str, name: str, target: Message
    ) -> Message:
        limits, job = confine(settings), JobRequest(**request)
        with working_on(Path(path), name, limits):
            asked, chosen = load_request(Path(path), job), target_from_json(target)
            if asked.max_error:
                plan = asked.study(chosen, MemoryStore()).proposal(asked.max_error)
            else:
                plan = asked.loaded.plan()
            self.plan = for_target(plan, chosen)
            return {"kernels": [_kernel(task.workload) for task in extract_tasks(self.plan)]}

    def weights(self, best: dict[str, float], seconds: float) -> Message:
        assert self.plan
        with time_limit(seconds):
            sizes = calls_by_size(self.plan.cheapest(best), self.plan.points)
            return {"weights": self.plan.task_weights(best), "sizes": sizes}


def _kernel(workload: Workload) -> list[object]:
    """The fields of a `waves.Kernel`."""
    data = workload_to_json(workload) | {"sizes": list(workload.sizes)}
    return [workload.key, workload.hash, workload.anchor, workload.name, workload.flops, data]


if __name__ == "__main__":
    planner = _Planner()
    serve({"kernels": planner.kernels, "weights": planner.weights})
