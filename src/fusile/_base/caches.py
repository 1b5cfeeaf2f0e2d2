"""Bounded caches, whose items have a cost such as their number of nodes."""

from collections import OrderedDict
from typing import Any

MOST_ITEMS = 1024  # in any one


class RecentCache:
    """Keeps the items that were used most recently."""

    def __init__(self, most_cost: int) -> None:
        self.items: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self._cost, self._most_cost = 0, most_cost

    def get(self, key: Any) -> Any:
        if (found := self.items.get(key)) is None:
            return None
        self.items.move_to_end(key)
        return found[0]

    def put(self, key: Any, value: Any, cost: int) -> None:
        items = self.items
        self._cost += cost - items.pop(key, (None, 0))[1]
        items[key] = value, cost
        while len(items) > 1 and (self._cost > self._most_cost or len(items) > MOST_ITEMS):
            self._cost -= items.popitem(last=False)[1][1]

    def clear(self) -> None:
        self.items.clear()
        self._cost = 0


class QuickCache(dict[Any, Any]):
    """As quick to read as any dictionary, since it forgets everything when it is full."""

    def __init__(self, most_cost: int) -> None:
        self._cost, self._most_cost = 0, most_cost

    def put(self, key: Any, value: Any, cost: int) -> None:
        self._cost += cost
        if self._cost > self._most_cost or len(self) >= MOST_ITEMS:
            self.clear()
            self._cost = cost
        self[key] = value
