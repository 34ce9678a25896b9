"""A default schedule changes only on purpose. `--freeze` accepts the present ones."""

from pathlib import Path

import pytest

from tests.compiler.speed.kernels import CPUS, KINDS, default_schedule


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_schedules_are_the_golden_ones(kind, request):
    path = Path(__file__).with_name("golden") / f"{kind}.txt"
    text = "".join(f"# {isa}\n{default_schedule(kind, isa).trace}\n" for isa in CPUS)
    if request.config.getoption("--freeze"):
        path.write_text(text)
    assert text == path.read_text()
