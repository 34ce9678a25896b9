"""The C header of an exported model, and the layout of the types that it declares."""

import json
from collections.abc import Sequence
from enum import IntEnum
from string import Template

from tunewell.compiler.runtime.executable import Executable, TensorSpec
from tunewell.compiler.tir.index import MAX_DIMENSION

_SYMBOLS = ("open", "open_mapped", "run", "close", "message", "inputs", "outputs")
_DECODER_SYMBOLS = tuple(f"decoder_{n}" for n in ("open", "feed", "rewind", "length", "close"))
# The words of a tensor.
DATA, BYTES, SHAPE = range(3)


class CStatus(IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    BAD_SHAPE = 2
    BAD_INDEX = 3
    OUT_OF_MEMORY = 4
    NO_WEIGHTS = 5
    BAD_WEIGHTS = 6
    WRONG_CPU = 7
    BAD_TOKEN = 8
    TOO_LONG = 9
    BAD_LENGTH = 10


_MESSAGES = {
    CStatus.OK: "success",
    CStatus.BAD_ARGUMENT: (
        "a pointer is null or unaligned, or the thread count or TUNEWELL_MEMORY_LIMIT is invalid"
    ),
    CStatus.BAD_SHAPE: "the model does not take these shapes, or a tensor's bytes do not fit it",
    CStatus.BAD_INDEX: "an index is out of range; check the values of the integer inputs",
    CStatus.OUT_OF_MEMORY: "out of memory",
    CStatus.NO_WEIGHTS: "the weights file cannot be opened",
    CStatus.BAD_WEIGHTS: "the weights file is damaged, or comes from another export",
    CStatus.WRONG_CPU: "this CPU lacks instructions that the model was compiled for",
}
_DECODER_MESSAGES = {
    CStatus.BAD_TOKEN: "a token is outside the model's vocabulary; use the model's own tokenizer",
    CStatus.TOO_LONG: "the tokens do not fit in max_length; rewind, or open a larger decoder",
    CStatus.BAD_LENGTH: "max_length, the token count or the length to rewind to is out of range",
}

_HEADER = Template("""\
/* A model that Tunewell compiled for $cpu. Link with -lm -lpthread.
 *
 * Inputs:
$inputs
 * Outputs:
$outputs
 */
#ifndef ${NAME}_TUNEWELL_H
#define ${NAME}_TUNEWELL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { ${NAME}_INPUTS = $input_count, ${NAME}_OUTPUTS = $output_count, ${NAME}_MAX_RANK = $rank };

enum {
$statuses
};

/* An input or an output. The dtype is NumPy's name. A size that varies is -1. */
typedef struct {
    const char *name, *dtype;
    int64_t item_size, rank, shape[${NAME}_MAX_RANK];
} ${name}_spec;

extern const ${name}_spec ${name}_inputs[], ${name}_outputs[];

/* Dense, row-major and aligned to its element type. Sizes past its rank are ignored. */
typedef struct {
    void *data;
    size_t bytes;
    int64_t shape[${NAME}_MAX_RANK];
} ${name}_tensor;

typedef struct ${name}_handle ${name}_handle;

/* Reads the weights file. A run uses at most `threads` threads; 0 means the $threads that the model
 * was compiled for. */
int ${name}_open(const char *weights, int threads, ${name}_handle **handle);

/* The same, but maps the file, so that processes share it. Nothing may then write into it. */
int ${name}_open_mapped(const char *weights, int threads, ${name}_handle **handle);

/* Takes ${NAME}_INPUTS tensors, and fills in ${NAME}_OUTPUTS. Release each output's data with
 * free(); after a failure it is null. Several threads may run one handle at once. */
int ${name}_run(${name}_handle *handle, const ${name}_tensor *inputs, ${name}_tensor *outputs);

/* Call it once no run is under way. It takes null too. */
void ${name}_close(${name}_handle *handle);

/* What a status means. */
const char *${name}_message(int status);
$decoder
#ifdef __cplusplus
}
#endif

#endif
""")

_DECODER = Template("""
enum { ${NAME}_VOCABULARY = $vocabulary };

/* One sequence, with its cache. Several decoders may share a handle and run at once, but each takes
 * one call at a time. Close them before their handle. */
typedef struct ${name}_decoder ${name}_decoder;

/* Makes room for `max_length` tokens, which is from 1 to $most. */
int ${name}_decoder_open(${name}_handle *handle, int64_t max_length, ${name}_decoder **decoder);

/* Appends one or more tokens, and writes the last position's ${NAME}_VOCABULARY logits. After a
 * failure, the decoder and the logits are as they were. */
int ${name}_decoder_feed(${name}_decoder *decoder, const int64_t *ids, int64_t count,
    float *logits);

/* Keeps the first `length` tokens, so that another continuation can share them. */
int ${name}_decoder_rewind(${name}_decoder *decoder, int64_t length);

/* The tokens in its cache. Null has none. */
int64_t ${name}_decoder_length(const ${name}_decoder *decoder);

/* It takes null too. */
void ${name}_decoder_close(${name}_decoder *decoder);
""")


def has_decoder(executable: Executable) -> bool:
    return "caches" in executable.report


def vocabulary(executable: Executable) -> int:
    return int(executable.outputs[0].shape[0])


def symbols(executable: Executable) -> tuple[str, ...]:
    """Those that the header declares, without the model's name."""
    return _SYMBOLS + _DECODER_SYMBOLS if has_decoder(executable) else _SYMBOLS


def messages(executable: Executable) -> dict[CStatus, str]:
    """Of the statuses that the library can give."""
    return _MESSAGES | _DECODER_MESSAGES if has_decoder(executable) else _MESSAGES


def max_rank(executable: Executable) -> int:
    return max([1, *(len(spec.shape) for spec in (*executable.inputs, *executable.outputs))])


def header_text(executable: Executable, name: str) -> str:
    names, decoder = {"name": name, "NAME": name.upper()}, ""
    if has_decoder(executable):
        decoder = _DECODER.substitute(names, vocabulary=vocabulary(executable), most=MAX_DIMENSION)
    statuses = (
        f"    {name.upper()}_{status.name} = {status.value} /* {text} */"
        for status, text in messages(executable).items()
    )
    return _HEADER.substitute(
        names,
        decoder=decoder,
        cpu=_quoted(executable.target.cpu),
        threads=executable.target.threads,
        inputs=_listed(executable.inputs),
        outputs=_listed(executable.outputs),
        input_count=len(executable.inputs),
        output_count=len(executable.outputs),
        rank=max_rank(executable),
        statuses=",\n".join(statuses),
    )


def _listed(specs: Sequence[TensorSpec]) -> str:
    lines = (
        f" *   {n}: {_quoted(spec.name)}, {spec.dtype} {_quoted(spec.shape)}"
        for n, spec in enumerate(specs)
    )
    return "\n".join(lines) or " *   none"


def _quoted(data: object) -> str:
    """One line of ASCII that can neither open nor close a comment, and has no trigraph."""
    text = json.dumps(data)
    return text.replace("*/", "*\\u002f").replace("/*", "\\u002f*").replace("??", "\\u003f\\u003f")
