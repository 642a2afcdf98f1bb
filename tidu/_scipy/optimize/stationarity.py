"""Differentiates a minimum by the conditions of Karush, Kuhn and Tucker.

A bound or constraint that holds with equality at the minimum is *active*, and does so nearby. The others do not count.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tidu._scipy.callbacks import called_back
from tidu._scipy.optimize.active_set import active_set
from tidu._scipy.optimize.solving import Found
from tidu._tracing.array.traced_array import asarray
from tidu._transforms.jacobians import jacfwd, jacrev
from tidu._transforms.reverse import grad, stop_gradient
from tidu_rules.types import ArrayType

_MOST_FOR_A_MODEL = 256  # with more unknowns and only bounds, no quadratic model is made, as that needs the Hessian
_NEAR = 1e-3  # interior-point methods and Brent's stop short of a limit by about this
_TOLERANCE = 1e-4  # the loosest of SciPy's defaults in x, Nelder and Mead's


class Limits(NamedTuple):
    lower: Any = -np.inf
    upper: Any = np.inf

    def nearer_side(self, values: Any) -> Any:
        """A side is -1 for the lower limit, 1 for the upper one, and 0 for neither."""
        return np.where(values - self.lower <= self.upper - values, -1, 1)

    def on(self, sides: Any) -> Any:
        return np.where(sides < 0, self.lower, self.upper)


class Constraints(NamedTuple):
    function: Callable[[Any], Any]
    limits: Limits


def minimum(
    found: Found, objective: Callable[[Any], Any], bounds: Limits | None, constraints: Constraints | None = None
) -> Any:
    """`found.x`, with its derivatives."""

    def slopes(x: Any, multipliers: Any = None) -> Any:
        def lagrangian(x: Any) -> Any:
            pulls = 0 if constraints is None or multipliers is None else multipliers * constraints.function(x)
            return np.sum(objective(x)) - np.sum(pulls)

        return grad(lagrangian)(x)

    if bounds is None and constraints is None:
        return found.solving(lambda x: [slopes(x)], tolerance=_TOLERANCE)[0]
    box = bounds or Limits()
    if constraints is None and found.x.size > _MOST_FOR_A_MODEL:
        held, active, multipliers = _held_at_bounds(found.x, slopes, stop_gradient(box)), None, None
    else:
        held, active, multipliers = _by_quadratic_model(found, slopes, box, constraints)

    def equations(x: Any, *multipliers: Any) -> list[Any]:
        stationary = np.where(held != 0, x - box.on(held), slopes(x, *multipliers))
        if constraints is None:
            return [stationary]
        return [
            stationary,
            np.where(active != 0, constraints.function(x) - constraints.limits.on(active), *multipliers),
        ]

    return found.solving(equations, *[] if constraints is None else [multipliers], tolerance=_TOLERANCE)[0]


def _held_at_bounds(x: Any, slopes: Callable[[Any], Any], bounds: Limits) -> Any:
    """The side for each entry that is near a bound, and would go on past it from there."""
    sides = bounds.nearer_side(x)
    is_near = np.abs(x - bounds.on(sides)) <= _NEAR**2 * np.max(np.abs(x))
    is_drawn = is_near & (stop_gradient(slopes(x)) * sides < 0)
    is_drawn &= stop_gradient(slopes(np.where(is_drawn, bounds.on(sides), x))) * sides < 0
    return np.where(is_drawn | (asarray(bounds.lower) == bounds.upper), sides, 0)


def _by_quadratic_model(
    found: Found, slopes: Callable[..., Any], bounds: Limits, constraints: Constraints | None
) -> tuple[Any, Any, Any]:
    """The sides of the bounds and of the constraints that are active, and the multipliers of the latter.

    How near a limit is says little, so those that are near only start the search for the minimum of a model.
    """
    x, n = found.x, found.x.size
    function, limits = constraints or (lambda x: np.zeros(0), Limits(np.zeros(0), np.zeros(0)))
    values, normals, slope, bounds, limits = stop_gradient(
        (function(x), jacrev(function)(x), slopes(x), bounds, limits)
    )
    values, normals = np.append(x, values), np.concatenate([np.eye(n), np.reshape(normals, (-1, n))])
    limits = Limits(*[np.append(np.broadcast_to(bound, x.shape), limit) for bound, limit in zip(bounds, limits)])
    sides = limits.nearer_side(values)
    is_near = np.abs(values - limits.on(sides)) <= 10 * _NEAR * (np.abs(normals) @ np.ravel(np.abs(x) + _NEAR))
    rough = np.ravel(slope) @ np.linalg.pinv(np.where(is_near[:, None], normals, 0))
    model = {
        "hessian": np.reshape(stop_gradient(jacfwd(slopes)(x, rough[n:])), (n, n)),
        "slope": np.ravel(slope),
        "normals": normals,
        "room": np.stack([side - values for side in limits]),
        "sides": np.where(is_near, sides, 0),
    }
    types = [ArrayType(values.shape, np.int64), ArrayType(values.shape, float)]
    sides, multipliers = called_back(found.routine, model, lambda given: active_set(**given), types)
    return sides[:n].reshape(x.shape), sides[n:], multipliers[n:]
