"""Copies a block of the right operand into panels, each laid out in the order that a tile reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tidu._backends.cpu.llvm.builder import Function, Value
from tidu._backends.cpu.routines.matmul.tiles import Matrix, Tile, each_panel, vector_offsets

SHUFFLE_BITS = 128  # shuffles are cheapest when they stay within pieces of this size
ROWS_AT_ONCE = 8  # few enough streams for the hardware to prefetch


def pack_rows(f: Function, tile: Tile, b: Matrix, depth: Value, columns: Value, panels: Value) -> None:
    """For a block whose columns are adjacent."""
    with f.loop(0, depth, ROWS_AT_ONCE) as top, each_panel(f, tile, columns) as (nominal, first, last):
        sources = [f.offset(b.start, tile.vector, first + offset) for offset in vector_offsets(f, tile, last)]
        panel = f.offset(panels, tile.vector, nominal * depth)
        with f.loop(top, f.intrinsic("smin", top + ROWS_AT_ONCE, depth)) as step:
            source_row, panel_row = step * b.row, f.offset(panel, tile.vector, step * tile.width)
            for j, source in enumerate(sources):
                f.store(f.load(tile.vector, source, source_row), panel_row, j * tile.lanes)


def pack_columns(
    f: Function,
    tile: Tile,
    column_at: Callable[[Value], Value],
    row: Value,
    depth: Value,
    columns: Value,
    panels: Value,
) -> None:
    """For columns at any addresses, whose elements are `row` apart. Adjacent elements are transposed in registers."""
    element = tile.vector.scalar
    side = min(SHUFFLE_BITS // element.bits, tile.lanes)
    with _each_vector(f, tile, depth, columns, panels) as (first, target):
        for in_registers in f.either(row.eq(1) & (depth >= side)):
            if in_registers:
                sources = [column_at(first + lane) for lane in range(tile.lanes)]
                with f.loop(0, depth, side) as nominal:
                    step = f.intrinsic("smin", nominal, depth - side)
                    pieces = [f.load(element.times(side), source, step) for source in sources]
                    corner = f.offset(target, element, step * tile.width)
                    for i, vector in enumerate(_transpose(f, pieces)):
                        f.store(vector, corner, i * tile.width)
            else:
                with f.loop(0, tile.lanes) as lane:
                    source = column_at(first + lane)
                    with f.loop(0, depth) as step:
                        f.store(f.load(element, source, step * row), target, step * tile.width + lane)


@contextmanager
def _each_vector(f: Function, tile: Tile, depth: Value, columns: Value, panels: Value) -> Iterator[tuple[Value, Value]]:
    """Yields the first column of each vector of each panel, and the place of its first row."""
    with each_panel(f, tile, columns) as (nominal, first, last), f.loop(0, tile.width, tile.lanes) as offset:
        yield first + f.intrinsic("smin", offset, last), f.offset(panels, tile.vector, nominal * depth + offset)


def _transpose(f: Function, pieces: list[Value]) -> list[Value]:
    """Vectors whose lane `j` comes from `pieces[j]`: one for each element of a piece."""
    side, lanes = pieces[0].type.lanes, len(pieces)
    if side == 1:
        return [f.pack(pieces)]
    vectors = []
    for i in range(side):
        joined = pieces[i::side]
        while len(joined) > 1:
            joined = [f.shuffle(x, y, range(2 * x.type.lanes)) for x, y in zip(joined[::2], joined[1::2])]
        vectors += joined
    half = side // 2
    low = [square + i + other for square in range(0, lanes, side) for i in range(half) for other in (0, lanes)]
    high = [lane + half for lane in low]
    for _ in range(side.bit_length() - 1):
        vectors = [f.shuffle(x, y, order) for x, y in zip(vectors, vectors[half:]) for order in (low, high)]
    return vectors
