"""The LU factorisation, and square systems."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.matrices import (
    adjoint_of,
    batch_solver,
    blaming_the_user,
    failure,
    identity_like,
    sample_matrices,
    solution_type,
    square_type,
    total,
    triangle,
)
from tidu_rules.primitives.sequences import argsort
from tidu_rules.primitives.triangular import substitute, substitute_on_the_right
from tidu_rules.types import ArrayType

BAD_PIVOT = "a pivot is not the number of a row"


def _pivot_order(pivots: Any, *, rows: int) -> Any:
    if ((pivots < 0) | (pivots >= rows)).any():
        raise failure(BAD_PIVOT)
    order = np.empty((*pivots.shape[:-1], rows), np.int64)
    for entry in np.ndindex(pivots.shape[:-1]):
        swapped = list(range(rows))
        for row, pivot in enumerate(pivots[entry].tolist()):
            swapped[row], swapped[pivot] = swapped[pivot], swapped[row]
        order[entry] = swapped
    return order


# The order that `rows` rows are in after each in turn is swapped with its pivot.
pivot_order = BuiltIn(
    "pivot_order",
    _pivot_order,
    lambda pivots, *, rows: ArrayType((*pivots.shape[:-1], rows), np.int64),
    [sample(np.array([2, 2], np.int32), kinds="i", rows=3)],
)
pivot_order.def_leading_batch(pivot_order)


def _lu(a: Any) -> tuple[Any, Any, Any]:
    from scipy.linalg.lapack import get_lapack_funcs

    packed, pivots = np.empty(a.shape, a.dtype), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    getrf: Any = get_lapack_funcs("getrf", dtype=a.dtype)
    for entry in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[entry], pivots[entry], _ = getrf(a[entry])
    return packed, pivots, _pivot_order(pivots, rows=a.shape[-2])


def _lu_types(a: ArrayType) -> tuple[ArrayType, ArrayType, ArrayType]:
    return a, ArrayType((*a.shape[:-2], min(a.shape[-2:])), np.int32), ArrayType(a.shape[:-1], np.int64)


# Both factors in one matrix; the row that each row was swapped with in turn; and the order of the rows of `a` that
# equals the product of the factors. A singular matrix is no error.
lu = BuiltIn(
    "lu",
    _lu,
    _lu_types,
    [
        sample(sample_matrices(2, 3, 3)[:, ::-1].copy(), kinds="f"),
        sample(sample_matrices(3, 2, imaginary=True), kinds="c"),
        sample(sample_matrices(2, 3), kinds="f"),
    ],
)
lu.def_leading_batch(lu)


def rows_in_order(a: Any, order: Any) -> Any:
    return np.take_along_axis(a, order[..., None], axis=-2)


def unpacked(packed: Any) -> tuple[Any, Any]:
    """The lower and the upper factor."""
    side = min(packed.shape[-2:])
    tall, wide = packed[..., :side], packed[..., :side, :]
    return triangle(tall, strict=True) + identity_like(tall), triangle(wide, lower=False)


@lu.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (packed, _, order), (rows, columns) = outputs, primals[0].shape[-2:]
    side, da = min(rows, columns), rows_in_order(tangents[0], order)
    square = packed[..., :side, :side]
    lower, upper = unpacked(square)
    half = substitute(square, da[..., :side, :side], unit_diagonal=True)
    # The last pivot divides only the last column, which has nothing below the diagonal. So it may be zero.
    last = np.arange(side) == side - 1
    below = triangle(substitute_on_the_right(half, np.where(last[:, None] & last, 1, square), False), strict=True)
    dlower, dupper = lower @ below, triangle(half - below @ upper, lower=False)
    result = dlower + dupper
    if rows != side:
        rest = substitute_on_the_right(da[..., side:, :] - packed[..., side:, :] @ dupper, square, lower=False)
        result = np.concatenate([result, rest], axis=-2)
    if columns != side:
        rest = substitute(square, da[..., side:] - dlower @ packed[..., side:], unit_diagonal=True)
        result = np.concatenate([result, rest], axis=-1)
    return [result, None, None]


def solve_factored(packed: Any, order: Any, b: Any, adjoint: bool = False) -> Any:
    """Solves a square system, given its `lu`."""
    if adjoint:
        x = substitute(packed, substitute(packed, b, lower=False, adjoint=True), adjoint=True, unit_diagonal=True)
        return rows_in_order(x, argsort(order))
    return substitute(packed, substitute(packed, rows_in_order(b, order), unit_diagonal=True), lower=False)


# The `x` for which `a @ x`, or `adjoint_of(a) @ x`, is `b`.
solve = BuiltIn(
    "solve",
    blaming_the_user(lambda a, b, *, adjoint: np.linalg.solve(adjoint_of(a) if adjoint else a, b)),
    lambda a, b, *, adjoint: solution_type("solve", a, b),
    [
        sample(sample_matrices(2, 3, 3)[:, ::-1].copy(), (2, 3, 2), kinds="f", adjoint=False),
        sample(sample_matrices(3, 3, imaginary=True)[[1, 2, 0]], (3, 1), kinds="c", adjoint=True),
    ],
)
solve.linear_in((1,))
batch_solver(solve)
solve.def_transpose(lambda builder, cts, inputs, *, adjoint: [None, solve(inputs[0].primal, *cts, adjoint=not adjoint)])


@solve.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, adjoint: bool) -> list[Any]:
    (a, _), (x,), (da, db) = primals, outputs, tangents
    moved = None if da is None else (adjoint_of(da) if adjoint else da) @ -x
    return [solve(a, total(db, moved), adjoint=adjoint)]


@solve.def_lowering
def _(a: Any, b: Any, *, adjoint: bool) -> Any:
    """A solve and those of its derivatives then share one factorisation."""
    packed, _, order = lu(a)
    return solve_factored(packed, order, b, adjoint)


inverse = BuiltIn(
    "inverse",
    blaming_the_user(np.linalg.inv),
    lambda a: square_type("inverse", a),
    [sample(sample_matrices(2, 3, 3), kinds="f"), sample(sample_matrices(2, 2, imaginary=True), kinds="c")],
)
inverse.def_leading_batch(inverse)
inverse.def_lowering(lambda a: solve(a, identity_like(a), adjoint=False))
inverse.def_jvp(lambda builder, primals, outputs, tangents: [-outputs[0] @ tangents[0] @ outputs[0]])
