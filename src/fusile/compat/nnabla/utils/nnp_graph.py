"""Builds graphs from an nnp file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fusile.compat._common import files, missing
from fusile.compat.nnabla import _formats, parameter
from fusile.compat.nnabla._formats import nnp, nntxt
from fusile.compat.nnabla._networks import Network

NnpNetwork = Network


class NnpLoader:
    """Reads the file at once. Its parameters go in `scope`, or else in one of its own."""

    def __init__(self, filepath: Any, scope: Any = None, extension: str = ".nntxt") -> None:
        contents, self._name = io.BytesIO(files.Reader.of(filepath).rest()), files.name_of(filepath)
        texts = nnp.members(files.Reader(contents.getbuffer(), self._name), (".nntxt", ".prototxt"))
        with self._blamed():
            self._message = nntxt.parse(b"\n".join(texts).decode())
            self._networks = {x["name"][0]: x for x in self._message.get("network", [])}
        self._scope = {} if scope is None else scope
        contents.name = self._name
        with parameter.parameter_scope("", self._scope):
            parameter.restore(_formats.read_parameters(contents), self._name)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """A message has no schema, so a damaged one can fail in any way."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as failure:
            cause = f"it lacks {failure}" if isinstance(failure, KeyError) else failure
            raise ValueError(f"cannot read the network in {self._name!r}: {cause}") from None

    def get_network_names(self) -> list[str]:
        return list(self._networks)

    def runtime_network_name(self) -> str:
        """That of the first executor, or else the first network."""
        with self._blamed():
            executors = self._message.get("executor")
            return executors[0]["network_name"][0] if executors else self.get_network_names()[0]

    def build(self, name: str, batch_size: int | None, inputs: Any = None) -> Network:
        """On the loader's parameters, and on these inputs by name."""
        if name not in self._networks:
            raise ValueError(f"{self._name!r} has the networks {[*self._networks]}, got {name!r}")
        with self._blamed(), parameter.parameter_scope("", self._scope):
            return Network(self._networks[name], batch_size, inputs)

    def get_network(
        self, name: str, batch_size: int | None = None, callback: Any = None
    ) -> Network:
        """It has `inputs`, `outputs` and `variables`. The current scope gets its parameters."""
        missing.options("nnabla.utils.nnp_graph.NnpLoader.get_network", callback=(callback, None))
        network = self.build(name, batch_size)
        with parameter.parameter_scope("", self._scope):
            own = parameter.get_parameters(grad_only=False)
        for key in filter(network.variables.__contains__, own):
            parameter.set_parameter(key, own[key])
        return network
