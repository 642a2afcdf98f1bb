"""Banded systems, in time and memory linear in their side.

A matrix with `lower` diagonals below the main one and `upper` above it is held as LAPACK holds it: `a[i, j]` is
`bands[upper + i - j, j]`. The corners of `bands` that stand for no entry are never read.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.matrices import (
    NOT_POSITIVE,
    SINGULAR,
    batch_solver,
    conjugated,
    failure,
    sample_matrices,
    total,
    transposed,
)
from tidu_rules.types import ArrayType


def by_rows(bands: Any, upper: int) -> Any:
    """The bands, each shifted so that `a[i, j]` is in column `i`. Entries that stand for nothing are zero."""
    *batch, count, n = bands.shape
    # Rows that are read back one entry shorter each start one place further to the right.
    padded = np.concatenate([bands, np.zeros_like(bands, shape=(*batch, count, count))], axis=-1)
    line = np.reshape(padded, (*batch, count * (n + count)))[..., : count * (n + count - 1)]
    return np.reshape(line, (*batch, count, n + count - 1))[..., upper : upper + n]


def adjoint_bands(bands: Any, upper: int) -> Any:
    return conjugated(by_rows(bands, upper)[..., ::-1, :])


def banded_product(bands: Any, x: Any, upper: int) -> Any:
    """`a @ x`."""
    return transposed(np.sum(by_rows(bands[..., None, :, :] * transposed(x)[..., None, :], upper), axis=-2))


def _banded_solve(bands: Any, b: Any, *, lower: int, upper: int, positive: bool = False) -> Any:
    from scipy.linalg.lapack import get_lapack_funcs

    routines: Any = get_lapack_funcs(("gtsv", "gbsv", "pbtrf"), dtype=b.dtype)
    gtsv, gbsv, pbtrf = routines
    result, n = np.empty(b.shape, b.dtype), b.shape[-2]
    for entry in np.ndindex(b.shape[:-2]) if b.size else ():
        a = bands[entry]
        if positive and pbtrf(a[upper:], lower=True)[-1]:
            raise failure(NOT_POSITIVE)
        if lower == upper == 1 and n > 1:
            *_, result[entry], status = gtsv(a[2, :-1], a[1], a[0, 1:], b[entry])
        else:
            with_room = np.zeros((2 * lower + upper + 1, n), b.dtype, order="F")  # pivoting fills `lower` more bands
            with_room[lower:] = a
            *_, result[entry], status = gbsv(lower, upper, with_room, b[entry], overwrite_ab=True)
        if status:
            raise failure(SINGULAR)
    return result


def _solution_type(bands: ArrayType, b: ArrayType, *, lower: int, upper: int, **rest: Any) -> ArrayType:
    if b.ndim < 2 or bands.shape != (*b.shape[:-2], lower + upper + 1, b.shape[-2]):
        raise ShapeError(f"banded_solve cannot solve {lower + upper + 1} bands in {bands} for {b}.")
    return b


# The `x` for which `a @ x` is `b`. If `positive`, it fails unless the lower triangle is that of a definite matrix.
banded_solve = BuiltIn(
    "banded_solve",
    _banded_solve,
    _solution_type,
    [
        sample(sample_matrices(2, 3, 4), (2, 4, 2), kinds="f", lower=1, upper=1),
        sample(sample_matrices(4, 5, imaginary=True), (5, 1), kinds="c", lower=2, upper=1),
        sample(sample_matrices(4, 2), (2, 2), kinds="f", lower=3, upper=0),
    ],
)
banded_solve.linear_in((1,))
batch_solver(banded_solve)


@banded_solve.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, lower: int, upper: int, **rest: Any) -> list[Any]:
    (bands, _), (x,), (dbands, db) = primals, outputs, tangents
    moved = None if dbands is None else banded_product(dbands, -x, upper)
    return [banded_solve(bands, total(db, moved), lower=lower, upper=upper)]


@banded_solve.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, lower: int, upper: int, **rest: Any) -> list[Any]:
    return [None, banded_solve(adjoint_bands(inputs[0].primal, upper), *cotangents, lower=upper, upper=lower)]
