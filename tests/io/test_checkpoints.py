"""`save` and `load`: round trips, other tools' files, crashes and damage."""

import json
import math
import os
import random
import signal
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import fusile as fs
from fusile import nn
from fusile._base import dtypes

GOLDEN = Path(__file__).parents[1] / "recordings" / "checkpoint-v1.safetensors"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def everything():
    """The contents of the golden file. Never change either: add a file for a new version."""
    return {
        "model": {"0.weight": fs.tensor([[1.5, -2], [3, 4]]), "0": {"weight": fs.tensor(7)}},
        "half": fs.tensor(np.array([0.5, -3], ml_dtypes.bfloat16)),
        "mask": fs.tensor([True, False, True]),
        "empty": fs.tensor(np.zeros((0, 3), np.uint8)),
        "state": {0: {"step": 3}, "0": (0.9, [None, True, "é\n"], ()), -1: {}},
        "numbers": [2**100, 1.0, -0.0, 1e-320, math.inf, -math.inf, math.nan, "nan"],
        "numpy": [np.arange(6, dtype=np.int16).reshape(2, 3).T, np.float64(0.1), np.array(True)],
        "__metadata__": b"\x00\xff",
        "tensor": {"tensor": "mask"},
    }


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif hasattr(wanted, "dtype"):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert np.asarray(got).tobytes() == np.asarray(wanted).tobytes()
    else:
        assert repr(got) == repr(wanted)


