"""A builder that swaps some candidates' machine code for faulty code.

As a script, it tunes into a database: faults.py DATABASE LOCK TRIALS [NUMBER:FAULT ...]
"""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tests.tuner.toys import TARGET, Task, matmul, tune
from tunewell.compiler.target.abi import KernelCode
from tunewell.compiler.target.llvm import compile_module
from tunewell.database import open_store
from tunewell.tuner.builder import Built
from tunewell.tuner.tune import TunerParts, child_processes

KERNEL = matmul()

_BODIES = {
    "crash": "store volatile i32 1, ptr inttoptr (i64 8 to ptr)\n ret void",
    "hang": "br label %spin\nspin:\n load volatile ptr, ptr %args\n br label %spin",
    "idle": "ret void",
    "zeros": f"""%slot = getelementptr ptr, ptr %args, i64 2
        %out = load ptr, ptr %slot
        call void @llvm.memset(ptr %out, i8 0, i64 {KERNEL.function.outputs[0].nbytes}, i1 false)
        ret void""",
}


def faulty_code(fault):
    text = f"define void @kernel(ptr %args, ptr %context) #0 {{\n{_BODIES[fault]}\n}}"
    return KernelCode("kernel", compile_module(text, TARGET), 0, 0)


class FaultyBuilder:
    """`faults` maps the number of a distinct trace, in the order of building, to its fault."""

    def __init__(self, builder, faults):
        self._builder, self._faults, self._numbers = builder, faults, {}

    def schedule(self, candidates, deadline):
        return self._builder.schedule(candidates, deadline)

    def build(self, candidates, deadline):
        return list(map(self._spoil, self._builder.build(candidates, deadline)))

    def keep(self, builds):
        """Faulty code must stay out of the cache."""

    def _spoil(self, build):
        if isinstance(build, Built):
            number = self._numbers.setdefault(build.trace, len(self._numbers))
            if fault := self._faults.get(number):
                return replace(build, binary=replace(build.binary, code=faulty_code(fault)))
        return build


def faulty_parts(lock, faults):
    @contextmanager
    def workers(target, patience):
        with child_processes(target, patience) as (builder, runner):
            yield FaultyBuilder(builder, faults), runner

    return TunerParts(workers=workers, lock=lock)


if __name__ == "__main__":
    database, lock, trials, *faults = sys.argv[1:]
    parts = faulty_parts(Path(lock), {int(f.split(":")[0]): f.split(":")[1] for f in faults})

    def report(now):
        print(now.trials, flush=True)

    with open_store(database) as store:
        tune([Task(KERNEL)], store, parts, trials=int(trials), progress=report)
