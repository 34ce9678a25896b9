import subprocess
import sys
from pathlib import Path

import pytest

from tests.database.samples import matmul, packed_matmul, record
from tests.service.bodies import post, put_blob, submit, upload
from tests.service.live import bearer
from tests.tunewell.manual import ROOT
from tunewell.compiler.records.record import Status
from tunewell.service.jobs.presence import Identity, beat
from tunewell.service.jobs.store import changing
from tunewell.service.jobs.types import State

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
# Half of all ids name something that is stored. The stream of a queued job never ends, so only that
# of a job that has ended is asked for. Another model is deleted, so that the artifact stays.
CONFIG = """
[dictionaries]
hashes.values = ["{workload}", "{rewritten}"]
blobs.values = ["{artifact}", "{model}"]
jobs.values = ["{job}"]
models.values = ["{model}"]

[parameters]
"path.hash" = {{ dictionary = "hashes", probability = 0.5 }}
"path.sha256" = {{ dictionary = "blobs", probability = 0.5 }}
"path.id" = {{ dictionary = "jobs", probability = 0.5 }}
"body.model" = {{ dictionary = "models", probability = 0.5 }}

[[operations]]
include-path = "/v1/jobs/{{id}}/events"
parameters = {{ id = "{job}" }}

[[operations]]
include-method = "DELETE"
parameters = {{ id = "{spare}" }}
"""


def test_the_examples_work(live):
    schemas = live.http.get("/openapi.json").json()["components"]["schemas"]
    [records], [question] = schemas["Batch"]["examples"], schemas["BestQuestion"]["examples"]
    ada = bearer(live.token("write", "ada"))
    assert post(live, "/v1/records", records, **ada).json()["added"] == 1
    [found] = post(live, "/v1/workloads/query", question).json()["items"]
    assert found["records"] == schemas["Record"]["examples"]


def test_every_failure_has_one_shape(live):
    failure = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
    for operations in live.app.openapi()["paths"].values():
        for operation in operations.values():
            for status, reply in operation["responses"].items():
                assert status < "400" or reply["content"] == failure


def test_the_page_loads_nothing(live):
    page = live.http.get("/")
    assert "tunewell submit" in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_the_manual_has_every_route_and_limit(live):
    manual = "".join(
        (ROOT / f"docs/reference/{page}.md").read_text() for page in ("http", "settings")
    )
    names = [f"{path}`" for path in live.app.openapi()["paths"]]
    names += [f"`TUNEWELL_{name.upper()}`" for name in vars(live.settings)]
    assert [name for name in names if name not in manual] == []


@pytest.mark.slow
def test_schemathesis_finds_no_fault(sql_live, tmp_path):
    live, workload, (trace, rewritten) = sql_live, matmul(), packed_matmul()
    source = record(workload, 1, trace=trace)
    live.store.commit([workload], [source, record(workload, None, status=Status.CRASH)])
    live.store.derive([(source, rewritten)])
    beat(live.store, Identity("w", "worker", source.target), 3600)
    model, spare = upload(live), upload(live, 8)
    job, artifact = submit(live, model), put_blob(live, b"program")
    with changing(live.store, job) as change:
        change.end(State.SUCCEEDED, artifact=artifact, report='{"kernels": []}')

    ids = {"workload": workload.hash, "rewritten": rewritten.hash, "model": model, "spare": spare}
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(job=job, artifact=artifact, **ids))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{live.url}/openapi.json"]
    command += ["--checks", CHECKS, "--seed", "3", "--max-examples", "10", "--no-color"]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
    command += ["--header", f"Authorization: Bearer {live.token('admin')}"]
    command += ["--generation-database", "none", "--request-timeout", "120"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
