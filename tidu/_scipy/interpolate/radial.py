"""Radial basis functions: a sum of one kernel about each data point, and a polynomial."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import RBFInterpolator

from tidu._scipy.interpolate.basis import real
from tidu._scipy.serving import serves, unsupported
from tidu._scipy.stencils import inexact
from tidu._tracing.array.traced_array import asarray
from tidu_rules.errors import ShapeError


def _flat_at_zero(kernel: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a kernel that is not smooth in the squared distance, where a point meets a centre."""
    return lambda square: np.where(square == 0, 0, kernel(np.where(square == 0, 1, square)))


# As functions of the squared distance.
_KERNELS: dict[str, Callable[[Any], Any]] = {
    "linear": _flat_at_zero(lambda square: -np.sqrt(square)),
    "thin_plate_spline": _flat_at_zero(lambda square: square * np.log(square) / 2),
    "cubic": _flat_at_zero(lambda square: square * np.sqrt(square)),
    "quintic": _flat_at_zero(lambda square: -(square**2) * np.sqrt(square)),
    "multiquadric": lambda square: -np.sqrt(1 + square),
    "inverse_multiquadric": lambda square: 1 / np.sqrt(1 + square),
    "inverse_quadratic": lambda square: 1 / (1 + square),
    "gaussian": lambda square: np.exp(-square),
}


def _basis(rbf: Any, x: Any) -> tuple[Any, Any]:
    """The kernels and the monomials, with a row for each point."""
    square = np.sum(((x[:, None] - real(rbf.y)) * rbf.epsilon) ** 2, axis=-1)
    scaled, one = ((x - rbf._shift) / rbf._scale).T, np.ones(len(x))
    monomials = [functools.reduce(operator.mul, np.repeat(scaled, powers, axis=0), one) for powers in rbf.powers]
    return _KERNELS[rbf.kernel](square), np.stack(monomials, axis=1) if monomials else np.zeros((len(x), 0))


@serves(RBFInterpolator.__init__)
def fit(self: Any, y: Any, d: Any, smoothing: Any, kernel: Any, epsilon: Any, degree: Any) -> None:
    """SciPy sets the object up for data of these shapes, and solves nothing since it is told of `neighbors`."""
    y, d = real(y), inexact(d)
    if d.dtype.kind == "c":
        raise unsupported(RBFInterpolator, "complex data")
    scale = None if epsilon is None else 1.0
    RBFInterpolator.__init__(self, np.zeros(y.shape), np.zeros(d.shape), len(y), 0.0, kernel, scale, degree)
    self.y, self.d, self.neighbors = y, d.reshape(len(y), -1), None
    self.smoothing, self.epsilon = np.broadcast_to(real(smoothing), len(y)), 1.0 if epsilon is None else real(epsilon)
    low, high = np.min(y, axis=0), np.max(y, axis=0)
    self._shift, self._scale = (high + low) / 2, np.where(high == low, 1, (high - low) / 2)
    kernels, monomials = _basis(self, y)
    count = len(self.powers)
    system = np.block([[kernels + np.diag(self.smoothing), monomials], [monomials.T, np.zeros((count, count))]])
    self._coeffs = np.linalg.solve(system, np.pad(self.d, ((0, count), (0, 0))))


@serves(RBFInterpolator.__call__)
def call(self: Any, x: Any) -> Any:
    if self.neighbors is not None:
        raise unsupported(RBFInterpolator, "the argument `neighbors`")
    if (x := real(x)).ndim != 2 or x.shape[1] != self.y.shape[1]:
        raise ShapeError(f"the points need a row of {self.y.shape[1]} coordinates each, and have the shape {x.shape}.")
    values = np.hstack(_basis(self, x)) @ asarray(self._coeffs)
    if np.dtype(self.d_dtype).kind == "c":
        values = values[:, ::2] + 1j * values[:, 1::2]
    return values.reshape(len(x), *self.d_shape)
