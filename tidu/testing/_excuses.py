"""Innocent explanations of a gap between a rule and a finite difference. Each is something that right rules show."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tidu.testing._differences import Estimate, Ladder, jumps_near
from tidu.testing._point import Point, Positions
from tidu.testing._rounding import rounding_error

_NEIGHBOURS = 12  # points near the suspect at which the rule is asked again
_ADDITIVITY_TRIALS = 8
# Far below `_SMALL`, an argument may be near a solver's absolute tolerance. Its slope may then be off by the second.
_SMALL, _SOLVER_TOLERANCE = 0.1, 1e-6
_TAIL = 3e-7  # the share of its size elsewhere by which a right slope may be off


def ladder_along(point: Point, direction: np.ndarray) -> Ladder:
    return Ladder(lambda step: point.evaluate(point.x + step * direction), point.y, point.eps, point.tiny, point.rtol)


def size_elsewhere(scaled: Callable[[float], float]) -> float:
    """How large a quantity gets when the arguments are mirrored, or drawn towards zero, by the factor it is given."""
    return _largest([scaled(factor) for factor in (-1.0, 1 / 2, 1 / 8, 1 / 64, 1 / 1024)])


def _largest(numbers: np.typing.ArrayLike) -> float:
    sizes = np.abs(numbers)
    return float(sizes[np.isfinite(sizes)].max(initial=0))


@dataclasses.dataclass(frozen=True, eq=False)
class Suspect:
    """One `entry` of the derivative along a `direction` that moves one coordinate, which differences have refuted.

    The direction moves that by `unit`. The `claim` is what the rules give, `best` is what differences give, and `gap`
    is the distance between the two.
    """

    point: Point
    direction: np.ndarray
    active: Positions
    entry: int

    @cached_property
    def coordinate(self) -> int:
        return int(np.flatnonzero(self.direction)[0])

    @cached_property
    def unit(self) -> float:
        return float(self.direction[self.coordinate])

    @cached_property
    def claims(self) -> np.ndarray:
        return self.point.slope(self.direction, self.active)

    @cached_property
    def claim(self) -> float:
        return self.claims[self.entry]

    @cached_property
    def best(self) -> Estimate:
        every = ladder_along(self.point, self.direction).estimate()
        return Estimate(every.slope[self.entry], every.error[self.entry], every.step[self.entry])

    @cached_property
    def gap(self) -> float:
        if np.isfinite(self.claim):
            return float(abs(self.claim - self.best.slope))
        return float(abs(self.best.slope)) if self.point.depth else np.inf

    def claim_at(self, x: np.ndarray) -> float:
        try:
            return self.point.slope(self.direction, self.active, x)[self.entry]
        except Exception:
            return np.nan

    @cached_property
    def _nearby(self) -> np.ndarray:
        point, rng = self.point, self.point.rng()
        nudge = max(1e-4 * float(self.best.step), 16 * point.eps) * point.scale
        return np.array(
            [self.claim_at(point.x + nudge * point.inputs.random(rng, self.active)) for _ in range(_NEIGHBOURS)]
        )

    @cached_property
    def is_isolated(self) -> bool:
        """Whether the rule says something else right beside the point."""
        if np.isfinite(self.claim):
            return not np.all(np.abs(self._nearby - self.claim) < self.gap / 4)
        return bool(np.isfinite(self._nearby).all())

    def is_excused(self) -> bool:
        return (
            self._is_out_of_range()
            or self._is_in_a_tail()
            or self._varies_within_a_step()
            or self._is_rounding()
            or self._is_an_inexact_solve()
            or self._is_made_up_by_a_jump()
            or self._is_a_ripple()
            or self._is_below_a_tolerance()
            or ((self.is_isolated or not np.isfinite(self.claim)) and not self._is_differentiable())
        )

    def _is_out_of_range(self) -> bool:
        """Products of extreme numbers leave the range of floats. Unless that is what is sought, it is forgiven."""
        point, slope = self.point, abs(self.best.slope)
        if point.settings.extremes and not point.depth:
            sizes = np.array([slope, slope / abs(self.unit), abs(self.unit)])
            return bool(np.any((sizes > 0) & (sizes < point.tiny / point.eps) | (sizes > point.eps / point.tiny)))
        extreme = np.any((point.scale < point.tiny**0.25) | (point.scale > point.tiny**-0.25))
        return bool(
            extreme or (not np.isfinite(self.claim) and max(slope, abs(point.y[self.entry])) > point.tiny**-0.5)
        )

    def _is_in_a_tail(self) -> bool:
        """A right rule such as 1 - tanh(x)**2 is accurate only beside its size elsewhere, and so is a function."""
        point = self.point
        outwards = point.x + self.direction / abs(self.unit) / 2 if abs(self.unit) < 1e-2 else point.x
        elsewhere = _largest([size_elsewhere(lambda factor: self.claim_at(factor * point.x)), self.claim_at(outwards)])
        size = max(min(elsewhere, 10 * abs(self.unit)), _largest(self.claims))
        # A rule may give up a slope that is negligible. One that goes on computing it must do so correctly.
        share = min(_TAIL, point.rtol) if self.claim == 0 or self.gap > abs(self.claim) / 20 else 0
        if self.gap <= max(share, 64 * point.eps) * size:
            return True
        values = size_elsewhere(lambda factor: point.evaluate(factor * point.x)[self.entry])
        return bool(self.gap * self.best.step <= 8 * point.eps * min(values, 10))

    def _varies_within_a_step(self) -> bool:
        """If no quartic fits the claims, a difference over them is only their average."""
        if not np.isfinite(self.claim):
            return False
        if self.is_isolated and not np.all(np.abs(self._nearby - self.best.slope) < self.gap / 4):
            return True
        # A branch of the rule may end within the step, and then the claims on one side still speak for it.
        offsets = self.point.rng().uniform(0, 1, _NEIGHBOURS)
        return not any(self._is_smooth(reach * offsets) for reach in (1, -1))

    def _is_smooth(self, offsets: np.ndarray) -> bool:
        claims = np.array([self.claim_at(self.point.x + t * self.best.step * self.direction) for t in offsets])
        if not np.isfinite(claims).all():
            return False
        powers = np.vander(offsets / np.abs(offsets).max(), 5)
        return bool(np.abs(powers @ np.linalg.lstsq(powers, claims)[0] - claims).max() <= self.gap / 10)

    def _is_rounding(self) -> bool:
        """The rule's own, where it cancels or is ill-conditioned. A 0/0 at one point is not that."""
        point = self.point
        if self.is_isolated and not np.isfinite(self.claim):
            return False
        along = self.direction / self.unit
        if point.reverse_only:
            used, every = tuple(point.outputs.spans), tuple(point.inputs.spans)
            weights = point.outputs.unpack(np.arange(point.outputs.size) == self.entry, used)
            errors = rounding_error(
                lambda *values: point.inputs.spread(point.vjp(values, every)[1](weights), every),
                point.values,
                point.inputs,
                point.rng(),
            )
            return bool(self.gap <= 10 * errors[self.coordinate] * abs(self.unit))
        errors = rounding_error(
            lambda *values: point.jvp(values, along, self.active)[1], point.values, point.outputs, point.rng()
        )
        return bool(self.gap <= 10 * errors[self.entry] * abs(self.unit))

    def _is_an_inexact_solve(self) -> bool:
        """A rule that finds its tangent by iteration is linear only to the tolerance of that."""
        point, rng = self.point, self.point.rng()
        if point.reverse_only:
            return False
        factor = point.large_factor / self.unit
        if (
            abs(point.slope(self.direction * factor, self.active)[self.entry] / factor - self.best.slope)
            < self.gap / 2
            < np.inf
        ):
            return True
        if not self.gap <= 1e-2 * _largest(self.claims):
            return False
        for other in [abs(self.unit) * size * point.inputs.random(rng, self.active) for size in (1, 8)]:
            summed = point.slope(self.direction + other, self.active) - point.slope(other, self.active)
            if self.gap <= 10 * _largest(summed - self.claims):
                return True
        return False

    def _is_made_up_by_a_jump(self) -> bool:
        """A solver that stops early drifts from the solution, and jumps back when it takes another step."""
        point, slope = self.point, abs(float(self.best.slope))
        # Beside a pole the rule grows without bound, while the solver's slope stays what it was.
        drift = min(self.gap, slope) if slope > self.best.error else self.gap
        if np.isnan(self.claim):
            return False
        return jumps_near(
            lambda step: point.evaluate(point.x + step * self.direction)[self.entry],
            first=2 * float(self.best.step),
            last=max(1, 1 / abs(self.unit)),
            drift=drift,
            size=max(abs(point.y[self.entry]), 1),
        )

    def _is_a_ripple(self) -> bool:
        """An interpolated table's slope strays from the true one and back, while the rule goes smoothly on."""
        if not self.gap <= 1e-2 * abs(self.claim):
            return False
        for steps in (2, 5, 12):
            sides = [self.point.x + side * steps * self.best.step * self.direction for side in (1, -1)]
            claims = np.array([self.claim_at(x) for x in sides])
            if abs(claims.mean() - self.claim) < self.gap / 4:
                gaps = np.array([self._slope_at(x) for x in sides]) - claims
                if np.all(gaps / (self.best.slope - self.claim) < 1 / 4):
                    return True
        return False

    def _is_below_a_tolerance(self) -> bool:
        """A solver's slope strays at values near its absolute tolerance, while the rule goes smoothly on to larger."""
        if not (abs(self.unit) < _SMALL / 10 and self.gap <= min(_SOLVER_TOLERANCE, abs(self.claim) / 20)):
            return False
        outwards = np.sign(self.point.x[self.coordinate]) * _SMALL / self.unit / self.best.step
        return bool(outwards) and self._is_smooth(outwards * np.append(0, np.geomspace(1e-6, 1, 2 * _NEIGHBOURS)))

    def _slope_at(self, x: np.ndarray) -> float:
        try:
            there = dataclasses.replace(self.point, values=self.point.values_at(x))
        except Exception:
            return np.nan
        best = ladder_along(there, self.direction).estimate()
        return best.slope[self.entry] if best.error[self.entry] < self.gap / 2 else np.nan

    def _is_differentiable(self) -> bool:
        """Whether slopes add up. The median of three equal numbers is smooth along every line, yet has no gradient."""
        point, rng = self.point, self.point.rng()
        for _ in range(_ADDITIVITY_TRIALS):
            a, b = (point.inputs.random(rng, self.active) * point.scale / 2 for _ in range(2))
            estimates = [ladder_along(point, direction).estimate() for direction in (a, b, -a - b)]
            slopes = np.array([estimate.slope[self.entry] for estimate in estimates])
            error = sum(estimate.error[self.entry] for estimate in estimates)
            if not abs(slopes.sum()) <= 4 * error + point.rtol * np.abs(slopes).sum() < np.inf:
                return False
        return True
