"""Finds the manifold that a strategy keeps to, so that a rule is held only to the directions along it.

The differences between arrays of one type span their linear constraints' solutions: symmetric, triangular, summing to
one. Quadratic constraints, such as a unit norm or orthogonality, show as dependences among products of coordinates.
Any other shows only if the strategy computes its values from `arrays`, which can be nudged.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from tidu._tracing.array.operands import as_value
from tidu._tracing.record.boundary import as_argument
from tidu.testing._numbers import Style
from tidu.testing._point import Point, operands_of
from tidu.testing._search import Draw, Range, Sampler
from tidu_rules.values import PrimitiveValue, Value

_SPARE_SAMPLES = 15  # more than the unknowns, so that a dependence among the samples is no accident
_MOST_SAMPLES = 400
_MOST_CURVED = 25  # dimensions in which quadratic constraints are sought. Their pairs need nearly `_MOST_SAMPLES`


class Uncharted(Exception):
    """There is a manifold, and its tangents are not known."""


class _Chart(NamedTuple):
    """The entries at `free` may move as they like, and all the entries then move by `basis` times that."""

    free: np.ndarray
    basis: np.ndarray


class Manifolds:
    def __init__(self, sampler: Sampler, drawn: Sequence[Draw]) -> None:
        self._sampler, self._drawn = sampler, drawn
        self._samples: dict[Hashable, list[list[Any]]] = {}
        self.found = False

    def restrict(self, point: Point, draw: Draw) -> Point | None:
        """`point` as a function of the entries that the strategy leaves free, or `None` if all are."""
        charts = {}
        for position in point.inputs.spans:
            if point.values[position].size and (chart := self._chart(draw, point.values[position], position)):
                charts[position] = chart
        self.found |= bool(charts)
        return _along(point, charts) if charts else None

    def _samples_like(self, draw: Draw, count: int) -> list[list[Any]]:
        """The operands of examples with the shapes and dtypes of `draw`."""

        def types(operands: Sequence[Any]) -> Hashable:
            return tuple((x.shape, x.dtype) for x in operands)

        wanted = types(operands_of(draw.arguments))
        samples = self._samples.setdefault(wanted, [])
        rng = np.random.default_rng([self._sampler.seed, 3, len(samples)])
        for turn in range(5 * (count - len(samples))):
            # Shapes are usually chosen first, by a number of bytes that is not known.
            start = draw.buffer[: (0, 1, 2, 4, 8)[turn % 5]]
            other = self._sampler.fresh(rng, Style.SPREAD, sizes=dict(draw.sizes), start=start)
            if other and types(operands := operands_of(other.arguments)) == wanted:
                samples.append(operands)
            if len(samples) >= count:
                break
        return samples

    def _chart(self, draw: Draw, value: Any, position: int) -> _Chart | None:
        x, eps = _real(value), float(np.finfo(value.dtype).eps)

        def samples(count: int) -> np.ndarray:
            found = self._samples_like(draw, min(count + _SPARE_SAMPLES, _MOST_SAMPLES))
            rows = np.unique([x, *[_real(operands[position]) for operands in found]], axis=0)
            return rows[np.isfinite(rows).all(axis=1)]

        rng = np.random.default_rng(self._sampler.seed)
        other = self._sampler.fresh(rng, Style.SPREAD, sizes=dict(draw.sizes), start=draw.buffer)
        if other and all(any(np.array_equal(x, y) for y in other.arrays) for x in operands_of(other.arguments)):
            return None
        if self.found and draw.range is Range.LARGE_SIZE and x.size > _MOST_SAMPLES // 2:
            raise Uncharted("the manifold has too many dimensions")
        try:
            tangents = _tangents(x, samples, eps)
        except Uncharted:
            if (local := self._local_tangents(draw, position, eps)) is None:
                raise
            tangents = local
        if tangents.shape[1] == x.size and (local := self._local_tangents(draw, position, eps)) is not None:
            tangents = local
        if tangents.shape[1] == 0 and value.size == 1 and self._varies(position):
            raise Uncharted("the strategy leaves an array of one entry no room to move")
        if tangents.shape[1] in (0, x.size):  # separate points constrain no direction more than another
            return None
        free = np.sort(scipy.linalg.qr(tangents.T.round(6), mode="r", pivoting=True)[1][: tangents.shape[1]])
        basis = tangents @ np.linalg.inv(tangents[free])
        return _Chart(free, np.where(np.abs(basis - np.rint(basis)) < eps**0.5, np.rint(basis), basis))

    def _local_tangents(self, draw: Draw, position: int, eps: float) -> np.ndarray | None:
        """For a strategy that is made from `arrays`: how its operand moves when those are nudged."""
        rng, value, rows = np.random.default_rng(self._sampler.seed), operands_of(draw.arguments)[position], []
        size = _real(value).size
        for _ in range(size + 3 if draw.arrays and size < _MOST_SAMPLES else 0):
            nudges = [
                eps**0.4 * (rng.normal(size=x.shape) + 1j * rng.normal(size=x.shape)) * (x.dtype.kind in "fc")
                for x in draw.arrays
            ]
            ends = [self._sampler.again(draw, [x + sign * d for x, d in zip(draw.arrays, nudges)]) for sign in (1, -1)]
            moved = [x for end in ends if end for x in operands_of(end.arguments)[position : position + 1]]
            if [x.shape for x in moved] == [value.shape] * 2:
                rows.append(_real(moved[0] - moved[1]))
        if not (np.isfinite(rows).all() and np.any(rows)):
            return None
        return _row_spaces(np.array(rows) / np.abs(rows).max(), eps**0.25)[0]

    def _varies(self, position: int) -> bool:
        return any(x.size > 1 for draw in self._drawn for x in operands_of(draw.arguments)[position : position + 1])


def _real(array: Any) -> np.ndarray:
    return np.array(array, complex).ravel().view(float) if array.dtype.kind == "c" else np.array(array, float).ravel()


def _row_spaces(rows: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that span the rows, and those that span the rest."""
    _, strengths, directions = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    rank = np.count_nonzero(strengths > tolerance * max(1, strengths.max(initial=0)))
    return directions[:rank].T, directions[rank:].T


