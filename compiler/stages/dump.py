"""The one switch that shows the compiler at work: the environment variable TUNEWELL_DUMP."""

import os
import sys
import time
from collections.abc import Iterable

from tunewell.compiler.graph import nodes as graph
from tunewell.compiler.graph.printer import format_graph
from tunewell.compiler.tir import nodes as tir
from tunewell.compiler.tir.printer import format_function
from tunewell.compiler.vm.dialect import Procedure
from tunewell.compiler.vm.printer import format_procedure


class Dump:
    """Prints each stage's time, and the IR that it changed, on standard error."""

    def __init__(self) -> None:
        self._enabled = os.environ.get("TUNEWELL_DUMP", "") not in ("", "0")
        self._started = time.perf_counter()

    def stage(
        self, name: str, changed: Iterable[graph.Function | tir.Function | Procedure] = ()
    ) -> None:
        """End a stage, and start the clock for the next."""
        if not self._enabled:
            return
        print(f"=== {name}: {1e3 * (time.perf_counter() - self._started):.1f} ms", file=sys.stderr)
        for ir in changed:
            print(_format(ir), file=sys.stderr)
        self._started = time.perf_counter()


def _format(ir: graph.Function | tir.Function | Procedure) -> str:
    if isinstance(ir, Procedure):
        return format_procedure(ir)
    return format_graph(ir) if isinstance(ir, graph.Function) else format_function(ir)
