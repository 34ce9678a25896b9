"""The one switch that shows the compiler at work: the environment variable TUNEWELL_DUMP."""

import os
import sys
import time
from collections.abc import Iterable

from tunewell.compiler.graph import nodes as graph
from tunewell.compiler.graph.printer import format_graph
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.printer import format_function


class Dump:
    """Prints each stage's time, and the IR that it changed, on standard error."""

    def __init__(self) -> None:
        self._enabled = os.environ.get("TUNEWELL_DUMP", "") not in ("", "0")
        self._started = time.perf_counter()

    def stage(self, name: str, changed: Iterable[graph.Function | tir.Function] = ()) -> None:
        """End a stage, and start the clock for the next."""
        if not self._enabled:
            return
        print(f"=== {name}: {1e3 * (time.perf_counter() - self._started):.1f} ms", file=sys.stderr)
        for ir in changed:
            text = format_graph(ir) if isinstance(ir, graph.Function) else format_function(ir)
            print(text, file=sys.stderr)
        self._started = time.perf_counter()
