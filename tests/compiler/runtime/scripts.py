"""Python scripts that run in a process of their own, as they may abort, hang or starve it."""

import subprocess
import sys


def run_script(script, folder, *arguments, **options):
    """The lines that it printed."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    assert "Exception ignored" not in done.stderr
    return done.stdout.splitlines()
