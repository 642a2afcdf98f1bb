"""The JVP law: the rules' slopes against finite differences.

One random direction tests the whole Jacobian. A suspicion is then narrowed to one entry of it, and stands only if
no innocent explanation fits: the rule's own rounding, detail finer than the step, or a kink that a line cannot see.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from tidu.testing._coordinates import narrow
from tidu.testing._differences import Ladder, glance, relative_tolerance
from tidu.testing._finding import Finding, Outcome, Verdict, mismatch_hint
from tidu.testing._point import Point, Positions

_NEIGHBOURS = 12
_ADDITIVITY_TRIALS = 8
_SINGLE_COORDINATES = 4


def check_slopes(point: Point) -> Outcome:
    rng, verdict = point.rng(), Verdict.INCONCLUSIVE
    # A derivative's rules have already been run with each tangent alone.
    subsets = point.inputs.subsets()[: 1 if point.depth else None]
    trials = [(point.inputs.random(rng, active) * point.scale, active) for active in subsets]
    for direction, active in trials:
        if direction.any():
            outcome = _along(point, direction, active)
            if isinstance(outcome, Finding):
                return outcome
            verdict = outcome if outcome is Verdict.RIGHT else verdict
    if verdict is Verdict.RIGHT or point.depth or point.inputs.size == 1 or not np.isfinite(point.y).any():
        return verdict
    # One entry on a kink spoils every direction that moves it.
    for index in rng.permutation(point.inputs.size)[:_SINGLE_COORDINATES]:
        outcome = _along(point, np.where(np.arange(point.inputs.size) == index, point.scale, 0.0), subsets[0])
        if outcome is not Verdict.INCONCLUSIVE:
            return outcome
    return verdict


def check_slopes_closely(point: Point) -> Outcome:
    """Also in double precision, if the function takes it, where a small error cannot hide in rounding."""
    outcome = check_slopes(point)
    if point.eps > 1e-10 and not isinstance(outcome, Finding):
        with contextlib.suppress(Exception):
            if (wide := point.widened()).eps < point.eps and isinstance(closer := check_slopes(wide), Finding):
                return closer
    return outcome


def _line(point: Point, direction: np.ndarray) -> Callable[[float], np.ndarray]:
    return lambda step: point.evaluate(point.x + step * direction)


def _ladder(point: Point, direction: np.ndarray) -> Ladder:
    return Ladder(_line(point, direction), point.y, point.eps, point.tiny)


def _along(point: Point, direction: np.ndarray, active: Positions) -> Outcome:
    claim = point.slope(direction, active)
    if not np.isfinite(point.y).any():
        return Verdict.INCONCLUSIVE
    confirmed, plausible = glance(_line(point, direction), point.y, claim, point.eps)
    if confirmed.all():
        return Verdict.RIGHT
    if point.depth and plausible.all():
        return Verdict.INCONCLUSIVE
    ladder = _ladder(point, direction)
    suspects = ladder.refutes(claim)
    if not suspects.any():
        return Verdict.RIGHT if ladder.confirms(claim).any() else Verdict.INCONCLUSIVE

    def refuted(part: np.ndarray) -> np.ndarray:
        return _ladder(point, part).refutes(point.slope(part, active)) & suspects

    single = narrow(direction, lambda *halves: next((half for half in halves if refuted(half).any()), None))
    if single is not None:
        for entry in np.flatnonzero(refuted(single))[:3]:
            if finding := _convict(point, single, active, int(entry)):
                return finding
    return Verdict.RIGHT if (ladder.confirms(claim) & ~suspects).any() else Verdict.INCONCLUSIVE


def _convict(point: Point, direction: np.ndarray, active: Positions, entry: int) -> Finding | None:
    """The finding for one refuted entry of the Jacobian, unless it has an innocent explanation."""
    rng, best, claims = point.rng(), _ladder(point, direction).estimate(), point.slope(direction, active)
    claim, slope, step = claims[entry], best.slope[entry], best.step[entry]
    coordinate = int(np.flatnonzero(direction)[0])
    unit = direction[coordinate]

    def claim_at(x: np.ndarray) -> float:
        try:
            return point.slope(direction, active, x)[entry]
        except Exception:
            return np.nan

    # Products of such extreme numbers leave the range of floats, in the best of rules.
    extreme = np.any((point.scale < point.tiny**0.25) | (point.scale > point.tiny**-0.25))
    if extreme or (not np.isfinite(claim) and max(abs(slope), abs(point.y[entry])) > point.tiny**-0.5):
        return None
    gap = abs(claim - slope) if np.isfinite(claim) else abs(slope) if point.depth else np.inf
    # In a tail, a right rule such as 1 - tanh(x)**2 is accurate only beside its size elsewhere.
    elsewhere = min(size_elsewhere(lambda factor: claim_at(factor * point.x)), 10 * abs(unit))
    beside = np.abs(claims[np.isfinite(claims)]).max(initial=0)
    if gap <= max(3e-7, 64 * point.eps) * max(elsewhere, beside):
        return None
    # So is a function that cancels there.
    if gap * step <= 8 * point.eps * min(size_elsewhere(lambda factor: point.evaluate(factor * point.x)[entry]), 10):
        return None

    nudge = max(1e-4 * step, 16 * point.eps) * point.scale
    nearby = np.array([claim_at(point.x + nudge * point.inputs.random(rng, active)) for _ in range(_NEIGHBOURS)])
    if np.isfinite(claim):
        offsets = rng.uniform(-1, 1, _NEIGHBOURS)
        if not _is_smooth(offsets, np.array([claim_at(point.x + t * step * direction) for t in offsets]), gap / 10):
            return None
        isolated = not np.all(np.abs(nearby - claim) < gap / 4)
        if isolated and not np.all(np.abs(nearby - slope) < gap / 4):
            return None
    else:
        isolated = bool(np.isfinite(nearby).all())
    # Where a rule branches, as `abs` does inside `abs(x)**2`, its own derivative is a matter of convention.
    if isolated and point.depth:
        return None
    if (isolated or not np.isfinite(claim)) and not _is_differentiable(point, active, entry):
        return None

    imaginary = point.inputs.is_imaginary(coordinate) or point.outputs.is_imaginary(entry)
    expected = slope if abs(slope) > best.error[entry] else 0.0
    further = point.x + 0.13 * point.scale
    ladder = Ladder(lambda t: point.evaluate(further + t * direction), point.evaluate(further), point.eps, point.tiny)
    hint = mismatch_hint(claim, expected, imaginary, claim_at(further) / ladder.estimate().slope[entry])
    rows = (
        ("entry", f"d {point.outputs.name(entry)} / d {point.inputs.name(coordinate)}"),
        ("the rule gives", f"{claim / unit + 0.0:.9g}"),
        ("differences give", f"{expected / unit + 0.0:.9g} ± {abs(best.error[entry] / unit):.1g}"),
    )
    if isolated:
        hint = f"{hint or ''} It is wrong only at this very point: look at zeros and ties.".strip()
    return Finding("The derivative differs from finite differences.", rows, hint)


def size_elsewhere(scaled: Callable[[float], float]) -> float:
    """How large a quantity gets when the arguments are mirrored, or drawn towards zero, by the factor it is given."""
    sizes = np.abs([scaled(factor) for factor in (-1.0, 1 / 2, 1 / 8, 1 / 64, 1 / 1024)])
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _is_smooth(offsets: np.ndarray, samples: np.ndarray, tolerance: float) -> bool:
    """Whether a quartic fits. If the claims vary faster than that, a difference over them is only their average."""
    if not np.isfinite(samples).all():
        return False
    powers = np.vander(offsets, 5)
    return bool(np.abs(powers @ np.linalg.lstsq(powers, samples)[0] - samples).max() <= tolerance)


def _is_differentiable(point: Point, active: Positions, entry: int) -> bool:
    """Whether slopes add up. The median of three equal numbers is smooth along every line, yet has no gradient."""
    rng = point.rng()
    for _ in range(_ADDITIVITY_TRIALS):
        a, b = (point.inputs.random(rng, active) * point.scale / 2 for _ in range(2))
        estimates = [_ladder(point, direction).estimate() for direction in (a, b, -a - b)]
        slopes = np.array([estimate.slope[entry] for estimate in estimates])
        error = sum(estimate.error[entry] for estimate in estimates)
        if not abs(slopes.sum()) <= 4 * error + relative_tolerance(point.eps) * np.abs(slopes).sum() < np.inf:
            return False
    return True
