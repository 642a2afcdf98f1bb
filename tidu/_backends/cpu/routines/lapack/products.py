"""The matrix product, by BLAS."""

from __future__ import annotations

import math

from tidu._backends.cpu.llvm.builder import Value
from tidu._backends.cpu.routines.lapack.fortran import Fortran
from tidu._backends.cpu.routines.lapack.items import entries_of, library_task, share
from tidu._backends.cpu.routines.task import Request, Task
from tidu._backends.memory import Array
from tidu_rules.sizes import Dim, provably_nonnegative

LEAST_LINES_A_PART = 64  # of real numbers; each part packs the whole of one operand again
LEAST_FLOPS_A_PART = 2e6


def _layout(matrix: Array) -> tuple[int, Dim] | None:
    """BLAS's option and leading dimension for the transpose of `matrix`, if one of its axes is contiguous."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    for option, lines, length, between, along in (
        ("N", rows, columns, down, across),
        ("T", columns, rows, across, down),
    ):
        stride = length if lines == 1 else between
        if (along == 1 or length == 1 or 0 in (lines, length)) and provably_nonnegative(stride - length):
            return ord(option), stride
    return None


def matmul(request: Request) -> list[Task] | str:
    """An item is a block of the rows, or of the columns, of one entry. With `accumulate` it adds to the output."""
    (a, b), (c,) = request.inputs, request.outputs
    if not a.dtype == b.dtype == c.dtype:
        return "the operands differ in dtype"
    left, right = _layout(a), _layout(b)
    if left is None or right is None:
        return "an operand has neither contiguous rows nor contiguous columns"
    (rows, depth), columns, entries = a.shape[-2:], b.shape[-1], entries_of(request)
    flops, longer = 2 * request.typical(rows * depth * columns), max(map(request.typical, (rows, columns)))
    wanted = math.ceil(request.threads / max(request.typical(entries), 1))
    weight = 2 if c.dtype.kind == "c" else 1
    parts = max(1, min(wanted, weight * longer // LEAST_LINES_A_PART, int(weight**2 * flops / LEAST_FLOPS_A_PART)))
    grid = (parts, 1) if longer == request.typical(rows) else (1, parts)
    arguments = [a.address, b.address, c.address, rows, depth, columns, *grid, *left, a.strides[-2], *right]
    arguments += [
        b.strides[-1],
        *(word for i in range(a.type.ndim - 2) for word in (a.shape[i], a.strides[i], b.strides[i])),
    ]
    write = _add_product if request.params.get("accumulate") else _set_product
    return library_task(request, write, ["gemm"], arguments, flops / parts, entries * parts)


def _set_product(blas: Fortran, item: Value, *arguments: Value) -> None:
    _product(blas, 0.0, item, *arguments)


def _add_product(blas: Fortran, item: Value, *arguments: Value) -> None:
    _product(blas, 1.0, item, *arguments)


def _product(blas: Fortran, kept: float, item: Value, *arguments: Value) -> None:
    f, (a, b, c, rows, depth, columns, row_parts, column_parts, *rest) = blas.f, arguments
    a_as, a_stride, a_down, b_as, b_stride, b_across, *batch = rest
    entry, part = item // (row_parts * column_parts), item % (row_parts * column_parts)
    row, height = share(rows, part % row_parts, row_parts)
    column, width = share(columns, part // row_parts, column_parts)
    a, b = blas.at(a, row * a_down), blas.at(b, column * b_across)
    c = blas.at(c, (entry * rows + row) * columns + column)
    for size, a_step, b_step in reversed(list(zip(batch[::3], batch[1::3], batch[2::3]))):
        entry, index = entry // size, entry % size
        a, b = blas.at(a, index * a_step), blas.at(b, index * b_step)
    a_stride, b_stride, c_stride = (f.intrinsic("smax", stride, 1) for stride in (a_stride, b_stride, columns))
    blas.call("gemm", b_as, a_as, width, height, depth, 1.0, b, b_stride, a, a_stride, kept, c, c_stride)
