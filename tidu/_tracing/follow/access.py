"""What converted code reads attributes and items from, writes them to, and iterates over."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tidu._tracing.array import rows
from tidu._tracing.array.integer_ranges import Range
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.calls import call, entries_as_they_come, special_method
from tidu._tracing.follow.numpy_calls import is_numeric
from tidu._tracing.follow.operators import SIMPLE, Followed, call_special, can_be_followed, has_python_operators
from tidu._tracing.follow.reach import NUMBERS, is_dynamic, with_shadows
from tidu._tracing.follow.scalars import is_unknown, python_scalar
from tidu._tracing.follow.shadows import borrowed, shadow_of
from tidu._tracing.follow.side_effects import assigning, changing, is_fresh, must_be_traced, reading, require_pure
from tidu_rules.caches import BoundedCache
from tidu_rules.errors import TraceError
from tidu_rules.values import current

_HAS_ACCESSORS: BoundedCache[type, bool] = BoundedCache(4096)
_PLAIN_HOLDERS = SIMPLE | {ModuleType, list, dict, tuple, str, type}
# These tell of the array's memory and not of its entries, so the plain array answers even when it has a shadow.
_LAYOUT = frozenset(["shape", "ndim", "size", "dtype", "strides", "flags", "base", "itemsize", "nbytes"])


def holder(x: Any) -> Any:
    """What to read an attribute from."""
    kind = type(x)
    if kind in _PLAIN_HOLDERS:
        return x
    if kind is np.ndarray:
        return x if current(x) is x else Access(x)
    return Access(x) if kind is super or _has_accessors(kind) else x


def indexed(x: Any, index: Any) -> tuple[Any, Any]:
    """What to read an item from, and its index."""
    kind = type(x)
    if kind is TracedArray or kind is dict:
        return x, index
    if kind is np.ndarray:
        x = current(x)
        if type(index) is not int and is_numeric(x) and is_dynamic(index):
            return borrowed(x), index
        return x, index
    if kind is np.flatiter and is_dynamic((x.base, index)):
        return borrowed(x.base).flat, index
    if kind is list or kind is tuple:
        reading(x)
        if type(index) is TracedArray and is_unknown(index) and not index.ndim:
            return Items(x), index
    return (Access(x), index) if has_python_operators(kind) else (x, index)


class Items:
    """A list or a tuple that takes an index that is not known."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        items = with_shadows(self._items)
        first = items[0]
        whole, members = next(rows.runs(items))
        if whole is not None and len(members) == len(items) == first._view.parent._value.shape[0] and first.ndim:
            return first._view.parent[index]
        if not has_like_numbers(items):
            raise TraceError("an index that is not known can pick only from a list of numbers of one type.")
        item = asarray(items)[index]
        if (python := first.__class__) in (bool, int, float, complex):
            item = python_scalar(item, python)
            item._range = Range(min(items), max(items)) if type(first) is int and not is_dynamic(items) else None
        return item


def has_like_numbers(items: Sequence[Any]) -> bool:
    kinds = {item.__class__ for item in items}
    return len(kinds) == 1 and kinds <= NUMBERS


def target(x: Any) -> Any:
    """What to assign an attribute or an item to, or delete it from."""
    return x if type(x) is TracedArray else Access(x)


def updated(x: Any) -> Any:
    """What stands for `x` in `x.name += y` and `x[index] += y`."""
    if isinstance(x, dict):
        changing(x)  # even the read may change it, if it is a defaultdict
    return _Update(x)


def iterated(x: Any) -> Any:
    kind = type(x)
    reading(x)
    if kind is np.ndarray:
        return entries_as_they_come(x)
    if not has_python_operators(kind):
        return x
    if can_be_followed(special_method(kind, "__iter__")):
        x = call_special(x, "__iter__")
        return _Advanced(x) if can_be_followed(special_method(type(x), "__next__")) else x
    if not hasattr(kind, "__iter__") and can_be_followed(special_method(kind, "__getitem__")):
        return iter(Access(x))
    return x


class _Advanced:
    """An iterator, with its `__next__` followed. `yield from` may ask for its other methods."""

    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator

    def __iter__(self) -> _Advanced:
        return self

    def __next__(self) -> Any:
        return call_special(self._iterator, "__next__")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)


def _has_accessors(kind: type) -> bool:
    """Whether reading an attribute may run Python code."""
    if (known := _HAS_ACCESSORS.get(kind)) is not None:
        return known
    members = (member for base in kind.__mro__ for member in vars(base).values())
    found = can_be_followed(special_method(kind, "__getattr__")) or any(map(_getter, members))
    return _HAS_ACCESSORS.keep(kind, found and not issubclass(kind, type))


