"""Eigenvalues and singular values.

These give LAPACK just what NumPy does, a copy in Fortran's order and in double precision, since any other would change
the signs of the vectors. Workspace has the sizes in LAPACK's documentation, with room for blocking.
"""

from __future__ import annotations

import numpy as np

from tidu._backends.cpu.llvm.builder import F64, I1, I64, PTR, Value
from tidu._backends.cpu.program import Word
from tidu._backends.cpu.routines.lapack.fortran import Block, Fortran
from tidu._backends.cpu.routines.lapack.items import PANEL, library_task, workspace
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.primitives.singular_values import NO_CONVERGENCE
from tidu_rules.types import real_dtype

# Arithmetic at the speed of a matrix product that would take as long, as multiples of the cube of the side.
EIGH_WORK, SVD_WORK, EIG_WORK = 15, 30, 100
WORK_AN_ENTRY = 1500  # the iterations, which are most of the time for a small matrix

_STAGES = ("sytd2", "sterf", "steqr", "orm2r", "orm2l")
_LARGEST_UNDIVIDED = 25  # LAPACK's SMLSIZ
_UNSCALED_UP_TO = 1e140  # LAPACK scales a matrix whose largest entry is beyond about 1e146, or its reciprocal


def _doubled(request: Request) -> np.dtype[np.generic]:
    dtype = request.inputs[0].dtype
    return np.result_type(dtype, np.float64) if dtype.char in "fF" else dtype


def _flops(request: Request, multiple: int) -> float:
    rows, columns = map(request.typical, request.inputs[0].shape[-2:])
    return rows * columns * (multiple * min(rows, columns) + WORK_AN_ENTRY)


def _reals(blas: Fortran) -> Fortran:
    return Fortran(blas.f, real_dtype(blas.dtype), real_dtype(blas.stored))


def _is_bounded(blas: Fortran, copy: Value, count: Value, bound: float = np.inf) -> Value:
    """Whether every number is smaller than `bound`, which no NaN is."""
    f = blas.f
    bounded = f.variable(I1, 1)
    with f.loop(0, count * blas.element.lanes) as position:
        bounded.set(bounded.get() & (f.intrinsic("fabs", f.load(F64, copy, position)) < bound))
    return bounded.get()


def eigh(request: Request) -> list[Task] | str:
    """With one output, only the values."""
    (a,), (w, *v), dtype = request.inputs, request.outputs, _doubled(request)
    n = a.shape[-1]
    room, integers = 1 + (6 + PANEL) * n + (2 * n * n if v else 0), 3 + 5 * n
    spaces: list[Word] = [workspace(n * n, dtype), workspace(n, float), workspace(room, dtype), room]
    if dtype.kind == "c":
        spaces += [workspace(room, float), room]
    spaces += [workspace(integers, np.int64), integers]
    options = ["V" if v else "N", "L" if request.params["lower"] else "U"]
    arguments = [a.address, w.address, request.outputs[-1].address, n, *map(ord, options), *spaces]
    failure = "Eigenvalues did not converge"
    calls = ["syevd", *(_STAGES if dtype.kind == "f" else ())]
    return library_task(request, _eigh, calls, arguments, _flops(request, EIGH_WORK), failure=failure, dtype=dtype)


def _eigh(blas: Fortran, entry: Value, *arguments: Value) -> Value:
    f, (a, w, v, n, job, triangle, copy, values, *scratch) = blas.f, arguments
    start, work = entry * n * n, Block(copy, f.intrinsic("smax", n, 1))
    blas.copy_in(work, a, start, n, n)
    converged, vectors = f.variable(I1, 0), f.variable(PTR, copy)
    for by_stages in (False,) if blas.is_complex else f.either(_needs_no_driver(blas, copy, n)):
        if by_stages:
            converged.set(_eigh_by_stages(blas, copy, n, job, triangle, values, scratch[0]))
            vectors.set(scratch[0])
        else:
            converged.set(blas.succeeds("syevd", job, triangle, n, *work, values, *scratch))
    _reals(blas).copy_out(w, entry * n, Block(values, 1), n, 1)
    blas.copy_out(v, start, Block(vectors.get(), work.stride), f.select(job.eq(ord("V")), n, 0), n)
    return converged.get()


def _needs_no_driver(blas: Fortran, a: Value, n: Value) -> Value:
    """Whether `syevd` would neither divide the problem nor scale it. The diagonal is in either triangle."""
    f = blas.f
    side = f.select((n > 1) & (n <= _LARGEST_UNDIVIDED), n, 0)  # nothing is read of any other, so it is not sizeable
    is_sizeable = f.variable(I1, 0)
    with f.loop(0, side) as i:
        is_sizeable.set(is_sizeable.get() | (f.intrinsic("fabs", blas.load(a, i * n + i)) > 1 / _UNSCALED_UP_TO))
    return is_sizeable.get() & _is_bounded(blas, a, side * side, _UNSCALED_UP_TO)


def _eigh_by_stages(blas: Fortran, a: Value, n: Value, job: Value, triangle: Value, w: Value, room: Value) -> Value:
    """The calls that `syevd` ends in, without its enquiries on the way. The vectors are left at the start of `room`."""
    f, converged = blas.f, blas.f.variable(I1, 0)
    beside, factors, scratch = (blas.at(room, f.select(job.eq(ord("V")), n * n, 0) + n * k) for k in range(3))
    blas.succeeds("sytd2", triangle, n, a, n, w, beside, factors)
    for has_vectors in f.either(job.eq(ord("V"))):
        if not has_vectors:
            converged.set(blas.succeeds("sterf", n, w, beside))
            continue
        converged.set(blas.succeeds("steqr", "I", n, w, beside, room, n, scratch))
        for is_lower in f.either(triangle.eq(ord("L"))):
            name, reflectors, rows = (
                ("orm2r", blas.at(a, 1), blas.at(room, 1)) if is_lower else ("orm2l", blas.at(a, n), room)
            )
            blas.succeeds(name, "L", "N", n - 1, n, n - 1, reflectors, n, factors, rows, n, scratch)
    return converged.get()


