"""Chooses the taps, bands and blocks of a convolution.

Operands are dense, images NCHW and filters OIHW. The parameters are `stride`, `dilation`, `groups`, and `padding` as
`((top, bottom), (left, right))`. Filters are not flipped. The order of each sum follows from the shapes alone.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tidu._backends.cpu.program import Word
from tidu._backends.cpu.routines.convolution.correlation import Correlation, Phase, correlation_kernel
from tidu._backends.cpu.routines.convolution.filter_gradient import FilterGradient, filter_gradient_kernel
from tidu._backends.cpu.routines.convolution.nonfinite import InputGradient, nonfinite_weights_kernel
from tidu._backends.cpu.routines.convolution.window import Layout, Tap, Window, lay_out, spare_zeros
from tidu._backends.cpu.routines.matmul.arguments import Arguments
from tidu._backends.cpu.routines.matmul.partial_sums import PartialSums, partial_sums_kernel
from tidu._backends.cpu.routines.matmul.routine import BLOCK_BYTES, BLOCK_DEPTH, ENTRIES_A_THREAD
from tidu._backends.cpu.routines.matmul.tiles import ELEMENTS, Tile, ceiling, choose_tile
from tidu._backends.cpu.routines.task import BEGIN, END, Request, Task
from tidu._backends.memory import Address, Array, Buffer

BAND_OUTPUTS = 512  # of one channel
FEW_FILTERS = 2  # in a group; with no more, a tile is one row of FEW_FILTERS_VECTORS
FEW_FILTERS_VECTORS = 4
PART_FILTERS = 32  # at least, since each part of the filters copies the band again
GRADIENT_DEPTH = 256  # outputs in one block of the filters' gradient
GRADIENT_COLUMNS = 144  # weights of one filter in such a block, at least
GRADIENT_ITEMS = 16  # the batch is sliced until there are this many


def convolve(request: Request) -> list[Task] | str:
    """`(x, w) -> y`."""
    if reason := _refusal(request):
        return reason
    _, channels, *window = _sizes(request.inputs[1])
    taps = _taps(request, window)
    return _correlate(request, {(0, 0): taps}, request.params["stride"], (1, 1), (channels * len(taps), len(taps)))


def convolve_input_gradient(request: Request) -> list[Task] | str:
    """`(dy, w) -> dx`. Each phase of the stride in `dx` is a convolution of `dy` with the taps that reach it."""
    if reason := _refusal(request):
        return reason
    _, channels, *window = _sizes(request.inputs[1])
    taps, (down, across) = _taps(request, window), request.params["stride"]
    phases: dict[tuple[int, int], list[Tap]] = {phase: [] for phase in itertools.product(range(down), range(across))}
    for tap in taps:
        reversed_tap = Tap(tap.weight, -(tap.row // down), -(tap.column // across))
        phases[tap.row % down, tap.column % across].append(reversed_tap)
    tasks = _correlate(request, phases, (1, 1), (down, across), (len(taps), channels * len(taps)))
    (dy, w), (dx,), groups = request.inputs, request.outputs, request.params["groups"]
    (images, filters, rows, columns), (_, _, height, width) = _sizes(dy), _sizes(dx)
    plan = InputGradient(
        *(dy.address, w.address, dx.address, images, groups, filters // groups, channels, len(taps)),
        *(rows, columns, height, width, down, across),
    )
    words = (*plan.words(), *[offset for tap in taps for offset in (tap.row, tap.column)])
    return tasks and [*tasks, Task(nonfinite_weights_kernel(ELEMENTS[dx.dtype]), words)]


def convolve_filter_gradient(request: Request) -> list[Task] | str:
    """`(x, dy) -> dw`."""
    if reason := _refusal(request):
        return reason
    (x, dy), (dw,), groups = request.inputs, request.outputs, request.params["groups"]
    if dw.type.size == 0:
        return []
    (images, _, rows, columns), (all_filters, channels, *window) = _sizes(dy), _sizes(dw)
    taps, filters, itemsize = _taps(request, window), all_filters // groups, dw.dtype.itemsize
    bands = _bands(rows, columns, GRADIENT_DEPTH if filters > FEW_FILTERS else BAND_OUTPUTS)
    band_rows = ceiling(rows, bands)
    layout = lay_out(taps, request.params["stride"], _sizes(x)[3], band_rows, columns)
    blocks = min(max(channels * len(taps) // GRADIENT_COLUMNS, 1), channels)
    block_channels = ceiling(channels, blocks)
    if filters <= FEW_FILTERS:
        tile = Tile(ELEMENTS[dw.dtype].times(request.target.vector_bytes // itemsize), 1, FEW_FILTERS_VECTORS)
    else:
        tile = choose_tile(request.target, dw.dtype, channels // blocks * len(taps), block_channels * len(taps))
    slices = ceiling(GRADIENT_ITEMS, groups * blocks)
    if isinstance(images, int):
        slices = max(min(slices, images * bands), 1)
    depth = max(min(band_rows * columns, BAND_OUTPUTS), 1)
    panels = _private(depth * ceiling(block_channels * len(taps), tile.width) * tile.width * itemsize)
    result = dw.address if slices == 1 else Address(Buffer(slices * dw.type.nbytes))
    plan = FilterGradient(dy.address, images, filters, blocks, slices, depth, panels, result)
    band = _window(request, tile, layout, request.params["stride"], (rows, columns), bands, block_channels)
    outputs = request.typical(images) * rows * columns
    nanoseconds = groups * tile.nanoseconds(filters, outputs, channels * len(taps))
    words = _words([band, plan, *layout.copies, *layout.taps])
    tasks = [Task(filter_gradient_kernel(tile), words, slices * groups * blocks, nanoseconds)]
    if slices > 1:
        sums = PartialSums(result, slices, 1, dw.type.size, dw.address, 0, 0)
        tasks.append(Task(partial_sums_kernel(tile.vector.scalar), sums.words(), 1, slices * dw.type.size / tile.lanes))
    return tasks


def _refusal(request: Request) -> str | None:
    arrays = (*request.inputs, *request.outputs)
    if arrays[0].dtype not in ELEMENTS or any(array.dtype != arrays[0].dtype for array in arrays):
        return "the operands are not all float32 or all float64"
    if not all(isinstance(n, int) for array in arrays for n in array.shape[1:]):
        return "a size other than that of the batch is symbolic"
    return None


def _sizes(array: Array) -> tuple[Any, ...]:
    """A shape that `_refusal` has passed: only a batch can be symbolic."""
    return array.shape


def _taps(request: Request, window: Sequence[int]) -> list[Tap]:
    (top, _), (left, _) = request.params["padding"]
    down, across = request.params["dilation"]
    places = itertools.product(*map(range, window))
    return [Tap(weight, i * down - top, j * across - left) for weight, (i, j) in enumerate(places)]


def _bands(rows: int, columns: int, outputs: int) -> int:
    return max(ceiling(rows, max(outputs // max(columns, 1), 1)), 1)


def _private(nbytes: int) -> Address:
    return Address(Buffer(nbytes, private=True))


def _words(records: Iterable[Arguments]) -> tuple[Word, ...]:
    return tuple(word for record in records for word in record.words())


def _window(
    request: Request, tile: Tile, layout: Layout, stride: Sequence[int], grid: Sequence[int], bands: int, block: int
) -> Window:
    source, groups = request.inputs[0], request.params["groups"]
    _, channels, height, width = _sizes(source)
    space = _private((block * layout.channel_size + spare_zeros(tile.lanes)) * source.dtype.itemsize)
    return Window(
        *(BEGIN, END, source.address, groups, channels // groups, height, width),
        *(stride[0], stride[1], grid[0], grid[1], bands, len(layout.copies), len(layout.taps)),
        *(block, layout.channel_size, space, _private(16 * block * len(layout.taps))),
    )


def _correlate(
    request: Request,
    phases: dict[tuple[int, int], list[Tap]],
    stride: Sequence[int],
    spacing: tuple[int, int],
    weight_strides: tuple[int, int],
) -> list[Task]:
    """`stride` steps over the source and `spacing` over the result. `weight_strides` are by filter and by channel."""
    (source, weights), (result,), groups = request.inputs, request.outputs, request.params["groups"]
    if result.type.size == 0:
        return []
    (images, all_filters, height, width), itemsize = _sizes(result), result.dtype.itemsize
    filters, channels = all_filters // groups, _sizes(source)[1] // groups
    rows, columns = ceiling(height, spacing[0]), ceiling(width, spacing[1])
    bands = _bands(rows, columns, BAND_OUTPUTS)
    band_rows = ceiling(rows, bands)
    taps = [tap for phase in phases.values() for tap in phase]
    layout = lay_out(taps, stride, _sizes(source)[3], band_rows, columns)
    tile = choose_tile(request.target, result.dtype, rows // bands * columns, band_rows * columns)
    if filters <= FEW_FILTERS:
        tile = replace(tile, rows=1, vectors=FEW_FILTERS_VECTORS)
    most_taps = max(1, *map(len, phases.values()))
    fitting = max(min(BLOCK_DEPTH // most_taps, BLOCK_BYTES // max(layout.channel_size * itemsize, 1)), 1)
    block_channels = ceiling(channels, ceiling(channels, fitting)) if channels else 1

    likely_images, enough = request.typical(images), ENTRIES_A_THREAD * request.threads
    whole_images, units = likely_images >= enough, max(likely_images * groups * bands, 1)
    uneven = units < enough and units % request.threads
    parts = max(min(request.threads // math.gcd(units, request.threads), filters // PART_FILTERS), 1) if uneven else 1
    stage = _private(len(phases) * filters * band_rows * columns * itemsize if len(phases) > 1 else 0)
    plan = Correlation(
        *(weights.address, weights.type.size // groups, *weight_strides, filters),
        *(parts, groups * bands if whole_images else 1, result.address, height, width),
        *(*spacing, len(phases), stage, band_rows * columns),
    )
    starts = itertools.accumulate(map(len, phases.values()), initial=0)
    records = [Phase(*phase, start, len(own)) for (phase, own), start in zip(phases.items(), starts)]
    band = _window(request, tile, layout, stride, (rows, columns), bands, block_channels)
    words = _words([band, plan, *layout.copies, *layout.taps, *records])
    items = images if whole_images else images * groups * bands * parts
    nanoseconds = units * tile.nanoseconds(filters, channels * len(taps), band_rows * columns)
    return [Task(correlation_kernel(tile), words, items, nanoseconds)]
