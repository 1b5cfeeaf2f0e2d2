"""`fs.load` and `fusile convert` on files that the real `torch.save` wrote."""

import argparse
import io
import json
import pathlib
import zipfile

import numpy as np
import pytest
from support.file_damage import damaged

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile._cli import main

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "backend", "reference")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["zip", "legacy"])
def save(request):
    def save(state, path="saved", **options):
        torch.save(state, path, _use_new_zipfile_serialization=request.param == "zip", **options)
        return pathlib.Path(path)

    return save


def assert_same(got, wanted):
    if isinstance(wanted, torch.Tensor):
        wanted = wanted.detach().resolve_conj().resolve_neg()
        wanted = wanted.float() if "float8" in str(wanted.dtype) else wanted
        assert type(got) is fs.Tensor and not got.requires_grad
        assert (got.shape, f"torch.{got.dtype}") == (wanted.shape, str(wanted.dtype))
        assert got.tolist() == wanted.tolist()
    elif isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        assert type(got) is type(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, np.ndarray | np.generic):
        assert (type(got), got.dtype, got.tolist()) == (type(wanted), wanted.dtype, wanted.tolist())
    else:
        assert type(got) is type(wanted) and got == wanted


def network(library):
    return library.Sequential(library.Linear(3, 4), library.BatchNorm1d(4), library.Linear(4, 1))


def views():
    x, z = torch.arange(24.0).reshape(2, 3, 4), torch.tensor([1 + 2j, 3 - 4j])
    noted = torch.nn.Parameter(x[0])
    noted.note = "an attribute"
    return [
        *(x, x.permute(2, 0, 1), x[1, ::2, 1:], x[1, 2, 3], x[:, :0], x[0, 0].expand(5, 4)),
        *(x.flatten().unfold(0, 4, 1), x[None].contiguous(memory_format=torch.channels_last)),
        *(z.conj(), torch._neg_view(x), torch.nn.Parameter(x), torch.nn.Buffer(x[1]), noted),
    ]


def test_every_dtype(save):
    names = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32"
    names += " float64 complex64 complex128 float8_e4m3fn float8_e5m2"
    state = {x: torch.arange(6).to(getattr(torch, x)).reshape(2, 3).T[1:] for x in names.split()}
    assert_same(fs.load(save(state)), state)


def test_views_of_one_storage_load_as_separate_tensors(save):
    loaded = fs.load(save(views()))
    assert_same(loaded, views())
    loaded[0] += 1
    assert_same(loaded[1:], views()[1:])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_and_plain_data(save, protocol):
    state = {
        "numpy": [np.float64(0.5), np.int8(3), np.arange(6.0).reshape(2, 3).T, np.array([1j])],
        "random": np.random.RandomState(0).get_state(),
        "options": argparse.Namespace(rate=0.1, layers={1, 2}, frozen=frozenset("a")),
        (1, 2): [None, True, 2**80, 1j, b"\xff", bytearray(b"a"), "é"],
    }
    assert_same(fs.load(save(state, pickle_protocol=protocol)), state)


def test_small_types_become_plain_values(save):
    state = [torch.Size([2]), torch.device("cuda:1"), torch.__version__, pathlib.Path("a")]
    loaded = fs.load(save([*state, torch.bfloat16]))
    assert_same(loaded, [(2,), "cuda:1", str(torch.__version__), "a", fs.bfloat16])


def test_tensors_from_a_gpu_load_on_the_cpu(save, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    path = save(views())
    assert b"cuda:3" in path.read_bytes()
    assert_same(fs.load(path), views())


def test_training_goes_on_as_it_does_in_pytorch(save):
    def parts(model, optim):
        optimizer = optim.AdamW(model.parameters(), lr=0.1, eps=1e-3)
        return model, optimizer, optim.lr_scheduler.MultiStepLR(optimizer, [2])

    def train(x, model, optimizer, schedule):
        for _ in range(2 if schedule.last_epoch else 1):
            optimizer.zero_grad()
            (model(x) - 1).square().mean().backward()
            optimizer.step()
            schedule.step()

    torch.manual_seed(0)
    x, theirs, ours = (
        torch.randn(8, 3),
        parts(network(torch.nn), torch.optim),
        parts(network(nn), fs.optim),
    )
    train(x, *theirs)
    path = save([part.state_dict() for part in theirs])
    assert main(["convert", str(path), "converted.safetensors"]) == 0
    assert_same(fs.load("converted.safetensors"), [part.state_dict() for part in theirs])
    for part, state in zip(ours, fs.load(path)):
        part.load_state_dict(state)
    train(x, *theirs)
    train(fs.asarray(x), *ours)
    for name, value in theirs[0].state_dict().items():
        np.testing.assert_allclose(ours[0].state_dict()[name], value, atol=1e-4)


def test_convert_makes_plain_data_of_what_save_lacks(save):
    path = save(argparse.Namespace(dtype=torch.half, ids={2, 1}, words=np.array(["a"])))
    assert main(["convert", str(path), "a.safetensors"]) == 0
    assert fs.load("a.safetensors") == {"dtype": "float16", "ids": [1, 2], "words": ["a"]}


def test_shards(save):
    state = {"a": torch.ones(2), "b": torch.eye(2).bfloat16()}
    for name, x in state.items():
        save({name: x}, f"{name}.bin")
    index = {"weight_map": {name: f"{name}.bin" for name in state}}
    pathlib.Path("pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert_same(fs.load("."), state)


def test_a_file_without_checksums():
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(views(), "saved")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(fs.load("saved"), views())


def test_the_dialect_reads_the_zip_format_too():
    from fusile.compat import torch as dialect

    torch.save({"w": torch.arange(6.0).reshape(2, 3).T}, "saved")
    assert dialect.load("saved")["w"].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: network(torch.nn), "whole model.*state_dict"),
        (lambda: torch.optim.SGD([torch.ones(1)]), "whole optimizer"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantised"),
        (lambda: torch.ones(2, device="meta"), "no values"),
        (lambda: [torch.ones(2).untyped_storage()], "a storage"),
        (lambda: np.array([None]), "neither numbers nor text"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_is_not_data_is_named(save, make, words):
    with pytest.raises(ValueError, match=rf"\[load\] cannot read 'saved'.*{words}"):
        fs.load(save(make()))


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_named(capsys):
    torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)).save("saved")
    assert main(["convert", "saved", "a.safetensors"]) == 1
    assert "TorchScript" in capsys.readouterr().err


def test_every_cut_is_noticed(save):
    whole = save(network(torch.nn).state_dict()).read_bytes()
    for length in range(40, len(whole), 61):
        pathlib.Path("cut").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cut short|names"):
            fs.load("cut")


@pytest.mark.filterwarnings("ignore:invalid.*escape sequence")
def test_damage_gives_a_clean_error(save):
    path, refused = save(views()), 0
    is_checked = zipfile.is_zipfile(io.BytesIO(good := path.read_bytes()))
    for contents in damaged(good, 200):
        path.write_bytes(contents)
        try:
            loaded = fs.load(path)
        except ValueError as failure:
            assert str(failure).startswith("[load] cannot read")
            refused += 1
        else:
            if is_checked:
                assert_same(loaded, views())
    assert 100 < refused < 200
