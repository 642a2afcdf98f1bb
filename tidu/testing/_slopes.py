"""The JVP law: the rules' slopes against finite differences.

One random direction tests the whole Jacobian. A suspicion is then narrowed to one entry of it, and stands only if
no innocent explanation fits.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from tidu.testing._coordinates import narrow
from tidu.testing._differences import glance
from tidu.testing._excuses import Suspect, ladder_along
from tidu.testing._finding import Finding, Outcome, Verdict, common_factor, mismatch_hint
from tidu.testing._point import Point, Positions

_SINGLE_COORDINATES = 4
_OUTWEIGHED = 1e-2  # an entry this much smaller than another adds too little to a difference that moves both


def check_slopes(point: Point) -> Outcome:
    rng, verdict = point.rng(), Verdict.INCONCLUSIVE
    # A derivative's rules have already been run with each tangent alone.
    subsets = point.inputs.subsets()[: 1 if point.depth else None]
    trials = [(point.inputs.random(rng, active) * point.scale, active) for active in subsets]
    if not point.depth:
        trials.append((trials[0][0] * (point.scale < _OUTWEIGHED * point.scale.max()), subsets[0]))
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


def _along(point: Point, direction: np.ndarray, active: Positions) -> Outcome:
    claim = point.slope(direction, active)
    if not np.isfinite(point.y).any():
        return Verdict.INCONCLUSIVE
    confirmed, plausible = glance(
        lambda t: point.evaluate(point.x + t * direction), point.y, claim, point.eps, point.rtol
    )
    if confirmed.all():
        return Verdict.RIGHT
    if plausible.all() and (point.depth or confirmed.any()):
        return Verdict.RIGHT if confirmed.any() else Verdict.INCONCLUSIVE
    ladder = ladder_along(point, direction)
    suspects = ladder.refutes(claim)
    if not suspects.any():
        return Verdict.RIGHT if ladder.confirms(claim).any() else Verdict.INCONCLUSIVE

    def refuted(part: np.ndarray) -> np.ndarray:
        return ladder_along(point, part).refutes(point.slope(part, active)) & suspects

    single = narrow(direction, lambda *halves: next((half for half in halves if refuted(half).any()), None))
    if single is not None:
        for entry in np.flatnonzero(refuted(single))[:3]:
            if not (suspect := Suspect(point, single, active, int(entry))).is_excused():
                return _finding(suspect)
    return Verdict.RIGHT if (ladder.confirms(claim) & ~suspects).any() else Verdict.INCONCLUSIVE


def _finding(suspect: Suspect) -> Finding:
    point, best, unit = suspect.point, suspect.best, suspect.unit
    expected = best.slope if abs(best.slope) > best.error else 0.0
    rows = (
        ("entry", f"d {point.outputs.name(suspect.entry)} / d {point.inputs.name(suspect.coordinate)}"),
        ("the rule gives", f"{suspect.claim / unit + 0.0:.9g}"),
        ("differences give", f"{expected / unit + 0.0:.9g} ± {abs(best.error / unit):.1g}"),
    )
    finding = Finding(
        "The derivative differs from finite differences.",
        rows,
        not_finite=not np.isfinite(suspect.claim),
        is_doubt=bool(point.depth) and suspect.is_isolated,
    )
    return dataclasses.replace(finding, clarify=lambda: dataclasses.replace(finding, hint=_hint(suspect)))


def _hint(suspect: Suspect) -> str | None:
    point = suspect.point
    imaginary = point.inputs.is_imaginary(suspect.coordinate) or point.outputs.is_imaginary(suspect.entry)
    hint = mismatch_hint(
        suspect.claim, imaginary, *[common_factor(_pairs_nearby(suspect, alone)) for alone in (True, False)]
    )
    return (
        f"{hint or ''} It is wrong only at this very point: look at zeros and ties.".strip()
        if suspect.is_isolated
        else hint
    )


def _pairs_nearby(suspect: Suspect, alone: bool) -> Iterator[tuple[float, float]]:
    """Claims and slopes at other points: of the suspect entry `alone`, or of all that join its two arrays."""
    point, rng = suspect.point, suspect.point.rng()
    argument, result = point.inputs.array_of(suspect.coordinate), point.outputs.array_of(suspect.entry)
    for x in point.further():
        direction = suspect.direction if alone else point.inputs.random(rng, [argument]) * point.scale
        entries = slice(suspect.entry, suspect.entry + 1) if alone else point.outputs.spans[result]
        with contextlib.suppress(Exception):
            there = dataclasses.replace(point, values=point.values_at(x))
            best, claims = ladder_along(there, direction).estimate(), there.slope(direction, suspect.active)
            is_sharp = best.error < 1e-3 * np.abs(best.slope)
            yield from zip(claims[entries][is_sharp[entries]], best.slope[entries][is_sharp[entries]])
