"""The base of iterators over batches."""

from typing import Any, Self


class Iterator:
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __next__")

    def next(self) -> Any:
        return self.__next__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.finalize()

    def __del__(self) -> None:
        self.finalize()

    def finalize(self) -> None:
        pass

    def serialize(self, serializer: Any) -> None:
        pass
