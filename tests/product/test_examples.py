"""The examples, run as a user would run them."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.replays import traces

import fusile as fs
from fusile._base import settings

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_digits(tmp_path):
    pytest.importorskip("sklearn")
    image = pytest.importorskip("matplotlib.image")
    command = [sys.executable, EXAMPLES / "digits.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", done.stdout)[1]) >= 97
    losses = [float(x) for x in re.findall(r"loss +(\S+)", done.stdout.split("autoencoder")[1])]
    assert losses[-1] < losses[0] / 2
    assert image.imread(tmp_path / "output" / "digits.png").std() > 0.1


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Imports an example. It runs on NumPy, since a few steps do not repay compiling."""
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)
    return importlib.import_module


def is_drawn(path):
    return pytest.importorskip("matplotlib.image").imread(path)[..., :3].std() > 0.05


STEPS = {
    "convnet": 6,
    "crf_tagger": 10,
    "diffusion": 20,
    "gaussian_process": 25,
    "mixture_density": 50,
}


@pytest.mark.parametrize(("name", "steps"), STEPS.items())
def test_a_few_steps_lower_the_loss(name, steps, example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--steps", str(steps)])
    example(name).main()
    losses = [float(x) for x in re.findall(r"step .* loss +(\S+)", capsys.readouterr().out)]
    assert losses[-1] < 0.9 * losses[0]
    assert is_drawn(f"output/{name}.png")


def test_registration(example, monkeypatch, capsys):
    monkeypatch.setattr(settings, "backend", "cpu")
    monkeypatch.setattr(sys, "argv", ["registration", "--steps", "15"])
    example("registration").main()
    assert float(re.search(r"Mismatch left: (.+)%", capsys.readouterr().out)[1]) < 50
    assert is_drawn("output/registration.png")


def test_nuts_finds_the_posterior_that_quadrature_does(example, monkeypatch, capsys):
    """Given the mean and the spread, each school's effect is normal, which leaves two axes."""
    monkeypatch.setattr(settings, "backend", "cpu")
    monkeypatch.setattr(sys, "argv", ["nuts", "--draws", "10000"])
    (nuts := example("nuts")).main()
    rows = [line[10:].split() for line in capsys.readouterr().out.splitlines()[1:11]]
    means, deviations, _, _, r_hats = np.array(rows, float).T

    y, variance = np.asarray(nuts.MEASURED, float), np.asarray(nuts.ERRORS, float) ** 2
    mean, spread = np.meshgrid(np.linspace(-25, 35, 121), np.arange(0.05, 100, 0.1))
    mean, spread = mean.reshape(-1, 1), spread.reshape(-1, 1)
    total = variance + spread**2
    likelihood = np.prod(np.exp(-((y - mean) ** 2) / total / 2) / total**0.5, 1, keepdims=True)
    weights = (likelihood * np.exp(-(mean**2) / 50) / (25 + spread**2)).ravel()
    values = np.hstack([mean, spread, mean + spread**2 / total * (y - mean)])
    within = np.hstack([0 * mean, 0 * spread, spread**2 * variance / total])
    first, second = (np.average(x, 0, weights) for x in (values, values**2 + within))
    assert_allclose(means, first, atol=0.12)  # four standard errors
    assert_allclose(deviations, np.sqrt(second - first**2), rtol=0.04)
    assert (r_hats < 1.01).all()
    assert is_drawn("output/nuts.png")


def test_resnet(example, capsys):
    resnet = example("resnet")
    model = resnet.ResNet18(classes=7, width=2).eval()
    state = model.state_dict()
    assert len(state) == 122 and state["layer4.0.downsample.0.weight"].shape == (16, 8, 1, 1)
    model.load_state_dict({"fc.bias": 10 * fs.eye(7)[3]}, strict=False)
    grey = resnet.Image.linear_gradient("L").resize((50, 30))
    resnet.classify(model, list("abcdefg"), grey, Path("resnet.png"))
    assert capsys.readouterr().out.split()[1] == "d"
    assert is_drawn("resnet.png")


def test_gpt2_decodes_from_its_cache_as_from_the_whole_text(example, monkeypatch):
    gpt2 = example("gpt2")
    monkeypatch.setattr(settings, "backend", "cpu")
    model, prompt, steps = gpt2.GPT2(vocabulary=50, width=8, heads=2, layers=2), [3, 1, 4], []
    model.wte.weight.data = 0.3 * model.wte.weight.detach()  # or each token predicts itself
    monkeypatch.setattr(fs, "jit", lambda f, jit=fs.jit: steps.append(jit(f)) or steps[-1])
    tokens, chances = zip(*gpt2.generate(model, prompt, 9, top_k=10))
    assert traces(steps[0]) == 1, "one trace serves every position"

    with fs.no_grad():
        whole = np.asarray(fs.softmax(model(fs.asarray([*prompt, *tokens])), 1))[2:-1]
    assert_allclose(chances, whole[range(9), tokens], rtol=1e-4)
    assert np.all(whole[range(9), tokens] >= np.sort(whole)[:, -10])
    gpt2.draw([("$a_$\n", None), *[(" word", chance) for chance in chances]], Path("gpt2.png"))
    assert is_drawn("gpt2.png")
