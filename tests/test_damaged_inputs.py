"""Mutation fuzzing of our parsers: each input works, or is refused with an `Error`.

TUNEWELL_FUZZ_ROUNDS multiplies the number of inputs. A failure names its seed.
"""

import copy
import hashlib
import io
import json
import os
import random
import struct

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tunewell
from tests.compiler.runtime.test_file import parse
from tests.compiler.tir.test_serialize import everything, places
from tests.compiling import compiled
from tests.database.samples import HERE, dynamic_matmul, matmul, packed_matmul, record
from tests.onnx_graphs import Model, normal
from tunewell.compiler.pipeline import extract_tasks, prepare
from tunewell.compiler.schedule.generate import generate, replay
from tunewell.compiler.schedule.trace import Trace
from tunewell.compiler.tir.deserialize import from_json
from tunewell.compiler.tir.hashing import exact_hash
from tunewell.compiler.tir.printer import format_function
from tunewell.compiler.tir.serialize import to_json
from tunewell.database import export_records, import_records, open_sql

ROUNDS = int(os.environ.get("TUNEWELL_FUZZ_ROUNDS", "1"))
NUMBERS = [0, 1, -1, 2, 3, 17, 1000, 2**31 - 1, 2**31, 2**63, -(2**63), 10**30]
ODDITIES = [
    None,
    True,
    0.5,
    float("nan"),
    float("inf"),
    "",
    "\0",
    "\ud800",
    "a" * 999,
    [],
    {},
    [[]],
]


def fuzz(count, attempt):
    """Some inputs must get past the parser, or the mutations are too coarse to find anything."""
    refused = 0
    for seed in range(count * ROUNDS):
        try:
            attempt(random.Random(seed))
        except tunewell.Error:
            refused += 1
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
    assert 0 < refused < count * ROUNDS


def mutated(data, rng):
    root = [copy.deepcopy(data)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        every = list(places(root))
        parent, key = rng.choice(every)
        old = parent[key]
        alike = [p[k] for p, k in every if type(p[k]) is type(old)]
        match rng.randrange(6):
            case 0 if parent is not root:
                del parent[key]
            case 1 if isinstance(parent, list):
                parent.insert(key, copy.deepcopy(rng.choice(alike)))
            case 2:
                parent[key] = copy.deepcopy(rng.choice(ODDITIES + NUMBERS))
            case 3 | 4 if type(old) is int:
                parent[key] = rng.choice([old + 1, old - 1, *NUMBERS])
            case _:
                parent[key] = copy.deepcopy(rng.choice(alike))
    return root[0]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, source = rng.randrange(len(content)), rng.randrange(len(content))
        match rng.randrange(8):
            case 0:
                del content[at : at + rng.randint(1, 8)]
            case 1:
                content[at:at] = content[source : source + rng.randint(1, 8)]
            case 2 | 3:
                content[at] = rng.choice([0, 1, 0x7F, 0xFF, content[source]])
            case _:
                content[at] ^= 1 << rng.randrange(8)
    return bytes(content)


def network():
    m, branch = Model(), Model()
    x = m.input(normal(1, 2, 4), "x", ["n", 2, 4])
    y = m.MaxPool(m.Conv(x, normal(2, 2, 1), pads=[1, 0]), kernel_shape=[2])
    y = m.Softmax(m.Reshape(y, m.Constant(value=numpy_helper.from_array(np.int64([-1, 4])))))
    branch.nodes.append(helper.make_node("Neg", [y], ["negated"]))
    arm = branch.build("negated").graph
    chosen = m.If(m.input(True, "c"), then_branch=arm, else_branch=arm)
    return m.build(m.CumSum(chosen, 1), m.TopK(y, [2], outputs=2)[1])


@pytest.fixture(scope="module")
def workloads():
    tasks = extract_tasks(network(), {"n": [3]})
    return [everything(), matmul(relu=True).function, *(task.workload.function for task in tasks)]


def test_traces(workloads):
    traces = [(each, generate(each, HERE).trace.to_json()) for each in workloads]

    def attempt(rng):
        workload, data = rng.choice(traces)
        text = json.dumps(mutated(data, rng), separators=(",", ":"))
        if rng.random() < 0.1:
            text = damaged(text.encode() + b"    ", rng).decode(errors="replace").strip()
        trace = Trace.from_text(text)
        assert str(trace) is not None and trace.decisions.keys() == trace.choices.keys()
        assert format_function(replay(workload, trace).function)

    fuzz(400, attempt)


def test_workloads(workloads):
    stored = [to_json(each) for each in (*workloads, packed_matmul()[1].function)]

    def attempt(rng):
        function = from_json(mutated(rng.choice(stored), rng))
        assert exact_hash(from_json(to_json(function))) == exact_hash(function)
        assert format_function(function)

    fuzz(400, attempt)


def test_exports(tmp_path):
    own = matmul(), dynamic_matmul(5)
    with open_sql(tmp_path / "a.db") as store:
        store.commit(own, [record(each, 1) for each in own])
        export_records(store, file := io.BytesIO())
    lines = [json.loads(line) for line in file.getvalue().splitlines()]
    for line in lines:  # Without their digests, changed records get as far as the database.
        line.get("record", {}).pop("id", None)
        line.get("record", {}).get("target", {}).pop("id", None)
        line.get("workload", {}).pop("hash", None)

    with open_sql(tmp_path / "b.db") as store:

        def attempt(rng):
            n = rng.randrange(len(lines))
            changed = [*lines[:n], mutated(lines[n], rng), *lines[n + 1 :]]
            content = "\n".join(map(json.dumps, changed)).encode()
            if rng.random() < 0.2:
                content = damaged(file.getvalue(), rng)
            import_records(store, io.BytesIO(content), "export")

        fuzz(150, attempt)
        assert export_records(store, io.BytesIO()).skipped == 0


def test_programs(tmp_path):
    """A header is signed anew, to get past the checksum. Such a program is loaded but not run: its
    code is trusted, and relies on the header."""
    path = tmp_path / "m.tw"
    m = Model()
    compiled(m.build(m.Add(m.input(normal(2, 3), shape=["n", 3]), normal(3)))).save(path)
    content = path.read_bytes()
    header, body = parse(content)
    header["report"] = {}

    def attempt(rng):
        text = json.dumps(mutated(header, rng)).encode()
        rest = text + bytes(-(64 + len(text)) % 4096) + body
        hashed = struct.pack("<QQQ", 64 + len(rest), 2, len(text)) + rest
        signed = content[:8] + hashlib.sha256(hashed).digest() + hashed
        path.write_bytes(damaged(content, rng) if rng.random() < 0.2 else signed)
        assert repr(tunewell.load(path))

    fuzz(200, attempt)


def test_onnx_files(tmp_path):
    content = network().SerializeToString()

    def attempt(rng):
        (tmp_path / "m.onnx").write_bytes(damaged(content, rng))
        prepare(tmp_path / "m.onnx")

    fuzz(300, attempt)
