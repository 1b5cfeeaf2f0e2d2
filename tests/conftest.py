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
def install(monkeypatch):
    """`fusile.compat.install`, until the end of the test.

    The bridges' tests may have imported the real PyTorch. It is set aside for the dialect, and put
    back whole, since importing any of it a second time crashes.
    """
    eras, provide, real = dict(versions.chosen), _importing.provide, {}

    def provide_in_place_of_pytorch(dialect):
        if dialect == "torch" and "torch" not in _importing._finder.names:
            names = [name for name in sys.modules if name.partition(".")[0] == "torch"]
            real.update({name: sys.modules.pop(name) for name in names})
        provide(dialect)

    monkeypatch.setattr(_importing, "provide", provide_in_place_of_pytorch)
    yield compat.install
    for name in list(sys.modules):
        if name.partition(".")[0] in _importing._finder.names:
            del sys.modules[name]
    sys.modules.update(real)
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
