"""Picking entries of labelled arrays. The library itself is asked, with the entries' positions in their place."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu._tracing.array.dispatch import implements, is_known
from tidu._tracing.array.labelled import SHARED, Labelled, adopted, labelled, refusal
from tidu._tracing.array.labels import UNKNOWN, Axis, Labels, is_container, labels_of, require_agreement
from tidu._tracing.array.operands import as_value, holds_traced


def _picked(a: Labelled, pick: Callable[[Any], Any]) -> Any:
    return pick(a._labels.container(np.arange(operator.index(a.size)).reshape(a.shape)))


def _index(a: Labelled, picked: Any) -> tuple[Any, Labels | None]:
    if (positions := np.asarray(picked)).dtype.kind != "i":
        raise refusal("a selection that leaves gaps")
    return np.unravel_index(positions, a.shape), labels_of(picked) if is_container(picked) else None


def _taken(a: Labelled, index: Any, labels: Labels | None) -> Any:
    part = a._entries[index]
    if labels and labels.is_xarray:
        part._locked = a._entries._locked = SHARED
    return labelled(part, labels)


@implements("labelled movement")
def moved(a: Labelled, move: Callable[[Any], Any]) -> Any:
    picked = _picked(a, move)
    return [_taken(a, *_index(a, x)) for x in picked] if type(picked) is list else _taken(a, *_index(a, picked))


def _located(a: Labelled, key: Any, indexer: str) -> tuple[Any, Labels | None]:
    """An index for the entries, and the labels of what it picks."""
    labels = a._labels
    if type(key) is Labelled:
        require_agreement(key._labels.axes if key.dtype == bool else (), labels.axes)
        if key.ndim > 1 or (labels.is_xarray and key._labels.axes[0].name != labels.axes[0].name):
            raise refusal("this index")
        key = key._entries
    if not (labels.is_xarray or indexer) and _is_for_an_array(key, labels.axes[-1]):
        return key, None
    if is_known(key):
        key = as_value(key) if holds_traced(key) and type(key) is not tuple else key
        return _index(a, _picked(a, lambda positions: (getattr(positions, indexer) if indexer else positions)[key]))
    first = labels.axes[0]
    if type(key) in (list, tuple) or not (key.dtype == bool or _goes_by_position(a, indexer)):
        raise refusal("an index that is not known")
    return key, labels.with_axes([Axis(first.name, UNKNOWN), *labels.axes[1:]]) if key.ndim else labels.without([0])


def _is_for_an_array(key: Any, axis: Axis) -> bool:
    """Whether pandas refuses `key`. Code that was written for arrays may get a container through a transform."""
    if type(key) is tuple:
        return axis.labels.nlevels == 1
    return isinstance(key, int | np.integer) and axis.labels.inferred_type in ("string", "datetime64")


def _goes_by_position(a: Labelled, indexer: str) -> bool:
    if a._labels.is_xarray or indexer == "iloc":
        return indexer != "loc"
    return a.ndim == 1 and np.array_equal(a._labels.axes[0].labels, np.arange(len(a)))


@implements("labelled item")
def item(a: Labelled, key: Any, indexer: str = "") -> Any:
    return _taken(a, *_located(a, key, indexer))


@implements("labelled assignment")
def assign(a: Labelled, key: Any, value: Any, indexer: str = "") -> None:
    try:
        index, labels = _located(a, key, indexer)
    except KeyError:
        raise refusal("assigning to a new label") from None
    if type(value := adopted(value)) is Labelled:
        if labels is None or labels.names != value._labels.names:
            raise refusal("this assignment")
        require_agreement(labels.axes, value._labels.axes)
        value = value._entries
    a._entries[index] = value
