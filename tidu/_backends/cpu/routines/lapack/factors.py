"""The LU and QR factorisations. LAPACK pivots and reflects along columns, so each works on a copy in its order."""

from __future__ import annotations

import math

import numpy as np

from tidu._backends.cpu.llvm.builder import I1, I32, I64, Value
from tidu._backends.cpu.routines.lapack import small, symbols
from tidu._backends.cpu.routines.lapack.fortran import Block, Fortran
from tidu._backends.cpu.routines.lapack.items import PANEL, library_task, workspace
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.primitives.linear_systems import BAD_PIVOT


def lu(request: Request) -> list[Task] | str:
    (a,), (rows, columns), side = request.inputs, request.inputs[0].shape[-2:], request.outputs[1].shape[-1]
    arguments = [a.address, *(array.address for array in request.outputs), rows, columns, side]
    volume = request.typical(rows * columns * side)
    if small.suits(request, volume):
        return library_task(request, _small_lu, [], arguments, volume)
    spaces = [workspace(rows * columns, a.dtype), workspace(side, np.int64)]
    return library_task(request, _lu, ["getrf"], [*arguments, *spaces], volume)


def _lu(blas: Fortran, entry: Value, *arguments: Value) -> None:
    f, (a, packed, pivots, rows, columns, side, copy, swaps) = blas.f, arguments
    start, work = entry * rows * columns, Block(copy, f.intrinsic("smax", rows, 1))
    pivots = f.offset(pivots, I32, entry * side)
    blas.copy_in(work, a, start, rows, columns)
    blas.succeeds("getrf", rows, columns, *work, swaps)
    blas.copy_out(packed, start, work, rows, columns)
    with f.loop(0, side) as row:
        f.store(f.convert("trunc", f.load(symbols.integer(), swaps, row) - 1, I32), pivots, row)


def _small_lu(blas: Fortran, entry: Value, *arguments: Value) -> None:
    f, (a, packed, pivots, rows, columns, side) = blas.f, arguments
    count = rows * columns
    packed, pivots = blas.at(packed, entry * count), f.offset(pivots, I32, entry * side)
    blas.copy(packed, blas.at(a, entry * count), count)
    small.eliminate(blas, packed, pivots, rows, columns, side)


def pivot_order(request: Request) -> list[Task] | str:
    (pivots,), (order,) = request.inputs, request.outputs
    rows, entries = order.shape[-1], math.prod(order.shape[:-1])
    arguments = [pivots.address, order.address, rows, pivots.shape[-1], int(request.params["undo"])]
    work = 2 * request.typical(rows)
    return library_task(request, _pivot_order, [], arguments, work, entries, BAD_PIVOT, np.dtype(float))


def _pivot_order(
    blas: Fortran, entry: Value, pivots: Value, order: Value, rows: Value, side: Value, undo: Value
) -> Value:
    f = blas.f
    order, valid = f.offset(order, I64, entry * rows), f.variable(I1, 1)
    with f.loop(0, rows) as row:
        f.store(row, order, row)
    with f.loop(0, side) as step:
        row = f.select(undo.ne(0), side - 1 - step, step)
        pivot = f.convert("sext", f.load(I32, pivots, entry * side + row), I64)
        is_row = f.compare("ult", pivot, rows)
        valid.set(valid.get() & is_row)
        other = f.select(is_row, pivot, row)
        mine, theirs = f.load(I64, order, row), f.load(I64, order, other)
        f.store(theirs, order, row)
        f.store(mine, order, other)
    return valid.get()


def qr(request: Request) -> list[Task] | str:
    (a,), (q, r) = request.inputs, request.outputs
    (rows, columns), inner = a.shape[-2:], q.shape[-1]
    room = PANEL * (columns + inner + 1)
    spaces = [
        workspace(count, a.dtype) for count in (rows * (inner if columns == inner else columns + inner), inner, room)
    ]
    arguments = [a.address, q.address, r.address, *spaces, room, rows, columns, inner]
    return library_task(request, _qr, ["geqrf", "orgqr"], arguments, 8 * request.typical(rows * columns * inner))


def _qr(blas: Fortran, entry: Value, *arguments: Value) -> None:
    f, (a, q, r, copy, scales, scratch, room, rows, columns, inner) = blas.f, arguments
    work, r = Block(copy, f.intrinsic("smax", rows, 1)), blas.at(r, entry * inner * columns)
    blas.copy_in(work, a, entry * rows * columns, rows, columns)
    blas.succeeds("geqrf", rows, columns, *work, scales, scratch, room)
    blas.copy_out(r, 0, work, inner, columns)
    with f.loop(1, inner) as row:
        blas.clear(blas.at(r, row * columns), f.intrinsic("smin", row, columns))
    blas.succeeds("orgqr", rows, inner, f.intrinsic("smin", rows, columns), *work, scales, scratch, room)
    blas.copy_out(q, entry * rows * inner, work, rows, inner)
