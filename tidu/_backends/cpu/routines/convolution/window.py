"""Lays out a band of an image so that what each tap of a filter sees is one contiguous run.

The band is copied, with its padding, once for each column of the filter and each phase of the row stride. A copy's rows
are as long as the output's, so the taps of one filter column share a copy and differ only in where they start. The rows
of the im2col matrix are then offsets into these copies, and the matrix itself is never made.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidu._backends.cpu.llvm.builder import I64, Function, Type, Value
from tidu._backends.cpu.routines.matmul.arguments import Arguments, Integer, Pointer
from tidu._backends.cpu.routines.matmul.tiles import ceiling


class Tap(NamedTuple):
    """Output `(i, j)` takes the element `weight` of a filter times the source at `(i, j) * stride + (row, column)`."""

    weight: int
    row: int
    column: int


@dataclass(frozen=True)
class ShiftedCopy(Arguments):
    """Rows of `pitch` elements at `offset` in a channel's space. All but `count` of each, after `lead`, are padding."""

    source_row: Integer
    source_column: Integer
    extra_rows: Integer
    offset: Integer
    pitch: Integer
    lead: Integer
    count: Integer


@dataclass(frozen=True)
class PlacedTap(Arguments):
    weight: Integer
    offset: Integer


@dataclass(frozen=True)
class Layout:
    copies: tuple[ShiftedCopy, ...]
    taps: tuple[PlacedTap, ...]
    channel_size: int


def lay_out(taps: Sequence[Tap], stride: Sequence[int], width: int, rows: int, columns: int) -> Layout:
    """For a source of that `width`, and bands of at most `rows` by `columns` outputs."""

    def sharing(tap: Tap) -> tuple[int, int]:
        # A band of one row is contiguous however long the copy is, so there the taps of a filter row share one.
        return (tap.row, tap.column % stride[1]) if rows == 1 else (tap.row % stride[0], tap.column)

    offsets: dict[Tap, int] = {}
    copies, size = [], 0
    for _, group in itertools.groupby(sorted(taps, key=sharing), sharing):
        sharers = list(group)
        top, left = min(tap.row for tap in sharers), min(tap.column for tap in sharers)
        shifts = {tap: ((tap.row - top) // stride[0], (tap.column - left) // stride[1]) for tap in sharers}
        extra_rows, extra_columns = map(max, zip(*shifts.values()))
        pitch = columns + extra_columns
        lead = max(ceiling(-left, stride[1]), 0)
        count = max(min(ceiling(width - left, stride[1]), pitch) - lead, 0)
        copies.append(ShiftedCopy(top, left + lead * stride[1], extra_rows, size, pitch, lead, count))
        offsets |= {tap: size + down * pitch + across for tap, (down, across) in shifts.items()}
        size += (rows + extra_rows) * pitch
    return Layout(tuple(copies), tuple(PlacedTap(tap.weight, offsets[tap]) for tap in taps), size)


@dataclass(frozen=True)
class Window(Arguments):
    """What every convolution kernel takes first. Its own record follows, then the copies, then the taps.

    The `rows` by `columns` outputs of a channel are cut evenly into `bands`. `channels` counts those of one group.
    """

    begin: Integer
    end: Integer
    source: Pointer
    groups: Integer
    channels: Integer
    height: Integer
    width: Integer
    row_stride: Integer
    column_stride: Integer
    rows: Integer
    columns: Integer
    bands: Integer
    copies: Integer
    taps: Integer
    block_channels: Integer
    channel_size: Integer
    space: Pointer  # for `block_channels` channels, and then `spare_zeros`
    steps: Pointer  # a pair of words for each tap of each of those channels


def spare_zeros(lanes: int) -> int:
    """How many zeros follow the copies: enough to copy a padding row from, and to clear the space by whole vectors."""
    return 3 * lanes


def clear(f: Function, vector: Type, window: Window) -> None:
    """Zeroes the padding columns, which no copy ever overwrites."""
    with f.loop(0, window.block_channels * window.channel_size + 2 * vector.lanes, vector.lanes) as index:
        f.store(f.constant(vector, 0.0), window.space, index)


def list_steps(f: Function, window: Window, taps: Value, count: Value, weight_channel: Value, steps: Value) -> None:
    """Writes the offsets into a filter and into the copies, for `count` taps of each channel of a block."""
    with f.loop(0, window.block_channels) as channel, f.loop(0, count) as i:
        tap, pair = PlacedTap.read(f, PlacedTap.after(f, taps, i)), f.offset(steps, I64, 2 * (channel * count + i))
        f.store(channel * weight_channel + tap.weight, pair)
        f.store(channel * window.channel_size + tap.offset, pair, 1)


def band_rows(window: Window, band: Value) -> tuple[Value, Value]:
    """The first row of a band, and its number of rows."""
    top = band * window.rows // window.bands
    return top, (band + 1) * window.rows // window.bands - top


def copy_band(
    f: Function, vector: Type, window: Window, copies: Value, channels: tuple[Value, Value], band: tuple[Value, Value]
) -> None:
    """Fills the copies. `channels` and `band` are each a start and a count; channels count through all the images."""
    element, lanes, stride = vector.scalar, vector.lanes, window.column_stride
    zeros = f.offset(window.space, element, window.block_channels * window.channel_size)

    def sweep(copy: ShiftedCopy, type: Type, every_other: bool) -> None:
        top = band[0] * window.row_stride + copy.source_row
        with f.loop(0, channels[1]) as channel, f.loop(0, copy.count, type.lanes) as nominal:
            column = f.intrinsic("smin", nominal, copy.count - type.lanes)
            corner = (channels[0] + channel) * window.height * window.width + copy.source_column + column * stride
            source = f.offset(window.source, element, corner)
            target = f.offset(window.space, element, channel * window.channel_size + copy.offset + copy.lead + column)
            with f.loop(0, band[1] + copy.extra_rows) as i:
                row = top + i * window.row_stride
                inside = f.compare("ult", row, window.height)
                address = f.select(inside, f.offset(source, element, row * window.width), zeros)
                value = f.load(type, address)
                if every_other:  # the second load ends on the last element wanted
                    evens = [j if j < lanes else j + 1 for j in range(0, 2 * lanes, 2)]
                    value = f.shuffle(value, f.load(type, address, lanes - 1), evens)
                f.store(value, target, i * copy.pitch)

    with f.loop(0, window.copies) as index:
        copy = ShiftedCopy.read(f, ShiftedCopy.after(f, copies, index))
        for by_vectors in f.either((copy.count >= lanes) & (stride <= 2)) if lanes > 1 else [False]:
            for every_other in f.either(stride.eq(2)) if by_vectors else [False]:
                sweep(copy, vector if by_vectors else element, every_other)
