"""What editors, `inspect` and `pickle` see of every public name."""

import ast
import functools
import inspect
import pickle
import pickletools
import types
from pathlib import Path

import pytest

import fusile as fs
from fusile import nn


def exported(module):
    for name in module.__all__:
        if isinstance(x := getattr(module, name), types.ModuleType):
            yield from exported(x)
        elif callable(x) and not name.startswith("_"):
            yield x


PUBLIC = list(dict.fromkeys(exported(fs)))
CLASSES = [x for x in PUBLIC if isinstance(x, type)]
METHODS = [x for name, x in vars(fs.Tensor).items() if name[0] != "_" and callable(x)]


@functools.cache
def definitions(file):
    """The functions and classes in a file, by name."""
    nodes = ast.walk(ast.parse(Path(file).read_text("utf-8")))
    found = {}
    for x in nodes:
        if isinstance(x, ast.FunctionDef | ast.ClassDef):
            found.setdefault(x.name, []).append(x)
    return found


def test_each_is_written_out_with_its_docstring():
    """An editor runs nothing, so it sees nothing of what a factory makes."""
    for x in map(inspect.unwrap, PUBLIC + METHODS):
        written = definitions(inspect.getsourcefile(x)).get(x.__name__, [])
        assert inspect.getdoc(x) in map(ast.get_docstring, written), x


def test_source_and_signature_are_found():
    # Before Python 3.13, the source of a class takes a parse of its whole file.
    one_from_each_file = {inspect.getsourcefile(x): x for x in CLASSES}.values()
    for x in [*one_from_each_file, *set(PUBLIC) - set(CLASSES), *METHODS]:
        assert f" {inspect.unwrap(x).__name__}" in inspect.getsource(x)
    for x in PUBLIC + METHODS:
        if not (isinstance(x, type) and issubclass(x, Exception)):
            inspect.signature(x)


def test_a_module_takes_the_settings_of_its_function():
    for kind in CLASSES:
        if hasattr(kind, "_settings") and not kind.__name__.startswith("MaxUnpool"):
            own, wanted = inspect.signature(kind).parameters, kind._settings.parameters
            assert dict(own) == dict(wanted), kind


def test_a_lazy_layer_takes_the_settings_of_the_ordinary_one():
    for kind in CLASSES:
        if hasattr(kind, "_ordinary"):
            _, *wanted = inspect.signature(kind._ordinary).parameters.values()
            assert list(inspect.signature(kind).parameters.values()) == wanted


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("dumps", [pickle.dumps, pickle._dumps])
def test_pickles_name_only_public_modules(dumps, protocol):
    stored = dumps(CLASSES, protocol)
    assert pickle.loads(stored) == CLASSES
    assert not [text for _, text, _ in pickletools.genops(stored) if "._" in str(text)]


def test_classes_are_shown_under_their_public_names():
    assert repr(nn.Linear) == "<class 'fusile.nn.Linear'>"
    assert fs.Tensor.__module__ == fs.KernelError.__module__ == "fusile"
