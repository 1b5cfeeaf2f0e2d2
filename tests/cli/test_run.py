"""`fusile run`, `fusile check` and `fusile convert`, and the installing of dialects."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import fusile as fs
from fusile._cli import main
from fusile.compat._common import versions

FUSILE = [sys.executable, "-m", "fusile"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSILE_BACKEND", "reference")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")


def outcome(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def command(capsys):
    """The status and the output of a command that needs no process of its own."""

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


# run

SHOW = """import atexit, sys
print(sys.argv, repr(sys.path[0]), __name__, globals().get("__file__"), __package__)
print(vars(sys.modules["__main__"]) is globals(), repr(sys.stdin.read()))
atexit.register(lambda: print("at exit", __name__))
"""


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        (["app/exits.py", "--as", "x", "-h", "", "--", "a b"], "typed\n"),
        (["app/raises.py"], ""),
        (["-c", "1 +"], ""),
        (["-mapp.exits", "-m"], ""),
        (["app", "1"], ""),
        (["-c", SHOW + "sys.exit('why')", "-c"], ""),
        (["-", "1"], SHOW),
    ],
    ids=["arguments", "traceback", "syntax", "module", "folder", "code", "standard input"],
)
def test_a_program_runs_as_under_python(words, stdin, bytecode):
    write("app/exits.py", SHOW + "sys.exit(7)")
    write("app/raises.py", "import helper\nhelper.fail()")
    write("app/helper.py", "def fail():\n    open('absent')")
    write("app/__main__.py", SHOW)
    assert outcome(*FUSILE, "run", *words, stdin=stdin) == outcome(
        sys.executable, *words, stdin=stdin
    )


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c(bytecode):
    code = "import time\ntry:\n print(flush=True); time.sleep(100)\nfinally:\n print('tidied')"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # or it may be ignored
    with subprocess.Popen([*FUSILE, "run", "-c", code], **pipes) as process:
        signal.signal(signal.SIGINT, earlier)
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (-signal.SIGINT, "tidied\n")
    assert err.count("KeyboardInterrupt") == 1 and "_cli" not in err


def test_async_may_be_a_name(bytecode, command):
    write("helper.py", "def f(async=False):\n    return async, 'async'\nasync def g(): pass")
    write("main.py", "import helper\nprint(helper.f(async=1), helper.f(**{'async': 2}))")
    assert outcome(*FUSILE, "run", "main.py") == (0, "(1, 'async') (2, 'async')\n", "")
    assert command("check", ".") == (0, "No names missing in 2 files\n")


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_numpy_has_its_old_habits(install):
    install("chainer")
    one, row = np.array([[2.5]]), np.zeros(2)
    row[1] = one[0]
    assert (float(one), int(one), complex(one), row[1]) == (2.5, 2, 2.5 + 0j, 2.5)
    assert "%.1f" % one == "2.5" and float(np.asmatrix(one)) == 2.5  # noqa: UP031
    with pytest.raises(TypeError):
        float(row)
    with pytest.raises(TypeError, match="immutable"):
        np.ndarray.other = None
    assert np.reshape(row, newshape=(2, 1)).shape == np.reshape(row, (2, 1)).shape == (2, 1)
    assert np.percentile(row, 60, interpolation="lower") == 0
    assert pickle.loads(pickle.dumps(np.reshape)) is np.reshape

    class Dispatching:
        def __array_function__(self, function, *arguments):
            return {np.reshape: "ours"}[function]

    assert np.reshape(Dispatching(), newshape=1) == "ours"


def test_workers_have_the_dialects_and_the_old_names(bytecode):
    write(
        "train.py",
        """
        import multiprocessing
        import cupy
        import numpy as np
        from fusile.compat._common import versions

        def work(n):
            assert (np.float, np.int, np.object, xrange) == (float, int, object, range)
            return float(cupy.ones(n, np.bool).sum()), versions.chosen["torch"]

        if __name__ == "__main__":
            print(work(2))
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply_async(work, [2]).get(60) == work(2)
        """,
    )
    status, out, err = outcome(*FUSILE, "run", "--as", "torch=0.1", "train.py")
    assert (status, out) == (0, "(2.0, '0.1')\n"), err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the program"),
        (["-m"], "name the program"),
        (["absent.py"], "cannot open 'absent.py'"),
        (["--as", "theano", "a.py"], "the dialects are chainer"),
        (["--as=torch=2", "a.py"], "the torch dialect has the versions"),
    ],
)
def test_bad_commands(words, message, command, install):
    status, text = command("run", *words)
    assert status == 2 and message in text


def test_an_original_that_is_already_imported(command, install, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", original := ModuleType("cupy"))
    status, text = command("run", "a.py")
    assert status == 1 and "the original cupy is already imported" in text
    assert sys.modules["cupy"] is original and "chainer" not in sys.modules


def test_unknown_names(install):
    with pytest.raises(ModuleNotFoundError):
        import cudarray  # noqa: F401
    install("chainer")
    import cupy.random
    import cupyx

    with pytest.raises(AttributeError, match=r"cupy\.random\.absent is not .* cupy dialect"):
        _ = cupy.random.absent
    with pytest.raises(AttributeError, match=r"^cupyx\.absent is not provided"):
        _ = cupyx.absent
    with pytest.raises(ModuleNotFoundError, match=r"cupy\.absent is not .* cupy dialect"):
        import cupy.absent.deeper
    with pytest.raises(ImportError, match=r"absent.*cupy"):
        from cupy import absent  # noqa: F401


def test_installing_again_keeps_the_era(install):
    install("torch", "0.1.12")
    install("torch")
    assert versions.chosen["torch"] == "0.1"


# check. In these programs, a comment gives the names that its line lacks.

PROGRAMS = {
    "imports": """
        import chainer, os.absent
        import chainer.functions as F, chainer.no_module.deeper  # chainer.no_module
        from chainer import (links as L,
                             no_name)  # chainer.no_name
        from chainer.no_module import a, b  # chainer.no_module
        import cupy.ndarray  # cupy.ndarray
        F.relu(F.no_1(L.Linear, L.No.deeper))  # chainer.functions.no_1 chainer.links.No
        chainer.training.extensions.No  # chainer.training.extensions.No
        chainer.Link.no  # chainer.Link.no
        chainer.config.anything, F.relu(0).anything, "F.no", chainer.Link.params
        getattr(F, "no_2"), getattr(F, "optional", None)  # chainer.functions.no_2
        F.patched = F.relu
        F.patched(0)
        raise SystemExit("it was run")
    """,
    "assignments": """
        import cupy, numpy
        xp = cupy if gpu else numpy
        a, (b, c) = r, _ = cupy.random, [1, 2]
        xp.no_1, a.no_2, r.no_3, b.fine  # cupy.no_1 cupy.random.no_2 cupy.random.no_3
        xp = numpy
        xp.fine
        if gpu:
            xp = cupy
        else:
            xp.fine
        xp.no_4  # cupy.no_4
        try:
            import cupy as maybe
        except ImportError:
            maybe = None
        (z := maybe).no_5, z.no_6  # cupy.no_5 cupy.no_6
    """,
    "scopes": """
        def early():
            cp.no_1, late.no_2  # cupy.no_1 cupy.no_2
        import cupy as cp
        def setup():
            global late
            import cupy as late
        def shadowed(cp, x=cp.no_3):  # cupy.no_3
            return lambda: cp.fine
        def rebound():
            for cp in []:
                cp.fine
        [cp.fine for cp in cp.no_4], lambda cp: cp.fine  # cupy.no_4
        class A(cp.No):  # cupy.No
            cp = 1
            cp.fine
            def method(self):
                self.cp.fine, cp.no_5  # cupy.no_5
    """,
    "stars": """
        from cupy.random import *
        def own(x):
            return x
        print(own(randn(2)), no_1, xrange, __file__)  # cupy.random.no_1
    """,
    "foreign stars": """
        from cupy import *
        from pylab import *
        plot(random.no_1)  # cupy.random.no_1
    """,
    "gluon": """
        class Net(HybridBlock):
            def hybrid_forward(self, F, x):
                return F.relu(F.no_1(x.fine))  # mxnet.ndarray.no_1
            def other(self, F):
                return F.fine
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_check_follows_names(name, command):
    write("a.py", PROGRAMS[name])
    expected = [
        f"a.py:{number}: {lacking} is not provided"
        for number, line in enumerate(Path("a.py").read_text().splitlines(), 1)
        for lacking in line.partition("#")[2].split()
    ]
    status, text = command("check", "a.py")
    assert (status, text.splitlines()[:-1]) == (1, expected)


