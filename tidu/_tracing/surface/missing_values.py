"""Reductions that skip NaN. A skipped entry is selected away, so its slope is 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface import moments, reductions, running_totals
from tidu._tracing.surface.reductions import delivered
from tidu._tracing.surface.selection import positions
from tidu_rules.errors import ShapeError


def _filled(a: Any, fill: Any) -> Any:
    a = asarray(a)
    return np.where(np.isnan(a), fill, a) if a.dtype.kind in "fc" else a


def _present(a: Any, where: Any) -> Any:
    return ~np.isnan(a) if where is True else ~np.isnan(a) & reductions.included(where, a)


def _with_identity(function: Callable[..., Any], identity: int) -> Callable[..., Any]:
    return lambda a, *arguments, **options: function(_filled(a, identity), *arguments, **options)


implements(np.nansum, aliases=True)(_with_identity(reductions.sum_, 0))
implements(np.nanprod, aliases=True)(_with_identity(reductions.prod, 1))
implements(np.nancumsum, aliases=True)(_with_identity(running_totals.cumsum, 0))
implements(np.nancumprod, aliases=True)(_with_identity(running_totals.cumprod, 1))


def _extremum(function: Callable[..., Any], fill: float) -> Callable[..., Any]:
    def extremum(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        a = asarray(a)
        if a.dtype.kind not in "fc":
            return function(a, axis, out, keepdims, initial, where)
        result = function(
            _filled(a, fill), axis, None, keepdims, None if initial is None else _filled(initial, fill), where
        )
        answered = np.any(_present(a, where), axis, keepdims=keepdims)
        return delivered(np.where(answered if initial is None else answered | ~np.isnan(initial), result, np.nan), out)

    return extremum


implements(np.nanmax, aliases=True)(_extremum(reductions.max_, -np.inf))
implements(np.nanmin, aliases=True)(_extremum(reductions.min_, np.inf))


def _extremum_index(function: Callable[..., Any], fill: float) -> Callable[..., Any]:
    def index(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        a = asarray(a)
        result, hopeless = (
            function(_filled(a, fill), axis, keepdims=keepdims),
            np.all(np.isnan(a), axis, keepdims=keepdims),
        )
        if moments.certainly(hopeless):
            raise ShapeError("a slice that is all NaN has no largest or smallest entry.")
        n = reductions.entry_count(a, axis, keepdims, True)
        # Where that cannot be known yet, such a slice indexes out of range, which raises at run time.
        return delivered(positions(n)[np.where(hopeless, n, result)], out)

    return index


implements(np.nanargmax, aliases=True)(_extremum_index(reductions.argmax, -np.inf))
implements(np.nanargmin, aliases=True)(_extremum_index(reductions.argmin, np.inf))


@implements(np.nanmean, aliases=True)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    a = asarray(a)
    return reductions.mean(a, axis, dtype, out, keepdims, where=_present(a, where))


@implements(np.nanvar, aliases=True)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a, ddof = asarray(a), moments.degrees_removed(ddof, correction)
    present = _present(a, where)
    variance = moments.var(a, axis, dtype, None, ddof, keepdims, where=present, mean=mean)
    if a.dtype.kind in "fc":
        variance = np.where(np.sum(present, axis, keepdims=keepdims) > ddof, variance, np.nan)
    return delivered(variance, out)


@implements(np.nanstd, aliases=True)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *arguments: Any, **options: Any) -> Any:
    return delivered(moments.spread(nanvar(a, axis, dtype, None, *arguments, **options)), out)
