"""`np.emath`, whose results turn complex outside the real domain. The dtype depends on the values, so it needs them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray


def _in_domain(data: Any, low: float = 0, high: float = np.inf) -> Any:
    x = asarray(data)
    is_outside = x.dtype.kind != "c" and np.any((x < low) | (x > high))
    return x.astype(np.promote_types(x.dtype, np.complex64)) if is_outside else x


def _extended(ufunc: np.ufunc, domain: tuple[float, float], x: Any) -> Any:
    return ufunc(_in_domain(x, *domain))


for _ufuncs, _domain in (
    ((np.sqrt, np.log, np.log2, np.log10), (0, np.inf)),
    ((np.arcsin, np.arccos, np.arctanh), (-1, 1)),
):
    for _ufunc in _ufuncs:
        implements(getattr(np.emath, _ufunc.__name__))(functools.partial(_extended, _ufunc, _domain))

implements(np.emath.logn)(lambda n, x: np.log(_in_domain(x)) / np.log(_in_domain(n)))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    p = asarray(p)
    return np.power(_in_domain(x), p * 1.0 if p.dtype.kind == "i" and np.any(p < 0) else p)
