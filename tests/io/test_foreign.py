"""`load` on `.npz`, on shards, and on hostile files in PyTorch's format, which are built here."""

import io
import json
import os
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support.file_damage import damaged

import fusile as fs
from fusile._cli import main
from fusile._io import refusals

ELEMENTS = struct.pack("<6f", *range(6))
calls = []


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


class Call:
    def __reduce__(self):
        return note, ()


def note():
    calls.append("called")


def refused(words, kind=ValueError):
    return pytest.raises(kind, match=rf"\[load\] cannot read .*{words}")


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def loaded(contents):
    Path("file").write_bytes(contents)
    return fs.load("file")


def pickled(value):
    return pickle.dumps(value, 2)[2:-1]


def tensor(size=(2, 2), stride=(1, 2), offset=1, count=6, key="0"):
    storage = b"(" + pickled("storage") + b"ctorch\nFloatStorage\n"
    storage += b"".join(map(pickled, (key, "cuda:0", count))) + b"tQ"
    layout = b"".join(map(pickled, (offset, size, stride, False, None)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"tR"


def checkpoint(body, method=zipfile.ZIP_STORED, **others):
    members = {"data.pkl": b"\x80\x02" + body + b".", "data/0": ELEMENTS, **others}
    return zipped({f"archive/{name}": x for name, x in members.items()}, method)


# PyTorch


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_strided_tensor(method):
    assert loaded(checkpoint(tensor(), method)).tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    "contents, words",
    [
        (checkpoint(pickled(Call())), "names .*note, and loading runs no code"),
        (checkpoint(b"cbuiltins\nint\n)R"), "calls something"),
        (checkpoint(tensor() + b")R"), "calls something"),
        (checkpoint(tensor() + b"}b"), "sets the state"),
        (checkpoint(b"ctorch._utils\n_rebuild_tensor_v2\n"), "a function"),
        (checkpoint(tensor(size=(2, 3))), "past its storage"),
        (checkpoint(tensor(offset=3)), "past its storage"),
        (checkpoint(tensor(stride=(2**62, 2**62))), "past its storage"),
        (checkpoint(tensor(stride=(-1, 1))), "impossible"),
        (checkpoint(tensor(size=(2**20, 2**20), stride=(0, 0))), "bomb"),
        (checkpoint(tensor(count=7)), "size that it claims"),
        (checkpoint(tensor(key="1")), "lacks its member"),
        (checkpoint(tensor()).replace(ELEMENTS, ELEMENTS[::-1]), "CRC"),
        (checkpoint(tensor())[:-30], "cut short"),
        (checkpoint(tensor(), byteorder=b"big"), "big-endian"),
        (checkpoint(tensor(), zipfile.ZIP_BZIP2), "not by deflate"),
        (checkpoint(b"]" * 2**21, zipfile.ZIP_DEFLATED), "bomb"),
        (zipped({"notes.txt": b""}), "neither.*notes.txt"),
        (pickle.dumps({"a": Call()}), "a pickle that torch.save did not write"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_hostile_or_wrong_file_is_named(contents, words, capsys):
    with refused(words):
        loaded(contents)
    assert main(["convert", "file", "a.safetensors"]) == 1
    assert "cannot read 'file'" in capsys.readouterr().err
    assert not calls and os.listdir() == ["file"]


def test_a_file_cannot_grow_by_repeating_its_parts(monkeypatch, capsys):
    monkeypatch.setattr(refusals, "_ALWAYS_ALLOWED", 1 << 20)
    copies = b"c_codecs\nencode\nq\x08" + pickled(("a" * 10_000,)) + b"q\x09" + b"h\x08h\x09R" * 999
    with refused("bomb"):
        loaded(checkpoint(copies))
    doubling, loop = [], []
    for _ in range(50):
        doubling = [doubling, doubling]
    loop.append(loop)
    for value, words in [(doubling, "bomb"), (loop, "hold themselves")]:
        assert len(loaded(checkpoint(pickled(value)))) == len(value)
        monkeypatch.setattr(refusals, "_ALWAYS_ALLOWED", 1 << 23)
        assert main(["convert", "file", "a.safetensors"]) == 1
        assert words in capsys.readouterr().err


# NumPy


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(write):
    numbers = {
        "a/b": np.arange(6.0).reshape(2, 3).T,
        "swapped": np.arange(3, dtype=">i2"),
        "flag": np.array(True),
        "none": np.zeros((0, 2), np.complex64),
    }
    with open("file", "wb") as file:
        write(file, **numbers, words=np.array(["a", "é"]))
    found = fs.load("file")
    assert found.pop("words").tolist() == ["a", "é"] and list(found) == list(numbers)
    for name, array in numbers.items():
        assert isinstance(found[name], fs.Tensor) and found[name].dtype.name == array.dtype.name
        assert (found[name].shape, found[name].tolist()) == (array.shape, array.tolist())


@pytest.mark.parametrize(
    "array, words",
    [
        (np.array([Call()]), "pickled objects"),
        (np.array(None), "pickled objects"),
        (np.ones(2, ml_dtypes.bfloat16), "raw bytes"),
    ],
)
def test_npz_without_numbers(array, words):
    np.savez("a.npz", x=array)
    with refused(words):
        fs.load("a.npz")
    assert not calls


def test_sizes_are_checked_before_memory_is_taken():
    np.save(file := io.BytesIO(), np.ones(2))
    array = file.getvalue()
    bomb = bytearray(zipped({"x.npy": array}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", bomb, bomb.index(b"PK\x01\x02") + 24, 2**31)  # its size once inflated
    boast = zipped({"x.npy": array.replace(b"(2,), }" + b" " * 9, b"(2000000000,), }")})
    tracemalloc.start()
    try:
        for contents, words in [(bomb, "bomb"), (boast, "damaged.*2000000000")]:
            with refused(words):
                loaded(contents)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_damaged_npz_gives_a_clean_error():
    np.savez_compressed(file := io.BytesIO(), a=np.arange(9.0), b=np.eye(3))
    refusals = 0
    for contents in damaged(file.getvalue(), 300):
        try:
            found = loaded(contents)
        except ValueError as failure:
            assert str(failure).startswith("[load] cannot read")
            refusals += 1
        else:
            assert [x.tolist() for x in found.values()] == [list(range(9)), np.eye(3).tolist()]
    assert 150 < refusals < 300


# Shards


@pytest.fixture
def index():
    os.mkdir("model")
    safetensors.numpy.save_file({"a": np.zeros(1), "c": np.full(1, 2.0)}, "model/1.safetensors")
    safetensors.numpy.save_file({"b": np.ones(1)}, "model/2.safetensors")

    def write(encoding="utf-8", **changes):
        places = {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors", **changes}
        path = Path("model/model.safetensors.index.json")
        path.write_text(json.dumps({"metadata": {}, "weight_map": places}), encoding)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_by_their_index_or_their_folder(index, encoding):
    Path("model/pytorch_model.bin.index.json").write_text("not this one")
    path = index(encoding)
    assert main(["convert", "model", "whole.safetensors"]) == 0
    for source in (path, "model", "whole.safetensors"):
        assert [(k, x.item()) for k, x in fs.load(source).items()] == [("a", 0), ("b", 1), ("c", 2)]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_shards_may_be_links_into_a_cache(index):
    for path in (index(), Path("model/2.safetensors")):
        path.symlink_to(path.rename(f"blob-{path.name}").absolute())
    assert fs.load("model")["b"].item() == 1


def test_a_shard_may_not_be_outside_the_folder(index):
    safetensors.numpy.save_file({"b": np.ones(1)}, "other")
    for shard in ["../other", os.path.abspath("other"), "x/../../other", "..\\other", "C:other"]:
        with refused("outside its folder"):
            fs.load(index(b=shard))


def test_trouble_with_shards_is_named(index):
    with refused("no \\*.index.json", IsADirectoryError):
        fs.load("model")
    with refused("'3.safetensors' is missing", FileNotFoundError):
        fs.load(index(b="3.safetensors"))
    with refused("'1.safetensors' lacks 'b'"):
        fs.load(index(b="1.safetensors"))
    with refused("weight_map"):
        fs.load(index(b=2))
    with refused("in its shard .*index.json', it is not a safetensors"):
        fs.load(index(b="model.safetensors.index.json"))
    Path("model/2.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with refused("in its shard '2.safetensors', it is a Git LFS pointer"):
        fs.load(index())
    Path("model/other.safetensors.index.json").touch()
    with refused("several indexes"):
        fs.load("model")
