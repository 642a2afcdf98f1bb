"""The items that a staged loop has appended to a list: rows of one array, sliced only when they are read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tidu._tracing.array.storage import Storage, View
from tidu_rules.primitives.slices import Span, slice_, span_along
from tidu_rules.selections import Selection
from tidu_rules.sizes import Shape, same
from tidu_rules.types import ArrayType
from tidu_rules.values import PrimitiveValue, Value


class Row(NamedTuple):
    """Like the `Selection` of a row, which it makes at need."""

    shape: Shape
    position: int

    def _selection(self) -> Selection:
        return Selection(slice_.bind(index=span_along(self.shape, 0, self.position)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._selection(), name)


def rows_of(stacked: Storage, like: Storage) -> list[Any]:
    """Views of the rows of `stacked`, each the same kind of array or scalar as `like`."""
    whole = stacked._read()
    unread: Any = PrimitiveValue()
    unread.builder, unread.type = getattr(whole, "builder", None), ArrayType(whole.shape[1:], whole.dtype)
    rows, state = [], vars(like) | {"_value": unread, "_age": stacked._age}
    stacked._is_viewed = True
    for position in range(whole.shape[0]):
        row = object.__new__(type(stacked))
        row.__dict__ = state | {"_view": View(stacked, Row(whole.shape, position), stacked, -1)}  # type: ignore[arg-type]
        rows.append(row)
    return rows


def has_rows(items: Sequence[Any]) -> bool:
    return len(items) > 1 and any(_run_of(pair)[0] for pair in enumerate(items))


def _run_of(numbered: tuple[int, Any]) -> tuple[int, int]:
    """A key that is equal for consecutive rows of one array that follow each other in a list. (0, 0) is for no row."""
    position, item = numbered
    view = item._view if isinstance(item, Storage) else None
    return (id(view.parent), view.selection.position - position) if view and type(view.selection) is Row else (0, 0)


def runs(items: Sequence[Any]) -> Iterator[tuple[Value | None, list[Any]]]:
    """The items in groups. A group of rows comes with the part of their array that they make up."""
    for (parent, _), group in itertools.groupby(enumerate(items), _run_of):
        members = [item for _, item in group]
        if not parent:
            yield None, members
            continue
        whole, span = members[0]._view.parent._read(), Span(members[0]._view.selection.position, len(members))
        is_all = same(len(members), whole.shape[0])
        yield whole if is_all else Selection(slice_.bind(index=span_along(whole.shape, 0, span))).get(whole), members
