"""How kernels are called. The code generator and the runtime both follow this.

    void kernel(void **args, Context *context)

`args` holds the inputs, then the outputs: dense, row-major, aligned to their element type, and
no output overlapping anything else. The exception is a guard's fallback, which reads each element
of its output before it writes it. A kernel with symbolic dimensions also gets a last argument,
which points to their sizes as int64. A parallel loop of `count` iterations becomes

    context->parallel(context, task, closure, count)
    void task(void *closure, int64 begin, int64 end, int64 thread)

which returns once tasks have covered `range(count)`. Tasks that run at once get different
`thread` numbers, all below `context->threads`. Parallel loops do not nest.
"""

from dataclasses import dataclass, field
from hashlib import sha256

from tunewell.compiler.tir.index import Dim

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


def extern_symbol(name: str) -> str:
    """A kernel imports a user's extern as `void symbol(int64 *buffers, Context *context)`.

    `buffers` holds the counts of inputs and of outputs, and then for each: its address, the place
    of its element type in `dtypes.ITEMSIZE`, its rank and its dimensions.
    """
    return f"tunewell_extern_{sha256(name.encode(errors='replace')).hexdigest()[:16]}"


def context_offset(name: str) -> int:
    return 8 * CONTEXT_FIELDS.index(name)


@dataclass(frozen=True, slots=True)
class KernelCode:
    """An object file that defines `symbol`, and needs nothing beyond libc and libm.

    With a `backend`, it is a model that this external back end runs instead. With symbolic
    dimensions, `scratch` gives the two amounts for any sizes, in terms of the kernel's symbols.
    """

    symbol: str
    object_code: bytes = field(repr=False)
    shared_scratch: int
    thread_scratch: int
    backend: str | None = None
    scratch: tuple[Dim, Dim] | None = field(default=None, repr=False)

    def scratch_bytes(self, threads: int) -> int:
        return self.shared_scratch + threads * self.thread_scratch
