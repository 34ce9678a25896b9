"""The operators that users have registered. It is apart from them, so as to be quick to import."""

from collections.abc import Callable
from typing import Any

REGISTERED: dict[tuple[str, str], Callable[..., Any]] = {}  # By name and domain