def _tangents(x: np.ndarray, samples: Callable[[int], np.ndarray], eps: float) -> np.ndarray:
    """Columns that span the tangent space at `x`. `samples(n)` tries to give more than `n` points of the manifold."""
    if not np.isfinite(x).all():
        return np.eye(x.size)
    rows, tolerance = samples(x.size), eps**0.75
    sizes = np.maximum(np.abs(rows).max(axis=1), np.abs(x).max())[:, None]
    span, _ = _row_spaces((rows - x) / np.where(sizes > 0, sizes, 1), tolerance)
    count = span.shape[1]
    if count > _MOST_CURVED:
        if np.ptp(norms := np.linalg.norm(rows, axis=1)) < tolerance * norms.max() and len(rows) > _SPARE_SAMPLES:
            raise Uncharted(f"the strategy keeps to a curved manifold, in more than {_MOST_CURVED} dimensions")
        return span
    first, second = np.triu_indices(count)
    local = (samples(count + len(first)) - x) @ span
    if len(local) < count + len(first) + _SPARE_SAMPLES // 2 or count == 0:
        return span
    local = local / np.median(np.abs(local).max(axis=1))
    terms = np.hstack([local, local[:, first] * local[:, second]])
    _, constraints = _row_spaces(terms / np.maximum(np.abs(terms).max(axis=1), 1)[:, None], tolerance)
    # The coordinates vanish at `x`, so there a constraint's gradient is its linear part.
    return span @ _row_spaces(constraints[:count].T, eps**0.3)[1] if constraints.size else span


def _along(point: Point, charts: dict[int, _Chart]) -> Point:
    origins = list(point.values)
    names = list(point.inputs.names)
    for position, chart in charts.items():
        value, start = point.values[position], point.inputs.spans[position].start
        origins[position] = _real(value)[chart.free].astype(value.real.dtype)
        names[position] = [f"{point.inputs.name(start + index)} along the manifold" for index in chart.free]

    def placed(position: int, free: Any) -> Value:
        value, basis = point.values[position], charts[position].basis
        basis = (basis[::2] + 1j * basis[1::2] if value.dtype.kind == "c" else basis).astype(value.dtype)
        free = as_argument(free) if isinstance(free, PrimitiveValue) else free
        return as_value(value + (basis @ (free - origins[position])).reshape(value.shape))

    def function(*values: Value) -> Sequence[Value]:
        return point.function(*[placed(i, x) if i in charts else x for i, x in enumerate(values)])

    return dataclasses.replace(point, function=function, values=origins, names=names)
