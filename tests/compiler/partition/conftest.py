import math

import pytest

from tunewell.compiler.partition import candidates


@pytest.fixture(autouse=True)
def every_candidate(request, monkeypatch):
    """Test networks are too small for most alternatives to look promising, so propose them all."""
    if not request.node.get_closest_marker("as_proposed"):
        monkeypatch.setattr(candidates, "_WORTH_MEASURING", math.inf)
        monkeypatch.setattr(candidates, "_ALTERNATIVES", 99)
        monkeypatch.setattr(candidates, "_LEAST_SAVING", -math.inf)
