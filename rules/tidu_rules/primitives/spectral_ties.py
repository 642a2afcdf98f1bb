"""How eigenvectors and singular vectors turn, where their values may be tied.

Vectors with a tied value are any basis of their subspace, so they have no derivative, and none is given to their
turning among themselves. That is right for a function of the values alone, of other vectors, or of the subspace alone.
For any other function it would be silently wrong, so an alarm makes the derivative NaN.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.matrices import adjoint_of, diagonal_of, on_diagonal, total, transposed
from tidu_rules.types import ArrayType, real_dtype

TIE_ROUNDINGS = 64  # values are tied if they differ by no more than this many roundings of the largest


def _largest(x: Any, axes: tuple[int, ...]) -> Any:
    return np.sum(np.abs(x), axis=axes, keepdims=True) if 0 in x.shape else np.max(np.abs(x), axis=axes, keepdims=True)


def rounding_of(values: Any) -> Any:
    """The size below which one of `values`, or a difference between them, cannot be told from 0."""
    return _largest(values, (-1,)) * (TIE_ROUNDINGS * float(np.finfo(values.dtype).eps))


def reciprocal_above(x: Any, least: Any) -> Any:
    """`1 / x`, or 0 where `x` is no larger than `least`."""
    negligible = np.abs(x) <= least
    return np.where(negligible, 0, 1 / np.where(negligible, 1, x))


def _alarm(x: Any, scale: Any, watched: Any) -> Any:
    noticeable = np.abs(x) > _largest(scale, (-2, -1)) * float(np.finfo(x.dtype).eps) ** 0.5
    return np.where(watched & noticeable, x.dtype.type(np.nan), x.dtype.type(0))


_NONE_TIED = np.zeros((2, 2), bool)

# Zero, and so linear, unless a watched entry of `x` is noticeable beside `scale`. Such an entry is NaN.
alarm = BuiltIn("alarm", _alarm, lambda x, scale, watched: x, [sample((2, 2), (2, 2), _NONE_TIED)])
alarm.linear_in((0, 1))
alarm.def_lowering(_alarm)
alarm.def_leading_batch(alarm)
alarm.def_transpose(lambda builder, cotangents, inputs: [None, None, None])


class _TieGuard(BuiltIn):
    """Zeros to add to the tangents of the values and of the turning. Transposed, it sees how both are used."""

    def _transpose_masked(self, builder: Any, cotangents: Any, masks: Any, inputs: Any, params: Any) -> Any:
        (of_values, of_turning), tied = cotangents, inputs[1].primal
        if of_turning is None:
            return [None, None], [None, None]
        against_basis = of_turning - adjoint_of(of_turning) if params["normal"] else of_turning
        result = alarm(against_basis, of_turning, tied)
        if of_values is not None:
            # A function that pairs values with vectors, such as a matrix square root, needs its own second divided
            # differences at a tie, and cotangents do not hold those.
            used = tied if masks[0] is None else tied & masks[0][..., None]
            spread = np.broadcast_to(of_values[..., None], tied.shape).astype(result.dtype)
            result = total(
                result, alarm(of_turning, of_turning, used), alarm(spread - transposed(spread), spread, tied)
            )
        return [result, None], [None, None]

    def _transpose(self, builder: Any, cotangents: Any, inputs: Any, params: Any) -> Any:
        return self._transpose_masked(builder, cotangents, [None, None], inputs, params)[0]


def _tie_guard(p: Any, tied: Any, *, normal: bool) -> tuple[Any, Any]:
    return np.zeros(p.shape[:-1], real_dtype(p.dtype) if normal else p.dtype), _alarm(p, p, tied)


tie_guard = _TieGuard(
    "tie_guard",
    _tie_guard,
    lambda p, tied, *, normal: (ArrayType(p.shape[:-1], real_dtype(p.dtype) if normal else p.dtype), p),
    [sample((2, 2), _NONE_TIED, normal=True)],
)
tie_guard.linear_in((0,))
tie_guard.def_jvp(lambda builder, primals, outputs, tangents, **rest: list(tie_guard(tangents[0], primals[1], **rest)))
tie_guard.def_leading_batch(tie_guard)


@tie_guard.def_lowering
def _(p: Any, tied: Any, *, normal: bool) -> tuple[Any, Any]:
    return np.zeros_like(p, real_dtype(p.dtype) if normal else p.dtype, shape=p.shape[:-1]), _alarm(p, p, tied)


def perturbed(values: Any, p: Any, normal: bool = True) -> tuple[Any, Any]:
    """The tangent of `values`, and the matrix that the vectors are multiplied by to give theirs.

    `p` is the tangent of the matrix in the basis of its vectors. If that basis is `normal`, `p` is Hermitian.
    """
    gaps, least = values[..., None, :] - values[..., :, None], rounding_of(values)[..., None]
    for_values, for_turning = tie_guard(p, (np.abs(gaps) <= least) & ~on_diagonal(p), normal=normal)
    moved = diagonal_of(p)
    return (np.real(moved) if normal else moved) + for_values, p * reciprocal_above(gaps, least) + for_turning


def phase_to_keep_real(entries: Any, tangents: Any) -> Any:
    """The relative change of each vector that keeps one of its `entries` real, as LAPACK does."""
    least = float(np.finfo(entries.dtype).eps) ** 0.5
    return np.imag(tangents) * (-1j * reciprocal_above(np.real(entries), least))
