"""The inner loops of a matrix product: a tile of the output stays in registers while the depth goes by.

Edges need no masks. A row past the end repeats the last row, and a vector that would cross the last column slides back
to end on it. The repeats compute the same bits, so it is harmless to store them twice.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu._backends.cpu.llvm.builder import F32, F64, I32, I64, VOID, Function, Type, Value
from tidu._backends.cpu.llvm.target import Target

ELEMENTS = {np.dtype(np.float32): F32, np.dtype(np.float64): F64}
WORTH_ANOTHER_KERNEL = 0.8  # another tile must cut the padded width to this fraction to earn its compile time


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` accumulators. A *panel* is as many columns of the right operand as one tile covers."""

    vector: Type
    rows: int
    vectors: int

    @property
    def lanes(self) -> int:
        return self.vector.lanes

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}x{self.vector.suffix}"

    def nanoseconds(self, rows: int, depth: int, columns: int) -> float:
        """A guess at the time of a product, at two vector operations in each third of a nanosecond."""
        return rows * (depth + 2) * ceiling(columns, self.width) * self.vectors / 6


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def choose_tile(target: Target, dtype: np.dtype[Any], fewest: int, most: int) -> Tile:
    """The tile for blocks that have between `fewest` and `most` columns. Its vectors fit in the narrowest."""
    lanes = min(target.vector_bytes // dtype.itemsize, 1 << max(fewest, 1).bit_length() - 1)
    vector = ELEMENTS[dtype].times(lanes)
    if most <= lanes:
        return Tile(vector, 8, 1)
    if target.vector_registers >= 32:
        usual, *others = Tile(vector, 6, 4), Tile(vector, 6, 3), Tile(vector, 6, 2)
    else:  # a separate multiply needs one more register, which the wider tile does not leave
        usual, others = Tile(vector, 6, 2), [Tile(vector, 4, 3)] if target.fused_multiply_add else []

    def padded(tile: Tile) -> float:
        return ceiling(most, tile.width) * tile.width * (WORTH_ANOTHER_KERNEL if tile is usual else 1)

    return min([usual, *others], key=padded)


@dataclass(frozen=True)
class Matrix:
    """Where the elements of an operand lie. An output's columns are adjacent, whatever `column` says."""

    start: Value
    row: Value
    column: Value


@dataclass(frozen=True)
class Block:
    """`c = a @ b`, or `c += a @ b`, small enough for `b` to stay in cache. It has at least a vector of columns.

    Where `packed` holds, the panel that begins at column `j` lies at `j * b.column`; elsewhere columns are adjacent.
    """

    a: Matrix
    b: Matrix
    c: Matrix
    rows: Value
    depth: Value
    columns: Value
    accumulate: Value
    packed: Value
    steps: Value | None = None  # pairs of offsets into `a` and `b` for each step of the depth, in place of strides
    strip: tuple[Value, Value] | None = None  # whether to copy each tile's rows of a column-major `a`, and where to


def panel_edge(f: Function, tile: Tile, column: Value, columns: Value) -> Value:
    """Moves a multiple of the tile's width so that the last panel keeps a whole vector of columns to itself."""
    return f.select(column < columns, f.intrinsic("smin", column, columns - tile.lanes), columns)


@contextmanager
def each_panel(f: Function, tile: Tile, columns: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Yields each panel's nominal first column, its true one, and how far past that its last vector starts."""
    final = columns - tile.lanes
    with f.loop(0, columns, tile.width) as nominal:
        first = f.intrinsic("smin", nominal, final)
        yield nominal, first, panel_edge(f, tile, nominal + tile.width, columns) - first - tile.lanes


def vector_offsets(f: Function, tile: Tile, last: Value) -> list[Value | int]:
    inner = [f.intrinsic("smin", last, j * tile.lanes) for j in range(1, tile.vectors - 1)]
    return [0, *inner, last] if tile.vectors > 1 else [0]


def multiply_block(f: Function, tile: Tile, block: Block) -> None:
    """Takes a strip of rows of `a` at a time, which stays in the first cache while the panels of `b` stream past."""
    if tile.rows <= 2:
        with f.loop(0, block.rows, tile.rows) as row:
            _multiply_strip(f, tile, block, _strip(f, tile, block, row), row, tile.rows)
        return
    # With a second height, an even number of rows wastes nothing: 16 is 6 + 6 + 4, and 8 is 4 + 4.
    short, next_row = tile.rows - 2, f.variable(I64, 0)
    with f.forever() as done:
        row = next_row.get()
        left = block.rows - row
        f.break_if(left <= 0, done)
        a = _strip(f, tile, block, row)
        for is_short in f.either((left <= short) | ((left > tile.rows) & (left <= 2 * short))):
            height = short if is_short else tile.rows
            _multiply_strip(f, tile, block, a, row, height)
            next_row.set(row + height)


def _strip(f: Function, tile: Tile, block: Block, row: Value) -> Matrix:
    """The rows of `a` from `row` on. A column-major strip uses little of each cache line, so it may be copied."""
    a, element = block.a, tile.vector.scalar
    start = f.offset(a.start, element, row * a.row)
    if block.strip is None:
        return Matrix(start, a.row, a.column)
    wanted, copy = block.strip
    wanted &= block.rows >= tile.rows
    first = f.intrinsic("smin", row, block.rows - tile.rows)
    with f.when(wanted), f.loop(0, block.depth) as step:
        f.store(f.load(element.times(tile.rows), a.start, first + step * a.column), copy, step * tile.rows)
    start = f.select(wanted, f.offset(copy, element, row - first), start)
    return Matrix(start, a.row, f.select(wanted, tile.rows, a.column))


def _multiply_strip(f: Function, tile: Tile, block: Block, a: Matrix, row: Value, height: int) -> None:
    vector, element, b, c = tile.vector, tile.vector.scalar, block.b, block.c
    last_row = block.rows - row - 1
    below = [f.intrinsic("smin", last_row, i) for i in range(1, height)]
    a_rows = [a.start, *(f.offset(a.start, element, i * a.row) for i in below)]
    c_top = f.offset(c.start, element, row * c.row)
    c_rows = [c_top, *(f.offset(c_top, element, i * c.row) for i in below)]
    with each_panel(f, tile, block.columns) as (nominal, first, last):
        panel = f.offset(b.start, element, f.select(block.packed, nominal * b.column, first))
        b_offsets = vector_offsets(f, tile, f.select(block.packed, tile.width - tile.lanes, last))
        b_vectors = [f.offset(panel, element, offset) for offset in b_offsets]
        c_offsets = [first, *(first + offset for offset in vector_offsets(f, tile, last)[1:])]
        if block.steps is None:
            for c_row in c_rows:
                _prefetch(f, f.offset(c_row, element, c_offsets[-1]))
        sums = [f.variable(vector, 0.0) for _ in range(height * tile.vectors)]
        with f.loop(0, block.depth) as step:
            if block.steps is None:
                a_offset, b_offset = step * a.column, step * b.row
            else:
                a_offset, b_offset = f.load(I64, block.steps, 2 * step), f.load(I64, block.steps, 2 * step + 1)
            rights = [f.load(vector, pointer, b_offset) for pointer in b_vectors]
            for i, a_row in enumerate(a_rows):
                left = f.splat(f.load(element, a_row, a_offset), tile.lanes)
                for total, right in zip(sums[i * tile.vectors :], rights):
                    total.set(f.intrinsic("fmuladd", left, right, total.get()))
        places = [f.offset(c_row, element, offset) for c_row in c_rows for offset in c_offsets]
        with f.when(block.accumulate):  # every load comes before any store, since places may overlap
            for total, place in zip(sums, places):
                total.set(total.get() + f.load(vector, place))
        for total, place in zip(sums, places):
            f.store(total.get(), place)


def _prefetch(f: Function, address: Value) -> None:
    for_reading, into_every_cache, as_data = (f.constant(I32, n) for n in (0, 3, 1))
    f.call("llvm.prefetch.p0", VOID, address, for_reading, into_every_cache, as_data)
