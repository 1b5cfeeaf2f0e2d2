import pytest

import fusile as fs
from fusile._base import settings


@pytest.fixture(autouse=True)
def seeded_reference(monkeypatch):
    """A test that wants the compiled back end asks for `backend`."""
    monkeypatch.setattr(settings, "backend", "reference")
    fs.random.seed(0)
