"""`Rotation`, and with it `Slerp`.

From SciPy 1.17 it is Python, over a compiled backend and one for any array. Here the second is followed in place of
the first, except where its derivatives would be wrong or NaN: at the identity, and at an orthogonal matrix.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
import scipy
from scipy.spatial import transform

from tidu._scipy.serving import follow, refuse
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.scalars import require
from tidu._tracing.follow.substitutes import substitute
from tidu._tracing.surface.linalg_operands import described
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.conversion import stop_gradient
from tidu_rules.primitives.polar import unitary_factor

GIMBAL_LOCK = 1e-7  # SciPy's threshold, in radians
SMALL_SQUARE = 1e-4  # below this, the series here are exact to rounding, and the closed forms' curvatures lose digits


def _near_zero_or_not(square: Any, series: list[float], closed_form: Any) -> Any:
    """An even function of a length, from its `square`. The length itself has no derivative at 0."""
    is_small = square < SMALL_SQUARE
    return np.where(is_small, np.polyval(series[::-1], square), closed_form(np.sqrt(np.where(is_small, 1, square))))


def from_rotvec(rotvec: Any, degrees: bool = False) -> Any:
    if (rotvec := asarray(rotvec)).shape[-1:] != (3,):
        raise ShapeError(f"a rotation vector has 3 entries, and {described(rotvec)} does not hold such.")
    half = (np.deg2rad(rotvec) if degrees else rotvec) / 2
    square = np.sum(half * half, axis=-1, keepdims=True)
    sinc = _near_zero_or_not(square, [1, -1 / 6, 1 / 120, -1 / 5040], lambda x: np.sin(x) / x)
    return np.concatenate([half * sinc, _near_zero_or_not(square, [1, -1 / 2, 1 / 24, -1 / 720], np.cos)], axis=-1)


def as_rotvec(quat: Any, degrees: bool = False) -> Any:
    quat = as_quat(quat, canonical=True)
    axis, cosine = quat[..., :3], quat[..., 3:]
    square = np.sum(axis * axis, axis=-1, keepdims=True)
    ratio = _near_zero_or_not(square, [1, 1 / 6, 3 / 40, 5 / 112, 35 / 1152], lambda x: np.arctan2(x, cosine) / x)
    return np.rad2deg(2 * ratio * axis) if degrees else 2 * ratio * axis


def from_matrix(matrix: Any, assume_valid: bool = False) -> Any:
    """SciPy projects a matrix on the rotations unless it is orthogonal already.

    The value here is SciPy's, but the slope is always that of the projection, which nearly all neighbours get.
    """
    if (matrix := asarray(matrix)).shape[-2:] != (3, 3):
        raise ShapeError(f"a rotation matrix is 3 by 3, and {described(matrix)} does not hold such.")
    if not assume_valid:
        error = ValueError("a rotation matrix must have a positive determinant.")
        nearest = unitary_factor(require(matrix, np.any(np.linalg.det(matrix) <= 0), error))
        is_kept = np.all(np.isclose(matrix @ matrix.mT, np.eye(3), atol=1e-12), axis=(-2, -1), keepdims=True)
        matrix = nearest + stop_gradient(np.where(is_kept, matrix - nearest, 0))
    return follow(_portable.from_matrix, matrix, assume_valid=True)


def power(quat: Any, n: Any) -> Any:
    """SciPy's shortcuts for the powers 0, 1 and -1 would lose the slope in `n`. The last two keep `quat`'s sign."""
    if type(n) is not TracedArray:
        return follow(_portable.pow, quat, n)
    quat, n = asarray(quat), n.reshape(())
    result = from_rotvec(n * as_rotvec(quat))
    return np.where((abs(n) == 1) & (quat[..., 3:] < 0), -result, result)


def as_quat(quat: Any, canonical: bool = False, *, scalar_first: bool = False) -> Any:
    return follow(_portable.as_quat, quat, canonical, scalar_first=scalar_first).copy()


def as_euler(quat: Any, seq: Any, degrees: bool = False, *, suppress_warnings: bool = False) -> Any:
    """By Bernardes and Viollet's method (2022). The other backend would give -π for an angle of π."""
    transform.Rotation.identity().as_euler(seq, suppress_warnings=True)  # for its checks of `seq`
    order = 1 if seq.islower() else -1
    i, j, last = ("xyz".index(letter) for letter in seq.lower()[::order])
    parity = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = quat[..., 3], quat[..., i], quat[..., j], quat[..., 3 - i - j] * parity
    if i != last:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle, mean, half_gap = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b)), np.arctan2(b, a), np.arctan2(d, c)
    # In gimbal lock only the sum or the difference of the outer angles is determined, and the last in `seq` is made 0.
    mean, half_gap = (
        np.where(np.pi - middle <= GIMBAL_LOCK, -order * half_gap, mean),
        np.where(middle <= GIMBAL_LOCK, -order * mean, half_gap),
    )
    angles = [mean - half_gap, middle, mean + half_gap]
    if i != last:
        angles[1:] = middle - np.pi / 2, angles[2] * parity
    result = np.stack(angles[::order], axis=-1)
    result = result - 2 * np.pi * np.sign(result) * (np.abs(result) > np.pi)
    return np.rad2deg(result) if degrees else result


def _refuse_class(kind: type, because: str) -> None:
    methods = (getattr(kind, name) for name in vars(kind) if not name.startswith("_") or name in ("__mul__", "__pow__"))
    refuse(kind, *filter(callable, methods), because=because)


_OWN = {function.__name__: function for function in (as_quat, as_rotvec, from_matrix, from_rotvec)} | {"pow": power}
# The backends agree on these. They do not on `as_euler`, `as_davenport` and `reduce`.
_FOLLOWED = """align_vectors apply approx_equal as_matrix as_mrp compose_quat from_davenport
from_euler from_mrp from_quat inv magnitude mean setitem"""

if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0":
    _compiled, _portable = (importlib.import_module(f"{transform.__name__}._rotation_{end}") for end in ("cy", "xp"))
    for _name in _FOLLOWED.split():
        substitute(getattr(_compiled, _name))(followed(getattr(_portable, _name)))
    for _name, _function in _OWN.items():
        substitute(getattr(_compiled, _name))(substitute(getattr(_portable, _name))(_function))
    substitute(_compiled.as_euler)(as_euler)
    refuse(transform.Rotation.as_davenport, transform.Rotation.reduce, because="tidu has no rule for it.")
else:
    _refuse_class(transform.Rotation, "that needs SciPy 1.17 or later.")
_refuse_class(transform.RigidTransform, "use a Rotation and a translation.")
refuse(transform.RotationSpline, because="it iterates towards its rates, which would give a wrong derivative.")
