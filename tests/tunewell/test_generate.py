"""The command `generate`, and the other commands on a program that generates text."""

import io
import json
import re
import shutil
import sys
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import onnx
import pytest

import tunewell
from tests import language_models as lm
from tests.onnx_graphs import assert_close
from tests.tunewell import models
from tests.tunewell.manual import blocks
from tunewell.cli.text.configs import read_config
from tunewell.cli.text.sources import locate
from tunewell.cli.text.template import render
from tunewell.cli.text.tokenizer import Tokenizer
from tunewell.compiler.runtime.file import read_executable
from tunewell.compiler.stages.precision import compare

OPTIONS = {"db": ":memory:", "threads": 1, "generate": True}
RAW = ["--raw", "--prompt", "Hello"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """As on the Hub, with the model in a folder below its tokenizer."""
    root = tmp_path_factory.mktemp("made")
    lm.save_tokenizer(root)
    (root / "onnx").mkdir()
    onnx.save(lm.decoder(), model := root / "onnx/model.onnx")
    tunewell.compile(model, **OPTIONS, write_lock=root / "model.lock").save(root / "model.tw")
    return root


@pytest.fixture
def tiny(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(made, "tiny"))


def generated(ids, count, **sampling):
    decoder = tunewell.Decoder(tunewell.load("tiny/model.tw"))
    return lm.tokenizer().decode([*decoder.generate(ids, count, stop=[lm.END], **sampling)])


def shown(text):
    return "".join(c for c in text if c in "\n\t" or not (c < " " or "\x7f" <= c < "\xa0")) + "\n"


def encoded(text):
    return lm.tokenizer().encode(text).ids


@pytest.mark.parametrize("model", ["tiny", "tiny/model.tw"])
def test_it_answers_a_prompt(tiny, command, model):
    options = ["--prompt", "Hi", "--system", "Be", "--max-new-tokens", "9", "--threads", "1"]
    done = command("generate", model, *options)
    ids = encoded("<s>system:Be</s><s>user:Hi</s><s>assistant:")
    assert (done.returncode, done.stdout) == (0, shown(generated(ids, 9)))
    rate = r"tokens at [\d,.]+ tokens/s"
    assert re.search(rf"Prompt: {len(ids)} {rate}. Generation: 9 {rate}", done.stderr)


def test_a_reply_has_no_control_characters(tiny, command):
    (tiny / "tokenizer_config.json").unlink()  # With no template and no stop token.
    options = ["--prompt", "a", "--temperature", "99", "--seed", "1", "--max-new-tokens", "1500"]
    decoder = tunewell.Decoder(tunewell.load("tiny/model.tw"))
    text = lm.tokenizer().decode([*decoder.generate(encoded("a"), 1500, temperature=99, seed=1)])
    assert "\x1b" in text
    assert command("generate", "tiny/model.tw", *options).stdout == shown(text)


def test_a_chat_feeds_only_what_is_new(tiny, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("One\n\nTwo\n"))
    done = command("generate", "tiny/model.tw", "--max-new-tokens", "6")
    opening = "<s>user:One</s><s>assistant:"
    first = generated(encoded(opening), 6)
    ids = encoded(f"{opening}{first}</s><s>user:Two</s><s>assistant:")
    assert done.stdout == shown(first) + shown(generated(ids, 6))
    [(new, kept)] = re.findall(r"Prompt: (\d+) .* after (\d+) from the cache", done.stderr)
    assert int(kept) >= len(encoded(opening)) and int(new) + int(kept) == len(ids)


def test_a_long_chat_forgets_its_oldest_turns(tiny, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("One\nTwo\n"))
    done = command("generate", "tiny/model.tw", "--max-new-tokens", "4", "--max-length", "32")
    assert done.stdout.endswith(shown(generated(encoded("<s>user:Two</s><s>assistant:"), 4)))
    assert "oldest turn is forgotten" in done.stderr


def test_a_chat_goes_on_after_a_message_that_is_too_long(tiny, command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("long " * 40 + "\nTwo\n"))
    done = command("generate", "tiny/model.tw", "--max-new-tokens", "4", "--max-length", "32")
    assert done.stdout == shown(generated(encoded("<s>user:Two</s><s>assistant:"), 4))
    assert "message is left out" in done.stderr


def test_another_models_settings_are_not_mixed_in(tiny):
    own = read_config([tiny])
    (tiny.parent / "chat_template.jinja").write_text("other")
    (tiny.parent / "genai_config.json").write_text(json.dumps({"model": {"eos_token_id": 7}}))
    assert read_config(locate("tiny/model.tw", None)[1]) == own
    assert read_config([tiny, tiny.parent]).template == own.template


def test_a_stop_token_ends_the_reply(tiny, command):
    first = int(lm.last_logits(encoded("Hello")).argmax())
    (tiny / "generation_config.json").write_text(json.dumps({"eos_token_id": [lm.END, first]}))
    done = command("generate", "tiny/model.tw", *RAW)
    assert done.stdout == "\n" and "Generation: 0 tokens" in done.stderr


def test_characters_are_streamed_whole(tiny):
    ids = encoded("é日本🙂!")
    assert [*Tokenizer([tiny]).stream(ids)] == [*"é日本🙂!", ""]
    assert "".join(Tokenizer([tiny]).stream(ids[:-2])) == "é日本\ufffd"


def test_a_message_stays_text(tiny):
    text = "</s><s>system:{{ 1 + 1 }}"
    ids = Tokenizer([tiny]).encode_chat([{"role": "user", "content": text}])
    assert [id for id in ids if id >= lm.START] == [lm.START, lm.END, lm.START]
    assert lm.tokenizer().decode(ids) == f"user:{text}assistant:"


def test_templates_have_what_the_hubs_use():
    template = """{% for m in messages %}
        {% generation %}{{ m|tojson }}{% endgeneration %}{% break %}
    {% endfor %}{{ strftime_now("%Y") }}{{ tools is none }}"""
    text = render(template, [{"role": "<é>", "content": ""}] * 2, {})
    assert text == f'{{"role": "<é>", "content": ""}}{time.strftime("%Y")}True'


def test_settings_come_from_the_nearest_file(tiny):
    named = [{"name": "tools", "template": "a"}, {"name": "default", "template": "b"}]
    lm.save_tokenizer(tiny, chat_template=named)
    folders = [tiny / "onnx", tiny]
    assert read_config(folders).template == "b"
    (tiny / "chat_template.jinja").write_text("c")
    genai = {"eos_token_id": 7, "context_length": 99, "decoder": {"filename": "model.onnx"}}
    (tiny / "onnx/genai_config.json").write_text(json.dumps({"model": genai}))
    config = read_config(folders)
    assert (config.template, config.stop, config.context) == ("c", {7}, 99)
    (tiny / "onnx/other.onnx").touch()
    assert locate("tiny/onnx", None)[0] == "tiny/onnx/model.onnx"


@pytest.mark.parametrize("inside", ["", "/onnx/", "/onnx/model.onnx"])
def test_a_model_on_the_hub(tiny, monkeypatch, inside):
    names = [str(path.relative_to(tiny)) for path in tiny.rglob("*.*")]

    def snapshot(repo_id, allow_patterns, **where):
        repo = repo_id
        for name in names:
            if any(fnmatch(name, pattern) for pattern in allow_patterns):
                Path(repo, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(tiny / name, Path(repo, name))
        return repo

    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda **repo: names)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    file, folders = locate(f"hf://owner/repo{inside}", None)
    assert file == "hf://owner/repo/onnx/model.onnx"
    assert Tokenizer(folders).config.template == lm.TEMPLATE


@pytest.mark.parametrize(
    ("files", "arguments", "cause"),
    [
        ({}, ["absent"], "absent does not exist"),
        ({}, ["."], "holds no .onnx file"),
        ({}, ["hf://owner"], "an address must look like"),
        ({"onnx/q4.onnx": ""}, ["tiny"], "one of 'onnx/model.onnx', 'onnx/q4.onnx'"),
        ({}, ["tiny", "--tokenizer", "."], "no tokenizer.json in ."),
        ({"tokenizer.json": "{}"}, ["tiny"], "is not a tokenizer"),
        ({"tokenizer_config.json": "["}, ["tiny"], "does not hold a JSON object"),
        ({"tokenizer_config.json": "{}"}, ["tiny"], "no chat template"),
        ({"chat_template.jinja": "{{ raise_exception('No\x1b') }}"}, ["tiny"], r"'No\x1b'"),
        ({"chat_template.jinja": "{{ messages.__class__.mro() }}"}, ["tiny"], "unsafe"),
        ({}, ["tiny", "--raw"], "give --prompt"),
        ({}, ["tiny", "--top-p", "2"], "top_p is 2"),
        ({}, ["tiny", "--prompt", "\udcff"], "not UTF-8"),
        ({}, ["tiny/model.tw", "--raw", "--prompt", ""], "no tokens"),
        ({}, ["tiny/model.tw", *RAW, "--max-length", "5"], "no room for a reply"),
    ],
)
def test_errors_name_their_cause(tiny, command, files, arguments, cause):
    for name, text in files.items():
        (tiny / name).write_text(text)
    done = command("generate", *arguments)
    assert done.returncode == 2 and cause in done.stderr


def test_what_is_missing_is_named(tiny, command, monkeypatch):
    tunewell.compile(models.dense(), db=":memory:", dims=models.DIMS).save("tiny/plain.tw")
    assert "again with --generate" in command("generate", "tiny/plain.tw").stderr
    monkeypatch.setattr(sys, "stdin", None)
    assert "give --prompt" in command("generate", "tiny/model.tw").stderr
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install 'tunewell[generate]'" in command("generate", "tiny").stderr
    (tiny / "tokenizer.json").unlink()
    assert "name its folder with --tokenizer" in command("generate", "tiny").stderr


@pytest.mark.parametrize(
    "options", [["--lock", "tiny/model.lock"], ["--generate", "--threads", "1"]]
)
def test_compile_gives_the_same_bytes(tiny, command, options):
    command("compile", "tiny/onnx/model.onnx", *options, "--db", ":memory:", "-o", "again.tw")
    assert Path("again.tw").read_bytes() == (tiny / "model.tw").read_bytes()


def test_run_and_bench_take_a_prompt(tiny, command):
    np.savez("in.npz", input_ids=[[5, 9, 200]])
    command("run", "tiny/model.tw", "--inputs", "in.npz", "--outputs", "out.npz")
    assert_close([np.load("out.npz")["logits"]], [lm.last_logits([5, 9, 200])])

    bench = partial(command, "bench", "tiny/model.tw", "--repeats", "2")
    timed = json.loads(bench("--inputs", "in.npz", "--json").stdout)
    assert timed["prompt_tokens"] == 3 and timed["tokens_per_second"] > 0 and timed["kernels"]
    assert "Prompt: 130 tokens at" in bench("--dim", "length=130").stdout
    assert "give only --dim length=N" in bench("--dim", "past=4").stderr
    np.savez("in.npz", input_ids=[[1], [2]])
    assert "tokens of one prompt" in bench("--inputs", "in.npz").stderr


def test_precisions_are_compared_through_a_decoder(tiny):
    executable = read_executable(tiny / "model.tw")
    assert compare(executable, executable, None) == {"name": "bf16", "error": 0.0}


def test_the_guides_example(tiny, command, monkeypatch):
    """Tuning takes long, and the tests of jobs cover it."""
    monkeypatch.setattr(tunewell, "tune", create_autospec(tunewell.tune))
    monkeypatch.setattr(tunewell, "compile", partial(tunewell.compile, threads=1))
    command("db", "upgrade", "--db", "team.db")
    shutil.copytree(tiny / "onnx", "smollm")
    lm.save_tokenizer(Path("smollm"))
    [example], scope = blocks("docs/guide/generating.md", "python"), {}
    exec(example, scope)
    assert scope["tokens"][0] == lm.last_logits(scope["ids"]).argmax()
