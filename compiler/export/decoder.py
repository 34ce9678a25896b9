"""What `Decoder` is to Python, as LLVM assembly over the library's own `run`."""

from math import prod

from tunewell.compiler.codegen.builder import Value, integer
from tunewell.compiler.dtypes import ITEMSIZE
from tunewell.compiler.export.function import NULL, CFunction, c_int
from tunewell.compiler.export.header import BYTES, DATA, SHAPE, CStatus, max_rank, vocabulary
from tunewell.compiler.runtime.executable import Executable, TensorSpec
from tunewell.compiler.runtime.generation import CHUNK
from tunewell.compiler.runtime.memory import round_up
from tunewell.compiler.target.abi import ALIGNMENT
from tunewell.compiler.tir.index import MAX_DIMENSION

# The words of a decoder. The last are the tensors that a run takes, which own no memory.
_HANDLE, _LENGTH, _CAPACITY, _MEMORY, _IDS, _FILLED_FOR, _TENSORS = range(7)
# The places of the inputs that `runtime.generation` describes.
_TOKENS, _PAST, _FIRST_CACHE = range(3)
_DECODER = Value("%decoder", "ptr")
_OK = c_int(CStatus.OK)


def decoder_functions(executable: Executable, imports: dict[str, None]) -> list[str]:
    """They go into the module of `Interface`, under names like those of its functions."""
    return [
        _open(CFunction(imports), executable),
        _feed(CFunction(imports), executable),
        *(write(CFunction(imports)) for write in (_rewind, _length, _close)),
    ]


def _open(f: CFunction, executable: Executable) -> str:
    handle, result = Value("%handle", "ptr"), Value("%result", "ptr")
    capacity = Value("%capacity", "int64")
    f.fail_if(f.is_null(result), CStatus.BAD_ARGUMENT)
    f.put(result, 0, NULL)
    f.fail_if(f.is_null(handle), CStatus.BAD_ARGUMENT)
    f.fail_if(f.binary("icmp slt", capacity, integer(1)), CStatus.BAD_LENGTH)
    f.fail_if(f.binary("icmp sgt", capacity, integer(MAX_DIMENSION)), CStatus.BAD_LENGTH)

    caches = executable.inputs[_FIRST_CACHE:]
    # Each cache starts on a line. The tokens come last, for when it must be filled again.
    strides = [round_up(row, ALIGNMENT) for row in (*map(_row_bytes, caches), ITEMSIZE["int64"])]
    size = f.call("llvm.umul.fix.sat.i64", "int64", capacity, integer(sum(strides)), c_int(0))
    too_large = f.binary("icmp ugt", size, f.call_own("machine_memory", "int64"))
    f.fail_if(too_large, CStatus.OUT_OF_MEMORY)
    memory = f.call("aligned_alloc", "ptr", integer(ALIGNMENT), size)
    f.fail_if(f.is_null(memory), CStatus.OUT_OF_MEMORY)
    with f.undoing(lambda: f.call("free", None, memory)):
        words = _first_word(executable, len(executable.inputs))
        decoder = f.call("calloc", "ptr", integer(words), integer(8))
        f.fail_if(f.is_null(decoder), CStatus.OUT_OF_MEMORY)

    for word, value in (_HANDLE, handle), (_CAPACITY, capacity), (_MEMORY, memory):
        f.put(decoder, word, value)
    for n, spec in enumerate(caches):
        tensor = f.word(decoder, _first_word(executable, _FIRST_CACHE + n))
        start = f.binary("mul", capacity, integer(sum(strides[:n])))
        f.put(tensor, DATA, f.offset(memory, "uint8", start))
        for word, extent in enumerate(spec.shape[1:], SHAPE + 1):
            f.put(tensor, word, integer(int(extent)))
    last = f.binary("mul", capacity, integer(sum(strides[:-1])))
    f.put(decoder, _IDS, f.offset(memory, "uint8", last))
    f.put(result, 0, decoder)
    return f.returning(_OK, "public_decoder_open", handle, capacity, result)


