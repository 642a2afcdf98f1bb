"""Differentiates a minimum by the conditions of Karush, Kuhn and Tucker.

A bound or constraint that holds with equality at the minimum is *active*, and does so nearby. The others do not count.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tidu._scipy.optimize.solving import Found
from tidu._tracing.array.traced_array import asarray
from tidu._transforms.jacobians import jacrev
from tidu._transforms.reverse import grad, stop_gradient

# Interior-point methods and Brent's stop short of a bound, by less than this.
_NEAR_A_BOUND = 1e-3
_ON_A_CONSTRAINT = 1e-5
_TOLERANCE = 1e-4  # the loosest of SciPy's defaults in x, Nelder and Mead's


class Limits(NamedTuple):
    lower: Any = -np.inf
    upper: Any = np.inf

    def nearest(self, values: Any) -> Any:
        return np.where(values - self.lower <= self.upper - values, self.lower, self.upper)


class Constraints(NamedTuple):
    function: Callable[[Any], Any]
    limits: Limits


def minimum(
    found: Found, objective: Callable[[Any], Any], bounds: Limits | None, constraints: Constraints | None = None
) -> Any:
    """`found.x`, with its derivatives."""
    x, multipliers = found.x, []
    if constraints is not None:
        is_active, multiplier = _active_constraints(x, objective, bounds or Limits(), constraints)
        multipliers = [multiplier]

    def slopes(x: Any, *multipliers: Any) -> Any:
        def lagrangian(x: Any) -> Any:
            pulls = [np.sum(np.where(is_active, each * constraints.function(x), 0)) for each in multipliers]  # type: ignore[union-attr]
            return np.sum(objective(x)) - sum(pulls)

        return grad(lagrangian)(x)

    is_held: Any = bounds and _held_at_bounds(
        x, lambda x: stop_gradient(slopes(x, *multipliers)), stop_gradient(bounds)
    )

    def equations(x: Any, *multipliers: Any) -> list[Any]:
        stationary = slopes(x, *multipliers)
        result = [stationary if bounds is None else np.where(is_held, x - bounds.nearest(x), stationary)]
        if constraints is not None:
            values = constraints.function(x)
            result.append(np.where(is_active, values - constraints.limits.nearest(values), multipliers[0]))
        return result

    return found.solving(equations, *multipliers, tolerance=_TOLERANCE)[0]


def _held_at_bounds(x: Any, slopes: Callable[[Any], Any], bounds: Limits) -> Any:
    """The entries that are near a bound, and would go on past it from there."""
    nearest = bounds.nearest(x)
    outwards = np.where(nearest == bounds.lower, -1, 1)
    is_drawn = (np.abs(x - nearest) <= _NEAR_A_BOUND * (1 + np.abs(x))) & (slopes(x) * outwards < 0)
    return (asarray(bounds.lower) == bounds.upper) | is_drawn & (slopes(np.where(is_drawn, nearest, x)) * outwards < 0)


def _active_constraints(
    x: Any, objective: Callable[[Any], Any], bounds: Limits, constraints: Constraints
) -> tuple[Any, Any]:
    """Which are active, and the multipliers that best balance the objective's slope in the entries that are free."""
    values, normals, slope, bounds, limits = stop_gradient(
        (
            constraints.function(x),
            jacrev(constraints.function)(x),
            grad(lambda x: np.sum(objective(x)))(x),
            bounds,
            constraints.limits,
        )
    )
    reach = _ON_A_CONSTRAINT * np.max(np.abs(x)) + np.finfo(float).eps ** 0.75
    is_active = np.abs(values - limits.nearest(values)) <= reach * np.linalg.norm(normals, axis=1)
    is_active |= limits.lower == limits.upper
    is_free = np.abs(x - bounds.nearest(x)) > reach
    return is_active, np.where(is_free, slope, 0) @ np.linalg.pinv(np.where(is_active[:, None] & is_free, normals, 0))
