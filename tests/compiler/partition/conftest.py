import math

import pytest

from tunewell.compiler.partition import candidates


@pytest.fixture(autouse=True)
def every_candidate(request, monkeypatch):
    """Test networks are too small for most rivals to look promising, so propose them all."""
    if "as_proposed" not in request.node.name:
        monkeypatch.setattr(candidates, "_WORTH_MEASURING", math.inf)
        monkeypatch.setattr(candidates, "_RIVALS", 99)
        monkeypatch.setattr(candidates, "_LEAST_SAVING", -math.inf)