def _feed(f: CFunction, executable: Executable) -> str:
    """A feed that fails leaves the length, and the tokens from which the cache is filled."""
    ids, count, logits = Value("%ids", "ptr"), Value("%count", "int64"), Value("%logits", "ptr")
    f.fail_if(f.is_null(_DECODER), CStatus.BAD_ARGUMENT)
    f.fail_if(f.binary("icmp slt", count, integer(1)), CStatus.BAD_LENGTH)
    for pointer, dtype in (ids, "int64"), (logits, "float32"):
        f.fail_if(f.is_null(pointer), CStatus.BAD_ARGUMENT)
        past = f.binary("urem", f.convert("ptrtoint", pointer, "int64"), integer(ITEMSIZE[dtype]))
        f.fail_if(f.binary("icmp ne", past, integer(0)), CStatus.BAD_ARGUMENT)
    length = f.get(_DECODER, _LENGTH)
    room = f.binary("sub", f.get(_DECODER, _CAPACITY), length)
    f.fail_if(f.binary("icmp sgt", count, room), CStatus.TOO_LONG)
    with f.loop(integer(0), count) as place:
        token = f.get(f.offset(ids, "int64", place), 0)
        f.fail_if(f.binary("icmp uge", token, integer(vocabulary(executable))), CStatus.BAD_TOKEN)

    kept, end = f.get(_DECODER, _IDS, "ptr"), f.binary("add", length, count)
    given = f.binary("mul", count, integer(ITEMSIZE["int64"]))
    f.call("memcpy", "ptr", f.offset(kept, "int64", length), ids, given)
    room = _set_room(f, executable, end)
    is_filled = f.binary("icmp eq", room, f.get(_DECODER, _FILLED_FOR))
    f.put(_DECODER, _FILLED_FOR, f.select(is_filled, room, integer(0)))
    start = f.select(is_filled, length, integer(0))

    tokens, before = (f.word(_DECODER, _first_word(executable, n)) for n in (_TOKENS, _PAST))
    output = f.alloca(8 * (SHAPE + max_rank(executable)), 8)
    rounded_up = f.binary("add", f.binary("sub", end, start), integer(CHUNK - 1))
    chunks = f.binary("udiv", rounded_up, integer(CHUNK))
    with f.loop(integer(0), chunks) as chunk:
        first = f.binary("add", start, f.binary("mul", chunk, integer(CHUNK)))
        left = f.binary("sub", end, first)
        is_last = f.binary("icmp sle", left, integer(CHUNK))
        size = f.select(is_last, left, integer(CHUNK))
        f.put(tokens, DATA, f.offset(kept, "int64", first))
        f.put(tokens, BYTES, f.binary("mul", size, integer(ITEMSIZE["int64"])))
        f.put(tokens, SHAPE, integer(1))
        f.put(tokens, SHAPE + 1, size)
        f.put(before, SHAPE, first)
        status = f.call_own("public_run", "int32", f.get(_DECODER, _HANDLE, "ptr"), tokens, output)
        with f.branch(f.binary("icmp ne", status, _OK)):
            f.effect(f"ret {status}")
        data = f.get(output, DATA, "ptr")
        with f.branch(is_last):
            f.call("memcpy", "ptr", logits, data, f.get(output, BYTES))
        f.call("free", None, data)
    f.put(_DECODER, _LENGTH, end)
    f.put(_DECODER, _FILLED_FOR, room)
    return f.returning(_OK, "public_decoder_feed", _DECODER, ids, count, logits)


def _set_room(f: CFunction, executable: Executable, end: Value) -> Value:
    """Tell the caches of no more room than the next threshold, and give that."""
    room = f.get(_DECODER, _CAPACITY)
    for threshold in map(integer, executable.report.get("thresholds", ())):
        is_ahead, is_nearer = (
            f.binary("icmp sge", threshold, end),
            f.binary("icmp slt", threshold, room),
        )
        room = f.select(f.binary("and", is_ahead, is_nearer), threshold, room)
    for n, spec in enumerate(executable.inputs[_FIRST_CACHE:], _FIRST_CACHE):
        tensor = f.word(_DECODER, _first_word(executable, n))
        f.put(tensor, SHAPE, room)
        f.put(tensor, BYTES, f.binary("mul", room, integer(_row_bytes(spec))))
    return room


def _row_bytes(cache: TensorSpec) -> int:
    return prod(map(int, cache.shape[1:])) * ITEMSIZE[cache.dtype]


def _rewind(f: CFunction) -> str:
    length = Value("%length", "int64")
    f.fail_if(f.is_null(_DECODER), CStatus.BAD_ARGUMENT)
    f.fail_if(f.binary("icmp ugt", length, f.get(_DECODER, _LENGTH)), CStatus.BAD_LENGTH)
    f.put(_DECODER, _LENGTH, length)
    return f.returning(_OK, "public_decoder_rewind", _DECODER, length)


def _length(f: CFunction) -> str:
    with f.branch(f.is_null(_DECODER)):
        f.effect(f"ret {integer(0)}")
    return f.returning(f.get(_DECODER, _LENGTH), "public_decoder_length", _DECODER)


def _close(f: CFunction) -> str:
    with f.branch(f.is_null(_DECODER), False):
        f.call("free", None, f.get(_DECODER, _MEMORY, "ptr"))
        f.call("free", None, _DECODER)
    return f.define(f"void @public_decoder_close({_DECODER})")


def _first_word(executable: Executable, position: int) -> int:
    """Of an input's tensor, in a decoder."""
    return _TENSORS + position * (SHAPE + max_rank(executable))
