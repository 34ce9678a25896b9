"""Programs that some tests need from the system."""

import os
import shutil

import pytest


def lacking(message):
    """Leaves the test out, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


def needed(program, package):
    if not shutil.which(program):
        lacking(f"{program} is not installed (on Debian: apt-get install {package})")
    return program
