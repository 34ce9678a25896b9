"""The schema's examples. They are made by the real code, so a service accepts them."""

from tunewell.compiler import te
from tunewell.compiler.records.record import TIMING_VERSION, Record, Status
from tunewell.compiler.records.workload import Workload
from tunewell.compiler.schedule.generate import generate
from tunewell.compiler.target.codec import target_to_json
from tunewell.compiler.target.target import Target
from tunewell.compiler.te.lower import lower
from tunewell.database import codec

_x = te.placeholder((64,), "float32", "x")
_workload = Workload(lower(te.function([_x], [te.compute((64,), lambda i: _x[i] * 2, "twice")])))
_target = Target("x86_64", "haswell", ("avx", "avx2", "fma"), "Core i7-4770 family 6 model 60", 4)
_record = Record(
    workload=_workload.hash,
    target=_target,
    trace=generate(_workload.function, _target).trace,
    run_secs=(2.1e-8, 2.0e-8, 2.2e-8),
    status=Status.OK,
    arg_types=_workload.arg_types,
    dims=(),
    compiler_version="0.1.0",
    timing_version=TIMING_VERSION,
    author="ada",
    created=1.7e9,
)

TARGET = target_to_json(_target)
WORKLOAD = codec.workload_to_json(_workload)
RECORD = codec.record_to_json(_record)
DIGEST = _workload.hash
