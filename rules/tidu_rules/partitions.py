"""Splitting lists by flags, and putting them together again. `None` marks an item that is absent, such as a zero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


def present(items: Iterable[Item | None]) -> list[Item]:
    return [item for item in items if item is not None]


def presence(items: Iterable[object]) -> list[bool]:
    return [item is not None for item in items]


def spread(items: Iterable[Any], flags: Iterable[bool]) -> list[Any]:
    """The next of `items` at each marked place, and `None` at the others. It undoes `itertools.compress`."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def halves(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    return list(items[: len(items) // 2]), list(items[len(items) // 2 :])


def unmarked(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags) if not flag]


def merged(marked: Iterable[Item], others: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    """Undoes a partition by `flags`."""
    sources = iter(others), iter(marked)
    return [next(sources[flag]) for flag in flags]


def replaced(flags: Sequence[bool], chosen: Iterable[Any], items: Sequence[Any]) -> list[Any]:
    """`items`, with `chosen` in turn at the marked places."""
    remaining = iter(chosen)
    return [next(remaining) if flag else item for flag, item in zip(flags, items, strict=True)]


def union(*rows: Sequence[bool]) -> list[bool]:
    return [any(column) for column in zip(*rows)]
