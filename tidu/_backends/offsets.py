"""Packs blocks of memory with known lifetimes into one range. It knows nothing of programs or devices."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Placing the largest blocks first packs better than a sweep, but takes quadratic time.
MOST_BLOCKS_TO_SORT = 200


class Interval(NamedTuple):
    """A block of `size` that is in use from the time `first` to the time `last`, both included."""

    first: int
    last: int
    size: int


def assign_offsets(intervals: Sequence[Interval]) -> tuple[list[int], int]:
    """An offset for each interval, and the total size. Whatever divides every size divides every offset.

    >>> assign_offsets([Interval(0, 1, 64), Interval(1, 2, 64), Interval(2, 3, 64)])
    ([0, 64, 0], 128)
    """
    offsets, total, least = _sweep(intervals)
    if total > least and len(intervals) <= MOST_BLOCKS_TO_SORT:
        return min((offsets, total), _largest_first(intervals), key=lambda packing: packing[1])
    return offsets, total


def assign_cells(intervals: Sequence[Interval]) -> list[int]:
    """A cell for each interval, for sizes that are only guesses. A cell is as large as the largest block in it.

    >>> assign_cells([Interval(0, 1, 64), Interval(1, 2, 640), Interval(3, 3, 600)])
    [0, 1, 1]
    """
    cells = [0] * len(intervals)
    sizes: list[int] = []
    vacant: list[tuple[int, int]] = []
    for index, begins in _events(intervals):
        size = intervals[index].size
        if not begins:
            bisect.insort(vacant, (sizes[cells[index]], -cells[index]))
        elif vacant:
            cells[index] = cell = -vacant.pop(min(bisect.bisect_left(vacant, (size,)), len(vacant) - 1))[1]
            sizes[cell] = max(sizes[cell], size)
        else:
            cells[index] = len(sizes)
            sizes.append(size)
    return cells


def _events(intervals: Sequence[Interval]) -> Iterator[tuple[int, bool]]:
    """Each interval's index, as it begins and as it ends, in order of time."""
    count = len(intervals)
    times = [2 * interval.first for interval in intervals] + [2 * interval.last + 1 for interval in intervals]
    for event in sorted(range(2 * count), key=times.__getitem__):
        yield event % count, event < count


def _sweep(intervals: Sequence[Interval]) -> tuple[list[int], int, int]:
    """Best fit, in order of time. Gives the offsets, the total, and the most that is ever in use."""
    offsets = [0] * len(intervals)
    holes: list[tuple[int, int]] = []  # (size, start), sorted
    end_of: dict[int, int] = {}
    start_of: dict[int, int] = {}
    top = total = used = most_used = 0

    def add_hole(start: int, end: int) -> None:
        bisect.insort(holes, (end - start, start))
        end_of[start], start_of[end] = end, start

    def take_hole(start: int) -> int:
        end = end_of.pop(start)
        del start_of[end], holes[bisect.bisect_left(holes, (end - start, start))]
        return end

    for index, begins in _events(intervals):
        if not (size := intervals[index].size):
            continue
        if begins:
            if holes and holes[-1][0] >= size:
                offsets[index] = start = holes[bisect.bisect_left(holes, (size,))][1]
                if (end := take_hole(start)) > start + size:
                    add_hole(start + size, end)
            else:
                offsets[index], top = top, top + size
            used += size
            total, most_used = max(total, top), max(most_used, used)
            continue
        used -= size
        start, end = offsets[index], offsets[index] + size
        if end in end_of:
            end = take_hole(end)
        if start in start_of:
            take_hole(start := start_of[start])
        if end == top:
            top = start
        else:
            add_hole(start, end)
    return offsets, total, most_used


def _largest_first(intervals: Sequence[Interval]) -> tuple[list[int], int]:
    offsets = [0] * len(intervals)
    placed: list[tuple[int, int, int, int]] = []  # (start, end, first, last), sorted
    for index in sorted(range(len(intervals)), key=lambda index: -intervals[index].size):
        first, last, size = intervals[index]
        offset = 0
        for start, end, other_first, other_last in placed:
            if other_first <= last and first <= other_last:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        offsets[index] = offset
        bisect.insort(placed, (offset, offset + size, first, last))
    return offsets, max(end for _, end, _, _ in placed)
