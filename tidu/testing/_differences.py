"""Finite differences that choose their step and estimate their own error.

A function of one variable is sampled on both sides of zero, on a ladder of steps from about 1 down to rounding. Each
rung gives an extrapolated slope. Whatever a rung fails to explain is its error, and counts as noise on every longer
step, so that no estimate is trusted beyond the roughness that lies beneath it. All of this is done for each entry of
the function's result, along the last axis.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_LONGEST_STEP = 0.9
_RATIO = 2.3183  # no simple fraction, so that the steps cannot all land on one phase of a period
_CONVERGED = 1e-2  # the largest error, relative to the secants, of a rung that has seen a smooth function
_MARGIN = 8.0  # how many errors away a claim must be to be wrong
_ABRUPT = 2e3  # a growth of the residual, from one rung to the next, that truncation does not explain
_COARSEST_QUANTUM = 2e-3  # the largest steps, relative to its size, that a function may owe to low precision
_JUMP_SHORTFALL = 20.0  # how many times smaller a jump may be than the drift that it undoes
_ZOOMS = 8  # how often the search for a jump narrows its window

Line = Callable[[float], np.ndarray]


def relative_tolerance(eps: float) -> float:
    """By how much a right rule may be off through its own rounding."""
    return max(2e-5, min(2e3 * eps, 0.1))


def glance(line: Line, centre: np.ndarray, claim: np.ndarray, eps: float, rtol: float) -> tuple[np.ndarray, np.ndarray]:
    """Cheaper than a `Ladder`: the entries that one central difference confirms, and those that it finds plausible."""
    step = eps ** (1 / 3)
    right, left = (line(step) - centre) / step, (centre - line(-step)) / step
    gap, rounding, size = np.abs((right + left) / 2 - claim), eps * np.abs(centre) / step, np.abs(claim)
    resolved = rounding <= np.where(claim == 0, 1e-4, 1e-5 * size)
    confirmed = (gap <= min(2e-6, rtol) * size) & resolved & (np.abs(right - left) <= 0.1 * size)
    plausible = np.isfinite(claim) & (gap <= rtol / 2 * size + 4 * rounding)
    return confirmed & np.isfinite(claim), plausible | ~np.isfinite(centre)


@dataclass(frozen=True)
class Estimate:
    """The best slope of each entry, and the step that gave it. The error is infinite where none converged."""

    slope: np.ndarray
    error: np.ndarray
    step: np.ndarray


class Ladder:
    """The differences of `line` around 0, where it is `centre`. Arrays have a row for each step, longest first.

    `right` and `left` are the one-sided secants. Each of the `rungs` is a step with an extrapolated slope, in
    `slopes`, and a bound on its error, in `errors`. `flat_width` is how far the function does not change at all.
    """

    def __init__(self, line: Line, centre: np.ndarray, eps: float, tiny: float, rtol: float) -> None:
        count = max(8, int(np.log(_LONGEST_STEP / (2 * eps)) / np.log(_RATIO)))
        steps = _LONGEST_STEP / _RATIO ** np.arange(count)
        rises, falls = (np.array([line(side * step) for step in steps]) - centre for side in (1, -1))
        self.eps, self.rtol, self.centre, self.steps = eps, rtol, centre, steps[:, None]
        self.right, self.left = rises / self.steps, -falls / self.steps
        self.changes = np.maximum(np.abs(rises), np.abs(falls))
        self.rounding = eps * (np.abs(centre) + self.changes) + tiny

        # Richardson's extrapolation leaves terms of the fourth order in the slope, and of the third in the kink.
        central, kink = (self.right + self.left) / 2, (self.right - self.left) / 2
        slopes = (_RATIO**2 * central[1:] - central[:-1]) / (_RATIO**2 - 1)
        kinks = np.abs(_RATIO * kink[1:] - kink[:-1]) / (_RATIO - 1)
        self.slopes, self.rungs = slopes[1:], self.steps[2:]
        unexplained = np.abs(np.diff(slopes, axis=0)) + kinks[1:]
        self.residuals = np.nan_to_num(unexplained * self.rungs + self.rounding[2:], nan=np.inf, posinf=np.inf)
        self.noise = np.maximum.accumulate(self.residuals[::-1])[::-1]
        self.errors = self.noise / self.rungs

        # Where the slope vanishes so do short secants, and the long ones give the scale.
        secants = self.changes / self.steps
        self.scales = np.fmax(secants[2:], 1e-7 * np.nan_to_num(secants[:6].min(axis=0), posinf=0.0))
        still = np.logical_and.accumulate((self.changes == 0)[::-1])[::-1]
        self.flat_width = np.where(still, self.steps, 0.0).max(axis=0)
        self.least_change = np.where(self.changes > 0, self.changes, np.inf).min(axis=0)

    def _quantum(self) -> np.ndarray:
        """The height of the stairs, where low precision makes the function a staircase that is smooth on each stair."""
        highest = _COARSEST_QUANTUM * (np.abs(self.centre) + self.changes[1:-2])
        abrupt = (self.residuals[:-1] > _ABRUPT * self.noise[1:]) & (self.residuals[:-1] <= highest)
        hidden = np.where(abrupt, self.residuals[:-1], 0.0).max(axis=0)
        return np.maximum(4 * hidden, np.where(self.flat_width > 0, self.least_change, 0.0))

    def estimate(self) -> Estimate:
        errors = self.errors + self._quantum() / self.rungs
        errors = np.where(errors <= _CONVERGED * self.scales, errors, np.inf)
        best = errors.argmin(axis=0), np.arange(errors.shape[1])
        # A function that does not move at all may move by less than it can show.
        quantum = np.minimum(self.least_change, _COARSEST_QUANTUM * np.maximum(np.abs(self.centre), 1))
        flat = np.isinf(errors[best]) & (self.flat_width >= 1e-3)
        return Estimate(
            np.where(flat, 0.0, self.slopes[best]),
            np.where(flat, quantum / self.flat_width / 2, errors[best]),
            np.where(flat, self.flat_width / 2, self.rungs[best[0], 0]),
        )

    def confirms(self, claim: np.ndarray) -> np.ndarray:
        """The entries for which some rung both agrees with the claim and is sharp enough to mean it."""
        sharp = self.errors <= max(1e-3, min(1e5 * self.eps, 0.05)) * self.scales
        agrees = np.abs(self.slopes - claim) <= 3 * self.errors + self.rtol * np.abs(claim)
        flat = (claim == 0) & (self.eps * np.abs(self.centre) < 1e-2 * self.flat_width)
        return (sharp & agrees).any(axis=0) | flat

    def refutes(self, claim: np.ndarray) -> np.ndarray:
        """The entries whose best slope is far from the claim, while nothing at another scale speaks for the claim."""
        best = self.estimate()
        gap = np.abs(best.slope - claim)
        tolerance = self.rtol * np.abs(claim)
        favours = (np.abs(self.slopes - claim) <= 3 * self.errors + tolerance) & (
            np.abs(self.slopes - best.slope) > 4 * self.errors
        )
        spoken_for = favours.any(axis=0)
        for side in (self.right, self.left):
            matches = (np.abs(side - claim) < gap / 20) & (self.rounding / self.steps < gap / 8)
            spoken_for |= (matches[1:] & matches[:-1]).any(axis=0)
        far = (gap > _MARGIN * best.error + tolerance) & ~spoken_for
        return np.isfinite(best.error) & (far | ~np.isfinite(claim))


def jumps_near(line: Callable[[float], float], first: float, last: float, drift: float, size: float) -> bool:
    """Whether a function of about this `size` has a small jump that undoes a `drift` in its slope since zero.

    The search widens from a distance of `first` to one of `last`.
    """
    highest, reach = _COARSEST_QUANTUM * size, first
    while reach < last and drift * reach < _JUMP_SHORTFALL * highest:
        # The windows overlap, since a jump at the edge of one hardly shows.
        for side in (reach, -reach):
            if 0 < _jump_within(line, 0.6 * side, 2.2 * side, drift * reach / _JUMP_SHORTFALL) <= highest:
                return True
        reach *= 1.7
    return False


def _jump_within(line: Callable[[float], float], start: float, stop: float, least: float) -> float:
    """Its height, or 0. Zoomed in on, a jump keeps its sixth differences, while those of a kink or a cusp fade."""
    heights = []
    for _ in range(_ZOOMS):
        steps = np.linspace(start, stop, 20)
        # A jump of 1 makes the middle two of the differences 10.
        differences = np.nan_to_num(np.abs(np.diff([line(step) for step in steps], 6))) / 10
        at = int(differences.argmax())
        heights.append(float(differences[at]))
        if heights[-1] < least:
            return 0.0
        start, stop = steps[at], steps[at + 6]
    return heights[-1] if heights[-1] > 0.7 * heights[-3] else 0.0
