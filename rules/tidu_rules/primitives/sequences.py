"""Primitives that depend on the order of entries along an axis: running totals, sorting and searching."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.shapes import concatenate, replaced
from tidu_rules.primitives.slices import Span, slice_, span_along
from tidu_rules.primitives.transcendental import expit

# Up to this many columns, a recurrence is quicker on scalars than with a NumPy call for each row.
_WIDEST_BY_COLUMN = 8


def _cumulative(x: Any, *, axis: int, combine: str, reverse: bool) -> Any:
    if reverse:
        return np.flip(_cumulative(np.flip(x, axis), axis=axis, combine=combine, reverse=False), axis)
    return getattr(np, combine).accumulate(x, axis, x.dtype)


def shifted(x: Any, fill: Any, axis: int, reverse: bool) -> Any:
    """What comes just before each entry along `axis`, and `fill` for the first."""
    start = np.full_like(x, fill, shape=replaced(x.shape, axis, 1))
    padded = concatenate(*((x, start) if reverse else (start, x)), axis=axis)
    return slice_(padded, index=span_along(x.shape, axis, Span(int(reverse), x.shape[axis])))


# The running result of the ufunc that `combine` names: add, multiply, logaddexp, maximum or minimum.
cumulative = BuiltIn(
    "cumulative",
    _cumulative,
    lambda x, **params: x,
    [
        sample((2, 3), axis=1, combine=combine, reverse=reverse, kinds=kinds)
        for combine, kinds in {"add": "fc", "multiply": "fc", "maximum": "f", "minimum": "f", "logaddexp": "f"}.items()
        for reverse in (False, True)
    ],
)
cumulative.def_linearity(lambda active, *, axis, combine, reverse: (0,) if combine == "add" else None)
cumulative.def_leading_batch(lambda x, *, axis, **rest: cumulative(x, axis=axis + 1, **rest))


@cumulative.def_masked_transpose
def _(builder: Any, cotangents: Any, masks: Any, inputs: Any, *, axis: int, combine: str, reverse: bool) -> Any:
    used = None if masks[0] is None else cumulative(masks[0], axis=axis, combine="maximum", reverse=not reverse)
    return [cumulative(cotangents[0], axis=axis, combine=combine, reverse=not reverse)], [used]


@cumulative.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, combine: str, **way: Any) -> list[Any]:
    """Each result combines the one before with one entry, so the tangents obey a linear recurrence."""
    (x,), (y,), (dx,) = primals, outputs, tangents
    match combine:
        case "add":
            return [cumulative(dx, combine=combine, **way)]
        case "multiply":
            return [recurrence(x, dx * shifted(y, 1, **way), **way)]
        case "logaddexp":
            possible = x != -np.inf
            lead = np.where(possible, np.where(possible, x, 0) - shifted(y, -np.inf, **way), -np.inf)
            return [recurrence(expit(-lead), np.where(possible, dx * expit(lead), 0), **way)]
        case _:  # an extremum, whose ties so far share equally
            holds = shifted(y, np.nan, **way) == y
            chosen = (x == y) | np.isnan(y)
            ties = recurrence(holds, chosen.astype(x.dtype), **way)
            return [recurrence(holds, np.where(chosen, dx, 0), **way) / ties]


def _recurrence(gates: Any, terms: Any, *, axis: int, reverse: bool) -> Any:
    result, selects = np.array(terms, order="C"), gates.dtype.kind == "b"
    gates, totals = (np.moveaxis(a, axis, 0)[:: -1 if reverse else 1] for a in (gates, result))
    if totals[:1].size > _WIDEST_BY_COLUMN:
        for gate, before, total in zip(gates[1:], totals, totals[1:]):
            np.add(total, before if selects else gate * before, out=total, where=gate if selects else True)
        return result
    for column in np.ndindex(totals.shape[1:]):
        place = (slice(None), *column)
        values = list(totals[place])
        for i, gate in enumerate(gates[place][1:], 1):
            if gate or not selects:
                values[i] += values[i - 1] if selects else gate * values[i - 1]
        totals[place] = values
    return result


# `y[i] = gates[i] * y[i - 1] + terms[i]` along `axis`, from `y[0] = terms[0]`. Boolean gates select, so that a closed
# one stops a NaN too. It never divides, which makes running products right at zeros to every order.
recurrence = BuiltIn(
    "recurrence",
    _recurrence,
    lambda gates, terms, **params: terms,
    [
        sample((2, 3), (2, 3), axis=1, reverse=False),
        sample(np.array([True, False, True, True]), (4,), axis=0, reverse=True),
    ],
)
recurrence.def_linearity(lambda active, **params: None if active[0] else (1,))
recurrence.def_leading_batch(lambda *xs, axis, reverse: recurrence(*xs, axis=axis + 1, reverse=reverse))


@recurrence.def_masked_transpose
def _(builder: Any, cotangents: Any, masks: Any, inputs: Any, *, axis: int, reverse: bool) -> Any:
    (ct,), (used,), gates = cotangents, masks, inputs[0].primal
    back: Any = {"axis": axis, "reverse": not reverse}
    if used is not None and gates.dtype.kind == "b":
        used = recurrence(shifted(gates, 0, **back), used.astype(np.float64), **back) > 0
    elif used is not None:
        used = cumulative(used, combine="maximum", **back)
        gates = np.where(used, gates, 0)
    gates = gates if gates.dtype.kind == "b" else np.conj(gates)
    return [None, recurrence(shifted(gates, 0, **back), ct, **back)], [None, used]


@recurrence.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, **way: Any) -> list[Any]:
    (gates, _), (y,), (dgates, dterms) = primals, outputs, tangents
    if dgates is not None:
        carried = dgates * shifted(y, 0, **way)
        dterms = carried if dterms is None else carried + dterms
    return [recurrence(gates, dterms, **way)]


# Stable, along the last axis.
argsort = BuiltIn(
    "argsort",
    lambda x: np.argsort(x, kind="stable").astype(np.int64),
    lambda x: x.with_dtype(np.int64),
    [sample((2, 4), kinds="f")],
)
argsort.def_leading_batch(argsort)


def _argsort_end(x: Any, *, count: int, largest: bool) -> Any:
    order = np.argsort(x, kind="stable").astype(np.int64)
    order[..., slice(-count) if largest else slice(count, None)] = 0
    return order


# The compiler makes these two from `argsort`. One has only `count` of its indices, at one end, and zeros for the rest.
argsort_end = BuiltIn(
    "argsort_end",
    _argsort_end,
    lambda x, **params: x.with_dtype(np.int64),
    [sample((64,), kinds="f", count=3, largest=True)],
)
argsort_end.def_leading_batch(argsort_end)
sort = BuiltIn("sort", np.sort, lambda x: x, [sample((2, 4), kinds="f")])
sort.def_leading_batch(sort)
sort.def_jvp(lambda builder, primals, outputs, tangents: [np.take_along_axis(tangents[0], argsort(primals[0]), -1)])


def _searchsorted(table: Any, values: Any, *, side: Any) -> Any:
    result = np.empty(values.shape, np.int64)
    for row in np.ndindex(values.shape[:-1]):
        result[row] = np.searchsorted(table[row], values[row], side)
    return result


# Along the last axis of both operands, whose other axes agree.
searchsorted = BuiltIn(
    "searchsorted",
    _searchsorted,
    lambda table, values, *, side: values.with_dtype(np.int64),
    [sample(np.arange(-2.0, 3.0), (4,), side="left", kinds="f")],
)
searchsorted.def_leading_batch(searchsorted)
