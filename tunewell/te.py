"""Tensor expressions, for writing an operator of your own. See docs/te.md."""

from tunewell.compiler.te import *  # noqa: F403
from tunewell.compiler.te import __all__ as __all__
