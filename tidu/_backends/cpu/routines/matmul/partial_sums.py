"""Adds up the partial results of a long sum that was cut into parts, always in the same order."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tidu._backends.cpu.llvm.builder import Function, Type
from tidu._backends.cpu.llvm.kernel import Kernel
from tidu._backends.cpu.llvm.target import Target
from tidu._backends.cpu.routines.matmul.arguments import Arguments, Integer, Pointer


@dataclass(frozen=True)
class PartialSums(Arguments):
    """`partials` is dense, with the shape `[parts, rows, columns]`."""

    partials: Pointer
    parts: Integer
    rows: Integer
    columns: Integer
    total: Pointer
    total_row: Integer
    accumulate: Integer


def partial_sums_kernel(element: Type) -> Kernel:
    return Kernel(f"partial sums {element}", functools.partial(_write, element))


def _write(element: Type, f: Function, target: Target) -> None:
    given, lanes = PartialSums.read(f, f.parameters[0]), 8 * target.vector_bytes // element.bits
    whole = given.columns & -lanes
    with f.loop(0, given.rows) as row:
        for type, start, stop in ((element.times(lanes), 0, whole), (element, whole, given.columns)):
            with f.loop(start, stop, type.lanes) as column:
                place, total = f.offset(given.total, type, row * given.total_row + column), f.variable(type, 0.0)
                with f.loop(0, given.parts) as part:
                    index = (part * given.rows + row) * given.columns + column
                    total.set(total.get() + f.load(type, given.partials, index))
                with f.when(given.accumulate.ne(0)):
                    total.set(total.get() + f.load(type, place))
                f.store(total.get(), place)
    f.finish(0)
