"""Runs each program beside this file on its dialect, against what the original returned.

A case may set `tol` on its function. It runs on the reference back end, which compiles nothing,
unless it sets `compiled = True`. FUSILE_TEST_COMPILED=1 compiles every case.
"""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from fusile._base import settings

TOLERANCE = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
RECORDINGS = sorted(Path(__file__).parent.glob("*/*.npz"))


def assert_recorded(name, got, want, tolerance):
    got = np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want, name)
    tolerance = tolerance or TOLERANCE[want.dtype.name]
    finite = np.abs(want[np.isfinite(want)].astype(float))
    scale = max(finite.mean() if finite.size else 0, 1e-3)
    np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=name)


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda x: f"{x.parent.name}/{x.stem}")
def test_program_matches_its_recording(path, install, monkeypatch, tmp_path):
    install(path.parent.name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    program = runpy.run_path(str(path.with_suffix(".py")))
    with np.load(path) as stored:
        recorded = dict(stored)
    cases = {name: f for name, f in program.items() if name.startswith("case_")}
    assert set(cases) == {key.partition(":")[0] for key in recorded}
    for case, function in sorted(cases.items()):
        is_compiled = getattr(function, "compiled", os.environ.get("FUSILE_TEST_COMPILED"))
        monkeypatch.setattr(settings, "backend", "cpu" if is_compiled else "reference")
        got = {f"{case}:{name}": value for name, value in function().items()}
        assert set(got) == {key for key in recorded if key.startswith(f"{case}:")}
        for key, value in got.items():
            assert_recorded(key, value, recorded[key], getattr(function, "tol", None))
