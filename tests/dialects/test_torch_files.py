"""Checkpoints: both formats, files from Python 2 and from GPUs, and damaged or foreign files."""

import argparse
import io
import pickle
import struct
import tarfile
from collections import OrderedDict

import numpy as np
import pytest
from support.file_damage import damaged

import fusile as fs
from fusile._base import settings
from fusile._cli import main
from fusile.compat import torch
from fusile.compat._common import devices
from fusile.compat.torch import nn
from fusile.compat.torch.autograd import Variable

HEADER = b"".join(pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {}))
ELEMENTS = struct.pack("<q6f", 6, *range(6))
calls = []


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    monkeypatch.setattr(devices, "gpus", tuple)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        calls.append("made")
        self.layer = nn.utils.weight_norm(nn.Linear(2, 2))

    def forward(self, x):
        return self.layer(x)


def note():
    calls.append("called")


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def loaded(contents, **options):
    return torch.load(io.BytesIO(contents), **options)


def text(word):
    """As Python 2 pickles a string."""
    return b"U" + bytes([len(word)]) + word.encode("latin1")


def name(module, member):
    return f"c{module}\n{member}\n".encode()


def numbers(*items):
    return b"(" + b"".join(pickle.dumps(n, 2)[2:-1] for n in items) + b"t"


def file_of(body, keys=b"].", elements=b""):
    return HEADER + b"\x80\x02" + body + b"." + keys + elements


def gpu_file(size=(2, 2), stride=(1, 2), count=b"K\x06"):
    """What 0.1 wrote under Python 2: a Parameter on a view of a storage on a GPU."""
    view = b"(" + text("8") + b"K\x01K\x05t"
    storage = b"(" + text("storage") + name("torch.cuda", "FloatStorage") + text("7")
    storage += text("cuda:1") + count + view + b"tQ"
    tensor = name("torch.cuda", "FloatTensor") + b")R(" + storage + b"K\x01"
    tensor += numbers(*size) + numbers(*stride) + b"tb"
    parameter = name("torch.nn.parameter", "Parameter") + b")\x81(" + tensor + b"NN\x88\x89tb"
    pairs = b"]](" + text("caf\xe9") + parameter + b"ea\x85R"
    return file_of(name("collections", "OrderedDict") + pairs, b"]" + text("7") + b"a.", ELEMENTS)


def tar_file():
    one, kinds = pickle.dumps(1, 2), [name("torch", f"Float{x}") for x in ("Storage", "Tensor")]
    storages = one + b"(K\x07" + text("cpu") + kinds[0] + b"t." + ELEMENTS
    layout = struct.pack("<i4s5q", 2, b"junk", 2, 2, 1, 2, 1)
    members = {
        "sys_info": pickle.dumps({}, 2),
        "pickle": b"}" + text("w") + text("9") + b"Qs.",
        "tensors": one + b"(K\x09K\x08" + kinds[1] + b"t." + layout,
        "storages": storages + pickle.dumps([(8, 7, 1, 5)], 2),
    }
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for path, contents in members.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    return file.getvalue()[:4096]


def mixed():
    x = torch.arange(0, 6).view(2, 3)
    return {
        "views": [x, x.t()[1:], x[0].expand(2, 3), torch.Tensor()],
        "others": OrderedDict(v=Variable(x.long(), volatile=True), size=x.size(), kind=type(x)),
        "numpy": (np.arange(4.0).reshape(2, 2).T, np.float32(0.5)),
        "options": argparse.Namespace(layers={1, 2}, raw=b"\xff", rate=None),
    }


def test_a_round_trip_keeps_types_and_sharing():
    found = loaded(saved(mixed()))
    whole, part, repeated, empty = found["views"]
    whole[0, 1] = 9
    assert part.tolist() == [[9, 4], [2, 5]] and part.stride() == (1, 3)
    assert repeated.tolist() == [[0, 9, 2]] * 2 and empty.dim() == 0
    v, size, kind = found["others"].values()
    assert (v.volatile, v.data.type(), kind) == (True, "torch.LongTensor", torch.FloatTensor)
    assert type(size) is torch.Size and found["options"] == mixed()["options"]
    assert found["numpy"][0].tolist() == [[0, 2], [1, 3]] and found["numpy"][1].dtype == "float32"


def test_a_whole_model_loads_without_calling_its_class():
    model, x = Net().eval(), Variable(torch.randn(1, 2))
    calls.clear()
    twin = loaded(saved(model))
    assert twin(x).data.equal(model(x).data) and not twin.training and not calls
    twin(x).sum().backward()
    assert all(p.grad is not None for p in twin.parameters())


def test_checkpoints_may_follow_one_another():
    file = io.BytesIO(saved(torch.ones(1)) + saved("next"))
    assert (torch.load(file).tolist(), torch.load(file)) == ([1], "next")


def test_a_file_from_python_2_and_a_gpu():
    places = []
    for where in (None, "cpu", {"cuda:1": "cpu"}, lambda x, place: places.append(place) or x):
        weight = loaded(gpu_file(), map_location=where)["café"]
        assert weight.data.tolist() == [[2, 4], [3, 5]] and weight.requires_grad
    assert places == ["cuda:1"]


