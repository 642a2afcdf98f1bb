"""NumPy's aliasing on a pure graph.

An array either owns a value, or is a view: a `Selection` of its parent. A write through any view gives the owner a
new value, which every other view then reads.
"""

from __future__ import annotations

import gc
import math
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tidu._tracing.array.advice import why_not_followed
from tidu_rules.builder import next_age
from tidu_rules.errors import TraceError
from tidu_rules.primitives import shapes
from tidu_rules.scope import SCOPE
from tidu_rules.selections import Selection
from tidu_rules.sizes import Shape, element_count, same
from tidu_rules.source import user_source
from tidu_rules.strides import dense_strides, is_dense, only_splits, reshaped_strides
from tidu_rules.values import Handle, PrimitiveValue, Value, capture

ARGUMENT = "it is an argument of a transformed function, and those are read-only. Write to x.copy() instead"
_SCALAR = "it is a scalar. Use np.array(x) for a 0-d array that can be written to"
_UNCERTAIN_LAYOUT = (
    "comes from a reshape or ravel, and a memory layout decides whether that gives a view. Make it certain: call "
    ".copy() before the reshape to get a view of that copy, or after it to get no view"
)


def plain_target_error() -> TraceError:
    return TraceError(f"a plain NumPy array cannot hold a traced value. {why_not_followed()}")


@dataclass(slots=True)
class View:
    parent: Storage
    selection: Selection
    owner: Storage
    version: float  # the owner's, when the view's value was read


