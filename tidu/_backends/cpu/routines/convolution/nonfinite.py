"""Computes the gradient of the input again if a weight is not finite.

The fast kernel pads the cotangent with zeros that the mathematics does not have, and those make such a weight NaN at
entries that it never met.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tidu._backends.cpu.llvm.builder import I64, Function, Type, Value
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.matmul.arguments import Arguments, Integer, Pointer


@dataclass(frozen=True)
class InputGradient(Arguments):
    """`filters` and `channels` count those of one group. The row and column of each tap follow."""

    cotangent: Pointer
    weights: Pointer
    result: Pointer
    images: Integer
    groups: Integer
    filters: Integer
    channels: Integer
    taps: Integer
    rows: Integer
    columns: Integer
    height: Integer
    width: Integer
    row_stride: Integer
    column_stride: Integer


def nonfinite_weights_kernel(element: Type) -> Kernel:
    return Kernel(f"nonfinite weights {element}", functools.partial(_write, element))


def _write(element: Type, f: Function, target: Target) -> None:
    given, taps = InputGradient.read(f, f.parameters[0]), InputGradient.after(f, f.parameters[0])
    count = given.groups * given.filters * given.channels * given.taps
    with f.when(_are_finite(f, element.times(2 * target.vector_bytes * 8 // element.bits), given.weights, count)):
        f.leave(0)
    plane = given.height * given.width
    with f.loop(0, given.images * given.groups) as group, f.loop(0, given.channels) as channel:
        result = f.offset(given.result, element, (group * given.channels + channel) * plane)
        with f.loop(0, plane) as place:
            f.store(f.constant(element, 0.0), result, place)
        with f.loop(0, given.filters) as filter, f.loop(0, given.taps) as tap:
            first_tap = ((group % given.groups * given.filters + filter) * given.channels + channel) * given.taps
            weight = f.load(element, given.weights, first_tap + tap)
            source = f.offset(given.cotangent, element, (group * given.filters + filter) * given.rows * given.columns)
            top, left = f.load(I64, taps, 2 * tap), f.load(I64, taps, 2 * tap + 1)
            with f.loop(0, given.rows) as i, f.loop(0, given.columns) as j:
                row, column = top + i * given.row_stride, left + j * given.column_stride
                with f.when(f.compare("ult", row, given.height) & f.compare("ult", column, given.width)):
                    total = f.offset(result, element, row * given.width + column)
                    f.store(f.load(element, total) + weight * f.load(element, source, i * given.columns + j), total)
    f.finish(0)


def _are_finite(f: Function, vector: Type, numbers: Value, count: Value) -> Value:
    whole, sums = count & -vector.lanes, []
    for type, start, stop in ((vector, 0, whole), (vector.scalar, whole, count)):
        total = f.variable(type, 0.0)
        with f.loop(start, stop, type.lanes) as index:
            total.set(total.get() + f.load(type, numbers, index) * 0.0)
        sums += [f.lane(total.get(), lane) for lane in range(type.lanes)]
    return sum(sums[1:], sums[0]).eq(0.0)
