"""Arithmetic and reductions on labelled arrays. Where the library would align unlike labels, these refuse."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.labelled import REDUCTIONS, RUNNING_TOTALS, Labelled, labelled, refusal
from tidu._tracing.array.labels import Axis, Labels, require_agreement
from tidu._tracing.surface.labelled_items import moved
from tidu_rules.errors import ShapeError, TraceError

# NumPy converts the argument of most functions to a plain array. From these the labels come back.
_METHODS = {getattr(np, name): name for name in (*REDUCTIONS, *RUNNING_TOTALS) if name != "median"}
_METHODS |= {np.amax: "max", np.amin: "min"}
_SAME_LABELS = {np.round, np.around, np.fix, np.isposinf, np.isneginf}
_MOVEMENTS = {np.transpose, np.squeeze, np.flip, np.take}
_XARRAY_SAME_LABELS = {np.real, np.imag, np.isreal, np.linalg.inv, np.linalg.cholesky}
_XARRAY_MOVEMENTS = {np.swapaxes, np.rollaxis, np.split, np.array_split, np.hsplit, np.vsplit}
_MADE_OF_UFUNCS = {np.linalg.matmul, np.ptp}
_REFUSED = {np.argsort, np.trim_zeros}
_XARRAY_REFUSED = {np.argpartition, np.linalg.eig, np.linalg.eigh, np.linalg.svd, np.linalg.qr, np.linalg.pinv}


def labelled_function(function: Any, a: Labelled, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`function(a, *arguments, **options)`, or `NotImplemented` if NumPy takes `a` for a plain array."""
    is_xarray = a._labels.is_xarray
    if function in _METHODS:
        names = ["axis", *["dtype"] * (function not in (np.min, np.max, np.any, np.all)), "out", "ddof"]
        named: dict[str, Any] = {"axis": None}
        named |= {"ddof": 0} if function in (np.std, np.var) else {}
        return reduction(a, _METHODS[function], **named | dict(zip(names, arguments)) | options)
    if function in _SAME_LABELS or (is_xarray and function in _XARRAY_SAME_LABELS):
        return Labelled(function(a._entries, *arguments, **options), a._labels)
    if function is np.transpose and not (arguments or options):
        return a.T
    if function in _MOVEMENTS or (is_xarray and function in _XARRAY_MOVEMENTS):
        return moved(a, lambda positions: function(positions, *arguments, **options))
    if function in _MADE_OF_UFUNCS:
        return function._implementation(a, *arguments, **options)
    if function in _REFUSED or (is_xarray and function in _XARRAY_REFUSED):
        raise refusal(f"np.{function.__name__}")
    return NotImplemented


@implements("labelled reduction")
def reduction(
    a: Labelled, name: str, /, axis: Any = ..., *, dim: Any = None, skipna: Any = None, **options: Any
) -> Any:
    """Both libraries pass over NaN. pandas goes down the rows unless it is told otherwise, and divides by n - 1."""
    labels, x = a._labels, a._entries
    options = {key: value for key, value in options.items() if value is not None}
    if name in ("std", "var"):
        options.setdefault("ddof", 0 if labels.is_xarray else 1)
    axes = _reduced_axes(labels, name, axis if dim is None else dim)
    skips = skipna is not False and x.dtype.kind in "fc"
    function = getattr(np, f"nan{name}" if skips and name not in ("any", "all") else name)
    if name in RUNNING_TOTALS:
        totals = functools.reduce(lambda total, axis: function(total, axis, **options), axes, x)
        return Labelled(np.where(np.isnan(x), x, totals) if skips and not labels.is_xarray else totals, labels)
    if name == "any" and skips and not labels.is_xarray:
        x = (x != 0) & ~np.isnan(x)
    result = function(x, None if len(axes) == x.ndim else axes if len(axes) > 1 else axes[0], **options)
    if options.get("keepdims"):
        unlabelled = [Axis(each.name, None) if i in axes else each for i, each in enumerate(labels.axes)]
        return Labelled(result, labels.with_axes(unlabelled)) if labels.is_xarray else result
    return labelled(result, labels.without(axes))


