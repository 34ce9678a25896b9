"""The functions that `header` declares, as LLVM assembly. They are to C what `Machine` is to
Python: they check the inputs, keep a stack of idle frames, and call the entry point."""

from collections.abc import Sequence

from tunewell.compiler.codegen.builder import Value, integer
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.export.cpu_check import cpu_check_text
from tunewell.compiler.export.decoder import decoder_functions
from tunewell.compiler.export.function import NULL, CFunction, c_int, c_string
from tunewell.compiler.export.header import (
    BYTES,
    DATA,
    SHAPE,
    CStatus,
    has_decoder,
    max_rank,
    messages,
)
from tunewell.compiler.export.memory import memory_text
from tunewell.compiler.export.weights import (
    Fingerprint,
    check_fingerprint,
    map_weights,
    read_weights,
)
from tunewell.compiler.runtime import executable as words
from tunewell.compiler.runtime.context import FAILED_CHECK, FIELDS, OUT_OF_MEMORY, POLL_SYMBOL
from tunewell.compiler.runtime.executable import Executable, FrameLayout, TensorSpec
from tunewell.compiler.target.abi import INDEX_OUT_OF_RANGE
from tunewell.compiler.target.target import MAX_THREADS
from tunewell.compiler.vm.prelude import RESERVE

# The words of a handle.
_WEIGHTS, _THREADS, _IDLE, _MEMORY, _LIMIT, _HANDLE_WORDS = range(6)
# It guards every handle's idle frames, so that a fork can wait for it. Zeros are an open mutex.
_MUTEX = Value("@mutex", "ptr")
_GLOBALS = """
@once = internal global i64 0
@mutex = internal global [16 x i64] zeroinitializer
"""
# The words of a frame: a context, the next idle frame, two slots and the entry point's words.
_NEXT = len(FIELDS)
_ARENA, _SCRATCH, _WORDS = _NEXT + 1, _NEXT + 3, _NEXT + 5

_STATUSES = {
    INDEX_OUT_OF_RANGE: CStatus.BAD_INDEX,
    FAILED_CHECK: CStatus.BAD_SHAPE,
    OUT_OF_MEMORY: CStatus.OUT_OF_MEMORY,
}
_HANDLE, _FRAME = Value("%handle", "ptr"), Value("%frame", "ptr")
_INPUTS, _OUTPUTS = Value("%inputs", "ptr"), Value("%outputs", "ptr")