def test_check_reads_a_project(command):
    write("p/lib/__init__.py", "from .common import *")
    write("p/lib/common.py", "import cupy as xp\nfrom lib import net")
    write("p/lib/net.py", "from . import common, cupy\ncommon.xp.no_1, cupy.fine")
    write("p/train.py", "import lib.net\nfrom lib import *\nxp.no_2, lib.common.xp.no_1")
    write("p/old.py", "import cupy\nprint 'old'")
    write("p/bad.ipynb", "[]")
    for skipped in (".hidden/a.py", "env/pyvenv.cfg", "env/a.py", "notes.txt"):
        write(f"p/{skipped}", "import cupy.unread")
    status, text = command("check", "p", "p/train.py")
    assert status == 1
    assert [
        re.split(r" \(|\. Did", line.replace(os.sep, "/"))[0] for line in text.splitlines()
    ] == [
        "p/bad.ipynb: cannot be checked: it is not a notebook",
        "p/old.py:2: cannot be checked: Missing parentheses in call to 'print'",
        "p/train.py:3: cupy.no_1 is not provided",
        "p/train.py:3: cupy.no_2 is not provided",
        "p/lib/net.py:2: cupy.no_1 is not provided",
        "2 names missing in 6 files; 2 files could not be checked in full",
    ]
    assert command("check", "p/lib/common.py") == (0, "No names missing in 1 file\n")
    assert command("check", "absent")[0] == command("check", "p/lib/net.py", "absent")[0] == 2