def svd(request: Request) -> list[Task] | str:
    """With one output, only the values."""
    (a,), dtype, has_vectors = request.inputs, _doubled(request), len(request.outputs) == 3
    u, s, vh = request.outputs if has_vectors else request.outputs * 3
    (rows, columns), side = a.shape[-2:], s.shape[-1]
    left, right = (u.shape[-1], vh.shape[-2]) if has_vectors else (0, 0)
    if (not isinstance(side, int) and left != right) or side == 0:
        return "LAPACK gives no basis for a matrix that may be empty"
    squares = side * side if has_vectors else 0
    room = 1 + 4 * squares + 10 * side + PANEL * (2 * side + left + right) + 2 * (rows + columns)
    spaces: list[Word] = [workspace(count, dtype) for count in (rows * columns, rows * left, right * columns)]
    spaces += [workspace(side, float), workspace(room, dtype), room]
    if dtype.kind == "c":
        spaces.append(workspace(5 * squares + 7 * side + (2 * rows * columns if has_vectors else 0), float))
    job = "N" if not has_vectors else "A" if request.params["full"] else "S"
    arguments = [*(x.address for x in (a, u, s, vh)), rows, columns, side, left, right, ord(job), *spaces]
    arguments.append(workspace(8 * side, np.int64))
    flops = _flops(request, SVD_WORK)
    return library_task(request, _svd, ["gesdd"], arguments, flops, failure=NO_CONVERGENCE, dtype=dtype)


def _svd(blas: Fortran, entry: Value, *arguments: Value) -> Value:
    f, (a, u, s, vh, rows, columns, side, left, right, job, copy, u_copy, vh_copy, values, *scratch) = blas.f, arguments
    tall = f.intrinsic("smax", rows, 1)
    work, u_work, vh_work = Block(copy, tall), Block(u_copy, tall), Block(vh_copy, f.intrinsic("smax", right, 1))
    blas.copy_in(work, a, entry * rows * columns, rows, columns)
    converged = f.variable(I1, 0)
    with f.when(_is_bounded(blas, copy, rows * columns)):
        converged.set(blas.succeeds("gesdd", job, rows, columns, *work, values, *u_work, *vh_work, *scratch))
    _reals(blas).copy_out(s, entry * side, Block(values, 1), side, 1)
    blas.copy_out(u, entry * rows * left, u_work, rows, left)
    blas.copy_out(vh, entry * right * columns, vh_work, right, columns)
    return converged.get()


def eig(request: Request) -> list[Task] | str:
    (a,), (w, v), dtype = request.inputs, request.outputs, _doubled(request)
    n = a.shape[-1]
    room = 1 + (4 + 2 * PANEL) * n
    spaces = [workspace(n * n, complex), workspace(n * n, dtype), workspace(n, complex), workspace(2 * n, float)]
    arguments = [a.address, w.address, v.address, n, *spaces, workspace(room, dtype), room]
    failure = "Eigenvalues did not converge, or the matrix is not finite"
    return library_task(request, _eig, ["geev"], arguments, _flops(request, EIG_WORK), failure=failure, dtype=dtype)


def _eig(blas: Fortran, entry: Value, *arguments: Value) -> Value:
    f, (a, w, v, n, copy, vectors, values, reals, scratch, room) = blas.f, arguments
    start, stride = entry * n * n, f.intrinsic("smax", n, 1)
    imaginaries, converged = f.offset(reals, F64, n), f.variable(I1, 0)
    blas.copy_in(Block(copy, stride), a, start, n, n)
    with f.when(_is_bounded(blas, copy, n * n)):
        found, last = ([values], [reals]) if blas.is_complex else ([reals, imaginaries], [])
        outputs = *found, vectors, stride, vectors, stride  # the left vectors are not computed
        converged.set(blas.succeeds("geev", "N", "V", n, copy, stride, *outputs, scratch, room, *last))
    pairs = Fortran(f, np.dtype(complex), np.result_type(blas.stored, np.complex64))
    with f.when(converged.get()):
        if not blas.is_complex:
            _join_pairs(pairs, copy, values, vectors, reals, imaginaries, n)
        pairs.copy_out(w, entry * n, Block(values, 1), n, 1)
        pairs.copy_out(v, start, Block(vectors if blas.is_complex else copy, stride), n, n)
    return converged.get()


def _join_pairs(pairs: Fortran, joined: Value, values: Value, vectors: Value, re: Value, im: Value, n: Value) -> None:
    """For a pair of conjugate values LAPACK gives two real vectors: the parts of the first one's."""
    f = pairs.f
    with f.loop(0, n) as column:
        imaginary = f.load(F64, im, column)
        pairs.store(f.pack([f.load(F64, re, column), imaginary]), values, column)
        is_second, is_real = imaginary < 0.0, imaginary.eq(0.0)
        first = (column - f.convert("zext", is_second, I64)) * n
        second = f.select(is_real, first, first + n)
        with f.loop(0, n) as row:
            part = f.load(F64, vectors, second + row)
            part = f.select(is_real, 0.0, f.select(is_second, -part, part))
            pairs.store(f.pack([f.load(F64, vectors, first + row), part]), joined, column * n + row)
