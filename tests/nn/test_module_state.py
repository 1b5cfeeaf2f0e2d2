"""What a module adds to saving and loading: extra state, overrides and hooks."""

import pytest

import fusile as fs
from fusile import nn


class Vocabulary(nn.Linear):
    def __init__(self, *words):
        super().__init__(1, 1, bias=False)
        self.words = list(words)

    def get_extra_state(self):
        return {"words": self.words}

    def set_extra_state(self, state):
        self.words[:] = state["words"]


def test_extra_state_goes_through_a_file(tmp_path):
    old, new = nn.Sequential(Vocabulary("a", "b")), nn.Sequential(Vocabulary())
    assert list(old.state_dict()) == ["0.weight", "0._extra_state"]
    fs.save(old.state_dict(), tmp_path / "m.safetensors")
    new.load_state_dict(fs.load(tmp_path / "m.safetensors"))
    assert new[0].words == ["a", "b"]
    assert new.load_state_dict({}, strict=False).missing_keys == ["0.weight", "0._extra_state"]


@pytest.mark.parametrize("assign", [False, True])
def test_a_load_that_fails_late_is_undone(assign):
    old = nn.Sequential(Vocabulary("a"), nn.Linear(3, 1), nn.Linear(1, 2))
    new = nn.Sequential(Vocabulary("b"), nn.LazyLinear(1), nn.Linear(1, 1))
    weight, value = new[0].weight, new[0].weight.item()
    with pytest.raises(RuntimeError, match=r"unchanged.*'2\.weight' has shape"):
        new.load_state_dict(old.state_dict(), assign=assign)
    assert new[0].weight is weight and (weight.item(), new[0].words) == (value, ["b"])
    assert new[1](fs.ones(5)).shape == (1,)


def test_tensors_can_swap_places():
    layer = nn.BatchNorm1d(1)
    state = layer.state_dict()
    layer.load_state_dict(state | {"weight": state["bias"], "bias": state["weight"]})
    assert (layer.weight.item(), layer.bias.item()) == (0, 1)


def test_a_childs_overrides_are_called():
    class Renamed(nn.Linear):
        _version = 2

        def state_dict(self, *args, prefix="", **kwargs):
            state = super().state_dict(*args, prefix=prefix, **kwargs)
            state[prefix + "kernel"] = state.pop(prefix + "weight")
            return state

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            state[prefix + "weight"] = state.pop(prefix + "kernel")
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            self.seen = self.weight.item(), metadata.get("version")

    old, new = (nn.Sequential(Renamed(1, 1)) for _ in range(2))
    new.load_state_dict(saved := old.state_dict())
    assert list(saved) == ["0.bias", "0.kernel"]
    assert new[0].seen == (old[0].weight.item(), 2)


def test_hooks_run_around_saving_and_loading():
    model = nn.Sequential(layer := nn.Linear(1, 1))
    layer.register_state_dict_pre_hook(lambda m, *_: setattr(m, "bias", nn.Parameter([3.0])))
    layer.register_state_dict_post_hook(lambda m, state, prefix, _: state.update(note=prefix))
    model.register_load_state_dict_pre_hook(lambda m, state, *_: state.__delitem__("0.weight"))
    with model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.clear()):
        saved = model.state_dict()
        assert (saved.pop("note"), saved["0.bias"].item()) == ("0.", 3)
        model.load_state_dict(saved)
    with pytest.raises(RuntimeError, match=r"missing keys: '0\.weight'"):
        model.load_state_dict(saved)


def test_conversion_reaches_a_childs_own_tensors():
    class Table(nn.Module):
        table = fs.ones(1)

        def _apply(self, fn):
            self.table = fn(self.table)
            return super()._apply(fn)

    assert nn.Sequential(Table()).double()[0].table.dtype == fs.float64
