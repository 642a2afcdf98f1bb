"""Interpolants by barycentric weights: in the simplices of a triangulation, and through the nodes of a polynomial."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import AAA, BarycentricInterpolator, griddata
from scipy.spatial import Delaunay, KDTree

from tidu._scipy.interpolate.basis import real, rows
from tidu._scipy.interpolate.grids import coordinates
from tidu._scipy.serving import serves, unsupported
from tidu._scipy.stencils import blend, inexact
from tidu._tracing.array.traced_array import asarray
from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.errors import ShapeError
from tidu_rules.types import ArrayType


def _enclosing_simplex(sites: Any, points: Any) -> tuple[Any, Any]:
    mesh = Delaunay(sites)
    found = mesh.find_simplex(points)
    return mesh.simplices[found].astype(np.int64), found >= 0


# For each point, the corners of the simplex around it among the sites, and whether there is one. If not, any will do.
enclosing_simplex = BuiltIn(
    "enclosing_simplex",
    _enclosing_simplex,
    lambda sites, points: (
        ArrayType((points.shape[0], points.shape[1] + 1), np.int64),
        ArrayType(points.shape[:1], bool),
    ),
    [sample((6, 2), (3, 2), kinds="f")],
)
nearest_site = BuiltIn(
    "nearest_site",
    lambda sites, points: KDTree(sites).query(points)[1].astype(np.int64),
    lambda sites, points: ArrayType(points.shape[:1], np.int64),
    [sample((6, 2), (3, 2), kinds="f")],
)


@serves(griddata)
def on_triangulation(points: Any, values: Any, xi: Any, method: str, fill_value: Any) -> Any:
    """The triangulation does not change as the sites move a little."""
    sites = np.stack(coordinates(points, len(points)), axis=-1) if isinstance(points, tuple) else real(points)
    if sites.ndim < 2 or sites.shape[-1] == 1:
        return NotImplemented
    if method not in ("linear", "nearest"):
        raise unsupported(griddata, f"method={method!r}")
    values, at = inexact(values), np.stack(coordinates(xi, sites.shape[-1]), axis=-1)
    if sites.ndim != 2 or len(sites) != len(values):
        raise ShapeError(f"points of shape {sites.shape} are not a row for each of {len(values)} values.")
    shape, at = (*at.shape[:-1], *values.shape[1:]), at.reshape(-1, sites.shape[1])
    if method == "nearest":
        return values[nearest_site(sites, at)].reshape(shape)
    corners, is_inside = enclosing_simplex(sites, at)
    origin = sites[corners[:, :1]]
    weights = np.linalg.solve((sites[corners[:, 1:]] - origin).mT, (at[:, None] - origin).mT)[..., 0].T
    result = blend(values, [(corners.T, np.concatenate([1 - weights.sum(0, keepdims=True), weights]))])
    return np.where(rows(is_inside, result), result, fill_value).reshape(shape)


@serves(BarycentricInterpolator._evaluate)
def polynomial(self: Any, x: Any) -> Any:
    """At a node SciPy copies the datum, which has no slope. Times the distance to the nearest node, no term is 1/0."""
    distances = asarray(x)[:, None] - asarray(self.xi)
    is_nearest = np.argmin(np.abs(distances), axis=1, keepdims=True) == np.arange(distances.shape[1])
    least = np.sum(np.where(is_nearest, distances, 0), axis=1, keepdims=True)
    terms = self.wi * np.where(is_nearest, 1, least / np.where(is_nearest, 1, distances))
    return terms @ self.yi / np.sum(terms, axis=1, keepdims=True)


@serves(AAA.__call__)
def rational(self: Any, z: Any) -> Any:
    """Followed, it would have no slope at the nodes. `FloaterHormannInterpolator` shares the method."""
    raise unsupported(type(self), "evaluation")
