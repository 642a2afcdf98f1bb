"""The LU and QR factorisations. LAPACK pivots and reflects along columns, so each works on a copy in its order."""

from __future__ import annotations

from tidu._backends.cpu.llvm.builder import I32, I64, Value
from tidu._backends.cpu.routines.lapack.fortran import Block, Fortran
from tidu._backends.cpu.routines.lapack.items import PANEL, library_task, workspace
from tidu._backends.cpu.routines.task import Request, Task


def lu(request: Request) -> list[Task] | str:
    (a,), (rows, columns), side = request.inputs, request.inputs[0].shape[-2:], request.outputs[1].shape[-1]
    arrays = [a.address, *(array.address for array in request.outputs), workspace(rows * columns, a.dtype)]
    return library_task(request, _lu, ["getrf"], [*arrays, rows, columns, side], request.typical(rows * columns * side))


def _lu(blas: Fortran, entry: Value, *arguments: Value) -> None:
    f, (a, packed, pivots, order, copy, rows, columns, side) = blas.f, arguments
    start, work = entry * rows * columns, Block(copy, f.intrinsic("smax", rows, 1))
    pivots, order = f.offset(pivots, I32, entry * side), f.offset(order, I64, entry * rows)
    blas.copy_in(work, a, start, rows, columns)
    blas.succeeds("getrf", rows, columns, *work, pivots)
    blas.copy_out(packed, start, work, rows, columns)
    with f.loop(0, rows) as row:
        f.store(row, order, row)
    with f.loop(0, side) as row:
        pivot = f.load(I32, pivots, row) - 1
        f.store(pivot, pivots, row)
        other = f.convert("sext", pivot, I64)
        mine, theirs = f.load(I64, order, row), f.load(I64, order, other)
        f.store(theirs, order, row)
        f.store(mine, order, other)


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
