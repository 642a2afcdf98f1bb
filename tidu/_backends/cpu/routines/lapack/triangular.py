"""Triangular systems, the Cholesky factor and its transposed derivative. All work on C-ordered matrices as they lie."""

from __future__ import annotations

from tidu._backends.cpu.llvm.builder import I1, Value
from tidu._backends.cpu.routines.lapack.fortran import Block, Fortran
from tidu._backends.cpu.routines.lapack.items import entries_of, library_task
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.primitives.matrices import SINGULAR

LEAST_COLUMNS_A_PART = 48  # each part packs the whole triangle again
MOST_PARTS = 8
ADJOINT_PANEL_BOUNDS = (24, 128)
ADJOINT_PANELS = 9


def triangular_solve(request: Request) -> list[Task] | str:
    """An item is some of the columns of one entry."""
    (a, b), (x,), params = request.inputs, request.outputs, request.params
    (n, columns), entries = b.shape[-2:], entries_of(request)
    likely_n, likely_columns, likely_entries = map(request.typical, (n, columns, entries))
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
    entry, part = item // parts, item % parts
    first = columns * part // parts
    width, start = columns * (part + 1) // parts - first, entry * n * columns + first
    a, b, x = blas.at(a, entry * n * n), blas.at(b, start), blas.at(x, start)
    with f.when((n > 0) & (width > 0)):
        with f.loop(0, n * columns, columns) as row:
            blas.copy(blas.at(x, row), blas.at(b, row), width)
        blas.call("trsm", "R", *options, width, n, 1.0, a, n, x, columns)
    return _is_regular(blas, a, n, options[2])


def cholesky(request: Request) -> list[Task] | str:
    (a,), (root,), n = request.inputs, request.outputs, request.inputs[0].shape[-1]
    arguments, flops = [a.address, root.address, n], request.typical(n) ** 3 / 3
    return library_task(request, _cholesky, ["potrf"], arguments, flops, failure="Matrix is not positive definite")


def _cholesky(blas: Fortran, entry: Value, a: Value, root: Value, n: Value) -> Value:
    start = entry * n * n
    root = blas.at(root, start)
    blas.copy_lower(root, blas.at(a, start), n)
    return blas.succeeds("potrf", "U", n, root, blas.f.intrinsic("smax", n, 1))


def cholesky_derivative(request: Request) -> list[Task] | str:
    if not request.params["reverse"]:
        return "only the transposed derivative has a blocked kernel"
    n, (least, most) = request.inputs[0].shape[-1], ADJOINT_PANEL_BOUNDS
    panel = min(max(request.typical(n) // ADJOINT_PANELS // 8 * 8, least), most)
    arguments = [*(array.address for array in (*request.inputs, *request.outputs)), n, panel]
    return library_task(request, _cholesky_adjoint, ["gemm", "trmm", "trsm"], arguments, request.typical(n) ** 3 / 1.5)


def _cholesky_adjoint(
    blas: Fortran, entry: Value, root: Value, given: Value, out: Value, n: Value, panel: Value
) -> None:
    """The blocked factorisation, transposed step by step (Murray, 2016, arXiv:1602.07527).

    Each step has a diagonal block `d` with `r` on its left, `c` below it and `b` below `r`. The factorisation makes
    `d = cholesky(d - r @ r.H)`, and then `c = (c - b @ r.H) @ inv(d.H)`.
    """
    f, start = blas.f, entry * n * n
    factor, bar = Block(blas.at(root, start), n), Block(blas.at(out, start), n)
    blas.copy_lower(bar.start, blas.at(given, start), n)
    with f.loop(0, n, panel) as below:
        end = n - below
        left = f.intrinsic("smax", end - panel, 0)
        side = end - left
        r, d, c = blas.block(factor, left, 0), blas.block(factor, left, left), blas.block(factor, end, left)
        r_bar, d_bar, c_bar = blas.block(bar, left, 0), blas.block(bar, left, left), blas.block(bar, end, left)
        blas.by_lower("trsm", d, "N", c_bar, below, side, on_left=False)
        blas.multiply_add(-1.0, c_bar, r, blas.block(bar, end, 0), below, side, left)
        blas.multiply_add(-1.0, c_bar, c, d_bar, side, below, side, a_as="C")
        blas.by_lower("trmm", d, "C", d_bar, side, side, on_left=True)
        with f.loop(0, side) as row:
            with f.loop(0, row) as column:
                mirrored = blas.scaled(blas.load(d_bar.start, row * n + column), 1.0, -1.0)
                blas.store(mirrored, d_bar.start, column * n + row)
            if blas.is_complex:
                _scale_to_real(blas, d_bar, row, 1.0)
        blas.by_lower("trsm", d, "C", d_bar, side, side, on_left=True)
        blas.by_lower("trsm", d, "N", d_bar, side, side, on_left=False)
        # While `d_bar` is Hermitian, it and `c_bar` make one operand, as do `r` and `b`.
        blas.multiply_add(-1.0, d_bar, r, r_bar, side, n - left, left, a_as="C")
        with f.loop(0, side) as row:
            _scale_to_real(blas, d_bar, row, 0.5)
            blas.clear(blas.block(d_bar, row, row + 1).start, side - row - 1)


def _scale_to_real(blas: Fortran, matrix: Block, row: Value, factor: float) -> None:
    position = row * (matrix.stride + 1)
    blas.store(blas.scaled(blas.load(matrix.start, position), factor, 0.0), matrix.start, position)
