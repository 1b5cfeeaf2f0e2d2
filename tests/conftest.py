import gc
import os
import subprocess
import sys

import pytest

from fusile import compat
from fusile._base import settings
from fusile.compat import _importing
from fusile.compat._common import versions


@pytest.fixture(autouse=True)
def few_objects():
    """Or each collection of garbage, and each new loader worker, would visit every cached plan."""
    gc.freeze()


@pytest.fixture(params=["cpu", "reference"])
def backend(request, monkeypatch):
    """Runs a test on each back end."""
    monkeypatch.setattr(settings, "backend", request.param)
    return request.param


@pytest.fixture
def install():
    """`fusile.compat.install`, until the end of the test."""
    eras = dict(versions.chosen)
    yield compat.install
    for name in list(sys.modules):
        if name.partition(".")[0] in _importing._finder.names:
            del sys.modules[name]
    _importing._finder.names.clear()
    compat._installed.clear()
    versions.chosen.update(eras)


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """Where it may not be kept beside the source, each new process would compile the library."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
            subprocess.run([sys.executable, "-c", "import fusile"], check=True)
        yield