class Interface:
    """`text` defines `open`, `run` and the rest as `public_open` and so on, so that no name of a
    user's comes near LLVM. No other symbol may end as those do, or it could meet an exported one.
    It imports the entry point and the native runtime."""

    def __init__(self, executable: Executable, weights: Fingerprint) -> None:
        self._executable, self._weights = executable, weights
        self._layout = FrameLayout(executable.inputs, executable.outputs, executable.slots)
        self._rank = max_rank(executable)
        self._imports = dict.fromkeys(
            f"declare void @{name}({parameters})"
            for name, parameters in (
                (executable.entry.symbol, "ptr, ptr"),
                ("tunewell_parallel", "ptr, ptr, ptr, i64"),
                ("tunewell_forget_workers", ""),
            )
        )
        self._constants: dict[str, None] = {}
        writers = (
            *(self._close, self._message, self._run),
            *(self._new_frame, self._free_frame, self._run_frame, self._watch_forks),
        )
        functions = [self._open(False), self._open(True), *(write() for write in writers)]
        if has_decoder(executable):
            functions += decoder_functions(executable, self._imports)
        tables = [
            self._table("inputs", executable.inputs),
            self._table("outputs", executable.outputs),
        ]
        support = RESERVE + cpu_check_text(executable.target) + memory_text(self._constants)
        imports = [line for line in self._imports if line not in support]
        poll = f"define void @{POLL_SYMBOL}(ptr %context) #0 {{ ret void }}"  # C needs no turn.
        parts = *imports, *self._constants, *tables, _GLOBALS, support, poll, *functions
        self.text = "\n".join(parts)

    def _open(self, mapped: bool) -> str:
        f, size = CFunction(self._imports), integer(self._weights.size)
        path, asked = Value("%path", "ptr"), Value("%threads", "int32")
        result = Value("%result", "ptr")
        f.fail_if(f.is_null(result), CStatus.BAD_ARGUMENT)
        f.put(result, 0, NULL)
        f.fail_if(f.is_null(path), CStatus.BAD_ARGUMENT)
        f.fail_if(f.binary("icmp ugt", asked, c_int(MAX_THREADS)), CStatus.BAD_ARGUMENT)
        f.fail_unless(f.call_own("cpu_fits", "bool"), CStatus.WRONG_CPU)
        memory = f.call_own("machine_memory", "int64")
        limit = f.call_own("memory_limit", "int64", memory)
        f.fail_if(f.binary("icmp slt", limit, integer(0)), CStatus.BAD_ARGUMENT)
        f.fail_if(f.binary("icmp ugt", size, memory), CStatus.OUT_OF_MEMORY)

        file = f.call("fopen", "ptr", path, c_string("re", self._constants))
        f.fail_if(f.is_null(file), CStatus.NO_WEIGHTS)
        with f.undoing(lambda: f.call("fclose", "int32", file)):
            weights, length = (map_weights if mapped else read_weights)(f, file, size)
        f.call("fclose", "int32", file)
        with f.undoing(lambda: f.call("munmap", "int32", weights, size)):
            f.fail_if(f.binary("icmp ne", length, size), CStatus.BAD_WEIGHTS)
            f.fail_unless(check_fingerprint(f, weights, self._weights), CStatus.BAD_WEIGHTS)
            handle = f.call("calloc", "ptr", integer(_HANDLE_WORDS), integer(8))
            f.fail_if(f.is_null(handle), CStatus.OUT_OF_MEMORY)

        usual = c_int(self._executable.target.threads)
        threads = f.select(f.binary("icmp eq", asked, c_int(0)), usual, asked)
        f.put(handle, _WEIGHTS, weights)
        f.put(handle, _THREADS, f.convert("zext", threads, "int64"))
        f.put(handle, _MEMORY, memory)
        f.put(handle, _LIMIT, limit)
        f.call("pthread_once", "int32", Value("@once", "ptr"), Value("@watch_forks", "ptr"))
        f.put(result, 0, handle)
        name = "public_open_mapped" if mapped else "public_open"
        return f.returning(c_int(CStatus.OK), name, path, asked, result)

    def _watch_forks(self) -> str:
        """A child must not inherit the mutex from a thread that it does not have."""
        watch, lock, unlock = (CFunction(self._imports) for _ in range(3))
        lock.call("pthread_mutex_lock", "int32", _MUTEX)
        unlock.call("pthread_mutex_unlock", "int32", _MUTEX)
        names = "@before_fork", "@after_fork", "@tunewell_forget_workers"
        before, after, forget = (Value(name, "ptr") for name in names)
        watch.call("pthread_atfork", "int32", before, after, after)
        watch.call("pthread_atfork", "int32", NULL, NULL, forget)
        functions = (watch, "@watch_forks"), (lock, before.name), (unlock, after.name)
        return "\n".join(f.define(f"internal void {name}()") for f, name in functions)

    def _close(self) -> str:
        """Workers end too, so that the library can be unloaded. Other handles start new ones."""
        f = CFunction(self._imports)
        with f.branch(f.is_null(_HANDLE), False):
            with f.repeat(lambda: f.binary("icmp ne", f.get(_HANDLE, _IDLE, "ptr"), NULL)):
                frame = f.get(_HANDLE, _IDLE, "ptr")
                f.put(_HANDLE, _IDLE, f.get(frame, _NEXT, "ptr"))
                f.call_own("free_frame", None, frame)
            f.call("munmap", "int32", f.get(_HANDLE, _WEIGHTS, "ptr"), integer(self._weights.size))
            f.call("free", None, _HANDLE)
            f.call("tunewell_stop_workers", None)
        return f.define(f"void @public_close({_HANDLE})")

    def _message(self) -> str:
        f, status = CFunction(self._imports), Value("%status", "int32")
        message = c_string("no such status", self._constants)
        for code, text in messages(self._executable).items():
            is_it = f.binary("icmp eq", status, c_int(code))
            message = f.select(is_it, c_string(text, self._constants), message)
        return f.returning(message, "public_message", status)

    def _run(self) -> str:
        f, executable = CFunction(self._imports), self._executable
        f.fail_if(f.is_null(_OUTPUTS), CStatus.BAD_ARGUMENT)
        outputs = [self._tensor(f, _OUTPUTS, n) for n in range(len(executable.outputs))]
        for tensor in outputs:
            f.put(tensor, DATA, NULL)
        for pointer in (_HANDLE, _INPUTS) if executable.inputs else (_HANDLE,):
            f.fail_if(f.is_null(pointer), CStatus.BAD_ARGUMENT)
        addresses, sizes = self._check_inputs(f)

        taken = f.alloca(8, 8)
        f.call("pthread_mutex_lock", "int32", _MUTEX)
        idle = f.get(_HANDLE, _IDLE, "ptr")
        f.put(taken, 0, idle)
        with f.branch(f.is_null(idle), False):
            f.put(_HANDLE, _IDLE, f.get(idle, _NEXT, "ptr"))
        f.call("pthread_mutex_unlock", "int32", _MUTEX)
        with f.branch(f.is_null(idle)):
            f.put(taken, 0, f.call_own("new_frame", "ptr", _HANDLE))
        frame = f.get(taken, 0, "ptr")
        f.fail_if(f.is_null(frame), CStatus.OUT_OF_MEMORY)

        for word, value in (*enumerate(addresses, words.FIRST_INPUT), *sizes):
            f.put(frame, _WORDS + word, value)
        status = f.call_own("run_frame", "int32", frame, _OUTPUTS)
        with f.branch(f.binary("icmp ne", status, c_int(CStatus.OK))):
            for tensor in outputs:
                f.call("free", None, f.get(tensor, DATA, "ptr"))
                f.put(tensor, DATA, NULL)
        with f.branch(f.binary("icmp eq", status, c_int(CStatus.OUT_OF_MEMORY))):
            f.call_own("free_frame", None, frame)
            f.fail_if(f.is_null(idle), CStatus.OUT_OF_MEMORY)
            # Earlier runs' blocks may have been in the way.
            f.effect(f"ret {f.call_own('public_run', 'int32', _HANDLE, _INPUTS, _OUTPUTS)}")

        f.put(frame, FIELDS.index("reused"), integer(1))
        f.call("pthread_mutex_lock", "int32", _MUTEX)
        f.put(frame, _NEXT, f.get(_HANDLE, _IDLE, "ptr"))
        f.put(_HANDLE, _IDLE, frame)
        f.call("pthread_mutex_unlock", "int32", _MUTEX)
        return f.returning(status, "public_run", _HANDLE, _INPUTS, _OUTPUTS)

    def _check_inputs(self, f: CFunction) -> tuple[list[Value], list[tuple[int, Value]]]:
        """Gives each input's address, and each named dimension's word and size."""
        addresses, named = [], dict[str, Value]()
        for n, spec in enumerate(self._executable.inputs):
            tensor = self._tensor(f, _INPUTS, n)
            shape = [f.get(tensor, SHAPE + axis) for axis in range(len(spec.shape))]
            for own, size in zip(spec.shape, shape, strict=True):
                wanted = integer(own) if isinstance(own, int) else named.setdefault(own, size)
                f.fail_if(f.binary("icmp ne", size, wanted), CStatus.BAD_SHAPE)
                f.fail_if(f.binary("icmp slt", size, integer(0)), CStatus.BAD_SHAPE)
            size, data = _bytes(f, spec, shape), f.get(tensor, DATA, "ptr")
            f.fail_if(f.binary("icmp slt", size, integer(0)), CStatus.BAD_SHAPE)
            f.fail_if(f.binary("icmp ne", f.get(tensor, BYTES), size), CStatus.BAD_SHAPE)
            with f.branch(f.binary("icmp ne", size, integer(0))):
                f.fail_if(f.is_null(data), CStatus.BAD_ARGUMENT)
                address = f.convert("ptrtoint", data, "int64")
                past = f.binary("urem", address, integer(ITEMSIZE[spec.dtype]))
                f.fail_if(f.binary("icmp ne", past, integer(0)), CStatus.BAD_ARGUMENT)
            # An empty input may be null, but a kernel may look where its lanes are off.
            addresses.append(f.select(f.is_null(data), tensor, data))
        return addresses, list(enumerate(named.values(), self._layout.sizes))

    def _run_frame(self) -> str:
        """Runs the model. Outputs of fixed shapes are written in place, and others are copied."""
        f, layout, specs = CFunction(self._imports), self._layout, self._executable.outputs

        def allocate(position: int, shape: Sequence[Value]) -> tuple[Value, Value]:
            tensor, size = self._tensor(f, _OUTPUTS, position), _bytes(f, specs[position], shape)
            data = f.call("malloc", "ptr", f.binary("or", size, integer(1)))  # never 0
            f.fail_if(f.is_null(data), CStatus.OUT_OF_MEMORY)
            for word, value in ((DATA, data), (BYTES, size), *enumerate(shape, SHAPE)):
                f.put(tensor, word, value)
            return data, size

        for n, spec in enumerate(specs):
            if spec.is_fixed:
                data, _ = allocate(n, [integer(int(size)) for size in spec.shape])
                f.put(_FRAME, _WORDS + layout.outputs + n, data)
        f.put(_FRAME, FIELDS.index("status"), integer(0))
        entry = Value(f"@{self._executable.entry.symbol}", "ptr")
        f.call("tunewell_run", None, entry, f.word(_FRAME, _WORDS), _FRAME)
        status = f.get(_FRAME, FIELDS.index("status"))
        for own, public in _STATUSES.items():
            f.fail_if(f.binary("icmp eq", status, integer(own)), public)
        for n, start in layout.shapes.items():
            axes = range(len(specs[n].shape))
            data, size = allocate(n, [f.get(_FRAME, _WORDS + start + axis) for axis in axes])
            f.call("memcpy", "ptr", data, f.get(_FRAME, _WORDS + layout.outputs + n, "ptr"), size)
        return f.returning(c_int(CStatus.OK), "run_frame", _FRAME, _OUTPUTS)

    def _new_frame(self) -> str:
        """Null if there is no memory for one."""
        f, executable = CFunction(self._imports), self._executable
        frame = f.call("calloc", "ptr", integer(_WORDS + executable.words), integer(8))
        with f.branch(f.is_null(frame)):
            f.effect(f"ret {NULL}")
        threads, entry = f.get(_HANDLE, _THREADS), executable.entry
        own = f.binary("mul", threads, integer(entry.thread_scratch))
        scratch = f.binary("add", own, integer(entry.shared_scratch + 1))
        returned = integer(executable.fixed_output_bytes)
        room = f.call("llvm.usub.sat.i64", "int64", f.get(_HANDLE, _MEMORY), returned)
        f.put(frame, FIELDS.index("room"), room)
        for slot, size in (_ARENA, integer(executable.arena_bytes + 1)), (_SCRATCH, scratch):
            asked = f.word(frame, _WORDS + self._layout.reported)
            f.call_own("reserve", None, frame, f.word(frame, slot), size, integer(0), asked)
        with f.branch(f.binary("icmp ne", f.get(frame, FIELDS.index("status")), integer(0))):
            f.call_own("free_frame", None, frame)
            f.effect(f"ret {NULL}")
        fields = {
            "parallel": Value("@tunewell_parallel", "ptr"),
            "threads": threads,
            "scratch": f.get(frame, _SCRATCH, "ptr"),
            "room": f.get(_HANDLE, _LIMIT),
        }
        for name, value in fields.items():
            f.put(frame, FIELDS.index(name), value)
        f.put(frame, _WORDS + words.WEIGHTS, f.get(_HANDLE, _WEIGHTS, "ptr"))
        f.put(frame, _WORDS + words.ARENA, f.get(frame, _ARENA, "ptr"))
        return f.returning(frame, "new_frame", _HANDLE)

    def _free_frame(self) -> str:
        f, layout = CFunction(self._imports), self._layout
        for slot in (_ARENA, _SCRATCH, *range(_WORDS + layout.slots, _WORDS + layout.own, 2)):
            f.call("free", None, f.get(_FRAME, slot, "ptr"))
        f.call("free", None, _FRAME)
        return f.define(f"void @free_frame({_FRAME})")

    def _tensor(self, f: CFunction, tensors: Value, position: int) -> Value:
        return f.word(tensors, position * (SHAPE + self._rank))

    def _table(self, name: str, specs: Sequence[TensorSpec]) -> str:
        type = f"{{ptr, ptr, [{2 + self._rank} x i64]}}"
        rows = []
        for spec in specs:
            texts = ", ".join(str(c_string(t, self._constants)) for t in (spec.name, spec.dtype))
            shape = [size if isinstance(size, int) else -1 for size in spec.shape]
            numbers = [ITEMSIZE[spec.dtype], len(shape), *shape, *[0] * (self._rank - len(shape))]
            listed = ", ".join(f"i64 {number}" for number in numbers)
            rows.append(f"{type} {{{texts}, [{len(numbers)} x i64] [{listed}]}}")
        return f"@public_{name} = constant [{len(rows)} x {type}] [{', '.join(rows)}]"


def _bytes(f: CFunction, spec: TensorSpec, shape: Sequence[Value]) -> Value:
    """All ones, if that overflows."""
    size = integer(ITEMSIZE[spec.dtype])
    for extent in shape:
        size = f.call("llvm.umul.fix.sat.i64", "int64", size, extent, c_int(0))
    return size
