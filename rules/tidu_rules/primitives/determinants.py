"""Determinants. The slope of `det` is the matrix of cofactors, at a singular matrix too."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.linear_systems import lu, solve_factored
from tidu_rules.primitives.matrices import (
    adjoint_of,
    conjugated,
    diagonal_of,
    identity_like,
    on_diagonal,
    sample_matrices,
    square_type,
    transposed,
)
from tidu_rules.primitives.singular_values import svd
from tidu_rules.primitives.sources import iota
from tidu_rules.sizes import untraced
from tidu_rules.types import ArrayType, real_dtype

_WRITTEN_OUT_SIDES = (0, 1, 2, 3)
_SAMPLES = [
    sample(sample_matrices(2, 3, 3), kinds="f"),
    sample(sample_matrices(4, 4)[::-1].copy(), kinds="f"),
    sample(sample_matrices(4, 4, imaginary=True), kinds="c"),
]


def _one_number(name: str, a: ArrayType) -> ArrayType:
    return square_type(name, a).with_shape(a.shape[:-2])


def _parity(pivots: Any, dtype: np.dtype[Any]) -> Any:
    return np.prod(np.where(pivots == iota(size=pivots.shape[-1]), 1, -1), axis=-1).astype(dtype)


def _sign_and_log(packed: Any, pivots: Any) -> tuple[Any, Any]:
    diagonal = diagonal_of(packed)
    return _parity(pivots, packed.dtype) * np.prod(np.sign(diagonal), axis=-1), np.sum(np.log(np.abs(diagonal)), -1)


def _is_small(a: Any) -> bool:
    return untraced(a.shape[-1]) in _WRITTEN_OUT_SIDES


def _product_of_pivots(packed: Any, pivots: Any) -> Any:
    """A long product may overflow on the way to a modest result, so it goes by logarithms, as NumPy's does."""
    if _is_small(packed):
        return _parity(pivots, packed.dtype) * np.prod(diagonal_of(packed), axis=-1)
    sign, log = _sign_and_log(packed, pivots)
    return sign * np.exp(log)


def _trifle(a: Any) -> Any:
    """A number so small beside the entries of each matrix that adding it is far below their rounding."""
    scale = np.sum(np.abs(a), axis=(-2, -1), keepdims=True)
    return np.where(scale == 0, 1, scale) * float(np.finfo(a.dtype).eps) ** 2


def _nearly_inverted(a: Any) -> tuple[Any, Any]:
    """The determinant and inverse of `a`, with a trifle in place of each zero pivot. It cancels in their product."""
    packed, pivots = lu(a)
    packed = np.where(on_diagonal(a) & (packed == 0), _trifle(a), packed)
    return _product_of_pivots(packed, pivots), solve_factored(packed, pivots, identity_like(a))


def _written_out_cofactors(a: Any) -> Any:
    """Up to three rows they are short polynomials, which are right to every order."""
    n = a.shape[-1]
    if n < 2:
        return np.ones_like(a)
    if n == 2:
        return a[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)

    def minor(i: int, j: int) -> Any:
        return a[..., i - 2, j - 2] * a[..., i - 1, j - 1] - a[..., i - 2, j - 1] * a[..., i - 1, j - 2]

    return np.reshape(np.stack([minor(i, j) for i in range(3) for j in range(3)], axis=-1), a.shape)


det = BuiltIn("det", np.linalg.det, lambda a: _one_number("det", a), _SAMPLES)
det.def_leading_batch(det)
det.def_lowering(lambda a: _product_of_pivots(*lu(a)))


@det.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (a,), (da,) = primals, tangents
    return [np.sum(da * (_written_out_cofactors(a) if _is_small(a) else cofactors(a)), axis=(-2, -1))]


def _cofactors(a: Any) -> Any:
    determinant, inverse = _nearly_inverted(a)
    return determinant[..., None, None] * transposed(inverse)


cofactors = BuiltIn("cofactors", _cofactors, lambda a: square_type("cofactors", a), _SAMPLES)
cofactors.def_lowering(_cofactors)
cofactors.def_leading_batch(cofactors)


@cofactors.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    """In the basis of singular vectors the terms that would cancel near a singular matrix can be left out."""
    (a,), (da,) = primals, tangents
    u, s, vh = svd(a, full=False)
    s = np.maximum(s, _trifle(a)[..., 0])
    logs, diagonal = np.log(s), on_diagonal(a)
    all_but_two = np.exp(np.sum(logs, axis=-1)[..., None, None] - logs[..., :, None] - logs[..., None, :])
    all_but_two = np.where(diagonal, 0, all_but_two)
    p = adjoint_of(u) @ da @ adjoint_of(vh)
    along = np.sum(all_but_two * diagonal_of(p)[..., None, :], axis=-1, keepdims=True)
    turned = np.where(diagonal, along, all_but_two * -transposed(p))
    return [det(u @ vh)[..., None, None] * (conjugated(u) @ turned @ conjugated(vh))]


slogdet = BuiltIn(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    lambda a: (_one_number("slogdet", a), ArrayType(a.shape[:-2], real_dtype(a.dtype))),
    _SAMPLES,
)
slogdet.def_leading_batch(slogdet)
slogdet.def_lowering(lambda a: _sign_and_log(*lu(a)))


@slogdet.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (a,), (sign, _), (da,) = primals, outputs, tangents
    singularity = np.where(sign == 0, np.nan, 1).astype(a.dtype)
    relative = np.sum(da * transposed(_nearly_inverted(a)[1]), axis=(-2, -1)) * singularity
    return [np.imag(relative) * (1j * sign) if a.dtype.kind == "c" else None, np.real(relative)]
