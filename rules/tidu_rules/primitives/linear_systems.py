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
from tidu_rules.primitives.triangular import substitute, substitute_on_the_right
from tidu_rules.types import ArrayType

BAD_PIVOT = "a pivot is not the number of a row"


def _pivot_order(pivots: Any, *, rows: int, undo: bool) -> Any:
    if ((pivots < 0) | (pivots >= rows)).any():
        raise failure(BAD_PIVOT)
    order = np.empty((*pivots.shape[:-1], rows), np.int64)
    for entry in np.ndindex(pivots.shape[:-1]):
        swapped, swaps = list(range(rows)), list(enumerate(pivots[entry].tolist()))
        for row, pivot in reversed(swaps) if undo else swaps:
            swapped[row], swapped[pivot] = swapped[pivot], swapped[row]
        order[entry] = swapped
    return order


# The order that `rows` rows are in after each in turn is swapped with its pivot, or after those swaps are undone.
pivot_order = BuiltIn(
    "pivot_order",
    _pivot_order,
    lambda pivots, *, rows, undo: ArrayType((*pivots.shape[:-1], rows), np.int64),
    [sample(np.array([2, 2], np.int32), kinds="i", rows=3, undo=False)],
)
pivot_order.def_leading_batch(pivot_order)


def pivoted(a: Any, pivots: Any, undo: bool = False) -> Any:
    return np.take_along_axis(a, pivot_order(pivots, rows=a.shape[-2], undo=undo)[..., None], axis=-2)


def _lu(a: Any) -> tuple[Any, Any]:
    from scipy.linalg.lapack import get_lapack_funcs

    packed, pivots = np.empty(a.shape, a.dtype), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    getrf: Any = get_lapack_funcs("getrf", dtype=a.dtype)
    for entry in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[entry], pivots[entry], _ = getrf(a[entry])
    return packed, pivots


# Both factors in one matrix, and the pivots. Their product is `pivoted(a, pivots)`. A singular matrix is no error.
lu = BuiltIn(
    "lu",
    _lu,
    lambda a: (a, ArrayType((*a.shape[:-2], min(a.shape[-2:])), np.int32)),
    [
        sample(sample_matrices(2, 3, 3)[:, ::-1].copy(), kinds="f"),
        sample(sample_matrices(3, 2, imaginary=True), kinds="c"),
        sample(sample_matrices(2, 3), kinds="f"),
    ],
)
lu.def_leading_batch(lu)


def unpacked(packed: Any) -> tuple[Any, Any]:
    """The lower and the upper factor."""
    side = min(packed.shape[-2:])
    tall, wide = packed[..., :side], packed[..., :side, :]
    return triangle(tall, strict=True) + identity_like(tall), triangle(wide, lower=False)


@lu.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (packed, pivots), (rows, columns) = outputs, primals[0].shape[-2:]
    side, da = min(rows, columns), pivoted(tangents[0], pivots)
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
    return [result, None]


def solve_factored(packed: Any, pivots: Any, b: Any, adjoint: bool = False) -> Any:
    """Solves a square system, given its `lu`."""
    if adjoint:
        x = substitute(packed, substitute(packed, b, lower=False, adjoint=True), adjoint=True, unit_diagonal=True)
        return pivoted(x, pivots, undo=True)
    return substitute(packed, substitute(packed, pivoted(b, pivots), unit_diagonal=True), lower=False)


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
    packed, pivots = lu(a)
    return solve_factored(packed, pivots, b, adjoint)


inverse = BuiltIn(
    "inverse",
    blaming_the_user(np.linalg.inv),
    lambda a: square_type("inverse", a),
    [sample(sample_matrices(2, 3, 3), kinds="f"), sample(sample_matrices(2, 2, imaginary=True), kinds="c")],
)
inverse.def_leading_batch(inverse)
inverse.def_lowering(lambda a: solve(a, identity_like(a), adjoint=False))
inverse.def_jvp(lambda builder, primals, outputs, tangents: [-outputs[0] @ tangents[0] @ outputs[0]])
