"""A real server with two real workers and tokens, and small models to give it."""

from collections import Counter
from contextlib import ExitStack, closing

import onnx

from tests.onnx_graphs import Model, assert_close, normal, run_onnxruntime
from tests.services import Processes, wait_for
from tunewell import load
from tunewell.compiler.pipeline import extract_tasks
from tunewell.compiler.target.host import host_target
from tunewell.database import open_sql
from tunewell.database.http import Client
from tunewell.service import client
from tunewell.service.jobs import store as job_store
from tunewell.service.jobs.types import State
from tunewell.service.storage.tokens import create_token

# Far more than any test waits, so that only `trials` or a cancel ends a job.
LONG = 3600


class Network:
    """Three dense layers. Networks of different widths share no kernel."""

    def __init__(self, folder, width):
        m = Model()
        x = m.input(normal(48, width), "x", shape=["batch", width])
        for rows, columns in (width, 96), (96, width + 128), (width + 128, 192):
            x = m.Relu(m.MatMul(x, normal(rows, columns)))
        self.proto, self.feeds, self.dims = m.build(x), m.feeds, {"batch": 48}
        self.path = folder / f"net{width}.onnx"
        onnx.save(self.proto, self.path)
        self.workloads = [task.workload for task in extract_tasks(self.path, self.dims)]

    def check(self, program):
        outputs = list(program.run(self.feeds).values())
        assert_close(outputs, run_onnxruntime(self.proto, self.feeds))


class Team(ExitStack):
    """Ada's view of a service, and the processes behind it."""

    def __init__(self, folder, db, workers=2, **env):
        super().__init__()
        self.folder, self.db, self._size = folder, db, workers
        self._env = {"TUNEWELL_DEAD_SECONDS": 4, "TUNEWELL_MISS_SECONDS": 1} | env
        self.store = self.enter_context(open_sql(db))
        self._processes = self.enter_context(Processes(folder))
        self.token = create_token(self.store, "ada", "write")[1]
        self._worker_token = create_token(self.store, "workers", "write")[1]
        self.server = self._processes.serve(db, workers=0, **self._env)
        self.url, self._port = self.server.url, self.server.port
        self.client = self.enter_context(closing(Client(self.url, self.token)))
        self.workers = []

    def restore(self):
        """Start whichever processes are missing, and wait until the dead are forgotten."""
        self.restart_server()
        self.workers = [worker for worker in self.workers if worker.running]
        while len(self.workers) < self._size:
            self.workers.append(self.start_worker(self._worker_token))
        ids = {worker.ready()["id"] for worker in self.workers}
        wait_for(lambda: {w["id"] for w in self.get("/v1/workers")["items"]} == ids, "the workers")
        return self

    def restart_server(self):
        if not self.server.running:
            self.server = self._processes.serve(self.db, workers=0, port=self._port, **self._env)

    def start_worker(self, token, db=None):
        return self._processes.worker(db or self.db, self.url, TUNEWELL_TOKEN=token, **self._env)

    def get(self, path):
        return self.client.call("GET", path)

    def submit(self, network, kind="tune", **fields):
        model = client.upload_model(self.client, network.path)["id"]
        request = {"kind": kind, "model": model, "dims": network.dims, "threads": 1}
        budget = {"seconds": LONG} if kind == "tune" else {}
        return client.submit_job(self.client, request | budget | fields)["id"]

    def job(self, id):
        return client.get_job(self.client, id)

    def ended(self, id):
        wait_for(lambda: State(self.job(id)["state"]).ended, "the job to end")
        return self.job(id)

    def succeeded(self, id, network):
        """The job, once its program has given the right values."""
        job = self.ended(id)
        assert job["state"] == "succeeded", job["error"]
        client.download_artifact(self.client, id, self.folder / f"{id}.tw")
        network.check(load(self.folder / f"{id}.tw"))
        return job

    def events(self, id, kind):
        return [e.data for e in job_store.events_after(self.store, id, 0, 10**6) if e.kind == kind]

    def records(self, network):
        history = self.store.history(network.workloads, host_target(1))
        return [record for records in history.values() for record in records]

    def trials(self, network):
        """The records of candidates, none of which may have been tried twice."""
        found = [record for record in self.records(network) if not record.final]
        assert set(Counter((r.workload, r.trace) for r in found).values()) <= {1}
        return found

    def children(self):
        own = [self.server, *self.workers]
        return [pid for process in own for pid in process.family() if pid != process.pid]

    def await_no_children(self, seconds=30):
        wait_for(lambda: not self.children(), "the children to end", seconds)
