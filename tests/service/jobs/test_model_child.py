import asyncio
from dataclasses import asdict

import numpy as np
import onnx
import pytest

from tests.onnx_graphs import Model, normal
from tunewell import Error
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.host import host_target
from tunewell.service.jobs.children import job_child
from tunewell.service.jobs.types import JobRequest
from tunewell.service.settings import load_settings

pytestmark = pytest.mark.slow


def plan(model, folder, **limits):
    async def ask():
        with job_child("tunewell.service.jobs.model_child", "preparing") as call:
            return await call("kernels", request | {"path": str(path), "name": "net"})

    onnx.save(model, path := folder / "model.onnx")
    settings = load_settings().model_dump(mode="json") | limits
    request = {"settings": settings, "request": asdict(JobRequest("tune", "id"))}
    request["target"] = target_to_json(host_target(1))
    return asyncio.run(ask())


def test_a_model_over_the_memory_limit_names_the_limit(tmp_path):
    m = Model()
    weight = np.ones(2**24, "float32")
    with pytest.raises(Error, match="TUNEWELL_JOB_MEMORY_BYTES"):
        plan(m.build(m.Add(m.input(weight), weight)), tmp_path, job_memory_bytes=weight.nbytes)


def test_a_model_over_the_time_limit_names_the_limit(tmp_path):
    m = Model()
    x = m.input(normal(4, 4))
    for _ in range(100_000):
        x = m.Softmax(x)
    with pytest.raises(Error, match=r"took too long.*TUNEWELL_COMPILE_SECONDS"):
        plan(m.build(x), tmp_path, compile_seconds=1)
