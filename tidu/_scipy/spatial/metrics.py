"""Distances between vectors that lie along the last axis. Where one is 0 its slope counts as 0, like that of a norm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.traced_array import TracedArray


def _total(terms: Any, w: Any) -> Any:
    return np.sum(terms if w is None else terms * w, axis=-1)


def _root(total: Any, p: Any, difference: Any) -> Any:
    """At 0 a norm stands in, whose curvature is visibly infinite unless the points stay together."""
    is_zero = total == 0
    return np.where(is_zero, 0 * np.linalg.norm(difference, axis=-1), np.where(is_zero, 1, total) ** (1 / p))


def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _total(np.square(u - v), w)


def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    return np.linalg.norm(u - v, axis=-1) if w is None else _root(sqeuclidean(u, v, w), 2, u - v)


def seuclidean(u: Any, v: Any, V: Any) -> Any:
    return np.linalg.norm((u - v) / np.sqrt(V), axis=-1)


def mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    difference = u - v
    return _root(_total(difference @ VI, difference), 2, difference)


def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _total(np.abs(u - v), w)


def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return np.max(np.abs(u - v) if w is None else np.where(w > 0, np.abs(u - v), 0), axis=-1, initial=0)


def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if type(p) is not TracedArray and p in (1, 2, np.inf):
        return {1: cityblock, 2: euclidean, np.inf: chebyshev}[p](u, v, w)
    return _root(_total(np.abs(u - v) ** p, w), p, u - v)


def braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return cityblock(u, v, w) / cityblock(u, -v, w)


def canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / np.where(size == 0, 1, size), w)


def hamming(u: Any, v: Any, w: Any = None) -> Any:
    return _total(u != v, w) / (u.shape[-1] if w is None else np.sum(w))


def jensenshannon(u: Any, v: Any) -> Any:
    u, v = (x / np.sum(x, axis=-1, keepdims=True) for x in (u, v))
    terms = (x * np.log(np.where(x == 0, 1, 2 * x / np.where(x == 0, 1, u + v))) for x in (u, v))
    return _root(_total(sum(terms), None) / 2, 2, u - v)


# The aliases that SciPy has for each metric, besides the function's name.
_NAMES: dict[Callable[..., Any], str] = {
    sqeuclidean: "sqe sqeuclid",
    euclidean: "e eu euclid",
    seuclidean: "s se",
    mahalanobis: "mah mahal",
    cityblock: "c cb cblock",
    chebyshev: "ch cheb cheby chebychev",
    minkowski: "m mi pnorm",
    braycurtis: "",
    canberra: "",
    hamming: "h ha hamm matching",
    jensenshannon: "js",
}
METRICS = {name: metric for metric, others in _NAMES.items() for name in (metric.__name__, *others.split())}