def _reduced_axes(labels: Labels, name: str, axis: Any) -> tuple[int, ...]:
    count = len(labels.axes)
    if count == 2 and not labels.is_xarray and (axis is ... or axis is None):
        # What `axis=None` means has changed between releases of pandas.
        options = {} if axis is ... else {"axis": None}
        method = getattr(labels.container_type([[1]]), name, None)
        axis = 0 if method and np.ndim(method(**options)) else None
    if axis is ... or axis is None:
        return tuple(range(count))
    names = labels.names if labels.is_xarray else ["index", "columns"][:count]
    given = axis if type(axis) in (list, tuple) else [axis]
    if not all(each in names or each in range(-count, count) for each in given):
        raise ShapeError(f"{name} was given {axis!r}, and the axes are {names}.")
    return tuple(names.index(each) if each in names else each % count for each in given)


def labelled_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    every = [x._labels for x in (*inputs, *options.get("out", ())) if type(x) is Labelled]
    if len({labels.is_xarray for labels in every}) > 1:
        raise refusal("mixing pandas with xarray")
    entries, labels = [_entries(x) for x in inputs], every[0]
    if ufunc is np.matmul and method == "__call__" and not options:
        return _product(inputs[0], inputs[1], labels)
    if method == "at" and type(inputs[0]) is not Labelled:
        _joined(every)  # which refuses what the library would align
        return ufunc.at(*entries)
    if ufunc.signature is not None or method not in ("__call__", "reduce", "accumulate"):
        raise refusal(f"np.{ufunc.__name__}{'' if method == '__call__' else f'.{method}'}")
    if method == "__call__":
        labels = _joined(every)
        entries = [_arranged(x, labels) for x in inputs]
    named = {name: tuple(map(_entries, x)) if name == "out" else _arranged(x, labels) for name, x in options.items()}
    result = getattr(ufunc, method)(*entries, **named)
    if type(out := options.get("out", [None])[0]) is Labelled:
        return out if ufunc.nout == 1 else options["out"]
    if method == "reduce":
        return labelled(result, labels.without(_reduced_axes(labels, "sum", options.get("axis", 0))))
    # A result with more axes is an error to the library, but code that was written for arrays may ask for it.
    results = [labelled(x, labels if x.ndim == len(labels.axes) else None) for x in _as_tuple(result)]
    return tuple(results) if type(result) is tuple else results[0]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if type(result) is tuple else (result,)


def _entries(x: Any) -> Any:
    return x._entries if type(x) is Labelled else x


def _joined(every: Sequence[Labels]) -> Labels:
    """Those of the result. xarray pairs axes by name, and pandas pairs a Series with the columns of a DataFrame."""
    if not every[0].is_xarray:
        widest = max(every, key=lambda labels: len(labels.axes))
        for labels in every:
            require_agreement(labels.axes[::-1], widest.axes[::-1])
        return widest
    axes: dict[Any, Axis] = {}
    for axis in (axis for labels in every for axis in labels.axes):
        require_agreement([known := axes.setdefault(axis.name, axis)], [axis])
        axes[axis.name] = known if known.has_labels else axis
    return every[0].with_axes(axes.values())


def _arranged(x: Any, labels: Labels) -> Any:
    """The entries of `x`, ready to be broadcast to an array with `labels`."""
    if type(x) is not Labelled or not labels.is_xarray:
        return _entries(x)
    own, names = x._labels.names, labels.names
    if own == names:
        return x._entries
    order = [own.index(name) for name in names if name in own]
    return x._entries.transpose(order)[tuple(slice(None) if name in own else None for name in names)]


def _axes_or_none(x: Any) -> list[Any]:
    return [*x._labels.axes] if type(x) is Labelled else [None] * np.ndim(x)


def _product(a: Any, b: Any, labels: Labels) -> Any:
    """`a @ b`. xarray sums over the axes that both name, and pandas numbers the axes that come from a plain matrix."""
    left, right = map(_axes_or_none, (a, b))
    if labels.is_xarray and None not in (*left, *right):
        shared = [axis.name for axis in left if axis.name in [other.name for other in right]]
        return reduction(a * b, "sum", dim=shared, skipna=False) if shared else a * b
    result = np.matmul(_entries(a), _entries(b))
    if left[-1] and right[0]:
        require_agreement(left[-1:], right[:1])
    if labels.is_xarray or not any(axes := [*left[:-1], *right[1:]]):
        return result
    if result.ndim > 2:
        raise TraceError("pandas cannot multiply a stack of matrices. Use .to_numpy() first.")
    numbered = sys.modules["pandas"].RangeIndex
    return Labelled(result, labels.with_axes(axis or Axis(None, numbered(n)) for axis, n in zip(axes, result.shape)))
