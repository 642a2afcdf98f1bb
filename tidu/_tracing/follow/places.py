"""Where Python keeps a value: a variable's cell, an entry of a dict or a list, or an attribute."""

from __future__ import annotations

from collections.abc import Mapping
from types import CellType, MappingProxyType
from typing import Any

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()
# Keys for the length of a container, for the items appended to a list, and for the entries of a traced array.
LENGTH, APPENDED, ENTRIES = object(), object(), object()


class Attribute(str):
    """The key of an attribute that is not in its object's dict."""


class Place:
    """Equal to another with the very same `holder` and an equal `key`. `name` is what messages call it.

    It `is_local` if it is a variable of the function whose loop or branch is being staged, and `is_entry` if it is part
    of a container that a journal watches whole. A local `is_dead` if nothing reads it after that loop or branch: a
    journal undoes its changes, and reports none.
    """

    __slots__ = ("holder", "is_dead", "is_entry", "is_local", "key", "name", "owner")

    def __init__(
        self,
        holder: Any,
        key: Any,
        name: str,
        owner: Any = None,
        is_local: bool = False,
        is_entry: bool = False,
        is_dead: bool = False,
    ) -> None:
        self.is_dead = is_dead
        self.holder, self.key, self.name, self.is_local, self.is_entry = holder, key, name, is_local, is_entry
        self.owner = holder if owner is None else owner  # the object, if the holder is its dict

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return type(other) is Place and self.holder is other.holder and self.key == other.key

    @property
    def is_variable(self) -> bool:
        return type(self.holder) is CellType

    def get(self) -> Any:
        holder, key = self.holder, self.key
        try:
            if type(holder) is CellType:
                return holder.cell_contents
            if key is LENGTH or key is APPENDED:
                return len(holder) if key is LENGTH else ()
            if key is ENTRIES:
                return holder._read()
            if type(key) is Attribute:
                return object.__getattribute__(holder, key)
            return holder.get(key, MISSING) if isinstance(holder, Mapping) else holder[key]
        except (ValueError, IndexError, AttributeError):
            return MISSING

    def set(self, value: Any) -> None:
        holder, key = self.holder, self.key
        if value is MISSING:
            if self.get() is not MISSING:
                self._delete()
        elif type(holder) is CellType:
            holder.cell_contents = value
        elif key is APPENDED:
            holder.extend(value)
        elif key is ENTRIES:
            holder._write(value)
        elif type(key) is Attribute:
            object.__setattr__(holder, key, value)
        elif type(holder) is MappingProxyType:  # the dict of a class
            type.__setattr__(self.owner, key, value)
        else:
            holder[key] = value

    def _delete(self) -> None:
        if type(self.holder) is CellType:
            del self.holder.cell_contents
        elif type(self.key) is Attribute:
            object.__delattr__(self.holder, self.key)
        elif type(self.holder) is MappingProxyType:
            type.__delattr__(self.owner, self.key)
        else:
            del self.holder[self.key]
