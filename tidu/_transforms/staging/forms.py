"""Python values, taken apart into the numbers that a graph can carry and a skeleton that it cannot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array.integer_ranges import LARGEST, Range, range_of
from tidu._tracing.array.python_numbers import NUMBER_OF_KIND
from tidu._tracing.array.storage import Storage
from tidu._tracing.array.traced_array import TracedArray
from tidu._tracing.follow.journal import Journal
from tidu._tracing.follow.numpy_calls import is_numeric
from tidu._tracing.follow.places import MISSING
from tidu._tracing.follow.reach import NUMBERS
from tidu._tracing.follow.shadows import shadow_of
from tidu._tracing.follow.side_effects import age_of, note_made
from tidu._tracing.record.boundary import ARRAY, Kind, as_argument, kind_of, value_of
from tidu_rules.operation import exact_key
from tidu_rules.sizes import SIZES
from tidu_rules.types import ArrayType
from tidu_rules.values import Value, current, memory_of, type_of

_DEEPEST_CONTAINER = 16  # one further down is a constant, which also ends the descent into one that holds itself
_ALIASED = "is the result of a loop or a branch that may have passed the other on. Give that a .copy()"
_SHARED = "a loop or a branch may have passed on an array from outside the function in its place. Write to a .copy()"


class Mismatch(Exception):
    """Two values differ so much that no one result of a graph can stand for both."""


class Leaf(NamedTuple):
    """A number or an array at one moment. `source` is the array itself, if it can be written to or through."""

    value: Value
    kind: Kind = ARRAY
    bounds: Range | None = None
    source: Any = None

    @property
    def type(self) -> ArrayType:
        return type_of(self.value)

    @property
    def owner(self) -> Any:
        """What two arrays have in common if they may share memory."""
        if self.source is None:
            return None
        return self.source._owner if isinstance(self.source, Storage) else memory_of(self.source)

    @property
    def possibilities(self) -> list[Leaf]:
        """Itself, and each array that an earlier branch or loop may have passed on as this one."""
        aliases = self.owner._aliases() if isinstance(self.owner, Storage) else []
        return [self, *[self._replace(source=alias) for alias in aliases]]

    @property
    def possible_owners(self) -> set[int]:
        return {id(leaf.owner) for leaf in self.possibilities}


class Skeleton(NamedTuple):
    """A container with its `parts`, or without any a constant. `None` in place of a skeleton is a leaf."""

    example: Any
    parts: dict[Any, Skeleton | None] | None = None


def is_number(x: Any) -> bool:
    return (
        (
            type(x) in NUMBERS
            and not isinstance(x, np.flexible | np.datetime64 | np.timedelta64)
            and (type(x) is not int or abs(x) <= LARGEST)
        )
        or type(x) in (TracedArray, *SIZES)
        or is_numeric(x)
    )


def leaf_of(x: Any) -> Leaf:
    x = current(x)
    is_array = bool(np.ndim(x)) or type(x) is np.ndarray or getattr(x, "_zero_d", False)
    bounds = range_of(x) if kind_of(x).weak else None
    return Leaf(value_of(x, "a value"), kind_of(x), bounds, x if is_array else None)


def _contents(x: Any) -> dict[Any, Any] | None:
    if isinstance(x, tuple) or type(x) is list:
        return dict(enumerate(x))
    if type(x) is dict:
        return x
    is_record = hasattr(x, "__dict__") and type(x).__new__ is object.__new__ and not hasattr(type(x), "__slots__")
    return vars(x) if is_record else None


def taken_apart(x: Any, journal: Journal, leaves: list[Leaf], depth: int = 0) -> Skeleton | None:
    """Appends to `leaves`. Only tuples, and containers that were made in `journal`, are opened."""
    if is_number(x):
        leaves.append(leaf_of(x))
        return None
    contents = _contents(x) if depth < _DEEPEST_CONTAINER and (isinstance(x, tuple) or journal.is_fresh(x)) else None
    if contents is None:
        return Skeleton(x)
    return Skeleton(x, {key: taken_apart(part, journal, leaves, depth + 1) for key, part in contents.items()})


def leaves_like(x: Any, skeleton: Skeleton | None, opened: list[Any]) -> Iterator[Leaf]:
    """The leaves of `x`, which must have that skeleton. The containers on the way are added to `opened`."""
    if skeleton is None or is_number(x):
        if skeleton is not None or not is_number(x):
            raise Mismatch
        yield leaf_of(x)
    elif skeleton.parts is None:
        if not is_same_constant(x, skeleton.example):
            raise Mismatch
    else:
        contents = _contents(x)
        if type(x) is not type(skeleton.example) or contents is None or list(contents) != list(skeleton.parts):
            raise Mismatch
        opened += [] if isinstance(x, tuple) else [x]
        for part, inner in zip(contents.values(), skeleton.parts.values()):
            yield from leaves_like(part, inner, opened)


def is_same_constant(a: Any, b: Any) -> bool:
    is_comparable = type(a) is type(b) and type(a) in (str, bytes, int, range, frozenset)
    return a is b or (is_comparable and exact_key(a) == exact_key(b))


def put_together(skeleton: Skeleton | None, leaves: Iterator[Any]) -> Any:
    if skeleton is None:
        return next(leaves)
    example, parts = skeleton
    if parts is None:
        return example
    contents = {key: put_together(part, leaves) for key, part in parts.items()}
    if isinstance(example, tuple):
        return tuple.__new__(type(example), contents.values())
    new: Any = list(contents.values()) if type(example) is list else contents if type(example) is dict else None
    if new is None:
        new = object.__new__(type(example))
        vars(new).update(contents)
    note_made(new)
    return new


class Format(NamedTuple):
    """All that is known of a leaf apart from its value, and so how to make a graph's value a traced array again."""

    type: ArrayType
    kind: Kind
    bounds: Range | None = None
    locked: str | None = None
    is_c_ordered: bool = False

    @classmethod
    def of(cls, leaf: Leaf) -> Format:
        source = leaf.source
        if source is None:
            return cls(leaf.type, leaf.kind, leaf.bounds)
        if type(source) is np.ndarray:
            locked = None if source.flags.writeable else "it is read-only"
            return cls(leaf.type, leaf.kind, None, locked, source.flags.c_contiguous)
        return cls(leaf.type, leaf.kind, None, source._locked, source._view is None and source._c_ordered)

    def __or__(self, other: Any) -> Format:
        """One that can stand for both. A Python number takes the other's dtype, and an integer may be a float."""
        if self.type.shape != other.type.shape or (self.type.ndim and self.type is not other.type):
            raise Mismatch
        is_python = [bool(each.kind.weak or each.kind.python_bool) for each in (self, other)]
        pairs = zip((self, other), is_python)
        dtype = np.result_type(*[each.type.dtype.type(0).item() if flag else each.type.dtype for each, flag in pairs])
        strong = [each.type.dtype for each, flag in zip((self, other), is_python) if not flag]
        if any(each.kind in "fc" and np.finfo(each).bits != np.finfo(dtype).bits for each in strong):
            raise Mismatch
        weak = NUMBER_OF_KIND.get(dtype.kind)
        kind = Kind(zero_d=self.kind.zero_d and other.kind.zero_d) if strong else Kind(weak, python_bool=weak is None)
        bounds = self.bounds | other.bounds if self.bounds and other.bounds and kind.weak is int else None
        locked, is_c_ordered = self.locked or other.locked, self.is_c_ordered and other.is_c_ordered
        return Format(self.type.with_dtype(dtype), kind, bounds, locked, is_c_ordered)

    def holding(self, value: Value) -> TracedArray:
        array = as_argument(value, self.kind, self.locked)
        array._range, array._c_ordered = self.bounds, self.is_c_ordered
        array._zero_d = self.kind.zero_d or bool(self.type.ndim)
        return array


def may_be(result: TracedArray, leaf: Leaf) -> None:
    """Notes that in Python `result` might be the very array of `leaf`, so that a write to one spoils the other."""
    source = current(leaf.source)
    if type(source) is np.ndarray and (age_of(memory_of(source)) < 0 or not source.flags.writeable):
        result._locked = result._locked or _SHARED
    elif source is not None:
        result._may_alias(shadow_of(source) if type(source) is np.ndarray else source, _ALIASED)


def is_older(leaf: Leaf, age: int) -> bool:
    owner = leaf.owner
    return owner is not None and (owner._age if isinstance(owner, Storage) else age_of(owner)) < age


def description(x: Any) -> str:
    if is_number(x):
        return repr(leaf_of(x).type) if type(x) is not TracedArray else repr(type_of(x._value))
    return repr(x) if x is None or type(x) is str or x is MISSING else f"a {type(x).__name__}"
