"""Tables of distances. The functions of one pair of vectors are SciPy's own Python."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial
from scipy.spatial import distance

from tidu._scipy.serving import refuse, serves, unsupported
from tidu._scipy.spatial.metrics import METRICS, minkowski
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.linalg_operands import described
from tidu._transforms.batching import vmap
from tidu._transforms.control.checkpoint import checkpoint
from tidu._transforms.control.loops import scan
from tidu_rules.errors import ShapeError, as_python_would
from tidu_rules.primitives.conversion import stop_gradient

# An array of the differences between all pairs may be this many times the table, or have this many entries.
MOST_COORDINATES, MOST_DIFFERENCES = 4, 2**18
_IS_CENTRED = {"cosine": False, "cos": False, "correlation": True, "co": True}


def _points(routine: Any, *given: Any) -> list[Any]:
    arrays = list(map(asarray, given))
    if any(x.ndim != 2 or x.shape[1] != arrays[0].shape[1] for x in arrays):
        shapes = " and ".join(str(described(x)) for x in arrays)
        raise ShapeError(
            f"{routine.__name__} needs matrices whose rows are points of one space, and was given {shapes}."
        )
    return arrays


def _table(metric: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """A large one is made a block of rows at a time, whose differences a gradient computes again."""
    (rows, coordinates), columns = x.shape, y.shape[0]
    is_fixed = all(type(n) is int for n in (rows, columns, coordinates))
    if not is_fixed or coordinates <= MOST_COORDINATES or rows * columns * coordinates <= MOST_DIFFERENCES:
        return metric(x[:, None], y)
    if rows < columns:  # each step adds to the whole gradient of `y`, so that should be the smaller
        return _table(metric, y, x).T.copy()
    count = math.ceil(rows / max(1, MOST_DIFFERENCES // (columns * coordinates)))
    height = rows // count
    block = checkpoint(lambda part: metric(part[:, None], y))
    _, blocks = scan(lambda _, part: (None, block(part)), None, x[: count * height].reshape(count, height, coordinates))
    return np.concatenate([blocks.reshape(count * height, columns), _table(metric, x[count * height :], y)])


def _angular_table(x: Any, y: Any, is_centred: bool, w: Any = None) -> Any:
    def unit(x: Any) -> Any:
        x = x - np.average(x, 1, w, keepdims=True) if is_centred else x
        return x / np.sqrt(np.sum(x * x if w is None else x * x * w, axis=1, keepdims=True))

    table = 1 - (unit(x) if w is None else unit(x) * w) @ unit(y).T
    return table + stop_gradient(np.clip(table, 0, 2) - table)  # only rounding is clipped, so the curvature stays


def _named_table(routine: Any, name: Any, options: dict[str, Any], *points: Any) -> Any:
    """Between the first and the last of `points`."""
    name = name.lower() if isinstance(name, str) else name
    if name not in METRICS and name not in _IS_CENTRED:
        raise unsupported(routine, f"the metric {name!r}")
    if any(x.dtype.kind == "c" for x in points):
        raise unsupported(routine, "complex points")
    points = tuple(x.astype(np.promote_types(x.dtype, float)) for x in points)
    x, y, n = points[0], points[-1], points[0].shape[1]
    takes = ["w"] if name in _IS_CENTRED else list(inspect.signature(METRICS[name]).parameters)[2:]
    options = {key: value if key == "p" else asarray(value) for key, value in options.items() if value is not None}
    for key, value in options.items():
        if key not in takes:
            raise as_python_would(f"the metric {name!r} takes no argument `{key}`.")
        if np.shape(value) != {"p": (), "VI": (n, n)}.get(key, (n,)):
            raise ShapeError(f"`{key}` cannot have the shape {np.shape(value)}, for points of {n} coordinates.")
    if "w" in options:
        x = require(x, np.any(options["w"] < 0), ValueError("weights must not be negative."))
    if "V" in takes and "V" not in options:
        options["V"] = np.var(np.concatenate(points), axis=0, ddof=1)
    if "VI" in takes and "VI" not in options:
        if len(together := np.concatenate(points)) <= n:
            raise ShapeError(f"{len(together)} points are too few to estimate a covariance of {n} coordinates.")
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(together.T)))
    if name in _IS_CENTRED:
        return _angular_table(x, y, _IS_CENTRED[name], **options)
    return _table(functools.partial(METRICS[name], **options), x, y)


def _name_of(metric: Any) -> Any:
    """SciPy's own functions have the names of their metrics, and get the same defaults."""
    name = getattr(metric, "__name__", "")
    return name if getattr(distance, name, None) is metric and (name in METRICS or name in _IS_CENTRED) else metric


@serves(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any, kwargs: dict[str, Any]) -> Any:
    (x, y), metric = _points(distance.cdist, XA, XB), _name_of(metric)
    if not callable(metric):
        return _named_table(distance.cdist, metric, kwargs, x, y)
    return vmap(vmap(functools.partial(metric, **kwargs), (None, 0)), (0, None))(x, y).astype(float)


@serves(distance.pdist)
def pdist(X: Any, metric: Any, kwargs: dict[str, Any]) -> Any:
    (x,), metric = _points(distance.pdist, X), _name_of(metric)
    first, second = np.triu_indices(len(x), 1)
    if not callable(metric):
        return _named_table(distance.pdist, metric, kwargs, x)[first, second]
    return vmap(functools.partial(metric, **kwargs))(x[first], x[second]).astype(float)


@serves(distance.squareform)
def squareform(X: Any, force: str, checks: bool) -> Any:
    X = np.atleast_1d(asarray(X))
    side = (1 + math.isqrt(1 + 8 * len(X))) // 2
    if X.shape == (side * (side - 1) // 2,) and force.lower() != "tovector":
        places = np.zeros((side, side), int)
        places[np.triu_indices(side, 1)] = np.arange(1, len(X) + 1)
        return np.pad(X, (1, 0))[places + places.T]
    if X.shape != (len(X), len(X)) or force.lower() == "tomatrix":
        raise ShapeError(f"squareform cannot convert {described(X)}, with force={force!r}.")
    if checks:
        error = ValueError("a matrix of distances must be symmetric, with zeros on its diagonal.")
        X = require(X, np.any(X != X.T) | np.any(np.diagonal(X) != 0), error)
    return X[np.triu_indices(len(X), 1)]


refuse(scipy.spatial.KDTree, scipy.spatial.cKDTree, because="use cdist, or search among tidu.stop_gradient(points).")

if hasattr(scipy.spatial, "distance_matrix"):  # SciPy 1.18 deprecates these two

    @serves(scipy.spatial.distance_matrix, hints=["threshold"])
    def distance_matrix(x: Any, y: Any, p: Any) -> Any:
        routine = scipy.spatial.distance_matrix
        return _named_table(routine, "minkowski", {"p": p}, *_points(routine, x, y))

    @serves(scipy.spatial.minkowski_distance)
    def minkowski_distance(x: Any, y: Any, p: Any) -> Any:
        return minkowski(asarray(x) * np.float64(1), asarray(y), p)
