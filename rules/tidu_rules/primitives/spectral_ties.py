"""How eigenvectors and singular vectors turn, where their values may be tied.

Vectors with a tied value are any basis of their subspace, so they have no derivative, and none is given to their
turning among themselves. That is right for a function of the values alone, of other vectors, or of the subspace alone.
For any other function it would be silently wrong, so two primitives, which are otherwise zero, make the derivative NaN.
A third does that for the second derivative of a function of the values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.derived_rules import conform
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.primitives.matrices import adjoint_of, conjugated, diagonal_of, on_diagonal, transposed
from tidu_rules.types import ArrayType, real_dtype
from tidu_rules.values import Linear

TIE_ROUNDINGS = 64  # values are tied if they differ by no more than this many roundings of the largest


def _largest(x: Any, axis: Any = (-2, -1)) -> Any:
    return np.max(np.abs(x), axis=axis, keepdims=True, initial=0)


def _half_precision(x: Any) -> float:
    return float(np.finfo(x.dtype).eps) ** 0.5


def _is_noticeable(x: Any, scale: Any) -> Any:
    return np.abs(x) > scale * _half_precision(x)


def rounding_of(values: Any) -> Any:
    """The size below which one of `values`, or a difference between them, cannot be told from 0."""
    return _largest(values, -1) * (TIE_ROUNDINGS * float(np.finfo(values.dtype).eps))


def reciprocal_above(x: Any, least: Any) -> Any:
    """`1 / x`, or 0 where `x` is no larger than `least`."""
    negligible = np.abs(x) <= least
    return np.where(negligible, 0, 1 / np.where(negligible, 1, x))


def _guard_types(p: ArrayType, *rest: ArrayType, normal: bool) -> tuple[ArrayType, ArrayType]:
    return ArrayType(p.shape[:-1], real_dtype(p.dtype) if normal else p.dtype), p


def _guard(p: Any, closed: Any, weights: Any, *, normal: bool) -> tuple[Any, Any]:
    alarm = np.where(closed & _is_noticeable(p, _largest(p)), p.dtype.type(np.nan), p.dtype.type(0))
    return np.zeros_like(p, weights.dtype, shape=p.shape[:-1]), alarm


def _verdict(of_values: Any, of_turning: Any, closed: Any, weights: Any, used: Any, *, normal: bool) -> Any:
    """The transpose of `_guard`, which sees how the values and the vectors are used together.

    Values that are mere rounding, as at a deficient rank, are tied and yet differ in proportion. A function that
    scales each vector by its value feels that difference, and `weights` has its reciprocal.
    """
    against_basis = 0.5 * (of_turning - adjoint_of(of_turning)) if normal else of_turning
    columns, scale, in_proportion = _largest(of_turning, -2), _largest(of_turning), weights != 0
    pairs = columns + transposed(columns)
    depends_on_basis = ~in_proportion & _is_noticeable(against_basis, scale)
    # A function such as a matrix square root needs its divided differences at a tie, and cotangents do not hold those.
    spread = _is_noticeable(of_values[..., None] - of_values[..., None, :], _largest(of_values, -1)[..., None])
    pairs_them = (used[..., None] & _is_noticeable(of_turning, scale)) | (spread & (~in_proportion | (pairs == 0)))
    felt = np.where(closed & _is_noticeable(against_basis, pairs), against_basis * conjugated(weights), 0)
    return np.where(closed & ~on_diagonal(closed) & (depends_on_basis | pairs_them), np.nan, felt)


_NO_TIES = np.zeros((2, 2), bool), np.zeros((2, 2))

# What to add to the tangents of the values and of the turning: zeros, and NaN where `p` opens a closed gap.
tie_guard = BuiltIn("tie_guard", _guard, _guard_types, [sample((2, 2), *_NO_TIES, normal=True)])
tie_guard.linear_in((0,))
tie_guard.def_lowering(_guard)
tie_guard.def_leading_batch(tie_guard)


@tie_guard.def_masked_transpose
def _(builder: Any, cotangents: Any, masks: Any, inputs: Any, *, normal: bool) -> tuple[list[Any], list[Any]]:
    (of_values, of_turning), (_, closed, weights), none = cotangents, (x.primal for x in inputs), [None] * 3
    if of_turning is None:
        return none, none
    zeros = np.zeros_like(weights, shape=weights.shape[:-1])
    used = np.full_like(zeros, of_values is not None, bool) if masks[0] is None else masks[0]
    verdict = tie_verdict(zeros if of_values is None else of_values, of_turning, closed, weights, used, normal=normal)
    return [verdict, None, None], none


@tie_guard.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, normal: bool) -> list[Any]:
    return [None, None] if tangents[0] is None else list(tie_guard(tangents[0], *primals[1:], normal=normal))


tie_verdict = BuiltIn(
    "tie_verdict",
    _verdict,
    lambda of_values, of_turning, *rest, normal: of_turning,
    [sample((2,), (2, 2), *_NO_TIES, np.ones(2, bool), kinds="f", normal=True)],
)
tie_verdict.linear_in((0, 1))
tie_verdict.def_lowering(_verdict)
tie_verdict.def_leading_batch(tie_verdict)


@tie_verdict.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, normal: bool) -> list[Any]:
    _, alarm = tie_guard(*cotangents, inputs[2].primal, inputs[3].primal, normal=normal)
    return [None, alarm if isinstance(inputs[1], Linear) else None, None, None, None]


# The curvature of f(values) has a term `(f_i - f_j) / gap * p_ij * q_ij` for each pair of values, where `p` and `q`
# are the two tangents of the matrix. At a tie that is 0 / 0, even where the slopes `f_i` are 0. In forward mode the
# alarm of `tie_guard` stands for it. For reverse mode `tie_curvature` is added to the tangent of the values. It is 0,
# and only its last two stages, which are transposes of its derivative in the values, give NaN.
_TRANSPOSED_STAGE = {
    "tangent": "cotangent",
    "cotangent": "tangent",
    "slope of tangent": "alarm",
    "alarm": "slope of tangent",
    "slope of cotangent": "alarm if moved",
    "alarm if moved": "slope of cotangent",
}


def _curvature(x: Any, values: Any, closed: Any, *, stage: str) -> Any:
    if not stage.startswith("alarm"):
        return np.zeros_like(x)
    alarm = closed if stage == "alarm" else closed & _is_noticeable(x, _largest(x))
    return np.where(alarm, x.dtype.type(np.nan), x.dtype.type(0))


tie_curvature = BuiltIn(
    "tie_curvature", _curvature, lambda x, *rest, stage: x, [sample((2, 2), (2,), _NO_TIES[0], stage="tangent")]
)
tie_curvature.linear_in((0,))
tie_curvature.def_lowering(_curvature)
tie_curvature.def_leading_batch(tie_curvature)


@tie_curvature.def_masked_transpose
def _(builder: Any, cotangents: Any, masks: Any, inputs: Any, *, stage: str) -> tuple[list[Any], list[Any]]:
    closed = inputs[2].primal if masks[0] is None else inputs[2].primal & masks[0]
    result = tie_curvature(cotangents[0], inputs[1].primal, closed, stage=_TRANSPOSED_STAGE[stage])
    return [result, None, None], [closed, None, None]


@tie_curvature.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, stage: str) -> list[Any]:
    (x, values, closed), (dx, dvalues, _) = primals, tangents
    terms = [] if dx is None else [tie_curvature(dx, values, closed, stage=stage)]
    # A constant cotangent is that of a linear function, such as the nuclear norm, which lacks the term.
    if dvalues is not None and (stage == "tangent" or (stage == "cotangent" and dx is not None)):
        closed = closed & _is_noticeable(x, _largest(x)) if stage == "tangent" else closed
        terms.append(tie_curvature(conform(dvalues[..., None], x), values, closed, stage=f"slope of {stage}"))
    return [sum(terms[1:], terms[0]) if terms else None]


def is_closed(gaps: Any, values: Any) -> Any:
    return np.abs(gaps) <= rounding_of(values)[..., None]


def _gaps(values: Any) -> tuple[Any, Any]:
    """The differences between `values`, and which pairs are tied."""
    gaps = values[..., None, :] - values[..., :, None]
    return gaps, is_closed(gaps, values) & ~on_diagonal(gaps)


def curvature_guard(values: Any, p: Any, closed: Any) -> Any:
    """Zeros to add to the tangent of `values`, whose own derivative is NaN where `p` opens a `closed` gap."""
    return conform(np.sum(tie_curvature(p, values, closed, stage="tangent"), axis=-1), values)


def values_tangent(values: Any, p: Any, signs: Any = None) -> Any:
    """`p` is the tangent of the matrix in the basis of its vectors."""
    slopes = conform(diagonal_of(p), values)
    return (slopes if signs is None else slopes * signs) + curvature_guard(values, p, _gaps(values)[1])


def over_gaps(p: Any, gaps: Any, closed: Any, values: Any, normal: bool = True) -> tuple[Any, Any]:
    """Zeros to add to the tangent of `values`, and `p / gaps` where the `gaps` between them are more than rounding."""
    sizes = np.abs(values)
    proportion = (sizes[..., None, :] + sizes[..., :, None]) * _half_precision(p) + float(np.finfo(p.dtype).tiny)
    weights = stop_gradient(reciprocal_above(gaps, proportion))
    for_values, alarm = tie_guard(p, closed, weights, normal=normal)
    return for_values, p * reciprocal_above(gaps, rounding_of(values)[..., None]) + alarm


def perturbed(values: Any, p: Any, normal: bool = True) -> tuple[Any, Any]:
    """The tangent of `values`, and the matrix that the vectors are multiplied by to give theirs.

    `p` is the tangent of the matrix in the basis of its vectors. If that basis is `normal`, `p` is Hermitian.
    """
    for_values, turning = over_gaps(p, *_gaps(values), values, normal)
    return values_tangent(values, p) + for_values, turning


def phase_to_keep_real(entries: Any, tangents: Any) -> Any:
    """The relative change of each vector that keeps one of its `entries` real, as LAPACK does."""
    return np.imag(tangents) * (-1j * reciprocal_above(np.real(entries), _half_precision(entries)))
