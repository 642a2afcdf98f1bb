"""Triangular systems, solved on C-ordered matrices as they lie."""

from __future__ import annotations

from tidu._backends.cpu.llvm.builder import I1, Value
from tidu._backends.cpu.routines.lapack import small
from tidu._backends.cpu.routines.lapack.fortran import Fortran
from tidu._backends.cpu.routines.lapack.items import entries_of, library_task, share
from tidu._backends.cpu.routines.task import Request, Task
from tidu._backends.memory import Address, Array
from tidu_rules.primitives.matrices import SINGULAR
from tidu_rules.sizes import Dim

LEAST_COLUMNS_A_PART = 48  # each part packs the whole triangle again
MOST_PARTS = 8


def triangular_solve(request: Request) -> list[Task] | str:
    """An item is some of the columns of one entry."""
    (a, b), (x,), params = request.inputs, request.outputs, request.params
    (n, columns), entries = b.shape[-2:], entries_of(request)
    likely_n, likely_columns, likely_entries = map(request.typical, (n, columns, entries))
    if small.suits(request, likely_n**2 * likely_columns):
        return _small_solve(request)
    parts = max(1, min(likely_columns // LEAST_COLUMNS_A_PART, MOST_PARTS // max(likely_entries, 1)))
    parts = 1 << parts.bit_length() - 1
    is_vector = columns == 1 and b.dtype.kind != "c"
    options = [
        "U" if params["lower"] else "L",
        ("N" if params["adjoint"] else "T") if is_vector else ("C" if params["adjoint"] else "N"),
        "U" if params["unit_diagonal"] else "N",
    ]
    return library_task(
        request,
        _solve_for_a_vector if is_vector else _solve_for_columns,
        ["trsv" if is_vector else "trsm"],
        [a.address, b.address, x.address, n, *map(ord, options), *([] if is_vector else [columns, parts])],
        likely_n**2 * (likely_columns / parts + 4),
        entries * parts,
        SINGULAR,
    )


def _small_solve(request: Request) -> list[Task] | str:
    (a, b), (x,), params = request.inputs, request.outputs, request.params
    (n, columns), is_forward = b.shape[-2:], bool(params["lower"]) != bool(params["adjoint"])
    strides = [step if is_forward else -step for step in (*((1, n) if params["adjoint"] else (n, 1)), columns)]

    def first_row(array: Array, step: Dim) -> Address:
        buffer, offset = array.address
        return Address(buffer, offset + (0 if is_forward else (n - 1) * step * a.dtype.itemsize))

    arguments = [first_row(a, n + 1), first_row(b, columns), first_row(x, columns), n, columns, *strides]
    arguments.append(int(params["unit_diagonal"]))
    volume = request.typical(n * n * columns)
    return library_task(request, small.forward_substitution, [], arguments, volume, failure=SINGULAR)


def _is_regular(blas: Fortran, a: Value, n: Value, diagonal: Value) -> Value:
    f = blas.f
    regular = f.variable(I1, 1)
    with f.loop(0, f.select(diagonal.eq(ord("U")), 0, n)) as row:
        parts = blas.load(a, row * (n + 1)).ne(0.0)
        regular.set(regular.get() & (f.lane(parts, 0) | f.lane(parts, 1) if blas.is_complex else parts))
    return regular.get()


def _solve_for_a_vector(blas: Fortran, entry: Value, a: Value, b: Value, x: Value, n: Value, *options: Value) -> Value:
    start = entry * n
    a, x = blas.at(a, start * n), blas.at(x, start)
    blas.copy(x, blas.at(b, start), n)
    with blas.f.when(n > 0):
        blas.call("trsv", *options, n, a, n, x, 1)
    return _is_regular(blas, a, n, options[2])


def _solve_for_columns(blas: Fortran, item: Value, a: Value, b: Value, x: Value, n: Value, *rest: Value) -> Value:
    f, (*options, columns, parts) = blas.f, rest
    entry, (first, width) = item // parts, share(columns, item % parts, parts)
    start = entry * n * columns + first
    a, b, x = blas.at(a, entry * n * n), blas.at(b, start), blas.at(x, start)
    with f.when((n > 0) & (width > 0)):
        with f.loop(0, n * columns, columns) as row:
            blas.copy(blas.at(x, row), blas.at(b, row), width)
        blas.call("trsm", "R", *options, width, n, 1.0, a, n, x, columns)
    return _is_regular(blas, a, n, options[2])