@pytest.mark.parametrize(
    ("encoding", "first", "end"),
    [("utf-8-sig", "#", "\r\n"), ("shift_jis", "# coding: shift_jis", "\n"), ("utf-8", "#", "\r")],
)
def test_check_reads_what_python_reads(encoding, first, end, command):
    lines = first, "import cupy", "x = '表\\d'", "cupy.no"
    Path("script").write_bytes(end.join(lines).encode(encoding))
    assert command("check", "script")[1].startswith("script:4: cupy.no is not provided\n1 name")


@pytest.mark.parametrize("version", [3, 4])
def test_check_reads_notebooks(version, command):
    code = [
        "%matplotlib inline\nimport cupy as cp\nif cp:\n    !ls\nfiles = !ls\ncp.ones?\ncp.no_1",
        "%%bash\necho cp.fine",
        "%%time\nx = (1\n  % cp.no_2)\n%timeit -n 3 cp.no_3()",
        "def broken(",
    ]
    key = "source" if version == 4 else "input"
    cells = [{"cell_type": "markdown", "source": "cp.fine"}]
    cells += [{"cell_type": "code", key: text.splitlines(keepends=True)} for text in code]
    notebook = {"cells": cells} if version == 4 else {"worksheets": [{"cells": cells}]}
    Path("a.ipynb").write_text(json.dumps(notebook), encoding="utf-8-sig")
    assert command("check", ".")[1].splitlines()[:-1] == [
        "a.ipynb:cell 2:7: cupy.no_1 is not provided",
        "a.ipynb:cell 4:3: cupy.no_2 is not provided",
        "a.ipynb:cell 4:4: cupy.no_3 is not provided",
        "a.ipynb:cell 5:1: cannot be checked: '(' was never closed",
    ]


# convert


def test_convert(command):
    np.savez("model.npz", **{"l1/W": np.eye(2, dtype="float32")})
    assert command("convert", "model.npz", "out.safetensors") == (0, "Wrote out.safetensors\n")
    (weight,) = fs.load("out.safetensors").values()
    assert weight.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.npz old.safetensors", "absent.npz"),
        ("model.npz out.pt", "must end in .safetensors or .onnx"),
        ("model.npz absent/out.safetensors", "cannot write 'absent/out.safetensors'"),
        ("old.safetensors old.safetensors", "both a source and the target"),
        ("model.npz model.npz old.safetensors", "has one source"),
        ("model.npz out.onnx", "holds no model"),
        ("model.npz out.onnx --shape 1,x", "expected sizes"),
        ("model.npz out.onnx --shape 1 --shape 2", "a name of its own"),
        ("notes.txt old.safetensors", "'notes.txt' is not a file of"),
        ("empty old.safetensors", "'empty' is not a file of"),
        ("cut.npz old.safetensors", "cut.npz"),
        *[(f"notes.txt old.safetensors --as {x}", "notes.txt") for x in ("chainer", "mxnet")],
        *[(f"notes.txt old.safetensors --as {x}", "notes.txt") for x in ("nnabla", "torch")],
    ],
)
def test_convert_refuses_and_loses_nothing(words, message, command):
    np.savez("model.npz", W=np.eye(9))
    Path("cut.npz").write_bytes(Path("model.npz").read_bytes()[:300])
    write("notes.txt", "some notes, which are not a checkpoint")
    write("empty", "")
    write("old.safetensors", "old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, text = command("convert", *words.split())
    assert status != 0 and message in text
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
