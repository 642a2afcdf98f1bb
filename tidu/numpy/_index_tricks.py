"""`r_`, `c_`, `mgrid` and `ogrid`, which NumPy does not dispatch."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array import dispatch
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu.numpy._plain_arrays import adopted, is_dynamic
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE


def _needs_tracing(entries: tuple[Any, ...]) -> bool:
    return is_dynamic([[x.start, x.stop, x.step] if type(x) is slice else x for x in entries])


def _spanned(span: slice) -> Any:
    """An imaginary step counts the points."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return dispatch.call(np.linspace, TracedArray, (start, span.stop, int(abs(span.step))), {})
    return dispatch.call(np.arange, TracedArray, (start, span.stop, span.step), {})


class Concatenator:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if SCOPE.get() is None:
            return self._original[key]
        entries = key if type(key) is tuple else (key,)
        if not _needs_tracing(entries):
            return adopted(self._original[key], ())
        settings = [self._original.axis, self._original.ndmin, self._original.trans1d]
        if type(entries[0]) is str:
            if entries[0] in ("r", "c"):
                raise TraceError("a traced array cannot be an np.matrix.")
            directive, entries = [int(word) for word in entries[0].split(",")], entries[1:]
            settings[: len(directive)] = directive
        axis, ndmin, start = settings
        items = [_spanned(x) if type(x) is slice else x for x in entries]
        arrays = [asarray(x) for x in items]
        dtype = np.result_type(*[x if type(x) in (int, float, complex) else a for x, a in zip(items, arrays)])
        parts = []
        for array in arrays:
            extra = max(ndmin - array.ndim, 0)
            before = start + extra + 1 if start < 0 else min(start, extra)
            parts.append(array.astype(dtype).reshape((1,) * before + array.shape + (1,) * (extra - before)))
        return np.concatenate(parts, axis)


class Grid:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if SCOPE.get() is None:
            return self._original[key]
        if not _needs_tracing(key if type(key) is tuple else (key,)):
            return adopted(self._original[key], ())
        if type(key) is slice:
            return _spanned(key)
        axes = [_spanned(span) for span in key]
        dtype, sparse = np.result_type(*axes), self._original.sparse
        grids = np.meshgrid(*[axis.astype(dtype) for axis in axes], indexing="ij", sparse=sparse)
        return grids if sparse else np.stack(grids)
