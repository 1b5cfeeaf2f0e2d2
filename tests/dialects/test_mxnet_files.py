"""MXNet's files: their layouts, what damage does to the readers, and `fusile convert`."""

import codecs
import importlib
import json
import os
import pickle
import random
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.file_damage import damaged

import fusile as fs
from fusile._base import settings
from fusile._cli import main

VALUES = np.arange(6, dtype="f4").reshape(2, 3)
MARK = struct.pack("<I", 0xCED7230A)
# From the newest to the oldest.
LAYOUTS = {
    "1.9": struct.pack("<IiI2q", 0xF993FAC9, 0, 2, 2, 3),
    "numpy": struct.pack("<IiI2q", 0xF993FACA, 0, 2, 2, 3),
    "0.11": struct.pack("<II2q", 0xF993FAC8, 2, 2, 3),
    "0.9": struct.pack("<3I", 2, 2, 3),
}


@pytest.fixture
def mx(install, monkeypatch, tmp_path):
    install("mxnet")
    monkeypatch.setattr(settings, "backend", "reference")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("mxnet")


def stored(layout, device=1):
    return LAYOUTS[layout] + struct.pack("<3i", device, 0, 0) + VALUES.tobytes()


def params(*records):
    names = [struct.pack("<Q", 2) + b"w%d" % k for k in range(len(records))]
    count = struct.pack("<Q", len(records))
    return b"".join([struct.pack("<QQ", 0x112, 0), count, *records, count, *names])


def classifier(mx):
    sym = mx.sym
    x = sym.Convolution(sym.var("data"), kernel=(2, 2), num_filter=2, name="conv")
    x = sym.Activation(sym.BatchNorm(x, fix_gamma=False, name="bn"), act_type="relu", name="é")
    x = sym.Pooling(x, kernel=(2, 2), pool_type="avg")
    x = sym.concat(*list(sym.split(x * 2, 2))[::-1])
    return sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=3, name="fc"), name="softmax")


def test_arrays_are_written_as_mxnet_does(mx):
    mx.nd.save("a.params", {"w0": mx.nd.array(VALUES, mx.gpu())})
    assert Path("a.params").read_bytes() == params(stored("1.9"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_an_array_is_read(mx, layout):
    found = mx.nd.load_frombuffer(params(stored(layout, device=2)))
    np.testing.assert_array_equal(found["w0"].asnumpy(), VALUES, strict=True)


def test_the_originals_pickle_of_an_array(mx):
    start = b"\x80\x03cmxnet.ndarray.ndarray\nNDArray\n)\x81"
    found = pickle.loads(start + pickle.dumps({"handle": stored("1.9")}, 3)[2:-1] + b"b.")
    np.testing.assert_array_equal(found.asnumpy(), VALUES)


def test_a_symbol_from_before_version_09(mx):
    def node(op, name, inputs=(), **param):
        return {"op": op, "name": name, "param": param, "inputs": [[k, 0] for k in inputs]}

    nodes = [node("null", name) for name in ("data", "n_gamma", "n_beta")]
    nodes += [node("BatchNorm", "n", [0, 1, 2], eps="3"), node("_MulScalar", "m", [3], scalar="6")]
    graph = mx.sym.load_json(json.dumps({"nodes": nodes, "heads": [[4, 0]]}))
    assert graph.list_auxiliary_states() == ["n_moving_mean", "n_moving_var"]
    bound = graph.simple_bind(mx.cpu(), data=(2, 3))
    bound.aux_dict["n_moving_var"][:] = 1
    np.testing.assert_allclose(bound.forward(data=VALUES)[0].asnumpy(), 3 * VALUES, 1e-6)


SPELLINGS = {
    "mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "dense": lambda text: json.dumps(json.loads(text), separators=",:").encode(),
    "sorted": lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True).encode(),
    "blank lines": lambda text: f"\n \n{text}  \n\n".encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_symbol_is_the_same_however_it_is_spelt(mx, spelling):
    from fusile.compat.mxnet import _conversion

    text = classifier(mx).tojson()
    (path := Path("a.json")).write_bytes(SPELLINGS[spelling](text))
    assert mx.sym.load(path).tojson() == text
    assert mx.sym.load_json("\ufeff" + text).tojson() == text
    assert _conversion.recognises(path)


def records(mx, path="a.rec"):
    return list(iter(mx.recordio.MXRecordIO(path, "r").read, None))


def test_records_that_hold_the_mark_are_split(mx):
    file, contents = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w"), b"abcd" + MARK + b"e"
    file.write_idx(7, contents)
    file.write_idx(3, b"")
    file.close()
    first, last = (MARK + struct.pack("<I", kind << 29 | n) for kind, n in [(1, 4), (3, 1)])
    assert Path("a.rec").read_bytes() == first + b"abcd" + last + b"e\0\0\0" + MARK + bytes(4)
    assert records(mx) == [contents, b""]
    Path("a.idx").write_bytes(codecs.BOM_UTF8 + Path("a.idx").read_bytes().replace(b"\n", b"\r\n"))
    assert mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "r").read_idx(7) == contents


@pytest.mark.parametrize("ending", ["close", "drop", "read"])
def test_old_records_stay_until_their_writer_is_done(mx, ending):
    Path("old.rec").write_bytes(b"old")
    Path("a.idx").write_bytes(b"old")
    Path("a.rec").symlink_to("old.rec")
    file = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    file.write_idx(7, b"new")
    assert Path("a.rec").read_bytes() == Path("a.idx").read_bytes() == b"old"
    if ending == "drop":
        del file
    elif ending == "close":
        file.close()
    else:
        assert mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "r").read_idx(7) == b"new"
        file.write(b"more")
    assert sorted(os.listdir()) == ["a.idx", "a.rec", "old.rec"]
    assert Path("a.idx").read_text() == "7\t0\n"
    assert records(mx, "old.rec") == [b"new", b"more"][: 1 + (ending == "read")]


