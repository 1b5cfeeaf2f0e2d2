"""Merges the items of a dependency graph without ever making a cycle."""

import heapq
from collections.abc import Sequence

from fusile._compiler.thresholds import MERGE_WINDOW


class Clusters:
    """Items are numbered in topological order. A cluster is named by one of its items."""

    def __init__(self, dependencies: Sequence[set[int]]) -> None:
        self._parent = list(range(len(dependencies)))
        self._before = [set(before) for before in dependencies]
        # Bit sets within a window. A path between two items of a window never leaves it.
        self._members = [1 << k % MERGE_WINDOW for k in self._parent]
        self._ancestors = [0] * len(dependencies)
        for k, before in enumerate(dependencies):
            for j in before:
                if _same_window(j, k):
                    self._ancestors[k] |= self._ancestors[j] | self._members[j]

    def find(self, item: int) -> int:
        parent = self._parent
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    def _predecessors(self, cluster: int) -> set[int]:
        self._before[cluster] = before = set(map(self.find, self._before[cluster])) - {cluster}
        return before

    def can_merge(self, a: int, b: int) -> bool:
        """Whether no third cluster must run between two."""
        if a == b or not _same_window(a, b):
            return False
        if self._ancestors[a] & self._members[b]:
            a, b = b, a
        mark = self._members[a]
        if not self._ancestors[b] & mark:
            return True
        others = (p for p in self._predecessors(b) if _same_window(p, a))
        return not any(self._ancestors[p] & mark for p in others)

    def merge(self, a: int, b: int) -> None:
        """The merged cluster is named `a`."""
        members = self._members[a] | self._members[b]
        ancestors = self._ancestors
        closure = ancestors[a] | ancestors[b] | members
        start = a - a % MERGE_WINDOW
        window = slice(start, start + MERGE_WINDOW)
        ancestors[window] = [
            bits | closure if bits & members else bits for bits in ancestors[window]
        ]
        ancestors[a], ancestors[b] = closure & ~members, 0
        self._members[a], self._parent[b] = members, a
        self._before[a] |= self._before[b]

    def in_order(self) -> list[int]:
        """The clusters in an order that can run, as close as may be to that of their last items."""
        last = {self.find(item): item for item in range(len(self._parent))}
        waiting = {cluster: len(self._predecessors(cluster)) for cluster in last}
        after: dict[int, list[int]] = {cluster: [] for cluster in last}
        for cluster in last:
            for earlier in self._before[cluster]:
                after[earlier].append(cluster)
        ready = sorted((last[c], c) for c, count in waiting.items() if not count)
        order = []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for later in after[order[-1]]:
                waiting[later] -= 1
                if not waiting[later]:
                    heapq.heappush(ready, (last[later], later))
        assert len(order) == len(last)
        return order


def _same_window(a: int, b: int) -> bool:
    return a // MERGE_WINDOW == b // MERGE_WINDOW
