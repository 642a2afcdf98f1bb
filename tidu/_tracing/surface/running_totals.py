"""Cumulative sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.reductions import delivered, total_dtype
from tidu._tracing.surface.selection import flat_or_axis
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.sequences import cumulative
from tidu_rules.primitives.shapes import replaced


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a, axis = flat_or_axis(a, axis)
        result = cumulative(a.astype(total_dtype(a, dtype, out)), axis=axis, combine=ufunc.__name__, reverse=False)
        result._c_ordered = a._c_ordered
        return delivered(result, out)

    return running


cumsum = implements(np.cumsum, aliases=True)(_running(np.add))
cumprod = implements(np.cumprod, aliases=True)(_running(np.multiply))


def _from_identity(running: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def standard(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
    ) -> Any:
        x = asarray(x)
        if axis is None and x.ndim > 1:
            raise ShapeError(f"a running total of an array of shape {x.shape} needs an axis.")
        x, axis = flat_or_axis(x, axis)
        result = running(x, axis, total_dtype(x, dtype, out))
        if include_initial:
            result = np.concatenate([np.full_like(result, identity, shape=replaced(x.shape, axis, 1)), result], axis)
        return delivered(result, out)

    return standard


implements(np.cumulative_sum, aliases=True)(_from_identity(cumsum, 0))
implements(np.cumulative_prod, aliases=True)(_from_identity(cumprod, 1))