UNCLOSED = """
import multiprocessing, os, resource, mxnet as mx

def write(name, record=b"new", is_killed=False):
    global file
    file = mx.recordio.MXRecordIO(name, "w")
    file.write(record)
    if is_killed:
        os._exit(1)

write("main")
kept = file
for args in ["worker"], ["killed", b"new", True]:
    worker = multiprocessing.get_context("fork").Process(target=write, args=args)
    worker.start()
    worker.join()
kept.write(b"more")
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
write("full", bytes(5000))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_writers_that_are_never_closed(mx):
    for name in "killed", "full":
        Path(name).write_bytes(b"old")
    command = [sys.executable, "-m", "fusile", "run", "-c", UNCLOSED]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "cannot write 'full'" in errors.splitlines()[-1]
    assert (records(mx, "main"), records(mx, "worker")) == ([b"new", b"more"], [b"new"])
    assert Path("killed").read_bytes() == Path("full").read_bytes() == b"old"
    assert not list(Path().glob(".full*"))


def test_a_writer_that_cannot_open_leaves_nothing(mx):
    with pytest.raises(mx.MXNetError, match="cannot open"):
        mx.recordio.MXIndexedRecordIO("absent/a.idx", "a.rec", "w")
    assert not os.listdir()


def confused(text, source):
    """It is still JSON."""
    graph = json.loads(text)
    odd = [None, True, -1, 2**70, 1.5, [], {}, [[0]], [[0, 9]], "", "null", "None", "(,", "9" * 30]
    odd += ["-1", "0", "nan", "1e999", "RNN", "Custom", "Concat", "_split_v2", "UpSampling"]
    owner, key = graph, source.choice(["nodes"] * 8 + ["heads"])
    while isinstance(part := owner[key], dict | list) and part and source.random() < 0.9:
        owner, key = part, source.choice(list(part) if type(part) is dict else range(len(part)))
    owner[key] = source.choice(odd)
    return json.dumps(graph).encode()


@pytest.mark.parametrize("kind", ["params", "symbol", "graph", "records"])
def test_damage_gives_a_result_or_a_clean_error(mx, kind):
    file = mx.recordio.MXRecordIO("a.rec", "w")
    for label in 1, [2, 3]:
        file.write(mx.recordio.pack((0, label, 0, 0), b"abcd" + MARK + b"efg"))
    file.close()
    symbol = classifier(mx).tojson().encode(), lambda path: mx.sym.load(path).tojson()
    whole, read = {
        "params": (params(*map(stored, LAYOUTS)), mx.nd.load),
        "symbol": symbol,
        "graph": symbol,
        "records": (
            Path("a.rec").read_bytes(),
            lambda path: [mx.recordio.unpack(x) for x in records(mx, path)],
        ),
    }[kind]
    Path("good").write_bytes(whole)
    assert read("good")
    source, messages, count = random.Random(0), [], 120
    cases = damaged(whole, count, [MARK, LAYOUTS["1.9"][:4]])
    if kind == "graph":
        cases = (confused(whole, source) for _ in range(count))
    tracemalloc.start()
    try:
        for contents in cases:
            Path("bad").write_bytes(contents)
            try:
                read("bad")
            except mx.MXNetError as error:
                messages.append(str(error))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 << 20
    assert len(messages) > count / 4
    assert all("'bad'" in x or "the record" in x for x in messages)


def test_a_file_that_does_not_fit_leaves_the_model_as_it_was(mx):
    net = mx.gluon.nn.Dense(2, in_units=3)
    net.initialize(mx.init.One())
    mx.nd.save("misfit", {"weight": mx.nd.array(VALUES), "bias": mx.nd.ones(3)})
    Path("cut").write_bytes(Path("misfit").read_bytes()[:-3])
    for path, kind, cause in ("misfit", AssertionError, "bias"), ("cut", mx.MXNetError, "'cut'"):
        with pytest.raises(kind, match=cause):
            net.load_parameters(path)
        assert (net.weight.data().asnumpy() == 1).all()


def test_training_resumes_from_saved_state_and_pickles_are_refused(mx):
    def updater():
        return mx.optimizer.get_updater(mx.optimizer.Adam(0.1))

    first, second, w = updater(), updater(), mx.nd.ones(2)
    first(0, mx.nd.array([1, -2]), w)
    second.set_states(first.get_states(dump_optimizer=True))
    twin = w.copy()
    first(0, mx.nd.array([3, 1]), w)
    second(0, mx.nd.array([3, 1]), twin)
    assert twin.asnumpy().tolist() == w.asnumpy().tolist()
    with pytest.raises(mx.MXNetError, match="pickles"):
        second.set_states(pickle.dumps({}))


@pytest.fixture
def checkpoint(mx):
    source, graph = np.random.default_rng(0), classifier(mx)
    bound = graph.simple_bind(mx.cpu(), data=(2, 1, 4, 4))
    for name, x in (bound.arg_dict | bound.aux_dict).items():
        x[:] = source.uniform(0.5 if name.endswith("var") else -1, 1, x.shape)
    args = {k: x for k, x in bound.arg_dict.items() if k not in ("data", "softmax_label")}
    mx.model.save_checkpoint("net", 3, graph, args, bound.aux_dict)
    return bound


def test_conversion_to_safetensors(checkpoint):
    safetensors = pytest.importorskip("safetensors.numpy")
    assert main(["convert", "net-0003.params", "net.safetensors"]) == 0
    found, wanted = (
        safetensors.load_file("net.safetensors"),
        checkpoint.arg_dict | checkpoint.aux_dict,
    )
    assert found.keys() == wanted.keys() - {"data", "softmax_label"}
    for name, x in found.items():
        np.testing.assert_array_equal(x, wanted[name].asnumpy(), strict=True)


def test_conversion_to_onnx(checkpoint, capsys):
    runtime = pytest.importorskip("onnxruntime")
    command = ["convert", "net-symbol.json", "net-0003.params", "net.onnx"]
    assert main(command) != 0
    assert "--shape" in capsys.readouterr().err
    assert main([*command, "--shape", "data=2,1,4,4"]) == 0
    session = runtime.InferenceSession("net.onnx", providers=["CPUExecutionProvider"])
    [found] = session.run(["softmax_output"], {"data": checkpoint.arg_dict["data"].asnumpy()})
    np.testing.assert_allclose(found, checkpoint.forward()[0].asnumpy(), 1e-4)


def test_conversion_keeps_an_array_with_no_axes(mx):
    record = struct.pack("<Iii3if", 0xF993FACA, 0, 0, 1, 0, 0, 2.5)
    Path("a.params").write_bytes(params(record))
    assert main(["convert", "a.params", "a.safetensors"]) == 0
    assert fs.load("a.safetensors")["w0"].tolist() == 2.5
