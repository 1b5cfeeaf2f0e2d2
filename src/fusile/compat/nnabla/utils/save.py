"""Writes networks and parameters as an nnp file."""

from typing import Any

from fusile.compat._common import files, missing
from fusile.compat.nnabla import _formats, _networks, parameter
from fusile.compat.nnabla._formats import nnp, nntxt
from fusile.compat.nnabla.logger import logger

_OPTIONS = "num_evaluations", "repeat_evaluation_type", "need_back_propagation"


def _executor(executor: dict[str, Any], networks: dict[str, nntxt.Message]) -> nntxt.Message:
    if executor["network"] not in networks:
        raise ValueError(f"an executor names the unknown network {executor['network']!r}")
    network, renamed = networks[executor["network"]], executor.get("remp", {})
    kinds = {x["name"]: x["type"] for x in network["variable"]}
    read, made = ({x for f in network["function"] for x in f[key]} for key in ("input", "output"))

    def listing(key: str, otherwise: set[str]) -> list[nntxt.Message]:
        names = executor.get(key, [x for x in kinds if x in otherwise and kinds[x] == "Buffer"])
        if unknown := [x for x in names if x not in kinds]:
            raise ValueError(f"the network {network['name']!r} has no variable {unknown[0]!r}")
        return [{"variable_name": x, "data_name": renamed.get(x, x)} for x in names]

    return {
        "name": executor["name"],
        "network_name": network["name"],
        **{key: executor.get(key) for key in (*_OPTIONS, "no_image_normalization")},
        "data_variable": listing("data", read - made),
        "output_variable": listing("output", made - read),
        "parameter_variable": [{"variable_name": x} for x in kinds if kinds[x] == "Parameter"],
    }


def save(
    filename: Any,
    contents: dict[str, Any],
    include_params: bool = False,
    variable_batch_size: bool = True,
    extension: str = ".nnp",
    parameters: Any = None,
    parameter_format: str = ".h5",
    include_solver_state: bool = False,
    solver_state_format: str = ".h5",
) -> None:
    """`contents` lists `networks` and `executors`. An `.nntxt` file has no parameters."""
    kind = _formats.suffix(filename, extension)
    missing.options("nnabla.utils.save.save", include_solver_state=(include_solver_state, False))
    if others := [key for key in contents if key not in ("networks", "executors")]:
        missing.feature(f"nnabla.utils.save.save of {others[0]!r}")
    if kind != ".nnp" and (kind not in (".nntxt", ".prototxt") or include_params):
        missing.feature(f"nnabla.utils.save.save of parameters and networks as {kind}")
    known = parameter.get_parameters(grad_only=False) if parameters is None else parameters
    networks = {
        x["name"]: _networks.describe(x, known, variable_batch_size)
        for x in contents.get("networks", [])
    }
    executors = [_executor(x, networks) for x in contents.get("executors", [])]
    text = "".join(nntxt.lines({"network": [*networks.values()], "executor": executors})).encode()
    if kind == ".nnp":
        values = _formats.encoded(parameter.stored(known), parameter_format)
        nnp.write(filename, {"network.nntxt": text, f"parameter{parameter_format}": values})
    else:
        files.write(filename, [text])
    logger.info("Saved the model in %s", files.name_of(filename))
