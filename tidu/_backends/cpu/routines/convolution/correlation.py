"""The kernel that slides filters over images. With its filters read backwards, it gives the gradient of the input."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tidu._backends.cpu.llvm.builder import I1, I64, Function, Type, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.convolution.window import (
    PlacedTap,
    ShiftedCopy,
    Window,
    band_rows,
    clear,
    copy_band,
    list_steps,
)
from tidu._backends.cpu.routines.matmul.arguments import Arguments, Integer, Pointer
from tidu._backends.cpu.routines.matmul.kernel import each_run
from tidu._backends.cpu.routines.matmul.tiles import Block, Matrix, Tile, multiply_block


@dataclass(frozen=True)
class Correlation(Arguments):
    """A *piece* is one of `parts` of the filters, on one band of one group of one image. An item is `pieces` of them.

    The gradient of a strided convolution interleaves several `phases`, each with its own taps. They are summed in
    `stage` and then spread over the result. Their records follow the taps.
    """

    weights: Pointer
    weight_group: Integer
    weight_filter: Integer
    weight_channel: Integer
    filters: Integer
    parts: Integer
    pieces: Integer
    result: Pointer
    height: Integer
    width: Integer
    row_spacing: Integer
    column_spacing: Integer
    phases: Integer
    stage: Pointer
    stage_row: Integer


@dataclass(frozen=True)
class Phase(Arguments):
    """The results at `(i, j) * spacing + (row, column)`."""

    row: Integer
    column: Integer
    first_tap: Integer
    taps: Integer


def correlation_kernel(tile: Tile) -> Kernel:
    return Kernel(f"correlation {tile}", functools.partial(_write, tile))


def _write(tile: Tile, f: Function, target: Target) -> None:
    element, words, zero = tile.vector.scalar, f.parameters[0], f.constant(I64, 0)
    window, plan = Window.read(f, words), Correlation.read(f, Window.after(f, words))
    copies = Correlation.after(f, Window.after(f, words))
    taps = ShiftedCopy.after(f, copies, window.copies)
    phases, staged = PlacedTap.after(f, taps, window.taps), plan.phases > 1

    def phase_at(index: Value) -> tuple[Phase, Value]:
        phase = Phase.read(f, Phase.after(f, phases, index))
        return phase, f.offset(window.steps, I64, 2 * window.block_channels * phase.first_tap)

    def stage_of(index: Value) -> Value:
        return f.offset(plan.stage, element, index * plan.filters * plan.stage_row)

    clear(f, tile.vector, window)
    with f.loop(0, plan.phases) as index:
        phase, steps = phase_at(index)
        list_steps(f, window, PlacedTap.after(f, taps, phase.first_tap), phase.taps, plan.weight_channel, steps)
    with each_run(f, window.begin * plan.pieces, window.end * plan.pieces, plan.parts, plan.parts) as (unit, *parts):
        group, (top, rows) = unit // window.bands, band_rows(window, unit % window.bands)
        first, last = (part * plan.filters // plan.parts for part in parts)
        weights = f.offset(
            plan.weights, element, group % window.groups * plan.weight_group + first * plan.weight_filter
        )
        plane = plan.height * plan.width
        result = f.offset(plan.result, element, (group * plan.filters + first) * plane)
        # With no channels, one empty block must still write zeros.
        with f.loop(0, f.intrinsic("smax", window.channels, 1), window.block_channels) as channel:
            channels = f.intrinsic("smin", window.channels - channel, window.block_channels)
            copy_band(f, tile.vector, window, copies, (group * window.channels + channel, channels), (top, rows))
            with f.loop(0, plan.phases) as index:
                phase, steps = phase_at(index)
                sums = f.select(staged, stage_of(index), f.offset(result, element, top * plan.width))
                block = Block(
                    Matrix(f.offset(weights, element, channel * plan.weight_channel), plan.weight_filter, zero),
                    Matrix(window.space, zero, zero),
                    Matrix(sums, f.select(staged, plan.stage_row, plane), zero),
                    *(last - first, channels * phase.taps, rows * window.columns),
                    accumulate=channel > 0,
                    packed=f.constant(I1, 0),
                    steps=steps,
                )
                multiply_block(f, tile, block)
        with f.when(staged), f.loop(0, last - first) as channel, f.loop(0, plan.phases) as index:
            band = Matrix(f.offset(stage_of(index), element, channel * plan.stage_row), window.columns, zero)
            _spread(f, element, plan, phase_at(index)[0], band, f.offset(result, element, channel * plane), top, rows)
    f.finish(0)


def _spread(
    f: Function, element: Type, plan: Correlation, phase: Phase, sums: Matrix, result: Value, top: Value, rows: Value
) -> None:
    """Writes one phase of a band of one channel. A phase's last row or column may lie outside the result."""
    with f.loop(0, rows) as i:
        row = (top + i) * plan.row_spacing + phase.row
        source, target = f.variable(I64, i * sums.row), f.offset(result, element, row * plan.width)
        with f.when(row < plan.height), f.loop(phase.column, plan.width, plan.column_spacing) as column:
            f.store(f.load(element, sums.start, source.get()), target, column)
            source.set(source.get() + 1)