class Storage(Handle):
    """The mutable half of a traced array."""

    _view: View | None = None
    _version: float = 0  # an owner's count of writes, which tells a view that it is stale; NaN if it is borrowed
    _weak: type | None = None  # Python's own type, if this stands for a Python scalar
    _python_bool = False  # whether it stands for Python's bool, which promotes as NumPy's but adds as an integer
    _range: Any = None  # its bounds, if it is a Python integer that only staging has made traced
    _locked: str | None = None  # why it cannot be written to
    _zero_d = False  # whether, having no axes, it is an array and not a scalar
    _c_ordered = False  # whether NumPy would certainly lay an owner out in C order
    _possible_aliases: weakref.WeakValueDictionary[int, Storage] | None = None  # by id
    _alias_reason: str | None = None
    _exports: list[tuple[weakref.ref[np.ndarray], Storage]] | None = None  # what np.asarray made of an owner's parts
    _square: tuple[Value, Any] | None = None  # of a square root: its value, and a function for its smooth square
    _unreadable: str | None = None  # why the value is no longer certain; "" sends a borrowed one to `_refresh`
    _borrowed = False  # whether `_value` is a plain array of the user's, which may change at any time
    _shadow: Callable[[], Storage] | None = None  # gives the traced array that takes writes to a borrowed one
    _is_viewed = False
    # Of an argument of jit, which may be written to: whether a view of it has been taken that only C order allows.
    _assumes_c_order: bool | None = None
    _is_replaced = False  # of an argument of jit: whether one assignment has covered all of it

    def __init__(self, value: Value) -> None:
        self._value: Any = value  # a Value, whose kind the other fields tell
        self._age = next_age()

    @classmethod
    def _holding(cls, value: Value) -> Self:
        return cls(value)

    @classmethod
    def _borrowing(cls, plain: np.ndarray) -> Self:
        """Another name for a plain array. Each read sees its present entries, and known values can be written."""
        array = cls(plain)
        array._borrowed, array._unreadable, array._zero_d, array._c_ordered = True, "", True, plain.flags.c_contiguous
        array._version = math.nan  # equal to no version that a view has seen
        return array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    def _read(self) -> Value:
        view = self._view
        if (view is None and self._unreadable is None) or (view is not None and view.version == view.owner._version):
            return self._value
        return self._refresh()

    def _refresh(self) -> Value:
        stale, array = [], self
        while array._view is not None and array._view.version != array._view.owner._version:
            stale.append((array, array._view))
            array = array._view.parent
        if array._unreadable:
            raise TraceError(array._unreadable)
        value = capture(array._value) if array._borrowed else array._value
        for array, view in reversed(stale):
            value = view.selection.get(value)
            # A value from a transform further in must not outlive it here.
            if not isinstance(value, PrimitiveValue) or value.builder.age < array._age:
                array._value, view.version = value, view.owner._version
        return value

    @property
    def _owner(self) -> Storage:
        return self if self._view is None else self._view.owner

    def _select(self, selection: Selection, locked: str | None = None) -> Self:
        """A view of this array. One that NumPy makes read-only gives the reason as `locked`."""
        scope = SCOPE.get() if type(selection) is Selection and not selection.indices else None
        if scope is None or (part := scope.builder.shortcut(selection.operation, self)) is None:
            part = type(self)(selection.get(self._read()))
        if self._value.ndim or self._zero_d:
            owner = self._owner
            part._view = View(self, selection, owner, owner._version)
            locked, self._is_viewed = self._locked or locked, True
        part._locked, part._zero_d = locked, True
        return part

    def _write(self, value: Value) -> None:
        """Replaces every entry, given a value of this array's own type."""
        self._require_writable()
        if self._view is not None and self._write_in_place(..., value):
            return
        array = self
        while (view := array._view) is not None:
            value, array = view.selection.put(view.parent._read(), value), view.parent
        array._store(value)

    def _note_assignment(self, shape: Shape) -> None:
        owner = self._owner
        if owner._assumes_c_order is not None and same(element_count(shape), element_count(owner._value.shape)):
            owner._is_replaced = True

    def _store(self, value: Value) -> None:
        """Gives an owner its new value."""
        if not self._borrowed:
            self._value, self._unreadable = value, None
        elif self._shadow is not None:
            self._shadow()._write(value)
        elif isinstance(value, PrimitiveValue):
            raise plain_target_error()
        else:
            self._value[...] = value
        self._note_write()

    def _write_in_place(self, index: Any, part: Value) -> bool:
        """Writes a known `part` into the memory of a known array, if nothing else can see that memory.

        Whatever has read a value, such as a graph, a tape or another array, still refers to it or to a view of it.
        """
        owner = self._owner
        if type(owner._value) is not np.ndarray or isinstance(part, PrimitiveValue) or owner._unreadable:
            return False
        if owner._shadow is not None:
            return False
        if not (owner._borrowed and owner is self):
            if owner._borrowed or owner._value.base is not None or not owner._value.flags.writeable:
                return False
            self._read()
            array, views = self, 0
            while array._view is not None:
                if getattr(array._value, "base", None) is not owner._value or _references(array) != _UNSHARED:
                    return False
                array, views = array._view.parent, views + 1
            if _references(owner) != _UNSHARED + views:
                return False
        self._value[index] = part
        owner._note_write()
        return True

    def _note_write(self) -> None:
        self._version += 1
        if self._exports:
            self._update_exports()
        for other in self._aliases():
            reason = f"one of the two {other._alias_reason or self._alias_reason}"
            other._spoil(f"the write at {user_source()} may have reached this array, since {reason}.", self)

    def _spoil(self, reason: str, written: Storage) -> None:
        """The entries of this owner are no longer certain, after a write to another that may be its memory."""
        if (scope := SCOPE.get()) and scope.journal and self._unreadable is None:
            scope.journal.note_spoiled(self, written)
        self._unreadable, self._version = reason, self._version + 1

    def _aliases(self) -> list[Storage]:
        """The owners that may be the same memory to NumPy."""
        return list(self._possible_aliases.values()) if self._possible_aliases else []

    def _note_export(self, plain: np.ndarray) -> None:
        """To NumPy `plain` would be this very array, so it must show later writes."""
        owner = self._owner
        if owner._locked != ARGUMENT:
            alive = [export for export in owner._exports or () if export[0]() is not None]
            owner._exports = [*alive, (weakref.ref(plain), self)]

    def _update_exports(self) -> None:
        exports, self._exports = self._exports or [], None
        for reference, array in exports:
            if (plain := reference()) is not None:
                if isinstance(value := array._read(), PrimitiveValue):
                    raise TraceError(
                        "NumPy has made a plain array of the one written to here, which is still in use and cannot "
                        "show a traced value. Give NumPy a .copy()."
                    )
                plain.flags.writeable = True
                plain[...] = value
                plain.flags.writeable = False
                array._note_export(plain)

    def _may_alias(self, other: Storage, reason: str) -> None:
        """Notes that this owner may share memory with `other` in NumPy, so that a write to one spoils the other."""
        owner = other._owner
        for each in [owner, *owner._aliases()]:
            for a, b in ((self, each), (each, self)) if each is not self else ():
                a._possible_aliases = a._possible_aliases or weakref.WeakValueDictionary()
                a._possible_aliases[id(b)] = b
        self._alias_reason = reason

    def _require_writable(self) -> None:
        reason = self._locked or (None if self._value.ndim or self._zero_d else _SCALAR)
        scope = SCOPE.get()
        owner = self._owner
        if reason is None and scope and scope.staging and owner._age < scope.staging.age and owner._shadow is None:
            journal = scope.journal
            if journal and journal.recorder is scope.staging and owner._age > journal.oldest and not owner._borrowed:
                journal.note_array(owner)
            else:
                reason = f"it was made outside the function that {scope.staging.name} traces. Pass it in and return it"
        if reason is not None:
            raise TraceError(f"cannot write to this array: {reason}.")

    def _strides(self, in_c_order: bool = False) -> Shape | None:
        """The strides that NumPy would give this array, where they are certain."""
        views, array = [], self
        while array._view is not None:
            views.append(array._view)
            array = array._view.parent
        shape = array._value.shape
        strides = dense_strides(shape) if in_c_order or array._c_ordered or sum(n != 1 for n in shape) < 2 else None
        for view in reversed(views):
            strides = None if strides is None else view.selection.strides(view.parent._value.shape, strides)
        return strides

    def _reshaped(self, shape: Shape, contiguous: bool = False) -> Self:
        """A view where NumPy's `reshape` gives one, or its `ravel` if `contiguous`, and otherwise a copy."""
        selection, old = Selection(shapes.reshape.bind(shape=shape)), self._value.shape
        (result,) = selection.operation.infer([self._value])
        if self._owner._locked == ARGUMENT or (not contiguous and only_splits(old, result.shape)):
            return self._select(selection)
        is_assumed = self._owner._assumes_c_order is not None
        strides = self._strides(is_assumed)
        if is_assumed:
            self._owner._assumes_c_order = True
        if strides is not None and (
            is_dense(old, strides) if contiguous else reshaped_strides(old, strides, result.shape) is not None
        ):
            return self._select(selection)
        copy = type(self)(selection.get(self._read()))
        copy._zero_d = True
        copy._c_ordered = strides is not None
        if strides is None or is_assumed:
            copy._may_alias(self, _UNCERTAIN_LAYOUT)
        return copy

    def _reshape_in_place(self, shape: Shape) -> None:
        """`x.shape = shape`: this becomes a view of what it was, and so do the views that it had."""
        if (self._locked == ARGUMENT or self._assumes_c_order is not None) and self._view is None:
            raise TraceError("the shape of an argument cannot be changed in place. Use x = x.reshape(shape).")
        former = type(self)(self._value)
        vars(former).update(vars(self))
        is_certain = former._strides() is not None  # if not, NumPy gives a view or fails
        new = former._reshaped(shape) if is_certain else former._select(Selection(shapes.reshape.bind(shape=shape)))
        if new._view is None:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
        for view in gc.get_referrers(self) if self._is_viewed else ():  # so rare that no list of views is kept
            if type(view) is View:
                view.parent, view.owner = (former if x is self else x for x in (view.parent, view.owner))
        self.__dict__ = vars(new)

    def _inherit_order(self, operands: Any) -> None:
        """NumPy lays an elementwise result out as its operands are, and in C order where they disagree."""
        shape, matrices = self._value.shape, 0
        for x in operands:
            if isinstance(x, Storage) and x._value.ndim > 1:
                if x._c_ordered and x._value.shape == shape:
                    break
                matrices += sum(n != 1 for n in x._value.shape) > 1
            elif getattr(x, "ndim", 0) > 1 and not isinstance(x, Storage):
                matrices += not (isinstance(x, np.ndarray) and x.flags.c_contiguous)
        else:
            if matrices:
                return
        self._c_ordered = True


def _references(array: Storage) -> int:
    return sys.getrefcount(array._value)


_UNSHARED = _references(Storage(np.empty(1)))  # the count of a value that only its own array holds, in this Python