def test_the_tar_format():
    assert loaded(tar_file())["w"].tolist() == [[2, 4], [3, 5]]


@pytest.mark.parametrize(
    "body",
    [
        name(__name__, "note") + b")R",
        name(__name__, "note"),
        text(__name__) + text("note") + b"\x93)R",
        b"(i" + name(__name__, "note")[1:],
        b"(" + name(__name__, "Net") + b"o",
        name(__name__, "Net") + b")R",
        name(__name__, "Net") + b"}" + text("training") + b"Nsb",
        name(__name__, "Net") + b")\x81}" + text("forward") + b"Nsb",
        name(__name__, "Net") + b")\x81)R",
        name("collections", "defaultdict") + name(__name__, "Net") + b"\x85R",
        name("__builtin__", "getattr"),
        name("this", "s"),
        name("torch", "load"),
        name("torch.nn", "data_parallel"),
        pickle.dumps(np.array([None]), 2)[2:-1],
    ],
    ids=lambda body: repr(body[-12:]),
)
def test_any_other_callable_is_refused(body, capsys):
    calls.clear()
    with pytest.raises(
        RuntimeError, match=r"cannot read .*: it (names|calls|sets|replaces|holds|is not)"
    ):
        loaded(file_of(body))
    assert not calls and not capsys.readouterr().out  # importing `this` would print


@pytest.mark.parametrize(
    "contents",
    [
        b"",
        b"PK\x03\x04",
        gpu_file()[:-1],
        gpu_file(count=b"K\x07"),
        gpu_file(size=(2, 3)),
        gpu_file(size=(2**40, 2**40)),
        gpu_file(stride=(-1, 1)),
        gpu_file()[:-32] + struct.pack("<q", 2**59),
        file_of(b"})" + b"\x85" * 300 + b"Ns"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named(contents, tmp_path):
    (tmp_path / "bad.pth").write_bytes(contents)
    with pytest.raises(RuntimeError, match=r"cannot read .*bad\.pth"):
        torch.load(tmp_path / "bad.pth")


@pytest.mark.filterwarnings("ignore:invalid.*escape sequence")
@pytest.mark.parametrize("make", [gpu_file, tar_file, lambda: saved(mixed()), lambda: saved(Net())])
def test_damage_gives_a_result_or_a_clean_error(make):
    refused = 0
    for contents in damaged(make(), 400):
        try:
            loaded(contents)
        except RuntimeError as failure:
            assert str(failure).startswith("cannot read")
            refused += 1
    assert 200 < refused < 399  # the first is whole


def test_a_failed_save_keeps_the_old_file(tmp_path):
    torch.save(1, tmp_path / "a")
    with pytest.raises((pickle.PicklingError, AttributeError)):
        torch.save([torch.ones(1), lambda: 0], tmp_path / "a")
    assert torch.load(tmp_path / "a") == 1


def test_the_model_zoo_checks_a_download(tmp_path):
    source = tmp_path / "net-00000000.pth"
    source.write_bytes(tar_file())
    with pytest.raises(RuntimeError, match="hash"):
        torch.utils.model_zoo.load_url(source.as_uri(), tmp_path / "zoo")
    url = source.rename(tmp_path / "net.pth").as_uri()
    assert list(torch.utils.model_zoo.load_url(url, tmp_path / "zoo")) == ["w"]
    assert [x.name for x in (tmp_path / "zoo").iterdir()] == ["net.pth"]


def test_convert_takes_a_model_whose_class_is_not_there(tmp_path):
    model, paths = Net(), [str(tmp_path / x) for x in ("a.pth", "a.safetensors")]
    (tmp_path / "a.pth").write_bytes(saved({"net": model}).replace(b"\nNet\n", b"\nGone\n"))
    assert main(["convert", *paths]) == 0
    assert fs.load(paths[1])["net"]["layer.bias"].tolist() == model.layer.bias.data.tolist()
    (tmp_path / "a.pth").write_bytes(tar_file())
    assert main(["convert", *paths]) == 0 and list(fs.load(paths[1])) == ["w"]


def test_convert_keeps_a_tensor_with_no_dimensions(tmp_path):
    storage = b"(" + text("storage") + name("torch", "FloatStorage") + text("7") + text("cpu")
    tensor = name("torch._utils", "_rebuild_tensor_v2") + b"(" + storage + b"K\x06NtQK\x02))\x89NtR"
    source, target = tmp_path / "a.pth", tmp_path / "a.safetensors"
    source.write_bytes(file_of(tensor, b"]" + text("7") + b"a.", ELEMENTS))
    assert main(["convert", str(source), str(target)]) == 0
    assert fs.load(target).tolist() == 2 and torch.load(source).tolist() == [2]


def test_check_lists_what_is_missing(tmp_path, capsys):
    program = tmp_path / "train.py"
    program.write_text("import torch.nn.functional as F, torch\nF.relu, torch.cmax, torch.sparse")
    assert main(["check", str(program)]) == 1
    assert capsys.readouterr().out.splitlines()[:-1] == [
        f"{program}:2: torch.sparse is not provided"
    ]
