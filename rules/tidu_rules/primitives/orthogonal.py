"""The QR factorisation, by Householder's reflections."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.determinants import slogdet
from tidu_rules.primitives.linear_systems import solve
from tidu_rules.primitives.matrices import adjoint_of, identity_like, on_diagonal, sample_matrices, triangle
from tidu_rules.primitives.triangular import substitute_on_the_right
from tidu_rules.sizes import same
from tidu_rules.types import ArrayType


def _qr_types(a: ArrayType, *, full: bool) -> tuple[ArrayType, ArrayType]:
    *batch, rows, columns = a.shape
    inner = rows if full else min(rows, columns)
    return a.with_shape((*batch, rows, inner)), a.with_shape((*batch, inner, columns))


qr = BuiltIn(
    "qr",
    lambda a, *, full: tuple(np.linalg.qr(a, "complete" if full else "reduced")),
    _qr_types,
    [
        sample(sample_matrices(2, 3, 2), kinds="f", full=False),
        sample(sample_matrices(2, 3, imaginary=True), kinds="c", full=False),
        sample(sample_matrices(4, 2, imaginary=True), kinds="c", full=True),
    ],
)
qr.def_leading_batch(qr)


@qr.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, full: bool) -> list[Any]:
    (whole_q, whole_r), (da,) = outputs, tangents
    side = min(da.shape[-2:])
    q, r = whole_q[..., :side], whole_r[..., :side, :]
    moved = substitute_on_the_right(da[..., :side], r[..., :side], lower=False)
    p = adjoint_of(q) @ moved
    below = triangle(p, strict=True)
    turning = below - adjoint_of(below)
    if p.dtype.kind == "c":  # the diagonal of `r` stays real
        turning = turning + np.where(on_diagonal(p), 1j * np.imag(p), 0)
    dq = q @ turning if same(da.shape[-2], side) else moved + q @ (turning - p)
    dr = triangle(adjoint_of(q) @ da - turning @ r, lower=False)
    if same(whole_q.shape, q.shape):
        return [dq, dr]
    zeros = np.zeros_like(whole_r[..., side:, :])
    return [np.concatenate([dq, _rest_of_the_basis(q, dq)], axis=-1), np.concatenate([dr, zeros], axis=-2)]


def _rest_of_the_basis(q: Any, dq: Any) -> Any:
    """The reflections make the other columns `identity + w @ ratio`, with `w` and `ratio` as here.

    Where LAPACK skipped a reflection those columns jump, and their tangent is NaN.
    """
    side, w = q.shape[-1], q - identity_like(q)
    top, bottom = w[..., :side, :], w[..., side:, :]
    skipped = (slogdet(top)[0] == 0)[..., None, None]
    top = np.where(skipped, identity_like(top), top)
    ratio = solve(top, adjoint_of(bottom), adjoint=True)
    dratio = solve(top, adjoint_of(dq[..., side:, :]) - adjoint_of(dq[..., :side, :]) @ ratio, adjoint=True)
    return (dq @ ratio + w @ dratio) * np.where(skipped, np.nan, 1).astype(q.dtype)