def _getter(member: Any) -> Any:
    """The Python function behind a descriptor."""
    if type(member) is property or type(member) is functools.cached_property:
        function = getattr(member, "fget", None) or getattr(member, "func", None)
    else:
        function = special_method(type(member), "__get__")
    return function if can_be_followed(function) else None


def get_attribute(x: Any, name: str) -> Any:
    kind, holding = type(x), x
    if kind is np.ndarray:
        return getattr(x if name in _LAYOUT else current(x), name)
    if kind is super:
        classes, holding = x.__self_class__.__mro__, x.__self__
        member = next((vars(c)[name] for c in classes[classes.index(x.__thisclass__) + 1 :] if name in vars(c)), None)
        return (
            call(member.fget, holding)() if type(member) is property and holding is not classes[0] else getattr(x, name)
        )
    if can_be_followed(special_method(kind, "__getattribute__")) or not _has_accessors(kind):
        return getattr(x, name)
    member = special_method(kind, name)
    try:
        if (getter := _getter(member)) is None or (not inspect.isdatadescriptor(member) and name in _instance_dict(x)):
            return special_method(kind, "__getattribute__")(x, name)
        if type(member) is functools.cached_property:
            assigning(x, name)
            return vars(x).setdefault(name, call(getter, x)())
        return call(getter, x)() if type(member) is property else call(getter, member, x, kind)()
    except AttributeError:
        if special_method(kind, "__getattr__") is None:
            raise
    return call_special(x, "__getattr__", name)


def _instance_dict(x: Any) -> Any:
    return object.__getattribute__(x, "__dict__") if type(x).__dictoffset__ else ()


def set_attribute(x: Any, name: str, value: Any) -> None:
    if type(x) is np.ndarray and name in ("real", "imag", "flat") and (is_dynamic((x, value)) or must_be_traced(x)):
        return setattr(shadow_of(x), name, with_shadows(value))
    if can_be_followed(special_method(type(x), "__setattr__")):
        return call_special(x, "__setattr__", name, value)
    member = special_method(type(x), name)
    if type(member) is property and can_be_followed(member.fset):
        return call(member.fset, x, value)()
    if can_be_followed(special_method(type(member), "__set__")):
        return call_special(member, "__set__", x, value)
    assigning(x, name)
    return setattr(x, name, value)


def set_item(x: Any, index: Any, value: Any) -> None:
    kind = type(x)
    if kind is np.flatiter and (is_dynamic((x.base, index, value)) or must_be_traced(x.base)):
        shadow_of(x.base).flat[index] = value
    elif is_numeric(x) and (is_dynamic((x, index, value)) or must_be_traced(x)):
        shadow_of(x)[index] = with_shadows(value)
    elif has_python_operators(kind) and can_be_followed(special_method(kind, "__setitem__")):
        call_special(x, "__setitem__", index, value)
    else:
        _before_change(x)
        x[index] = value


def _before_change(x: Any) -> None:
    if type(x) is not TracedArray and isinstance(x, list | dict | deque):
        changing(x)
    elif type(x) is not TracedArray and (must_be_traced(x) if isinstance(x, np.ndarray) else not is_fresh(x)):
        require_pure(f"assigning into a {type(x).__name__}")


_read_slot = object.__getattribute__  # `self.x` would be passed on to the object, like any other attribute


class Access:
    """Passes each access on to its object, through the functions above."""

    __slots__ = ("x",)

    def __init__(self, x: Any) -> None:
        object.__setattr__(self, "x", x)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(_read_slot(self, "x"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(_read_slot(self, "x"), name, value)

    def __delattr__(self, name: str) -> None:
        x = _read_slot(self, "x")
        if type(member := special_method(type(x), name)) is property and can_be_followed(member.fdel):
            return call(member.fdel, x)()
        assigning(x, name)
        delattr(x, name)

    def __getitem__(self, index: Any) -> Any:
        x = _read_slot(self, "x")
        return (
            call_special(x, "__getitem__", index)
            if can_be_followed(special_method(type(x), "__getitem__"))
            else x[index]
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        set_item(_read_slot(self, "x"), index, value)

    def __delitem__(self, index: Any) -> None:
        _before_change(_read_slot(self, "x"))
        del _read_slot(self, "x")[index]


class _Update(Access):
    """For `x.name += y` and `x[index] += y`: what it reads is a `Followed`, so that the `+=` is followed too."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return Followed(get_attribute(_read_slot(self, "x"), name))

    def __getitem__(self, index: Any) -> Any:
        x, index = indexed(_read_slot(self, "x"), index)
        return Followed(x[index])
