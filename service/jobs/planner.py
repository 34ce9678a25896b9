"""What each of a job's kernels is worth, asked of the child that holds its model."""

from asyncio import to_thread
from dataclasses import asdict, dataclass

from tunewell.compiler.target.codec import target_to_json
from tunewell.database.codec import json_text
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.children import ChildCall
from tunewell.service.jobs.store import changing, get_job, model_of
from tunewell.service.jobs.types import Job
from tunewell.service.jobs.waves import Kernel, WeightedKernel, best_seconds
from tunewell.service.settings import Settings
from tunewell.service.storage.models import model_path


@dataclass(slots=True)
class Planner:
    """The model is loaded at the first question, so a recovered workflow loads it again."""

    store: SqlStore
    settings: Settings
    job: str
    call: ChildCall
    kernels: list[Kernel] | None = None

    async def weights(self) -> dict[str, WeightedKernel]:
        job = await to_thread(get_job, self.store, self.job)
        assert job.target
        if self.kernels is None:
            self.kernels = await self._load(job)
        best = await to_thread(best_seconds, self.store, self.kernels, job.target)
        reply = await self.call("weights", {"best": best, "seconds": self.settings.compile_seconds})
        await to_thread(self._note_sizes, reply["sizes"])
        return {
            kernel.key: WeightedKernel(kernel, best.get(kernel.key), *reply["weights"][kernel.key])
            for kernel in self.kernels
        }

    def _note_sizes(self, sizes: object) -> None:
        with changing(self.store, self.job) as change:
            change.update(sizes=json_text(sizes))

    async def _load(self, job: Job) -> list[Kernel]:
        assert job.target
        model = await to_thread(model_of, self.store, job)
        settings = self.settings.model_dump(mode="json")
        request = {"settings": settings, "request": asdict(job.request)}
        path = model_path(self.settings, model)
        reply = await self.call(
            "kernels",
            request | {"path": str(path), "name": model.name, "target": target_to_json(job.target)},
        )
        return [Kernel(*fields) for fields in reply["kernels"]]
