"""Matrices that are given by their diagonals."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.linalg

from tidu._scipy.serving import serves
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.linalg_operands import described, matrices, solved_in_one_batch, working_dtype
from tidu._transforms.control.loops import scan
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.banded import adjoint_bands, banded_solve
from tidu_rules.primitives.matrices import NOT_POSITIVE, conjugated, depth_below_diagonal
from tidu_rules.primitives.toeplitz import toeplitz_solve


def _solved(name: str, ab: Any, b: Any, lower: int, upper: int, **options: Any) -> Any:
    ab, b = asarray(ab), asarray(b)
    if min(lower, upper) < 0 or b.ndim == 0 or ab.shape[-2:] != (lower + upper + 1, b.shape[-2:][0]):
        raise ShapeError(
            f"{name} cannot take {described(ab)} as {lower} lower and {upper} upper bands, to solve for {described(b)}."
        )
    return solved_in_one_batch(name, functools.partial(banded_solve, lower=lower, upper=upper, **options), ab, b)


@serves(scipy.linalg.solve_banded)
def solve_banded(l_and_u: Any, ab: Any, b: Any) -> Any:
    lower, upper = map(operator.index, l_and_u)
    return _solved("solve_banded", ab, b, lower, upper)


def _lower_bands(ab: Any, lower: bool) -> Any:
    """The bands of a lower triangular `ab`, or those of the adjoint of an upper one."""
    return ab if lower else adjoint_bands(ab, ab.shape[-2] - 1)


@serves(scipy.linalg.solveh_banded)
def solveh_banded(ab: Any, b: Any, lower: bool) -> Any:
    below = _lower_bands(matrices("solveh_banded", ab), lower)
    bands = np.concatenate([adjoint_bands(below, 0)[..., :-1, :], below[..., :1, :].real, below[..., 1:, :]], axis=-2)
    return _solved("solveh_banded", bands, b, below.shape[-2] - 1, below.shape[-2] - 1, positive=True)


@serves(scipy.linalg.cho_solve_banded)
def cho_solve_banded(cb_and_lower: Any, b: Any) -> Any:
    root = _lower_bands(matrices("cho_solve_banded", cb_and_lower[0]), cb_and_lower[1])
    b, width = asarray(b), root.shape[-2] - 1
    half = _solved("cho_solve_banded", root, b[:, None] if b.ndim == 1 else b, width, 0)
    x = _solved("cho_solve_banded", adjoint_bands(root, 0), half, 0, width)
    return x[..., 0] if b.ndim == 1 else x


@serves(scipy.linalg.cholesky_banded)
def cholesky_banded(ab: Any, lower: bool) -> Any:
    """A column at a time. The carry is what the columns so far take from the next few."""
    ab = matrices("cholesky_banded", ab)
    *batch, count, n = ab.shape
    is_entry = depth_below_diagonal(count, n)[:, ::-1] <= 0

    def step(taken: Any, column: Any) -> tuple[Any, Any]:
        column = column - taken[..., 0]
        pivot = column[..., :1].real
        column = np.concatenate([pivot, column[..., 1:]], axis=-1) / np.sqrt(np.where(pivot > 0, pivot, 1))
        taken = taken + column[..., None] * conjugated(column[..., None, :])
        return np.pad(taken[..., 1:, 1:], [(0, 0)] * len(batch) + [(0, 1)] * 2), column

    columns = np.moveaxis(np.where(is_entry, _lower_bands(ab, lower), 0), -1, 0)
    root = np.moveaxis(scan(step, np.zeros_like(ab, shape=(*batch, count, count)), columns)[1], 0, -1)
    root = require(root, np.any(root[..., 0, :].real <= 0), np.linalg.LinAlgError(NOT_POSITIVE))
    return np.where(is_entry, root, ab) if lower else np.where(is_entry[::-1, ::-1], adjoint_bands(root, 0), ab)


@serves(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any) -> Any:
    c, r = map(asarray, c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conj(asarray(c_or_cr))))
    b = asarray(b)
    if not c.shape[-1:] == r.shape[-1:] == b.shape[-2:][:1] != ():
        raise ShapeError(
            f"solve_toeplitz cannot solve a system of {described(c)} and {described(r)} for {described(b)}."
        )
    c, r = np.broadcast_arrays(c, r)
    line = np.concatenate([r[..., :0:-1], c], axis=-1).astype(np.promote_types(working_dtype("solve", c, r), float))
    return solved_in_one_batch("solve_toeplitz", lambda a, b: toeplitz_solve(a[..., 0, :], b), line[..., None, :], b)
