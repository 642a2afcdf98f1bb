"""Names for values that hold across graphs."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from computegraph.operation import GraphOperation, OperationRole


class ValueKey:
    """Names a value by how it is computed. Equal keys are one object, which dies with the graphs that use it.

    >>> input_key("x") is input_key("x"), input_key() is input_key()
    (True, False)
    """

    __slots__ = ("__weakref__", "structure")

    def __init__(self, structure: tuple[Any, ...]) -> None:
        self.structure = structure

    def __repr__(self) -> str:
        return f"<key of {self.structure[0] if self.structure else 'a unique value'}>"


_INTERNED: weakref.WeakValueDictionary[tuple[Any, ...], ValueKey] = weakref.WeakValueDictionary()


def _intern(structure: tuple[Any, ...]) -> ValueKey:
    # Threads that race here may each make a key, which costs a merge and never a wrong one.
    return _INTERNED.setdefault(structure, ValueKey(structure))


def input_key(name: Hashable | None = None) -> ValueKey:
    """The key of the input called `name`. Without a name, a key unlike any other."""
    return ValueKey(()) if name is None else _intern((name,))


def derived_key(operation: GraphOperation, inputs: tuple[ValueKey, ...], role: OperationRole, slot: int) -> ValueKey:
    """The key of output `slot` of an application. Each effectful application is its own value."""
    return ValueKey(()) if operation.effectful else _intern((operation, inputs, role, slot))
