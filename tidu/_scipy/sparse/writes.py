"""The methods that change a sparse matrix. One of SciPy's becomes a traced one if its arrays cannot hold the change."""

from __future__ import annotations

import operator
from abc import ABC
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tidu._scipy.sparse.entries import Entries, canonical, converted, distinct, moved
from tidu._scipy.sparse.matrices import dense_array
from tidu._scipy.sparse.patterns import WITHOUT_ARRAYS, known
from tidu._scipy.sparse.traced import (
    TracedSparse,
    entries_of,
    is_scalar,
    is_traced,
    lifted,
    method,
    one_place,
    operand,
    with_assigned,
)
from tidu._tracing.follow.side_effects import is_fresh, require_pure
from tidu_rules.scope import SCOPE


class _OnAbstractBase(ABC, TracedSparse):
    pass


class _OnDict(TracedSparse, dict):
    """A dict's own methods would find it empty, so they are refused."""


for _name in (name for name in vars(dict).keys() - vars(TracedSparse).keys() if not name.startswith("__")):
    setattr(_OnDict, _name, property(operator.methodcaller("__getattr__", _name)))

# Python changes the class of an object only to one with the same first base, and SciPy's classes have three.
TRACED_CLASSES = TracedSparse, _OnAbstractBase, _OnDict


def _require_changeable(matrix: Any) -> None:
    if not is_fresh(matrix):
        require_pure("changing a sparse matrix")


def _replace(matrix: Any, entries: Entries) -> None:
    _require_changeable(matrix)
    if is_traced(matrix):
        matrix._require_replaceable()
    else:
        vars(matrix).clear()
        on_base = _OnAbstractBase if isinstance(matrix, sparse.sparray) else TracedSparse
        matrix.__class__ = _OnDict if isinstance(matrix, dict) else on_base
    TracedSparse.__init__(matrix, entries)


def _change(matrix: Any, change: Callable[[Entries], Entries]) -> None:
    """As in SciPy, the data is written in place while the pattern stays, and so reaches whatever shares it."""
    new = change(old := entries_of(matrix))
    if new.pattern != old.pattern or new.pattern.format in WITHOUT_ARRAYS:
        _replace(matrix, new)
    elif new.data is not old.data:
        old.data[...] = new.data


def set_item(matrix: Any, index: Any, value: Any) -> None:
    place = one_place(matrix, index) if matrix.format in WITHOUT_ARRAYS and is_scalar(value) else None
    if place is None:
        index, value = known(index), operand(value)
        return _change(matrix, lambda a: with_assigned(a, lambda m, new: m.__setitem__(index, new), value))
    _require_changeable(matrix)
    if not is_traced(matrix):
        _replace(matrix, entries_of(matrix))
    if matrix._assigned is None:
        matrix._assigned, matrix._assigned_in = {}, SCOPE.get()
    matrix._assigned[place] = dense_array(value).astype(matrix.dtype)[()]


def setdiag(matrix: Any, values: Any, k: int = 0) -> None:
    _change(matrix, lambda a: with_assigned(a, lambda m, new: m.setdiag(new, known(k)), dense_array(values)))


def resize(matrix: Any, *shape: Any) -> None:
    _change(matrix, lambda a: moved(lambda m: m.resize(*known(shape)) or m, distinct(a)))


def sort_indices(matrix: Any) -> None:
    _change(matrix, lambda a: converted(a, lambda m: m.sort_indices() or m))


def sum_duplicates(matrix: Any) -> None:
    _change(matrix, canonical)


def eliminate_zeros(matrix: Any) -> None:
    _change(matrix, lambda a: Entries(a.pattern.with_spare_zeros(), a.data))


def _scaling(scale: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def in_place(matrix: Any, factor: Any) -> Any:
        if not is_scalar(factor):
            return NotImplemented
        _change(matrix, lambda a: Entries(a.pattern, scale(a.data.copy(), factor)))
        return matrix

    return in_place


def _adding(add: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def in_place(matrix: Any, other: Any) -> Any:
        if matrix.format != "lil":  # for the other formats `+=` makes a new matrix
            return NotImplemented
        set_item(matrix, np.s_[:, :], add(lifted(matrix), other))
        return matrix

    return in_place


WRITES: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (setdiag, resize, sort_indices, sum_duplicates, eliminate_zeros)},
    "__setitem__": set_item,
    "__iadd__": _adding(operator.add),
    "__isub__": _adding(operator.sub),
    "__imul__": _scaling(operator.imul),
    "__itruediv__": _scaling(operator.itruediv),
}
for _name, _function in WRITES.items():
    method(_name)(_function)
