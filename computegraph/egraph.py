"""Many ways to compute the same values, held at once, and the choice of the cheapest.

>>> egraph = EGraph()
>>> x = egraph.add("x")
>>> doubled = egraph.merge(egraph.add("multiply", [x, egraph.add("2")]), egraph.add("add", [x, x]))
>>> egraph.extract(lambda operation: 4 if operation == "multiply" else 1)[doubled].operation
'add'
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeAlias, TypeVar

Op = TypeVar("Op", bound=Hashable)

# Names a set of equal values. After a merge, `EGraph.find` gives the one name that they all go by.
ClassId: TypeAlias = int


class ENode(NamedTuple, Generic[Op]):
    """One way to compute a class: an operation on any members of the classes `children`."""

    operation: Op
    children: tuple[ClassId, ...]


class EGraph(Generic[Op]):
    """Equal operations on equal classes are one node, and that stays so as classes are merged."""

    def __init__(self) -> None:
        self._parents: list[ClassId] = []
        self._classes: dict[ENode[Op], ClassId] = {}
        self._users: list[list[ENode[Op]]] = []

    def find(self, id: ClassId) -> ClassId:
        parents = self._parents
        while parents[id] != id:
            parents[id] = parents[parents[id]]
            id = parents[id]
        return id

    def add(self, operation: Op, children: Iterable[ClassId] = ()) -> ClassId:
        """The class of this application: a new one, unless it is already known."""
        node = ENode(operation, tuple(map(self.find, children)))
        if node not in self._classes:
            self._parents.append(len(self._parents))
            self._users.append([])
            self._enter(node, len(self._parents) - 1)
        return self.find(self._classes[node])

    def merge(self, first: ClassId, second: ClassId) -> ClassId:
        """Declares two classes equal, along with all that follows from it."""
        pending = [(first, second)]
        while pending:
            gone, kept = sorted(map(self.find, pending.pop()), key=lambda id: len(self._users[id]))
            if gone == kept:
                continue
            self._parents[gone] = kept
            users, self._users[gone] = self._users[gone], []
            for stale in users:
                if (owner := self._classes.pop(stale, None)) is not None:
                    node = ENode(stale.operation, tuple(map(self.find, stale.children)))
                    if node in self._classes:
                        pending.append((owner, self._classes[node]))
                    else:
                        self._enter(node, owner)
        return self.find(first)

    def extract(self, cost: Callable[[Op], float]) -> dict[ClassId, ENode[Op]]:
        """The cheapest node of each class, children first. Each adds a non-negative `cost` to its children's.

        This is Dijkstra's method, so a cycle is never chosen. A class with no finite cost is left out.
        """
        nodes, waiting = list(self._classes), [len(set(node.children)) for node in self._classes]
        users = defaultdict(list)
        for position, node in enumerate(nodes):
            for child in set(node.children):
                users[child].append(position)
        ready = sorted((cost(node.operation), position) for position, node in enumerate(nodes) if not node.children)
        chosen: dict[ClassId, ENode[Op]] = {}
        totals: dict[ClassId, float] = {}
        while ready and ready[0][0] < math.inf:
            total, position = heapq.heappop(ready)
            if (id := self.find(self._classes[nodes[position]])) in chosen:
                continue
            chosen[id], totals[id] = nodes[position], total
            for user in users[id]:
                waiting[user] -= 1
                if not waiting[user]:
                    operation, children = nodes[user]
                    heapq.heappush(ready, (cost(operation) + sum(totals[child] for child in set(children)), user))
        return chosen

    def _enter(self, node: ENode[Op], owner: ClassId) -> None:
        self._classes[node] = owner
        for child in set(node.children):
            self._users[child].append(node)
