"""Reading and assigning `x[index]`: which gives a view, a copy, or a window at a traced position."""

from __future__ import annotations

import opcode
import operator
import sys
from types import FrameType
from typing import Any, Self

import numpy as np

from tidu._tracing.array import dispatch, indexing, operands, windows
from tidu._tracing.array.storage import Storage
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE
from tidu_rules.selections import put_through
from tidu_rules.values import Value, known_value


def _refuse_shuffling(caller: FrameType) -> None:
    """NumPy's `shuffle` takes a traced array for a list, and swaps views of its rows, which duplicates them.

    It is compiled, so all that shows is an assignment made by a call.
    """
    code = caller.f_code
    if "CALL" in opcode.opname[code.co_code[caller.f_lasti]] and "shuffle" in code.co_names + code.co_varnames:
        raise TraceError("NumPy cannot shuffle the rows of a traced array. Use x = x[rng.permutation(len(x))].")


def _with_named_sizes(array: Any, index: Any, error: TraceError) -> Any:
    """`index`, with names for the bounds that are not known, if what is running can give them."""
    found = dispatch.find("slice bounds")
    if (named := found and found.function(array.shape, index)) is None:
        raise error
    return named


def _is_small_part(part: Value, whole: Value) -> bool:
    return type(known := known_value(part)) is np.ndarray and 2 * known.size < known_value(whole).size  # type: ignore[union-attr]


class Subscripts(Storage):
    """The part of a traced array that takes indices."""

    _picked_by: tuple[Any, Any] = (None, None)  # of a view at a traced position: the array and the index that gave it

    def __getitem__(self, index: Any) -> Self:
        scope = SCOPE.get() if type(index) is int else None
        if scope and (quick := scope.builder.shortcut(index, self)) is not None:
            return quick
        try:
            is_window = self._view is not None and type(self._view.selection) is windows.Window
            access = None if is_window else indexing.basic_access(self._value.shape, index)
            if access is None and (quick := self._gathered(index)) is not None:
                return quick
            if access is None and (found := windows.window_of(self, index)):
                window, is_view = found
                return self._through(window, index) if is_view else type(self)(window.get(self._owner._read()))
            selections, _, is_view = access or indexing.access(self._value.shape, index)
        except indexing.UnknownBound as error:
            part = self[_with_named_sizes(self, index, error)]
            part._picked_by = (self, index) if part._view else (None, None)
            return part
        except indexing.UnknownMask:
            if (picked := dispatch.call_on_arrays("masked selection", self, (self, index), {})) is None:
                raise
            return picked
        if (
            self._borrowed
            and not self._shadow
            and len(selections) == 1
            and (plain := selections[0].plain_index()) is not None
        ):
            part = self._value[plain]  # which spares a copy of the whole
            return self._borrowing(part) if is_view and part.ndim else type(self)(part)
        if is_view:
            part = self
            for selection in selections:
                part = part._select(selection)
            if (
                self._owner._version
                and type(part._value) is not np.ndarray
                and _is_small_part(part._value, self._value)
            ):
                part._value = operands.copied(part._value)  # or a tape would keep each version of the whole
            return part
        value = self._read()
        for selection in selections:
            value = selection.get(value)
        return type(self)(value)

    def _gathered(self, index: Any) -> Any:
        """By the builder's shortcut. An index without an array must stay a slice, whose cotangent costs far less."""
        scope, entries = SCOPE.get(), index if type(index) is tuple else (index,)
        has_array = any(type(x) in (np.ndarray, type(self)) and x.ndim and x.dtype.kind in "iu" for x in entries)
        if scope is None or self._borrowed or not has_array:
            return None
        return scope.builder._shortcut_call(operator.getitem, (self, index), (), {})

    def __setitem__(self, index: Any, data: Any) -> None:
        self._require_writable()
        if type(data) is type(self) and data._picked_by[0] is self and data._picked_by[1] is index:
            return  # the second half of `x[index] += y`, which the view has already done
        try:
            if found := windows.window_of(self, index):
                window, _ = found
                part = operands.as_written(data, window.shape, self.dtype)
                self._owner._store(window.put(self._owner._read(), part))
                return
            selections, shape, is_view = indexing.access(self._value.shape, index)
        except indexing.UnknownBound as error:
            self[_with_named_sizes(self, index, error)] = data
            return
        except indexing.UnknownMask:
            dispatch.call_on_arrays("masked assignment", self, (self, index, data), {})
            return
        view = data._view if isinstance(data, Storage) else None
        if is_view and len(selections) == 1 and view and view.parent is self and view.selection is selections[0]:
            return  # the second half of `x[index] += y` again, for a known index
        if view and view.parent is self and type(index) is int:
            _refuse_shuffling(sys._getframe(1))
        part = operands.as_written(data, shape, self.dtype)
        self._note_assignment(shape)
        if index is Ellipsis:
            self._write(part)
            return
        plain = selections[0].plain_index() if type(self._value) is np.ndarray and len(selections) == 1 else None
        if plain is None or not self._write_in_place(plain, part):
            self._write(put_through(selections, self._read(), part))

    def _through(self, window: Any, index: Any) -> Self:
        part: Any = self._owner._select(window)
        part._locked, part._picked_by = self._locked, (self, index)
        return part
