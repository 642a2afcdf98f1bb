"""What a pandas or xarray container has besides its entries. Neither library is imported here."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu._tracing.array.foreign import is_foreign
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE

_LIBRARIES = {"Series": "pandas", "DataFrame": "pandas", "DataArray": "xarray"}
UNKNOWN: Any = object()  # the labels of entries that a traced value picked


class Axis:
    """The labels along one axis, and xarray's `name` for it.

    It notes whether its labels have been read. If they have not, a trace serves any others too, so that `jit` compiles
    once for all the minibatches of a table.
    """

    def __init__(self, name: Any, labels: Any) -> None:
        self.name, self._labels, self.is_read = name, labels, False

    @property
    def labels(self) -> Any:
        if self._labels is UNKNOWN:
            raise TraceError("the labels of entries that a traced value picked are not known. Use .to_numpy() first.")
        self.is_read = True
        return self._labels

    @property
    def has_labels(self) -> bool:
        return self._labels is not None

    def is_like(self, other: Axis) -> bool:
        """Whether the labels are the same, which does not count as reading them."""
        a, b = self._labels, other._labels
        if any(x is None or x is UNKNOWN for x in (a, b)):
            return self is other or a is b is None
        return a.dtype == b.dtype and a.equals(b)

    def agrees(self, other: Axis) -> bool:
        """Whether arithmetic pairs the entries along two axes by position."""
        if self is other or not (self.has_labels and other.has_labels):
            return True
        return bool(self.labels.equals(other.labels))


@dataclass(frozen=True, eq=False)
class Labels:
    """Equal to other labels if a trace with the one serves the other. `shared` numbers the axes of a call."""

    is_xarray: bool
    axes: tuple[Axis, ...]
    shared: tuple[int, ...] = ()

    def __hash__(self) -> int:
        return hash(self.shared)

    def __eq__(self, other: object) -> bool:
        if type(other) is not Labels or self._key != other._key:
            return False
        read = [(a, b) for a, b in zip(self.axes, other.axes) if a.is_read or b.is_read]
        for a, b in read:
            a.is_read = b.is_read = True  # an enclosing trace comes to depend on them too
        return all(a.is_like(b) for a, b in read)

    @property
    def _key(self) -> Any:
        return self.is_xarray, self.shared, [(axis.name, axis.has_labels) for axis in self.axes]

    @property
    def names(self) -> list[Any]:
        return [axis.name for axis in self.axes]

    def with_axes(self, axes: Iterable[Axis]) -> Labels:
        return Labels(self.is_xarray, tuple(axes))

    def without(self, positions: Sequence[int]) -> Labels | None:
        """`None` if no axis is left."""
        kept = [axis for position, axis in enumerate(self.axes) if position not in positions]
        return self.with_axes(kept) if kept else None

    @property
    def container_type(self) -> Any:
        if self.is_xarray:
            return sys.modules["xarray"].DataArray
        return getattr(sys.modules["pandas"], "Series" if len(self.axes) == 1 else "DataFrame")

    def container(self, entries: np.ndarray) -> Any:
        """The library's own container, with plain `entries`. Outside a transform no trace comes to depend on it."""
        every = [axis._labels if SCOPE.get() is None else axis.labels for axis in self.axes]
        if any(labels is UNKNOWN for labels in every):
            return entries
        if not self.is_xarray:
            return self.container_type(entries, *every)
        coordinates = {axis.name: labels for axis, labels in zip(self.axes, every) if labels is not None}
        return self.container_type(entries, coordinates, self.names)


def is_container(x: Any) -> bool:
    """One of a subclass is not, since it may mean something else again."""
    name = type(x).__name__
    return name in _LIBRARIES and type(x) is getattr(sys.modules.get(_LIBRARIES[name]), name, None)


def labels_of(container: Any) -> Labels | None:
    if not container.ndim:
        return None
    if hasattr(type(container), "dims"):
        return Labels(True, tuple(Axis(name, container.indexes.get(name)) for name in container.dims))
    return Labels(False, tuple(Axis(None, labels) for labels in container.axes))


def entries_of(container: Any) -> Any:
    """They are traced if followed code of the library has made it."""
    entries = container.data if hasattr(type(container), "dims") else container.values
    if is_foreign(entries):
        raise TraceError(f"tidu would ignore what makes the {type(entries).__name__} inside this container special.")
    return entries


def require_agreement(first: Iterable[Axis], second: Iterable[Axis]) -> None:
    if not all(map(Axis.agrees, first, second)):
        raise TraceError(
            "these arrays have different labels, and tidu does not align traced values. Align the data first, or use "
            ".to_numpy() to pair the entries by position."
        )


def common_labels(every: Sequence[Labels | None]) -> Labels | None:
    """Those of a value that may come from any of several places. It is a plain array if one of them gives that."""
    found = [labels for labels in every if labels]
    if len(found) < len(every):
        return None
    for labels in found:
        if labels.container_type is not found[0].container_type or labels.names != found[0].names:
            raise TraceError("a branch or a loop gives arrays with different axes. Use .to_numpy() first.")
        require_agreement(labels.axes, found[0].axes)
    return found[0]


def sharing_axes(every: Iterable[Labels]) -> Iterator[Labels]:
    """The labels of a call's arguments, with one object for the axes that are alike. Pairing those reads no labels."""
    distinct: list[Axis] = []

    def number(axis: Axis) -> int:
        for position, other in enumerate(distinct):
            if axis.name == other.name and axis.is_like(other):
                if axis is not other and SCOPE.get() is not None:  # an enclosing trace relies on their being alike
                    axis.is_read = other.is_read = True
                return position
        distinct.append(axis)
        return len(distinct) - 1

    for labels in every:
        numbers = tuple(map(number, labels.axes))
        yield Labels(labels.is_xarray, tuple(distinct[position] for position in numbers), numbers)
