"""A database with something for every page, in which whatever a user can name is markup."""

from dataclasses import asdict, dataclass, replace

from tests.database.samples import HERE, matmul, packed_matmul, record
from tests.onnx_graphs import Model, normal
from tests.service.bodies import report, submit
from tests.service.live import bearer
from tunewell.compiler.records.record import Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.codec import target_to_json
from tunewell.database import withdraw
from tunewell.database.codec import json_text
from tunewell.database.service_tables import misses
from tunewell.service.jobs.presence import Identity, beat
from tunewell.service.jobs.shards import announce_progress
from tunewell.service.jobs.store import changing
from tunewell.service.jobs.types import State
from tunewell.tuner.progress import KernelProgress


def markup(what):
    """It breaks out of text, and out of an attribute in either kind of quotes."""
    return f"""{what}'"><img src=x class=injected>&amp;"""


@dataclass
class Scene:
    """`pages` has each path, with the names that it must show."""

    admin: str
    job: str
    workload: str
    pages: dict[str, list[str]]


def set_scene(live):
    store, admin = live.store, live.token("admin", markup("token"))
    m = Model()
    x = m.input(normal(4, 32), markup("input"), shape=[markup("dim"), 32])
    upload = {"params": {"name": markup("model")}, "headers": bearer(admin)}
    content = m.build(m.Add(x, m.input(normal(4, 32), "y", shape=[None, 32]))).SerializeToString()
    model = live.http.post("/v1/models", content=content, **upload).json()["id"]
    beat(store, Identity("w", markup("worker"), replace(HERE, cpu_model=markup("cpu"))), 3600)

    workload = Workload(replace(matmul().function, name=markup("kernel")))
    (trace, rewritten), author = packed_matmul(), markup("author")
    other = generate(workload.function, HERE, lambda name, choices: choices[-1]).trace
    first = record(workload, 8e-6, trace=trace, created=1e9, compiler_version="0.1.0")
    best = record(workload, 2e-6, trace=other, author=author, final=True)
    crash = record(workload, None, status=Status.CRASH, error=markup("crash"))
    sized = record(workload, 1e-6, trace=trace, dims=((markup("dim"), 8),))
    store.commit([workload], [first, best, crash, sized])
    store.derive([(best, rewritten)])
    [dummy] = store.dummies([(best.id, rewritten.hash)]).values()

    options = {"dims": {markup("dim"): [1, 8]}, "shapes": {markup("input"): [4, 32]}}
    done, failed, queued = (submit(live, model, bearer(admin), **options) for _ in range(3))
    kernel = KernelProgress(workload.name, workload.hash, 2, workload.flops, 3, 8e-6, 8e-6, 1e-6)
    reported = {"name": workload.name, "workload": workload.hash, "shapes": [[markup("dim"), 48]]}
    reported |= {"executed_flops": workload.flops, "implementation": "direct", "schedule": "exact"}
    reported |= {"record": best.id, "recorded_seconds": best.seconds}
    for elapsed, seconds in (1, 8e-6), (2, 2e-6):
        with changing(store, done) as change:
            change.update(elapsed=elapsed, trials=3, target=json_text(target_to_json(HERE)))
            progress = asdict(replace(kernel, seconds=seconds))
            announce_progress(change, "search", {workload.hash: progress})
    with changing(store, done) as change:
        change.announce("warning", {"message": markup("warning")})
        kernels = [reported | {"inputs": inputs} for inputs in ([], [0])]
        change.end(State.SUCCEEDED, report=json_text({"kernels": kernels}), artifact=model)
    with changing(store, failed) as change:
        change.end(State.FAILED, markup("error"))

    for m in 2, 3:
        missed = Workload(replace(matmul(m).function, name=markup("miss")))
        report(live, {missed: 1 / m}, replace(HERE, cpu_model=markup("other cpu")), bearer(admin))
    with store.connector.transaction(write=True) as connection:
        aside = {"state": "aside", "error": markup("failure")}
        connection.execute(misses.update().where(misses.c.wanted < 0.4), aside)
    store.commit([], [gone := record(workload, 9e-6, author=markup("culprit"))])
    withdraw(store, ids=[gone.id])

    pages = {
        "/": ["model", "token", "worker", "kernel"],
        "/new": ["model", "input"],
        f"/new/{model}": ["model", "input", "dim", "cpu"],
        "/jobs": ["model", "token"],
        f"/jobs/{done}": ["model", "kernel", "dim", "input", "warning"],
        f"/jobs/{failed}": ["error"],
        f"/jobs/{queued}": ["model"],
        "/workloads": ["kernel"],
        f"/workloads/{workload.hash}": ["kernel", "model", "dim"],
        f"/workloads/{rewritten.hash}": ["model"],
        f"/records/{best.id}": ["kernel", "author"],
        f"/records/{dummy.id}": ["author"],
        f"/compare?id={crash.id}&id={sized.id}": ["crash", "dim"],
        f"/compare?id={first.id}&id={best.id}": ["author"],
        "/tokens": ["token"],
        f"/models/{model}": ["model", "dim"],
        "/misses": ["miss", "other cpu", "token", "failure"],
        "/records": ["culprit"],
    }
    return Scene(admin, done, workload.hash, pages)
