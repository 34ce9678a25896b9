"""What each of a job's kernels is worth, asked of the child that holds its model."""

from asyncio import to_thread
from dataclasses import asdict, dataclass

from tunewell.database.codec import target_to_json
from tunewell.database.sql import SqlStore
from tunewell.service.jobs.board import get_job, model_of
from tunewell.service.jobs.children import Call
from tunewell.service.jobs.types import Job
from tunewell.service.jobs.waves import Kernel, Stake, best_seconds
from tunewell.service.settings import Settings, settings_to_json
from tunewell.service.storage.models import model_path


@dataclass(slots=True)
class Planner:
    """The model is loaded at the first question, so a recovered workflow loads it again."""

    store: SqlStore
    settings: Settings
    job: str
    call: Call
    kernels: list[Kernel] | None = None

    async def stakes(self) -> dict[str, Stake]:
        job = await to_thread(get_job, self.store, self.job)
        assert job.target
        if self.kernels is None:
            self.kernels = await self._load(job)
        best = await to_thread(best_seconds, self.store, self.kernels, job.target)
        reply = await self.call("stakes", {"best": best, "seconds": self.settings.compile_seconds})
        return {
            kernel.key: Stake(kernel, best.get(kernel.key), *reply["stakes"][kernel.key])
            for kernel in self.kernels
        }

    async def _load(self, job: Job) -> list[Kernel]:
        assert job.target
        model = await to_thread(model_of, self.store, job)
        request = {"settings": settings_to_json(self.settings), "request": asdict(job.request)}
        path = model_path(self.settings, model)
        reply = await self.call(
            "kernels",
            request | {"path": str(path), "name": model.name, "target": target_to_json(job.target)},
        )
        return [Kernel(*fields) for fields in reply["kernels"]]
