"""Names for the symbols that were given none."""

from fusile.compat.mxnet._scopes import Current, Scope

__all__ = ["NameManager", "Prefix"]


class NameManager(Scope):
    current = Current()

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        count = self._counter[hint] = self._counter.get(hint, -1) + 1
        return f"{hint}{count}"


class Prefix(NameManager):
    """Puts a prefix in front of every name, given or not."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)
