"""Assignments into the lists, dicts and dataclasses among a function's arguments.

A transform gives the function copies of these, so it must carry such assignments over to the caller's own. It cannot
do so for a class given to `register_node`, whose insides it does not know.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tidu import _trees as tree
from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.errors import TraceError
from tidu_rules.operation import exact_key


class Edit(NamedTuple):
    """The new entries of one container. Each of its `keys` takes the old entry that `kept` names, or a new value."""

    container: int  # its position in `_containers`
    keys: tuple[Any, ...]
    kept: dict[Any, Any]


class Watch:
    """Of a tree of arguments, from before the function runs."""

    def __init__(self, arguments: Any) -> None:
        self._before: list[tuple[Any, Any]] = []  # a list, which is the commonest, is only copied
        self._nodes = []
        for container in _containers(arguments):
            self._before.append((container, container.copy() if type(container) is list else _entries(container)))
            if type(container) in tree.FLATTEN_FUNCTIONS:
                self._nodes.append((container, *_watched(container)))

    def edits(self) -> tuple[list[Edit], list[Any]]:
        """What has changed, and the new values in order."""
        for node, leaves, structure in self._nodes:
            new_leaves, new_structure = _watched(node)
            if new_structure != structure or not all(map(operator.is_, new_leaves, leaves)):
                raise TraceError(
                    f"this function changes a {type(node).__name__} among its arguments, and the change would not "
                    "reach the caller. Return a new one, or use tidu.tree.register_dataclass."
                )
        edits, values = [], []
        for position, (container, old) in enumerate(self._before):
            if type(container) is list and len(container) == len(old) and all(map(operator.is_, container, old)):
                continue
            old, new = _entries(old), _entries(container)
            if list(new) != list(old) or not all(map(operator.is_, new.values(), old.values())):
                homes = {id(value): key for key, value in old.items()}
                edits.append(Edit(position, tuple(new), {k: homes[id(x)] for k, x in new.items() if id(x) in homes}))
                values += [x for x in new.values() if id(x) not in homes]
        return edits, values


def carry_out(arguments: Any, edits: list[Edit], values: list[Any]) -> None:
    """Makes the same changes to the tree `arguments`."""
    containers, new = _containers(arguments), iter(values)
    for position, keys, kept in edits:
        container, old = containers[position], _entries(containers[position])
        entries = {key: old[kept[key]] if key in kept else next(new) for key in keys}
        if isinstance(container, list):
            container[:] = entries.values()
        elif isinstance(container, dict):
            container.clear()
            container.update(entries)
        else:
            for key, value in entries.items():
                object.__setattr__(container, key, value)


def key_order(arguments: Any) -> Hashable:
    """A function can see the order of a dict's keys, and their types, which structures do not compare."""
    return tuple(exact_key(tuple(each)) for each in _containers(arguments) if isinstance(each, dict))


def _containers(data: Any) -> list[Any]:
    found, pending = [], [data]
    for item in pending:
        kind = type(item)
        if kind is TracedArray or kind is np.ndarray:
            continue
        if isinstance(item, (tuple, deque)):
            pending += item
        elif kind in tree.FLATTEN_FUNCTIONS:
            found.append(item)
            pending += tree.FLATTEN_FUNCTIONS[kind](item)[0]
        elif isinstance(item, (list, dict)) or (dataclasses.is_dataclass(item) and not tree.structure(item).is_leaf()):
            found.append(item)
            pending += item if type(item) is list else _entries(item).values()
    return found


def _watched(node: Any) -> tuple[list[Any], Any]:
    """The node flattened, or its attributes if its flatten function makes new leaves each time, such as views."""
    leaves, structure = tree.flatten(node)
    is_steady = all(map(operator.is_, leaves, tree.leaves(node)))
    return (leaves, structure) if is_steady else tree.flatten(object.__getstate__(node))


def _entries(container: Any) -> dict[Any, Any]:
    if type(container) in tree.FLATTEN_FUNCTIONS:
        return {}
    if isinstance(container, list | dict):
        return dict(enumerate(container) if isinstance(container, list) else container)
    return {field.name: getattr(container, field.name) for field in dataclasses.fields(container) if field.init}
