"""The `fusile` command, run as a user would run it."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

import fusile as fs


def fusile(*arguments, **settings):
    env = os.environ | {f"FUSILE_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "fusile", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_version():
    assert fusile("--version").stdout == f"fusile {metadata.version('fusile')}\n"


def test_the_installed_script_is_the_same_command(capsys):
    (script,) = metadata.distribution("fusile").entry_points.select(group="console_scripts")
    with pytest.raises(SystemExit):
        script.load()(["--version"])
    assert (script.name, capsys.readouterr().out) == ("fusile", f"fusile {fs.__version__}\n")


def test_info_shows_the_settings(tmp_path):
    (tmp_path / "a.kernel").write_bytes(bytes(300_000))
    (tmp_path / "notes.txt").write_bytes(bytes(900_000))
    done = fusile("info", cache_dir=tmp_path, num_threads=3, backend="reference")
    rows = {line[:10].strip(): line[10:] for line in done.stdout.splitlines()}
    assert (rows["version"], rows["back end"], rows["threads"]) == (
        fs.__version__,
        "reference",
        "3",
    )
    assert rows["cache"] == f"{tmp_path} (1 file, 0.3 MB)"
    assert rows["target"].endswith("-bit vectors")
    assert rows["devices"].startswith("cpu") and "(at " not in rows["devices"]
    assert f"numpy {metadata.version('numpy')}" in rows["python"]


def test_cache_clear_removes_only_kernels(tmp_path):
    (tmp_path / "folder.kernel").mkdir()
    for name in ["a.kernel", "b.kernel", "notes.txt", "folder.kernel/c.kernel"]:
        (tmp_path / name).touch()
    done = fusile("cache", "clear", cache_dir=tmp_path)
    assert (done.returncode, done.stdout.split(",")[0]) == (0, "Removed 2 files")
    assert {path.name for path in tmp_path.rglob("*")} == {"notes.txt", "folder.kernel", "c.kernel"}


def test_a_cache_that_does_not_exist_is_empty(tmp_path):
    done = fusile("cache", "clear", cache_dir=tmp_path / "absent")
    assert (done.returncode, done.stdout.split(",")[0]) == (0, "Removed 0 files")


def test_a_cache_that_cannot_be_listed_is_reported(tmp_path):
    (tmp_path / "file").touch()
    done = fusile("cache", "clear", cache_dir=tmp_path / "file")
    assert (done.returncode, done.stderr[:8]) == (1, "fusile: ")


@pytest.mark.parametrize("arguments", [[], ["cache"], ["frobnicate"]])
def test_a_wrong_command_prints_the_usage(arguments):
    done = fusile(*arguments)
    assert (done.returncode, done.stderr[:13]) == (2, "usage: fusile")
