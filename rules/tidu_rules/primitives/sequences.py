"""Primitives that depend on the order of entries along an axis: running totals, sorting and searching."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample


def _cumulative(x: Any, *, axis: int, combine: str, reverse: bool) -> Any:
    if reverse:
        return np.flip(_cumulative(np.flip(x, axis), axis=axis, combine=combine, reverse=False), axis)
    return getattr(np, combine).accumulate(x, axis, x.dtype)


# The running result of the ufunc that `combine` names.
cumulative = BuiltIn(
    "cumulative", _cumulative, lambda x, **params: x, [sample((2, 3), axis=1, combine="add", reverse=False)]
)
cumulative.linear_in((0,))
cumulative._linearity = lambda active, *, axis, combine, reverse: (0,) if combine == "add" else None
cumulative.def_transpose(
    lambda builder, cts, inputs, *, reverse, **rest: [cumulative(cts[0], **rest, reverse=not reverse)]
)
cumulative.def_leading_batch(lambda x, *, axis, **rest: cumulative(x, axis=axis + 1, **rest))

# Stable, along the last axis.
argsort = BuiltIn(
    "argsort",
    lambda x: np.argsort(x, kind="stable").astype(np.int64),
    lambda x: x.with_dtype(np.int64),
    [sample((2, 4), kinds="f")],
)
argsort.def_leading_batch(argsort)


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
