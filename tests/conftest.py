import pytest

from fusile._base import settings


@pytest.fixture(params=["cpu", "reference"])
def backend(request, monkeypatch):
    """Runs a test on each back end."""
    monkeypatch.setattr(settings, "backend", request.param)
    return request.param
