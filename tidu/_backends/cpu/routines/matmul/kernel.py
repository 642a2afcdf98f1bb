"""The general kernel: walks batch entries and cache blocks, and packs what its caller asks it to."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tidu._backends.cpu.llvm.builder import I64, Function, Type, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.matmul.arguments import Arguments, Integer, Pointer
from tidu._backends.cpu.routines.matmul.packing import pack_columns, pack_rows
from tidu._backends.cpu.routines.matmul.tiles import Block, Matrix, Tile, multiply_block, panel_edge


class Split(enum.IntEnum):
    """The axis along which one batch entry is cut into items."""

    ROWS = 0
    COLUMNS = 1
    DEPTH = 2  # each part has its own dense output, after that of the part before


class Right(enum.IntEnum):
    """How the right operand is read."""

    IN_PLACE = 0
    PACK = 1
    PACKED = 2  # `panels` holds all of it already


@dataclass(frozen=True)
class Operands(Arguments):
    """What every product kernel takes first. Its last arguments are `batch_axes` of `BatchAxis`, innermost first."""

    begin: Integer
    end: Integer
    a: Pointer
    a_row: Integer
    a_column: Integer
    b: Pointer
    b_row: Integer
    b_column: Integer
    c: Pointer
    c_row: Integer
    batch_axes: Integer


@dataclass(frozen=True)
class BatchAxis(Arguments):
    size: Integer
    a: Integer
    b: Integer
    c: Integer


@dataclass(frozen=True)
class Blocking(Arguments):
    """An entry is `parts` items. They share out the axis `split` evenly, in multiples of `unit`."""

    rows: Integer
    depth: Integer
    columns: Integer
    accumulate: Integer
    split: Integer
    parts: Integer
    unit: Integer
    block_depth: Integer
    block_columns: Integer
    right: Integer
    panels: Pointer
    copies_strips: Integer
    strip: Pointer


def general_kernel(tile: Tile, may_be_narrow: bool) -> Kernel:
    """`may_be_narrow` adds a scalar path, for a symbolic number of columns that turns out to be less than a vector."""
    return Kernel(f"matmul {tile} {may_be_narrow}", functools.partial(_write, tile, may_be_narrow))


def batch_entry(f: Function, element: Type, given: Operands, axes: Value, entry: Value) -> list[Value]:
    """The addresses of the three matrices of one entry of the batch."""
    rest, offsets = f.variable(I64, entry), [f.variable(I64, 0) for _ in range(3)]
    with f.loop(0, given.batch_axes) as i:
        axis = BatchAxis.read(f, BatchAxis.after(f, axes, i))
        index = rest.get() % axis.size
        rest.set(rest.get() // axis.size)
        for offset, stride in zip(offsets, (axis.a, axis.b, axis.c)):
            offset.set(offset.get() + index * stride)
    return [f.offset(start, element, offset.get()) for start, offset in zip((given.a, given.b, given.c), offsets)]


@contextmanager
def each_run(f: Function, begin: Value, end: Value, parts: Value, longest: Value) -> Iterator[tuple[Value, ...]]:
    """Joins neighbouring items of one entry, up to `longest` of them. Yields the entry and a range of its parts."""
    next_item = f.variable(I64, begin)
    with f.forever() as done:
        item = next_item.get()
        f.break_if(item >= end, done)
        first = item % parts
        count = f.intrinsic("smin", f.intrinsic("smin", parts - first, end - item), longest)
        next_item.set(item + count)
        yield item // parts, first, first + count


def _write(tile: Tile, may_be_narrow: bool, f: Function, target: Target) -> None:
    element, words = tile.vector.scalar, f.parameters[0]
    given, plan = Operands.read(f, words), Blocking.read(f, Operands.after(f, words))
    axes = Blocking.after(f, Operands.after(f, words))
    sizes = {Split.ROWS: plan.rows, Split.COLUMNS: plan.columns, Split.DEPTH: plan.depth}
    is_split = {axis: plan.split.eq(axis) for axis in Split}
    extent = f.select(is_split[Split.ROWS], plan.rows, f.select(is_split[Split.DEPTH], plan.depth, plan.columns))
    units = (extent + plan.unit - 1) // plan.unit
    longest = f.select(is_split[Split.DEPTH], 1, plan.parts)
    with each_run(f, given.begin, given.end, plan.parts, longest) as (entry, first, last):
        low, high = (f.intrinsic("smin", part * units // plan.parts * plan.unit, extent) for part in (first, last))
        (top, bottom), (left, right), (near, far) = (
            (f.select(is_split[axis], low, 0), f.select(is_split[axis], high, size)) for axis, size in sizes.items()
        )
        a, b, c = batch_entry(f, element, given, axes, entry)
        c_top = top + f.select(is_split[Split.DEPTH], first * plan.rows, 0)
        share = _Share(
            Matrix(f.offset(a, element, top * given.a_row), given.a_row, given.a_column),
            Matrix(b, given.b_row, given.b_column),
            Matrix(f.offset(c, element, c_top * given.c_row), given.c_row, f.constant(I64, 1)),
            *(bottom - top, left, right, near, far),
        )
        for narrow in f.either(plan.columns < tile.lanes) if may_be_narrow else [False]:
            if narrow:
                _multiply_scalars(f, element, plan, share)
            else:
                _multiply_blocks(f, tile, plan, share)
    f.finish(0)


@dataclass(frozen=True)
class _Share:
    """The work of one run of items: `rows` rows, the columns from `left` to `right`, the depth from `near` to `far`."""

    a: Matrix
    b: Matrix
    c: Matrix
    rows: Value
    left: Value
    right: Value
    near: Value
    far: Value


def _multiply_blocks(f: Function, tile: Tile, plan: Blocking, share: _Share) -> None:
    element, a, b, c = tile.vector.scalar, share.a, share.b, share.c
    packed, packed_before = plan.right.ne(Right.IN_PLACE), plan.right.eq(Right.PACKED)
    far_or_once = f.intrinsic("smax", share.far, share.near + 1)  # an empty sum must still write its zeros
    with f.loop(share.left, share.right, plan.block_columns) as nominal:
        left = panel_edge(f, tile, nominal, plan.columns)
        columns = (
            panel_edge(f, tile, f.intrinsic("smin", nominal + plan.block_columns, share.right), plan.columns) - left
        )
        with f.loop(share.near, far_or_once, plan.block_depth) as near:
            depth = f.intrinsic("smin", share.far - near, plan.block_depth)
            source = Matrix(f.offset(b.start, element, near * b.row + left * b.column), b.row, b.column)
            with f.when(plan.right.eq(Right.PACK)):
                _pack(f, tile, source, depth, columns, plan.panels)
            panels = f.offset(
                plan.panels, element, f.select(packed_before, nominal * plan.depth + near * tile.width, 0)
            )
            block = Block(
                Matrix(f.offset(a.start, element, near * a.column), a.row, a.column),
                Matrix(
                    f.select(packed, panels, source.start),
                    f.select(packed, tile.width, b.row),
                    f.select(packed_before, plan.depth, depth),
                ),
                Matrix(f.offset(c.start, element, left), c.row, c.column),
                *(share.rows, depth, columns),
                accumulate=plan.accumulate.ne(0) | (near > share.near),
                packed=packed,
                strip=(plan.copies_strips.ne(0), plan.strip),
            )
            multiply_block(f, tile, block)


def _pack(f: Function, tile: Tile, b: Matrix, depth: Value, columns: Value, panels: Value) -> None:
    for by_rows in f.either(b.column.eq(1)):
        if by_rows:
            pack_rows(f, tile, b, depth, columns, panels)
        else:
            pack_columns(f, tile, lambda j: f.offset(b.start, tile.vector, j * b.column), b.row, depth, columns, panels)


def _multiply_scalars(f: Function, element: Type, plan: Blocking, share: _Share) -> None:
    a, b, c = share.a, share.b, share.c
    with f.loop(0, share.rows) as i, f.loop(share.left, share.right) as j:
        place, total = f.offset(c.start, element, i * c.row + j), f.variable(element, 0.0)
        with f.loop(share.near, share.far) as step:
            left = f.load(element, a.start, i * a.row + step * a.column)
            right = f.load(element, b.start, step * b.row + j * b.column)
            total.set(f.intrinsic("fmuladd", left, right, total.get()))
        with f.when(plan.accumulate.ne(0)):
            total.set(total.get() + f.load(element, place))
        f.store(total.get(), place)
