"""Parameters and solver states in HDF5. An attribute `index` keeps their order."""

from typing import Any

from fusile.compat._common import files, hdf5
from fusile.compat.nnabla._formats.protobuf import Parameters

States = dict[str, dict[str, Any]]  # for each parameter, its step count `t` and its moments


def write_parameters(path: Any, parameters: Parameters) -> None:
    with hdf5.writing(path) as file:
        for index, (name, (array, need_grad)) in enumerate(parameters.items()):
            file.create_dataset(name, data=array).attrs.update(need_grad=need_grad, index=index)


def _attribute(dataset: Any, name: str) -> int:
    """Its type is checked before it is read, since the library trusts the sizes of others."""
    if name not in dataset.attrs:
        return 0
    declared = dataset.attrs.get_id(name)
    if declared.shape != () or declared.dtype.kind not in "biu":
        raise ValueError(f"{name} of {dataset.name!r} is not a number")
    return int(dataset.attrs[name])


def read_parameters(source: files.Reader) -> Parameters:
    with hdf5.reading(source) as file:
        found = sorted(hdf5.datasets(file).items(), key=lambda x: _attribute(x[1], "index"))
        for name, dataset in found:
            if not isinstance(name, str) or "need_grad" not in dataset.attrs:
                raise ValueError(f"{name!r} is not a parameter: it has no need_grad")
        return {name: (hdf5.numbers(x), bool(_attribute(x, "need_grad"))) for name, x in found}


def write_states(path: Any, states: States) -> None:
    with hdf5.writing(path) as file:
        for index, (name, arrays) in enumerate(states.items()):
            group = file.create_group(name)
            group.attrs["index"] = index
            for position, (key, array) in enumerate(arrays.items()):
                group.create_dataset(key, data=array).attrs["index"] = position


def read_states(source: files.Reader) -> States:
    states: States = {}
    with hdf5.reading(source) as file:
        for path, dataset in hdf5.datasets(file).items():
            name, _, key = path.rpartition("/")
            states.setdefault(name, {})[key] = hdf5.numbers(dataset)
        for name, arrays in states.items():
            t = arrays.get("t")
            if t is None or t.shape or t.dtype.kind not in "iu" or t < 0:
                raise ValueError(f"{name!r} is not a solver's state: it has no step count")
    return states
