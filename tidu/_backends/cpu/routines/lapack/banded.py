"""Banded systems. LAPACK factorises in place, so each works on a copy."""

from __future__ import annotations

from tidu._backends.cpu.llvm.builder import Value
from tidu._backends.cpu.routines.lapack.fortran import Block, Fortran
from tidu._backends.cpu.routines.lapack.items import library_task, workspace
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.primitives.matrices import NOT_POSITIVE, SINGULAR

WORK_A_ROW = 200  # each row waits for a division, in which time a matrix product would do about this much arithmetic


def banded_solve(request: Request) -> list[Task] | str:
    (bands, b), (x,), lower, upper = request.inputs, request.outputs, request.params["lower"], request.params["upper"]
    (n, columns), height = b.shape[-2:], 2 * lower + upper + 1  # pivoting fills `lower` more bands
    given = [bands.address, workspace(height * n, b.dtype), n, lower, upper]
    spaces = [workspace(n * columns, b.dtype), workspace(n, "int64")]
    flops = request.typical(n * (WORK_A_ROW + 2 * height * (lower + columns)))
    write, call = (_tridiagonal, "gtsv") if lower == upper == 1 else (_general, "gbsv")
    tasks = library_task(
        request, write, [call], [*given, b.address, x.address, columns, *spaces], flops, None, SINGULAR
    )
    if isinstance(tasks, str) or not request.params.get("positive"):
        return tasks
    check = library_task(request, _is_positive, ["pbtrf"], given, flops, failure=NOT_POSITIVE)
    return check if isinstance(check, str) else check + tasks


def _is_positive(blas: Fortran, entry: Value, bands: Value, copy: Value, n: Value, lower: Value, upper: Value) -> Value:
    work = Block(copy, lower + 1)
    blas.copy_in(work, bands, (entry * (lower + upper + 1) + upper) * n, lower + 1, n)
    return blas.succeeds("pbtrf", "L", n, lower, *work)


def _tridiagonal(blas: Fortran, entry: Value, *arguments: Value) -> Value:
    bands, copy, n, _, _, b, x, columns, right_side, _ = arguments
    work = Block(right_side, blas.f.intrinsic("smax", n, 1))
    blas.copy(copy, blas.at(bands, entry * 3 * n), 3 * n)
    blas.copy_in(work, b, entry * n * columns, n, columns)
    regular = blas.succeeds("gtsv", n, columns, blas.at(copy, 2 * n), blas.at(copy, n), blas.at(copy, 1), *work)
    blas.copy_out(x, entry * n * columns, work, n, columns)
    return regular


def _general(blas: Fortran, entry: Value, *arguments: Value) -> Value:
    bands, copy, n, lower, upper, b, x, columns, right_side, pivots = arguments
    count, work = lower + upper + 1, Block(right_side, blas.f.intrinsic("smax", n, 1))
    blas.copy_in(Block(blas.at(copy, lower), count + lower), bands, entry * count * n, count, n)
    blas.copy_in(work, b, entry * n * columns, n, columns)
    regular = blas.succeeds("gbsv", n, lower, upper, columns, copy, count + lower, pivots, *work)
    blas.copy_out(x, entry * n * columns, work, n, columns)
    return regular
