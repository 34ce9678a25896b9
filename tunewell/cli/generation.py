"""The command that generates text."""

from typing import Annotated

from typer import Argument, Option

import tunewell
from tunewell.cli.options import Db, Threads
from tunewell.compiler.errors import Error

_MAX_LENGTH = 4096


def generate(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="An ONNX file, its folder, an hf:// address or a .tw file"),
    ],
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="Answer this. Default: chat, a line at a time")
    ] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="The system message")] = None,
    raw: Annotated[
        bool, Option("--raw", help="Continue the prompt as it is, with no chat template")
    ] = False,
    tokenizer: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Holds tokenizer.json. Default: the model's, or its parent"),
    ] = None,
    max_new_tokens: Annotated[
        int, Option(metavar="N", min=0, help="The most tokens in a reply")
    ] = 512,
    max_length: Annotated[
        int | None,
        Option(
            metavar="N",
            min=2,
            help=f"The cache's tokens. Default: the model's context, up to {_MAX_LENGTH}",
        ),
    ] = None,
    temperature: Annotated[
        float, Option(metavar="T", help="0 takes the likeliest token. Above that, tokens are drawn")
    ] = 0,
    top_k: Annotated[int | None, Option(metavar="N", help="Draw among the N likeliest")] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", help="Draw among the likeliest that add up to P")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Repeats the draws")] = None,
    db: Db = None,
    threads: Threads = None,
) -> None:
    """Stream text from a language model, or chat with it."""
    from tunewell.cli.text.replies import Replier
    from tunewell.cli.text.sources import locate
    from tunewell.cli.text.tokenizer import Tokenizer
    from tunewell.compiler.sampling import Sampler

    Sampler(temperature, top_k, top_p, seed)  # A wrong value must not wait for the compile.
    if raw and (prompt is None or system is not None):
        raise Error("--raw continues one text as it is; give --prompt, and leave out --system")
    file, folders = locate(model, tokenizer)
    words = Tokenizer(folders)
    if not words.config.template and (prompt is None or system is not None):
        raise Error(
            "the model has no chat template in chat_template.jinja or tokenizer_config.json, so it "
            "can only continue a text; give --prompt without --system, or --tokenizer with one"
        )
    raw = raw or not words.config.template
    opening = [] if system is None else [{"role": "system", "content": system}]
    first = [*opening, {"role": "user", "content": prompt or ""}]
    ids = words.encode(prompt or "") if raw else words.encode_chat(first)

    capacity = max_length or min(words.config.context or _MAX_LENGTH, _MAX_LENGTH)
    decoder = tunewell.Decoder(_program(file, db, threads), capacity)
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    replier = Replier(decoder, words, max_new_tokens, sampling)
    if prompt is None:
        replier.chat(opening)
    else:
        replier.reply(ids, continues=raw)


def _program(file: str, db: str | None, threads: int | None) -> "tunewell.Program":
    if not file.endswith(".tw"):
        return tunewell.compile(file, db=db, threads=threads, generate=True)
    program = tunewell.load(file, threads=threads)
    if "caches" not in program.report:
        raise Error(f"{file} was not compiled for generating; compile it again with --generate")
    return program
