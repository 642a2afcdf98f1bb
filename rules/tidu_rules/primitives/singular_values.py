"""The singular value decomposition, and the pseudoinverse."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, composite, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.primitives.matrices import (
    adjoint_of,
    blaming_the_user,
    failure,
    sample_matrices,
    transposed,
)
from tidu_rules.primitives.spectral_ties import (
    curvature_guard,
    is_closed,
    over_gaps,
    perturbed,
    phase_to_keep_real,
    reciprocal_above,
    rounding_of,
    values_tangent,
)
from tidu_rules.sizes import same, untraced
from tidu_rules.types import ArrayType, real_dtype

NO_CONVERGENCE = "SVD did not converge"
_MATRICES = [sample_matrices(2, 3, 3), sample_matrices(3, 2)]
_MATRICES += [sample_matrices(3, 2, imaginary=True), sample_matrices(2, 3, imaginary=True)]


def _values_type(a: ArrayType) -> ArrayType:
    return ArrayType((*a.shape[:-2], min(a.shape[-2:])), real_dtype(a.dtype))


def _svd_types(a: ArrayType, *, full: bool) -> tuple[ArrayType, ArrayType, ArrayType]:
    (*batch, rows, columns), side = a.shape, min(a.shape[-2:])
    u, vh = (*batch, rows, rows if full else side), (*batch, columns if full else side, columns)
    return a.with_shape(u), _values_type(a), a.with_shape(vh)


def _finite(a: Any) -> Any:
    """LAPACK may never return from an infinity."""
    if not np.isfinite(a).all():
        raise failure(NO_CONVERGENCE)
    return a


_numpy_svd = blaming_the_user(np.linalg.svd)

svd = BuiltIn(
    "svd",
    lambda a, *, full: tuple(_numpy_svd(_finite(a), full)),
    _svd_types,
    [*(sample(a, kinds=a.dtype.kind, full=False) for a in _MATRICES), sample(_MATRICES[1], kinds="f", full=True)],
)
svd.def_leading_batch(svd)


@svd.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, full: bool) -> list[Any]:
    (whole_u, s, whole_vh), (da,) = outputs, tangents
    (rows, columns), side, whole_v = untraced(da.shape[-2:]), untraced(s.shape[-1]), adjoint_of(whole_vh)
    u, v = whole_u[..., :side], whole_v[..., :side]
    moved_v = da @ v
    p = adjoint_of(u) @ moved_v
    ds, together = perturbed(s, 0.5 * (p + adjoint_of(p)))
    skew, sums = 0.5 * (p - adjoint_of(p)), s[..., None, :] + s[..., :, None]
    both_zero = is_closed(sums, s)
    ds = ds + curvature_guard(s, skew, both_zero)
    _, apart = over_gaps(skew, sums, both_zero, s)
    du, dv = u @ (together + apart), v @ (together - apart)
    # On the longer side vectors also leave their span. One with a zero value has no derivative there.
    divisor = np.where(s == 0, np.nan, s)[..., None, :]
    if rows != side:
        du = du + (moved_v - u @ p) / divisor
    if columns != side:
        dv = dv + (adjoint_of(da) @ u - v @ adjoint_of(p)) / divisor
    if da.dtype.kind == "c":
        vectors, changes = (v, dv) if columns == side else (u, du)
        phase = phase_to_keep_real(vectors[..., :1, :], changes[..., :1, :])
        du, dv = du + u * phase, dv + v * phase
    return [_completed(whole_u, du), ds, adjoint_of(_completed(whole_v, dv))]


def _completed(basis: Any, changes: Any) -> Any:
    """The tangent of `basis` from that of its first columns. The rest is determined only if it is one real column."""
    side = changes.shape[-1]
    if same(basis.shape[-1], side):
        return changes
    rest = basis[..., :side] @ (adjoint_of(changes) @ -basis[..., side:])
    is_determined = same(basis.shape[-1], side + 1) and basis.dtype.kind != "c"
    return np.concatenate([changes, rest if is_determined else rest * np.nan], axis=-1)


svdvals = BuiltIn(
    "svdvals",
    lambda a: _numpy_svd(_finite(a), compute_uv=False),
    _values_type,
    [sample(a, kinds=a.dtype.kind) for a in _MATRICES],
)
svdvals.def_leading_batch(svdvals)


@svdvals.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    u, s, vh = svd(primals[0], full=False)
    p = adjoint_of(u) @ (tangents[0] @ adjoint_of(vh))
    # A value that is mere rounding has a curvature only in a real square matrix. Otherwise that divides by the value.
    is_simple = p.dtype.kind != "c" and p.shape == primals[0].shape
    signs = sign_at_kink(s, s <= (0 if is_simple else rounding_of(s)))
    return [values_tangent(s, p, signs)]


def _sign_at_kink(x: Any, is_kink: Any) -> Any:
    return np.broadcast_arrays(np.sign(x), is_kink)[0]


# A singular value is like `abs`: at 0 its slope counts as 0, and it has no curvature.
sign_at_kink = composite("sign_at_kink", _sign_at_kink, sample((3,), np.zeros(3, bool), low=0.5, kinds="f"))
sign_at_kink.def_jvp(sum_of_terms(lambda dx, x, is_kink: np.where(is_kink, dx * np.nan, 0), None))


def _pinv(a: Any, cutoff: Any, *, truncates: bool) -> Any:
    u, s, vh = svd(a, full=False)
    return adjoint_of(vh) @ (reciprocal_above(s, cutoff[..., None] * s[..., :1])[..., None] * adjoint_of(u))


# Drops the singular values up to `cutoff` times the largest. Unless it `truncates`, those are mere rounding. Its
# derivative is the one at constant rank, and needs no singular vectors, so ties do no harm.
pinv = BuiltIn(
    "pinv",
    _pinv,
    lambda a, cutoff, *, truncates: a.with_shape((*a.shape[:-2], a.shape[-1], a.shape[-2])),
    [
        *(sample(a, np.full(a.shape[:-2], 0.01), kinds=a.dtype.kind, truncates=False) for a in _MATRICES),
        *(sample(a, np.full(a.shape[:-2], 0.85), kinds=a.dtype.kind, truncates=True) for a in _MATRICES[1:]),
    ],
)
pinv.def_lowering(_pinv)
pinv.def_leading_batch(pinv)


@pinv.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, truncates: bool) -> list[Any]:
    (a, cutoff), (p,), (da, _) = primals, outputs, tangents
    if da is None:
        return [None]
    da = da + _mixing_across_the_cutoff(a, cutoff, da) if truncates else da
    if same(a.shape[-1], min(a.shape[-2:])):
        return [_tall_pinv_tangent(a, p, da)]
    return [transposed(_tall_pinv_tangent(transposed(a), transposed(p), transposed(da)))]


def _tall_pinv_tangent(a: Any, p: Any, da: Any) -> Any:
    """Golub and Pereyra's formula, grouped so that no product is square in the longer side."""
    dah, ph, moved = adjoint_of(da), adjoint_of(p), p @ da
    out_of_range = (p @ ph) @ (dah - (dah @ a) @ p)
    return out_of_range + (adjoint_of(moved) - (p @ a) @ adjoint_of(moved) - moved) @ p


def _mixing_across_the_cutoff(a: Any, cutoff: Any, da: Any) -> Any:
    """What the dropped singular values add to the tangent of the truncated matrix."""
    u, s, vh = svd(a, full=False)
    kept, p = s > cutoff[..., None] * s[..., :1], adjoint_of(u) @ da @ adjoint_of(vh)
    rows, columns, across = s[..., :, None], s[..., None, :], kept[..., :, None] != kept[..., None, :]
    small, large = np.minimum(rows, columns), np.maximum(rows, columns)
    weight = np.where(across, small / np.where(across, large**2 - small**2, 1), 0)
    return u @ ((p * small + adjoint_of(p) * large) * weight) @ vh
