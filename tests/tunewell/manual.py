"""The commands that the manual shows, so that tests run those very ones."""

import os
import re
from pathlib import Path

from tests.services import SCRIPT

ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join([os.path.dirname(SCRIPT), os.environ["PATH"]])


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def shell_blocks(page, heading):
    section = (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"(?ms)^```sh\n(.*?)^```", section)


def nginx_location(port):
    """The manual's, for a server on this port."""
    [block] = re.findall(r"(?s)```nginx\n(.*?)```", (ROOT / "docs/guide/service.md").read_text())
    return block.replace("8765", str(port))
