"""Work along one axis of a dense array.

The array is seen as slabs (the axes before), each of `length` rows (the axis) by `width` columns (the axes after).
Columns are independent, so they are what threads share out and what vectors run across.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tidu._backends.cpu.llvm.builder import I64, PTR, Function, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task

# Threads divide a slab only if its rows are this long; in shorter rows they would write to the same cache lines.
SHORTEST_SHARED_ROW_BYTES = 2048


class Columns(NamedTuple):
    """Columns `start` to `stop` of one slab. `source` and `result` are the starts of the whole arrays."""

    source: Value
    result: Value
    length: Value
    width: Value | int
    slab: Value
    start: Value | int
    stop: Value | int


def is_one_column(request: Request) -> bool:
    """Whether a slab is a single column, whose elements are then adjacent."""
    shape = request.inputs[0].shape
    return math.prod(shape[request.params["axis"] % len(shape) + 1 :]) == 1


def column_task(
    request: Request, key: str, write: Callable[[Function, Target, Columns], None], nanoseconds_each: float
) -> Task:
    """The task that runs the code from `write` over all the columns along the axis of a request."""
    (source,), (result,) = request.inputs, request.outputs
    axis = request.params["axis"] % len(source.shape)
    slabs, length, width = math.prod(source.shape[:axis]), source.shape[axis], math.prod(source.shape[axis + 1 :])
    one_column = is_one_column(request)

    def write_kernel(f: Function, target: Target) -> None:
        source, result = (f.load(PTR, f.parameters[0], word) for word in (0, 1))
        length, width, begin, end = (f.load(I64, f.parameters[0], word) for word in range(2, 6))
        if one_column:
            with f.loop(begin, end) as slab:
                write(f, target, Columns(source, result, length, 1, slab, 0, 1))
        else:
            with each_slab(f, begin, end, width) as (slab, start, stop):
                write(f, target, Columns(source, result, length, width, slab, start, stop))
        f.finish(0)

    is_shared = request.typical(width) * result.dtype.itemsize >= SHORTEST_SHARED_ROW_BYTES
    items, columns_each = (slabs * width, 1) if is_shared else (slabs, width)
    return Task(
        Kernel(f"{key} {source.dtype} {result.dtype} one_column={one_column}", write_kernel),
        (source.address, result.address, length, width, BEGIN * columns_each, END * columns_each),
        items,
        nanoseconds_each * request.typical(source.type.size),
    )


@contextmanager
def each_slab(f: Function, begin: Value, end: Value, width: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Loops over the slabs that hold columns `begin` to `end` of the array, with the range of those in each."""
    # The guard also keeps a width of 0 from the divisions.
    with f.when(begin < end), f.loop(begin // width, (end - 1) // width + 1) as slab:
        first = slab * width
        yield slab, f.intrinsic("smax", begin - first, 0), f.intrinsic("smin", end - first, width)


def across(f: Function, columns: Columns, *widths: int) -> Iterator[tuple[Value | int, int]]:
    """The columns, `in_vectors`."""
    if isinstance(columns.stop, int):
        yield 0, 1
    else:
        yield from in_vectors(f, columns.start, columns.stop, *widths)


def in_vectors(f: Function, start: Value | int, stop: Value, *widths: int) -> Iterator[tuple[Value, int]]:
    """Writes a loop over the range for each vector width in turn, and one for the rest: (position, lanes)."""
    for lanes in (*widths, 1):
        last = stop - (stop - start) % lanes
        with f.loop(start, last, lanes) as position:
            yield position, lanes
        start = last
