"""Tensor expressions, for writing an operator of your own. See docs/guide/te.md."""

from tunewell.compiler import te as _language
from tunewell.compiler.frontend.custom import register
from tunewell.compiler.te import *  # noqa: F403

__all__ = ["register"]
__all__ += _language.__all__
