"""Nonzero entries, distinct entries and sets. But for `isin`, their shapes depend on values, which must be known.

NumPy finds the positions, and indexing with them keeps the derivatives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.selection import flat_or_axis
from tidu._tracing.surface.shapes import along
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import same
from tidu_rules.values import known_value, type_of


def deciding_value(name: str, a: Any) -> np.ndarray:
    """The plain value of `a`, which decides the shape of the result of the function `name`."""
    value = operands.as_value(a)
    known = known_value(value)
    if known is None:
        raise TraceError(
            f"the shape of the result of {name} depends on the entries of this {type_of(value)}, which are not known "
            "under jit, vmap or a traced loop. Keep the shape fixed with np.where, or compute this outside."
        )
    return np.asarray(known)


def _flat(a: Any) -> Any:
    return flat_or_axis(a, None)[0]


@implements(np.nonzero)
def nonzero(a: Any) -> Any:
    if a.ndim == 0:
        raise ShapeError("a scalar has no positions. Use np.atleast_1d(x).nonzero().")
    return tuple(map(asarray, np.nonzero(deciding_value("nonzero", a))))


implements(np.argwhere)(lambda a: asarray(np.argwhere(deciding_value("argwhere", a))))
implements(np.flatnonzero)(lambda a: asarray(np.flatnonzero(deciding_value("flatnonzero", a))))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Of equal entries the first is kept. The result is always sorted, which `sorted=False` allows."""
    _, *found = np.unique(deciding_value("unique", ar), True, True, True, axis, equal_nan=equal_nan)
    source, axis = flat_or_axis(ar, axis)
    values = source[along(axis, found[0])]
    extras = [asarray(x) for x, wanted in zip(found, (return_index, return_inverse, return_counts)) if wanted]
    return (values, *extras) if extras else values


def _standard_unique(function: Any, *wanted: bool) -> None:
    named: type[NamedTuple] = type(function(np.zeros(0)))
    implements(function)(lambda x: named._make(unique(x, *wanted, equal_nan=False)))


_standard_unique(np.unique_all, True, True, True)
_standard_unique(np.unique_inverse, False, True)
_standard_unique(np.unique_counts, False, False, True)
implements(np.unique_values)(lambda x: unique(x, equal_nan=False))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    """`assume_unique` and `kind` choose among NumPy's algorithms, which all have one answer."""
    if kind not in (None, "sort", "table"):
        raise ShapeError(f"kind must be None, 'sort' or 'table', not {kind!r}.")
    element, table = asarray(element), np.sort(_flat(test_elements))
    if same(table.size, 0):
        return np.full_like(element, invert, dtype=bool)
    found = table[np.minimum(np.searchsorted(table, element), table.size - 1)] == element
    return ~found if invert else found


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([_flat(ar1), _flat(ar2)]))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    known = [deciding_value("intersect1d", a) for a in (ar1, ar2)]
    common, first, second = np.intersect1d(known[0], known[1], assume_unique, return_indices=True)
    values = _flat(ar1)[first].astype(common.dtype)
    return (values, asarray(first), asarray(second)) if return_indices else values


def _without(name: str, a: Any, others: Any) -> Any:
    return a[np.isin(deciding_value(name, a), deciding_value(name, others), invert=True)]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return _without("setdiff1d", _flat(ar1) if assume_unique else unique(ar1), ar2)


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = (_flat(a) if assume_unique else unique(a) for a in (ar1, ar2))
    return np.sort(np.concatenate([_without("setxor1d", first, second), _without("setxor1d", second, first)]))
