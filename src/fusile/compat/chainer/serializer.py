"""The protocol of `serialize` methods: `serializer(key, value)` saves a value or loads one."""

from typing import Any


class AbstractSerializer:
    def __getitem__(self, key: str) -> Any:
        """The serializer for a child."""
        raise NotImplementedError

    def __call__(self, key: str, value: Any) -> Any:
        """Give the value to keep. An array is loaded in place."""
        raise NotImplementedError


class Serializer(AbstractSerializer):
    def save(self, obj: Any) -> None:
        obj.serialize(self)


class Deserializer(AbstractSerializer):
    def load(self, obj: Any) -> None:
        obj.serialize(self)
