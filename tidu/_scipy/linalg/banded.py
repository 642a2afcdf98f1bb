"""Matrices that are given by their diagonals: banded, Toeplitz and Hankel."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.linalg

from tidu import linalg
from tidu._scipy.serving import serves, unsupported
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.linalg_operands import described, matrices, solved_in_one_batch, working_dtype
from tidu._transforms.control.loops import scan
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.banded import adjoint_bands, banded_solve
from tidu_rules.primitives.matrices import NOT_POSITIVE, conjugated, depth_below_diagonal
from tidu_rules.primitives.toeplitz import toeplitz_solve

_FLATTENS_BATCHES = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"  # of Toeplitz matrices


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


def _column_and_row(routine: Any, c: Any, r: Any, b: Any = None) -> tuple[Any, Any]:
    c = np.atleast_1d(asarray(c))
    r = conjugated(c) if r is None else np.atleast_1d(asarray(r))
    if _FLATTENS_BATCHES and max(c.ndim, r.ndim, np.ndim(b) - 1) > 1:
        raise unsupported(routine, "batches before SciPy 1.17")
    return c, r


@serves(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any) -> Any:
    (c, r), b = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, None), asarray(b)
    c, r = _column_and_row(scipy.linalg.solve_toeplitz, c, r, b)
    if not c.shape[-1:] == r.shape[-1:] == b.shape[-2:][:1]:
        raise ShapeError(f"solve_toeplitz cannot solve {described(c)} and {described(r)} for {described(b)}.")
    c, r = np.broadcast_arrays(c, r)
    line = np.concatenate([r[..., :0:-1], c], axis=-1).astype(np.promote_types(working_dtype("solve", c, r), float))
    return solved_in_one_batch("solve_toeplitz", lambda a, b: toeplitz_solve(a[..., 0, :], b), line[..., None, :], b)


@serves(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any) -> Any:
    return linalg.toeplitz(*_column_and_row(scipy.linalg.toeplitz, c, r))


@serves(scipy.linalg.circulant)
def circulant(c: Any) -> Any:
    c = np.atleast_1d(asarray(c))
    return linalg.toeplitz(c, np.roll(c[..., ::-1], 1, axis=-1))


@serves(scipy.linalg.hankel)
def hankel(c: Any, r: Any) -> Any:
    c = asarray(c)
    r = np.zeros_like(c) if r is None else asarray(r)
    if (c.ndim, r.ndim) != (1, 1):  # SciPy flattens them, and is about to take them as batches
        raise unsupported(scipy.linalg.hankel, "arguments that are not vectors")
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]
