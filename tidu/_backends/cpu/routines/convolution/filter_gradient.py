"""The kernel for the gradient of the filters: the cotangent times the transpose of what each tap saw."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from tidu._backends.cpu.llvm.builder import I1, I64, Function, Type, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.convolution.window import ShiftedCopy, Window, band_rows, clear, copy_band, list_steps
from tidu._backends.cpu.routines.matmul.arguments import Arguments, Integer, Pointer
from tidu._backends.cpu.routines.matmul.packing import pack_columns
from tidu._backends.cpu.routines.matmul.tiles import Block, Matrix, Tile, multiply_block


@dataclass(frozen=True)
class FilterGradient(Arguments):
    """An item is one of `blocks` of a group's channels, summed over one of `slices` of all the images' bands.

    `result` holds a whole gradient for each slice.
    """

    cotangent: Pointer
    images: Integer
    filters: Integer
    blocks: Integer
    slices: Integer
    block_depth: Integer
    panels: Pointer
    result: Pointer


def filter_gradient_kernel(tile: Tile) -> Kernel:
    """A tile of one row asks for dot products, which pack nothing: too few filters would share the panels."""
    return Kernel(f"filter gradient {tile}", functools.partial(_write, tile))


def _write(tile: Tile, f: Function, target: Target) -> None:
    element, words, one = tile.vector.scalar, f.parameters[0], f.constant(I64, 1)
    window, plan = Window.read(f, words), FilterGradient.read(f, Window.after(f, words))
    copies = FilterGradient.after(f, Window.after(f, words))
    plane, units, filter_size = window.rows * window.columns, plan.images * window.bands, window.channels * window.taps
    clear(f, tile.vector, window)
    list_steps(f, window, ShiftedCopy.after(f, copies, window.copies), window.taps, window.taps, window.steps)
    with f.loop(window.begin, window.end) as item:
        block, sliced_group = item % plan.blocks, item // plan.blocks
        group, part = sliced_group % window.groups, sliced_group // window.groups
        channel, stop = (i * window.channels // plan.blocks for i in (block, block + 1))
        first, last = (i * units // plan.slices for i in (part, part + 1))
        result = f.offset(plan.result, element, sliced_group * plan.filters * filter_size + channel * window.taps)
        columns, has_work = (stop - channel) * window.taps, first < last
        # An empty slice goes round once, with nothing to sum, to write its zeros.
        with f.loop(first, f.intrinsic("smax", last, first + 1)) as unit:
            image_group = unit // window.bands * window.groups + group
            top, rows = band_rows(window, unit % window.bands)
            channels = image_group * window.channels + channel, f.select(has_work, stop - channel, 0)
            copy_band(f, tile.vector, window, copies, channels, (top, rows))
            cotangent = f.offset(plan.cotangent, element, image_group * plan.filters * plane + top * window.columns)
            positions = f.select(has_work, rows * window.columns, 0)
            with f.loop(0, f.intrinsic("smax", positions, 1), plan.block_depth) as near:
                depth = f.intrinsic("smin", positions - near, plan.block_depth)
                product = Block(
                    Matrix(f.offset(cotangent, element, near), plane, one),
                    Matrix(plan.panels, f.constant(I64, tile.width), depth),
                    Matrix(result, filter_size, one),
                    *(plan.filters, depth, columns),
                    accumulate=(unit > first) | (near > 0),
                    packed=f.constant(I1, 1),
                )

                def seen_by(column: Value) -> Value:
                    return f.offset(window.space, element, f.load(I64, window.steps, 2 * column + 1) + near)

                if tile.rows == 1:
                    _dot_products(f, tile, product, seen_by)
                else:
                    pack_columns(f, tile, seen_by, one, depth, columns, plan.panels)
                    multiply_block(f, tile, product)
    f.finish(0)


def _dot_products(f: Function, tile: Tile, block: Block, column_at: Callable[[Value], Value]) -> None:
    element, a, c = tile.vector.scalar, block.a, block.c
    with f.loop(0, block.rows) as i, f.loop(0, block.columns) as j:
        left, right = f.offset(a.start, element, i * a.row), column_at(j)
        start, total = f.constant(I64, 0), f.constant(element.times(tile.width), 0.0)
        for type in (element.times(tile.width), tile.vector, element):
            running, stop = f.variable(type, _fold(f, total, type)), block.depth & -type.lanes
            with f.loop(start, stop, type.lanes) as step:
                running.set(f.intrinsic("fmuladd", f.load(type, left, step), f.load(type, right, step), running.get()))
            start, total = stop, running.get()
        place = f.offset(c.start, element, i * c.row + j)
        f.store(f.select(block.accumulate, total + f.load(element, place), total), place)


def _fold(f: Function, vector: Value, type: Type) -> Value:
    """Adds the halves of `vector` until it is as narrow as `type`."""
    while (lanes := vector.type.lanes) > type.lanes:
        vector = f.shuffle(vector, vector, range(lanes // 2)) + f.shuffle(vector, vector, range(lanes // 2, lanes))
    return vector
