"""How kernels are called. The code generator and the runtime both follow this.

    void kernel(void **args, Context *context)

`args` holds the inputs, then the outputs: dense, row-major, aligned to their element type, and
no output overlapping anything else. A parallel loop of `count` iterations becomes

    context->parallel(context, task, closure, count)
    void task(void *closure, int64 begin, int64 end, int64 thread)

which returns once tasks have covered `range(count)`. Tasks that run at once get different
`thread` numbers, all below `context->threads`. Parallel loops do not nest.
"""

from dataclasses import dataclass, field

ALIGNMENT = 64

# The fields of a context, in order, eight bytes each. A runtime may append its own.
CONTEXT_FIELDS = (
    "parallel",  # the function above
    "threads",
    "scratch",  # `KernelCode.scratch_bytes` of memory, on an `ALIGNMENT` boundary
    "status",  # 0, until a kernel stores one of the failures below
)
INDEX_OUT_OF_RANGE = 1
OUTSIDE_FAILURE = 2


def context_offset(name: str) -> int:
    return 8 * CONTEXT_FIELDS.index(name)


@dataclass(frozen=True, slots=True)
class KernelCode:
    """An object file that defines `symbol`, and needs nothing beyond libc and libm.

    With a `backend`, it is a model that this outside back end runs instead.
    """

    symbol: str
    object_code: bytes = field(repr=False)
    shared_scratch: int
    thread_scratch: int
    backend: str | None = None

    def scratch_bytes(self, threads: int) -> int:
        return self.shared_scratch + threads * self.thread_scratch
