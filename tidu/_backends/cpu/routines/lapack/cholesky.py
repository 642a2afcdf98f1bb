"""The Cholesky factor and its transposed derivative, a panel of columns at a time.

A panel has a diagonal block `d`, with `r` on its left, `c` below it and `b` below `r`. The factorisation makes
`d = cholesky(d - r @ r.H)`, and then `c = (c - b @ r.H) @ inv(d.H)`. The adjoint transposes these steps, last first
(Murray, 2016, arXiv:1602.07527). In both, what involves `b` is most of the work, and can be shared among threads.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from tidu._backends.cpu.llvm.builder import I1, Value
from tidu._backends.cpu.routines.lapack import small
from tidu._backends.cpu.routines.lapack.fortran import Block, Fortran
from tidu._backends.cpu.routines.lapack.items import entries_of, library_task, share
from tidu._backends.cpu.routines.task import Request, Task
from tidu_rules.primitives.matrices import NOT_POSITIVE

LEAST_SIDE_TO_SHARE = 200
LEAST_LINES_A_PART = 32
PANEL_BOUNDS = (24, 128)
PANELS = 9
FLOPS_A_COPIED_ENTRY = 10


class Stage(enum.IntFlag):
    """What one call of a kernel does. A matrix that is not shared has all of them in one call."""

    COPY = 1
    DIAGONAL = 2
    REST = 4
    FINISH = 8


_EVERY_STAGE = ~Stage(0)


def _panel(request: Request) -> int:
    least, most = PANEL_BOUNDS
    return min(max(request.typical(request.inputs[0].shape[-1]) // PANELS // 8 * 8, least), most)


def _is_shared(request: Request) -> bool:
    n, entries = request.inputs[0].shape[-1], request.typical(entries_of(request))
    return isinstance(n, int) and n >= LEAST_SIDE_TO_SHARE and 0 < entries < request.threads


def _tasks(
    request: Request, write: Callable[..., Any], calls: Sequence[str], steps: list[tuple[Any, ...]], **options: Any
) -> list[Task] | str:
    """Each step has its stages, the panels to do, the number of lines to share, and its arithmetic."""
    arrays, tasks = [array.address for array in (*request.inputs, *request.outputs)], []
    for stages, panels, lines, flops in steps:
        parts = max(1, min(request.threads, lines // LEAST_LINES_A_PART))
        arguments = [*arrays, request.inputs[0].shape[-1], int(stages), *panels, parts]
        found = library_task(request, write, calls, arguments, flops / parts, entries_of(request) * parts, **options)
        if isinstance(found, str):
            return found
        tasks += found
    return tasks


def cholesky(request: Request) -> list[Task] | str:
    n, panel = request.inputs[0].shape[-1], _panel(request)
    likely = request.typical(n)
    if small.suits(request, likely**3):
        arguments = [request.inputs[0].address, request.outputs[0].address, n]
        return library_task(request, small.cholesky, [], arguments, likely**3, failure=NOT_POSITIVE)
    steps: list[tuple[Any, ...]] = [(Stage.COPY | Stage.DIAGONAL, (0, n), 0, likely**3 / 3)]
    if _is_shared(request):
        steps = [(Stage.COPY, (0, 0), likely, FLOPS_A_COPIED_ENTRY * likely**2)]
        for left in range(0, likely, panel):
            side, below = min(panel, likely - left), likely - left - panel
            steps.append((Stage.DIAGONAL, (left, side), 0, side**2 * (left + side)))
            steps += [(Stage.REST, (left, side), below, 2 * below * side * (left + side))] * (below > 0)
    return _tasks(request, _cholesky, ["potrf", "syrk", "gemm", "trsm"], steps, failure=NOT_POSITIVE)


def _cholesky(blas: Fortran, item: Value, *arguments: Value) -> Value:
    f, (a, out, n, stages, left, side, parts) = blas.f, arguments
    start, part, end = item // parts * n * n, item % parts, left + side
    factor, positive = Block(blas.at(out, start), f.intrinsic("smax", n, 1)), f.variable(I1, 1)
    r, d = blas.block(factor, left, 0), blas.block(factor, left, left)
    with f.when(_has(stages, Stage.COPY)):
        blas.copy_lower(factor.start, blas.at(a, start), n, *share(n, part, parts))
    with f.when(_has(stages, Stage.DIAGONAL)):
        blas.call("syrk", "U", "C", side, left, -1.0, *r, 1.0, *d)
        positive.set(blas.succeeds("potrf", "U", side, *d))
    with f.when(_has(stages, Stage.REST)):
        first, rows = share(n - end, part, parts)
        b = blas.block(factor, end + first, 0)
        c = blas.block(b, 0, left)
        blas.subtract_product(b, r, c, rows, left, side, b_as="C")
        blas.by_lower("trsm", d, "C", c, rows, side, on_left=False)
    return positive.get()


def cholesky_adjoint(request: Request) -> list[Task] | str:
    n, panel = request.inputs[0].shape[-1], _panel(request)
    likely = request.typical(n)
    if small.suits(request, likely**3 // 4):  # the library's way makes five calls
        arguments = [*(array.address for array in (*request.inputs, *request.outputs)), n]
        return library_task(request, small.cholesky_adjoint, [], arguments, likely**3)
    steps: list[tuple[Any, ...]] = [(_EVERY_STAGE, (0, n, panel), 0, likely**3 / 1.5)]
    if _is_shared(request):
        steps = [(Stage.COPY, (0, 0, panel), likely, FLOPS_A_COPIED_ENTRY * likely**2)]
        for below in range(0, likely, panel):
            panels, left = (below, below + 1, panel), likely - below - panel
            steps.append(
                (Stage.DIAGONAL if left > 0 else Stage.DIAGONAL | Stage.FINISH, panels, 0, 3 * panel**2 * likely)
            )
            steps += [(Stage.REST, panels, left, 2 * left * panel * (2 * below + panel))] * (left > 0)
    return _tasks(request, _cholesky_adjoint, ["gemm", "trmm", "trsm"], steps)


def _cholesky_adjoint(blas: Fortran, item: Value, *arguments: Value) -> None:
    f, (root, given, out, n, stages, least_below, most_below, panel, parts) = blas.f, arguments
    start, part = item // parts * n * n, item % parts
    factor, bar = Block(blas.at(root, start), n), Block(blas.at(out, start), n)
    with f.when(_has(stages, Stage.COPY)):
        blas.copy_lower(bar.start, blas.at(given, start), n, *share(n, part, parts))
    with f.loop(least_below, most_below, panel) as below:
        left = f.intrinsic("smax", n - below - panel, 0)
        side = n - below - left
        d, d_bar = blas.block(factor, left, left), blas.block(bar, left, left)
        c_bar = blas.block(d_bar, side, 0)
        with f.when(_has(stages, Stage.DIAGONAL)):
            blas.by_lower("trsm", d, "N", c_bar, below, side, on_left=False)
            blas.subtract_product(c_bar, blas.block(d, side, 0), d_bar, side, below, side, a_as="C")
            _diagonal_adjoint(blas, d, d_bar, side)
        with f.when(_has(stages, Stage.REST)):
            first, columns = share(left, part, parts)
            r, r_bar = blas.block(factor, left, first), blas.block(bar, left, first)
            blas.subtract_product(c_bar, r, blas.block(r_bar, side, 0), below, side, columns)
            # `d_bar` is Hermitian, so it and `c_bar` make one operand, as do `r` and `b`.
            blas.subtract_product(d_bar, r, r_bar, side, side + below, columns, a_as="C")
    with f.when(_has(stages, Stage.FINISH)), f.loop(0, n) as row:
        _scale_to_real(blas, bar, row, 0.5)
        blas.clear(blas.block(bar, row, row + 1).start, f.intrinsic("smin", panel, n - row - 1))


def _diagonal_adjoint(blas: Fortran, d: Block, d_bar: Block, side: Value) -> None:
    """Makes `d_bar` the sum of its adjoint through `cholesky` and that matrix's conjugate transpose."""
    blas.by_lower("trmm", d, "C", d_bar, side, side, on_left=True)
    with blas.f.loop(0, side) as row:
        with blas.f.loop(0, row) as column:
            element = blas.load(d_bar.start, row * d_bar.stride + column)
            mirrored = blas.scaled(element, 1.0, -1.0) if blas.is_complex else element
            blas.store(mirrored, d_bar.start, column * d_bar.stride + row)
        if blas.is_complex:
            _scale_to_real(blas, d_bar, row, 1.0)
    blas.by_lower("trsm", d, "C", d_bar, side, side, on_left=True)
    blas.by_lower("trsm", d, "N", d_bar, side, side, on_left=False)


def _scale_to_real(blas: Fortran, matrix: Block, row: Value, factor: float) -> None:
    position = row * (matrix.stride + 1)
    blas.store(blas.scaled(blas.load(matrix.start, position), factor, 0.0), matrix.start, position)


def _has(stages: Value, stage: Stage) -> Value:
    return (stages & int(stage)).ne(0)
