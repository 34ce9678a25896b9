"""The manual's examples, on a small model that has the inputs which they name.

The pages on TE, graphs, generating and the service have their tests beside those parts.
"""

import os
import re
import subprocess
from functools import partial

import numpy as np
import onnx
import pytest

import tunewell
from tests import language_models
from tests.compiler.export.c_programs import build
from tests.programs import needed
from tests.tunewell import models
from tests.tunewell.manual import PATH, ROOT, blocks, shell_blocks
from tools import docs

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
ELSEWHERE = (
    "docs/guide/te.md",
    "docs/guide/graph.md",
    "docs/guide/generating.md",
    "docs/tutorial.md",
)
DEPLOYING = "docs/guide/deploying.md"
IDS = np.array([[1, 7, 2] * 43])[:, :128]
INPUTS = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}


def save_model(sizes):
    text = f"""small (int64[{sizes}] input_ids, int64[{sizes}] attention_mask)
        => (float[{sizes}, 8] y) {{
        kept = Mul(input_ids, attention_mask)
        y = Gather(table, kept)
    }}"""
    onnx.save(model := models.build(text, table=(30, 8)), "model.onnx")
    return model


def shell(script):
    subprocess.run(["bash", "-ec", script], env={**os.environ, "PATH": PATH}, check=True)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(bfloat16|without a record)")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p not in ELSEWHERE])
def test_the_python_examples(page, monkeypatch):
    monkeypatch.setattr(tunewell, "tune", partial(tunewell.tune, trials=1))
    # tests/packages runs those that install the stand-in, in processes of their own.
    for example in (each for each in blocks(page, "python") if "install()" not in each):
        model = save_model("batch_size, sequence_length" if "dims" in example else "1, 128")
        tunewell.compile(model).save("model.tw")
        if "https:" in example:  # A file stands in for the service.
            tunewell.tune(model, db="team.db")
        scope = {"tunewell": tunewell, "ids": IDS, "mask": INPUTS["attention_mask"]}
        exec(example.replace("https://tunewell.example", "team.db"), scope)
        if program := scope.get("program"):
            models.assert_matches_onnxruntime(model, INPUTS, program.run(INPUTS))


@pytest.mark.slow
def test_the_readmes_commands():
    model = save_model("batch_size, sequence_length")
    shell(blocks("README.md", "sh")[1].replace("tune model.onnx", "tune model.onnx --trials 1"))
    models.assert_matches_onnxruntime(model, INPUTS, tunewell.load("model.tw").run(INPUTS))


@pytest.mark.slow
def test_deploying(tmp_path):
    needed("cc", "gcc")
    save_model("batch_size, sequence_length")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = [each for each in blocks(DEPLOYING, "sh") if "--generate" not in each]
    shell("tunewell db upgrade --db team.db\n" + "".join(commands))
    source, _ = blocks(DEPLOYING, "c")
    (tmp_path / "own.c").write_text(source)
    said = subprocess.check_output(build(tmp_path / "out", "own.c", "out/model.o"))
    program = tunewell.load("arm.tw", "avx2.tw", "any-x86.tw")
    assert float(said) == pytest.approx(program.run(INPUTS)["y"].flat[0], abs=1e-6)


@pytest.mark.slow
def test_generating_from_c(tmp_path):
    needed("cc", "gcc")
    (tmp_path / "smollm").mkdir()
    onnx.save(language_models.decoder(), "smollm/model.onnx")
    [commands] = shell_blocks(DEPLOYING, "Generating text from C")
    shell("tunewell db upgrade --db team.db\n" + commands)
    _, source = blocks(DEPLOYING, "c")
    main = """int main(void) {
        model_handle *model;
        return model_open("out/model.weights", 1, &model) || complete(model, (int64_t[]){3, 1}, 2);
    }"""
    (tmp_path / "own.c").write_text(f'#include <stdio.h>\n#include "model.h"\n{source}{main}')
    said = subprocess.check_output(build(tmp_path / "out", "own.c", "out/model.o"))
    decoder = tunewell.Decoder(tunewell.load("model.tw"))
    assert [*map(int, said.split())] == [*decoder.generate([3, 1], 64)]


def test_the_generated_parts_are_current():
    stale = [path.name for path, text in docs.current().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("page", [page for page in PAGES if "design/" in page])
def test_the_design_names_files_that_exist(page):
    tracked = [str(path) for path in (*ROOT.iterdir(), *ROOT.glob("[a-z]*/**/*"))]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / page).read_text())
    assert [n for n in named if not any(p.endswith(f"/{n.rstrip('/')}") for p in tracked)] == []


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    text = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", (ROOT / page).read_text())
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