def container(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def taken_apart(path):
    contents = path.read_bytes()
    end = 8 + int.from_bytes(contents[:8], "little")
    return json.loads(contents[8:end]), contents[end:]


def entry(dtype, shape, start, stop):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def test_version_1_is_read_and_written_as_it_always_was(path):
    assert_same(fs.load(GOLDEN), everything())
    fs.save(everything(), path)
    (header, data), wanted = taken_apart(path), taken_apart(GOLDEN)
    assert header["__metadata__"].pop("format") == "pt"  # which Hugging Face's loaders ask for
    assert (header, data) == wanted


@pytest.mark.parametrize("state", [None, 3, "", [], {}, (fs.tensor(1.0),), fs.tensor([1, 2])])
def test_the_state_need_not_be_a_dictionary(state, path):
    fs.save(state, str(path))
    assert_same(fs.load(str(path)), state)


def test_every_dtype_keeps_its_bits(path):
    noise = np.random.default_rng(0).integers(0, 256, 24, np.uint8)
    state = {str(t): fs.tensor(noise > 99 if t is fs.bool else noise.view(t)) for t in dtypes.REALS}
    fs.save(state, path)
    assert_same(fs.load(path), state)


def test_views_pending_values_and_parameters_are_saved_as_plain_values(path):
    weight = nn.Parameter(fs.tensor([[1.0, 2], [3, 4]]))
    fs.save([weight, weight.T, weight * 2, np.array([1, 2], ">i4")], path)
    loaded = fs.load(path)
    assert not any(x.requires_grad for x in loaded[:3])
    loaded[0] += 1
    assert [x.tolist() for x in loaded] == [
        [[2, 3], [4, 5]],
        [[1, 3], [2, 4]],
        [[2, 4], [6, 8]],
        [1, 2],
    ]


def test_the_safetensors_package_reads_ours_and_we_read_its(path):
    arrays = {"a.b": np.ones((2, 3), "f2"), "": np.array(4), "c": np.arange(3, dtype="u1")}
    fs.save({name: fs.tensor(x) for name, x in arrays.items()}, path)
    assert_same(sorted(safetensors.numpy.load_file(path).items()), sorted(arrays.items()))
    fs.save({"model": {"w": arrays["c"]}}, path)
    assert list(safetensors.numpy.load_file(path)) == ["model.w"]
    safetensors.numpy.save_file(arrays, path, {"format": "pt"})
    assert_same(sorted(fs.load(path).items()), sorted((k, fs.tensor(x)) for k, x in arrays.items()))


def test_foreign_dtypes_and_unaligned_data(path):
    header = {
        "flags": entry("BOOL", [3], 0, 3),
        "small": entry("F8_E4M3", [2], 3, 5),
        "brain": entry("BF16", [], 5, 7),
        "complex": entry("C64", [1], 7, 15),
    }
    path.write_bytes(container(header, b"\0\1\7\x38\xc0\xc0\x3f" + np.complex64(2j).tobytes()))
    wanted = [fs.tensor([False, True, True]), fs.tensor([1.0, -2]), fs.tensor(1.5, fs.bfloat16)]
    assert_same(list(fs.load(path).values()), [*wanted, fs.tensor([2j])])


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(path, dtype):
    z = np.array([[1 + 2j, complex(0.1, np.inf)], [-3j, 4]], dtype)
    state = [fs.asarray(z).T, fs.asarray(z)[0, 0], fs.asarray(z[:0]), z.T]
    fs.save(state, path)
    assert_same(fs.load(path), state)


def test_a_model_that_does_not_fit_is_told_everything_and_left_alone(path):
    fs.save(nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4), nn.Linear(4, 1)).state_dict(), path)
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 1))
    before = {name: x.clone() for name, x in model.state_dict().items()}
    with pytest.raises(RuntimeError) as caught:
        model.load_state_dict(fs.load(path))
    for word in ("1.weight", "1.bias", "2.weight", "2.bias", "3.weight", "3.bias", "(4, 3)"):
        assert word in str(caught.value)
    assert_same(dict(model.state_dict()), before)


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    fs.save(1, path)
    circle = []
    circle.append(circle)
    for state, kind, words in [
        ({"a": [0, {1}]}, TypeError, r"state\['a'\]\[1\] is a set"),
        ({"model": nn.ReLU()}, TypeError, r"save its state_dict\(\)"),
        ({(1, 2): 0}, TypeError, r"the key \(1, 2\)"),
        (np.array(["text"]), TypeError, "ndarray of <U4"),
        (circle, ValueError, "holds itself"),
    ]:
        with pytest.raises(kind, match=words):
            fs.save(state, path)
    with pytest.raises(TypeError, match="path must be"):
        fs.save(path, {})
    assert fs.load(path) == 1 and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_no_litter(failure, path, monkeypatch):
    def fail(descriptor):
        raise failure

    fs.save(1, path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        fs.save(2, path)
    assert fs.load(path) == 1 and os.listdir(path.parent) == [path.name]


def test_errors_from_the_system_keep_their_kind_and_name_the_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot write .*absent"):
        fs.save(1, tmp_path / "absent" / "x")
    with pytest.raises(FileNotFoundError, match=r"cannot read .*absent"):
        fs.load(tmp_path / "absent")


@posix
def test_permissions_links_and_special_files(path):
    before = os.umask(0o027)
    try:
        fs.save(1, path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    fs.save(2, link)
    assert link.is_symlink() and fs.load(path) == 2 and stat.S_IMODE(path.stat().st_mode) == 0o600
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(OSError, match="not a regular file"):
        fs.save(3, pipe)


@posix
def test_kill_9_during_a_save_leaves_the_previous_file_whole(path):
    """The program stalls between two tensors, so the signal is sure to find it writing."""
    program = """if True:
        import sys, time, numpy as np, fusile as fs
        from fusile._io import safetensors

        def stalling(*arguments, encode=safetensors.encode):
            for k, part in enumerate(encode(*arguments)):
                if k == 2:
                    print("writing", flush=True)
                    time.sleep(60)
                yield part

        safetensors.encode = stalling
        fs.save([np.ones(100_000), np.ones(100_000)], sys.argv[1])
    """
    fs.save(everything(), path)
    with subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE) as child:
        said = child.stdout.readline()
        child.kill()
    assert said == b"writing\n" and child.returncode == -signal.SIGKILL
    assert_same(fs.load(path), everything())
    (partial,) = path.parent.glob(".*.tmp")
    assert 800_000 < partial.stat().st_size < 1_600_000


@pytest.mark.parametrize(
    "contents, words",
    [
        (b"", "is empty"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"\x80\x04\x95" + bytes(40), "pickle"),
        (b"version https://git-lfs", "Git LFS"),
        (b"\xff" * 8 + b"{}", "not a safetensors file"),
        (GOLDEN.read_bytes()[:99], "cut short"),
        (GOLDEN.read_bytes()[:-1], "cut short"),
        (GOLDEN.read_bytes() + b"\0", "goes on after"),
        (GOLDEN.read_bytes()[:-1] + b"?", "checksum"),
        (container({"__metadata__": {"fusile.version": "2"}, "x": "new"}), "version 2.*upgrade"),
        (container({"__metadata__": {"a": 1}}), "metadata"),
        (container(b'{"a":' + b"[" * 100_000), "not valid JSON"),
        (container(b'{"a":1,"a":2}'), "comes twice"),
        (container({"x": entry("F32", [2**40], 0, 2**42)}), "cut short"),
        (container({"x": entry("F32", [0, 2**62], 0, 0)}), "'x' is F32"),
        (container({"x": entry("F32", [-1], 0, 4)}, bytes(4)), "'x' has no valid"),
        (container({"x": entry("F4", [2], 0, 1)}, bytes(1)), "unsupported dtype 'F4'"),
        (container(dict.fromkeys("xy", entry("U8", [], 0, 1)), bytes(1)), "'y' starts at"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_bad_file_is_named_with_its_trouble(contents, words, path):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=rf"\[load\] cannot read .*{path.name}.*{words}"):
        fs.load(path)


def test_random_damage_gives_an_error_or_the_same_state_in_little_memory(path):
    rng, whole, refused, wanted = random.Random(0), GOLDEN.read_bytes(), 0, everything()
    pieces = [b"", b"9" * 12, b"-", b"[", b"{}", b'"', b"1e999", b"null", b"\\ud800", b"\xff"]
    tracemalloc.start()
    try:
        for _ in range(1500):
            start = rng.randrange(len(whole))
            piece = rng.choice([*pieces, *[bytes([whole[start] ^ 1 << k]) for k in range(8)]])
            stop = rng.choice([start, start + len(piece), start + len(piece), len(whole)])
            path.write_bytes(whole[:start] + piece + whole[stop:])
            try:
                assert_same(fs.load(path), wanted)
            except ValueError as failure:
                assert path.name in str(failure)
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused > 1300 and peak < 4_000_000
