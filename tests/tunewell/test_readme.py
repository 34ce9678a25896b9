"""The README's team workflow and the tutorial, run by a shell."""

import onnx
import pytest

import tunewell
from tests.services import Processes, free_port
from tests.tunewell import models
from tests.tunewell.manual import PATH, blocks, shell_blocks


@pytest.mark.slow
def test_the_team_workflow(tmp_path):
    model = models.build(
        """dense (float[batch_size, sequence_length, 40] x) => (float[?, ?, 50] y) {
            y = MatMul(x, w)
        }""",
        w=(40, 50),
    )
    onnx.save(model, tmp_path / "model.onnx")
    start, use = shell_blocks("README.md", "With a team")
    serving = "until grep -q Serving said; do kill -0 $!; sleep 0.1; done\n"
    script = f"exec > said\n{start}{serving}{use}kill $!\nwait $!\n"
    script = script.replace("8765", str(free_port()))
    script = script.replace("--seconds 60", "--seconds 600 --trials 3")

    with Processes(tmp_path) as processes:
        shell = processes.start("bash", "-ec", script, PATH=PATH)
        assert shell.wait() == 0
        assert shell.family() == []

    for name in ("model.tw", "mine.tw"):
        program = tunewell.load(tmp_path / name)
        assert [kernel["schedule"] for kernel in program.report["kernels"]] == ["exact"]
        inputs = models.inputs_for(program)
        models.assert_matches_onnxruntime(model, inputs, program.run(inputs))


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    _install, *steps, share, stop = blocks("docs/tutorial.md", "sh")
    (tmp_path / "check.py").write_text(*blocks("docs/tutorial.md", "python"))
    serving = "until grep -q Serving said; do kill -0 $!; sleep 0.1; done\n"
    script = f"exec > said\n{''.join(steps)}{serving}{share}{stop}wait $!\npython check.py\n"
    script = script.replace("8765", str(free_port()))
    script = script.replace("--seconds 60", "--seconds 600 --trials 32")

    with Processes(tmp_path) as processes:
        assert processes.start("bash", "-ec", script, PATH=PATH).wait() == 0

    assert "The outputs agree" in (tmp_path / "said").read_text()
    for name, schedule in ("untuned.tw", "default"), ("shared.tw", "exact"):
        kernels = tunewell.load(tmp_path / name).report["kernels"]
        assert {kernel["schedule"] for kernel in kernels} == {schedule}
