"""Piecewise linear interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.moments import certainly
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.sizes import assume_nonnegative


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """At a knot the slope is that of the piece to its right, and at the last knot that of the last piece."""
    x, xp, fp = asarray(x), asarray(xp), asarray(fp)
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TraceError("interp takes real positions. Only the values fp may be complex.")
    if xp.ndim != 1 or xp.shape != fp.shape or not assume_nonnegative(xp.size - 1):
        raise ShapeError(f"interp needs xp and fp to be vectors of one length above 0, not {xp.shape} and {fp.shape}.")
    x, xp, fp = x.astype(float), xp.astype(float), fp.astype(complex if fp.dtype.kind == "c" else float)
    if period is not None:
        if certainly(period == 0):
            raise ShapeError("the period of interp cannot be zero.")
        period = abs(period)
        order = np.argsort(xp % period)
        x, xp, fp = x % period, (xp % period)[order], fp[order]
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
    below, above = x < xp[0], x > xp[-1]
    inside = _on_pieces(np.where(below | above, xp[0], x), xp, fp)
    outside = np.where(below, fp[0] if left is None else left, fp[-1] if right is None else right)
    return np.where(below | above, outside, inside)


def _on_pieces(x: Any, xp: Any, fp: Any) -> Any:
    knot = np.searchsorted(xp, x, "right") - 1  # lines are drawn from here, so that they meet every knot exactly
    end = np.minimum(knot + 1, xp.size - 1)
    start = np.maximum(end - 1, 0)
    rise, run, offset = fp[end] - fp[start], xp[end] - xp[start], x - xp[knot]
    straight = np.isfinite(rise) & (run != 0)
    line = fp[knot] + np.where(straight, rise, 0) / np.where(straight, run, 1) * offset
    return np.where(np.isfinite(rise) | (offset == 0), line, fp[start] + fp[end] + offset)
