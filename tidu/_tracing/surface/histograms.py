"""Counting into bins. Counts are steps in the data; weights and edges keep their derivatives."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.surface.moments import certainly
from tidu._tracing.surface.selection import flat_or_axis
from tidu._tracing.surface.sets import deciding_value
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives.gathers import scatter
from tidu_rules.sizes import element_count, same
from tidu_rules.values import known_value


def _tally(positions: Any, weights: Any, length: Any) -> Any:
    weights = np.ones_like(positions) if weights is None else asarray(weights)
    if weights.shape != positions.shape:
        raise ShapeError(f"weights of shape {weights.shape} do not fit data of shape {positions.shape}.")
    return scatter(np.zeros_like(weights, shape=(length,)), weights, positions, combine="add", unique=False)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """Where `x` is not known, `minlength` is the length, and an entry beyond it raises `IndexError` at run time."""
    x = asarray(x)
    if x.dtype.kind not in "biu" and x.size != 0:
        raise TraceError(f"bincount counts integers, not {x.dtype}.")
    if x.ndim != 1 or certainly(x < 0) or certainly(minlength < 0):
        raise ShapeError(f"bincount takes a vector and a minlength with nothing negative. This has shape {x.shape}.")
    if weights is not None and asarray(weights).dtype.kind == "c":
        raise TraceError("the weights of bincount must be real.")
    x, length = x.astype(np.int64), minlength
    if same(minlength, 0) or known_value(x._read()) is not None:
        length = max(int(deciding_value("bincount without minlength", x).max(initial=-1)) + 1, minlength)
    return _tally(np.where(x < 0, length, x), None if weights is None else asarray(weights).astype(float), length)


def _limits(data: Any, limits: Any) -> tuple[Any, Any]:
    if limits is None:
        limits = (0, 1) if same(data.size, 0) else (np.min(data), np.max(data))
    low, high = map(asarray, limits)
    if certainly(~(np.isfinite(low) & np.isfinite(high) & (low <= high))):
        raise ShapeError(f"the range of a histogram must be finite and rising, and is [{low}, {high}].")
    return np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high)


def _edges(data: Any, bins: Any, limits: Any) -> Any:
    if np.ndim(bins) != 0:
        edges = asarray(bins)
        if edges.ndim != 1 or certainly(edges[1:] < edges[:-1]):
            raise ShapeError("the edges of bins must be a vector that never falls.")
        return edges
    if operator.index(bins) < 1:
        raise ShapeError(f"a histogram needs at least one bin, not {bins}.")
    return np.linspace(*_limits(data, limits), operator.index(bins) + 1)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    data = flat_or_axis(a, None)[0]
    if isinstance(bins, str):
        if weights is not None:
            raise TraceError("the number of bins cannot be estimated from weighted data.")
        known = None if range is None else tuple(deciding_value("histogram", list(range)))
        bins = np.histogram_bin_edges(deciding_value(f"histogram with bins={bins!r}", data), bins, known).size - 1
    edges = _edges(data, bins, range)
    narrow = np.ndim(bins) == 0 and data.dtype.kind == "f"
    return edges.astype(np.result_type(data, *(() if range is None else range))) if narrow else edges


def _counts(columns: list[Any], edges: list[Any], weights: Any) -> Any:
    """A bin holds its left edge, and the last one its right edge too. Outliers go to a border, which is cut off."""
    cell: Any = 0
    for column, edge in zip(columns, edges):
        cell = cell * (edge.size + 1) + np.searchsorted(edge, column, "right") - (column == edge[-1])
    shape = [edge.size + 1 for edge in edges]
    return np.reshape(_tally(cell, weights, element_count(shape)), shape)[(slice(1, -1),) * len(edges)]


def _density(counts: Any, edges: list[Any]) -> Any:
    widths = [(edge[1:] - edge[:-1]).astype(float) for edge in edges]
    return counts / functools.reduce(lambda volume, width: volume[..., None] * width, widths) / np.sum(counts)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if weights is not None and asarray(weights).shape != asarray(a).shape:
        raise ShapeError(f"weights of shape {asarray(weights).shape} do not fit data of shape {asarray(a).shape}.")
    edges = histogram_bin_edges(a, bins, range, weights)
    counts = _counts([flat_or_axis(a, None)[0]], [edges], None if weights is None else flat_or_axis(weights, None)[0])
    return _density(counts, [edges]) if density else counts, edges


@implements(np.histogramdd)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    points = asarray(sample)
    if points.ndim not in (1, 2):
        raise ShapeError(f"a sample is a vector or a matrix, not an array of shape {points.shape}.")
    columns = [points] if points.ndim == 1 else list(points if type(sample) in (list, tuple) else points.T)
    bins = bins if type(bins) in (list, tuple) or np.ndim(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if not len(bins) == len(limits) == len(columns):
        raise ShapeError(f"bins and range need an entry for each of the sample's {len(columns)} dimensions.")
    edges = [_edges(*axis) for axis in zip(columns, bins, limits)]
    counts = _counts(columns, edges, weights if weights is None else asarray(weights).astype(float)).astype(float)
    return _density(counts, edges) if density else counts, edges


@implements(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    shares_edges = (type(bins) in (list, tuple) or np.ndim(bins) > 0) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins, bins] if shares_edges else bins, range, density, weights)
    return counts, *edges
