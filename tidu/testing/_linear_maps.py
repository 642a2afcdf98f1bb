"""The laws of a derivative as a linear map: that it is linear, and that reverse mode is its transpose."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tidu.testing._coordinates import narrow
from tidu.testing._differences import relative_tolerance
from tidu.testing._finding import Finding, Outcome, Verdict, mismatch_hint
from tidu.testing._point import Point, Positions

# Scaling by these changes how a linear map rounds and nothing else, which measures its rounding.
_SCALINGS = (0.61, 0.73, 0.87, 1.13, 1.31, 1.57, 1.79, 1.93)


def check_linearity(point: Point) -> Outcome:
    """Tracing refuses a built-in that is not linear. This finds outside code that is not."""
    rng, every, used = point.rng(), tuple(point.inputs.spans), tuple(point.outputs.spans)
    if not point.reverse_only:
        a, b = point.inputs.random(rng, every), point.inputs.random(rng, every)
        if finding := _nonlinearity(lambda v: point.slope(v, every), a, b, point.outputs.name, "tangent"):
            return finding
    a, b = point.outputs.random(rng, used), point.outputs.random(rng, used)
    return _nonlinearity(point.transposed(every, used), a, b, point.inputs.name, "cotangent") or Verdict.RIGHT


def _nonlinearity(
    function: Callable[[np.ndarray], np.ndarray], a: np.ndarray, b: np.ndarray, name: Callable[[int], str], noun: str
) -> Finding | None:
    of_a, of_b, combined = function(a), function(b), function(-4 * a + 2 * b)
    expected = -4 * of_a + 2 * of_b
    gaps, sizes = np.abs(combined - expected), 4 * np.abs(of_a) + 2 * np.abs(of_b)
    # The bound is loose, as a linear map may work in low precision. What it lets through, the next laws find.
    suspects = np.isfinite(gaps) & (gaps > 1e-2 * sizes + 1e-5)
    if not suspects.any():
        return None
    # Scaling by a power of two is exact even in a map that returns nothing but rounding errors.
    if not np.any(suspects & (np.abs(function(-4 * a) + 4 * of_a) > gaps / 100)):
        noise = np.max([np.abs(function(c * v) / c - of_v) for c in _SCALINGS for v, of_v in ((a, of_a), (b, of_b))], 0)
        suspects &= gaps > 100 * noise
    if not suspects.any():
        return None
    entry = int(suspects.argmax())
    rows = (
        ("entry", f"the {noun} of {name(entry)}"),
        ("rule(2 b - 4 a)", f"{combined[entry]:.9g}"),
        ("2 rule(b) - 4 rule(a)", f"{expected[entry]:.9g}"),
    )
    return Finding(f"The derivative is not linear in its {noun}.", rows, f"Apply only linear primitives to a {noun}.")


def check_transpose(point: Point) -> Outcome:
    if point.reverse_only:
        return Verdict.INCONCLUSIVE
    (every, *inputs), (used, *outputs) = point.inputs.subsets(), point.outputs.subsets()
    alone = [] if point.depth else [*[(one, used) for one in inputs], *[(every, one) for one in outputs]]
    findings = (_adjoint_gap(point, *pair) for pair in [(every, used), *alone])
    return next(filter(None, findings), Verdict.RIGHT)


def _adjoint_gap(point: Point, active: Positions, used: Positions) -> Finding | None:
    """Tests <w, J v> = <Jᵀ w, v> for random v and w."""
    rng, pull = point.rng(), point.transposed(active, used)
    v, w = point.inputs.random(rng, active), point.outputs.random(rng, used)
    forward, reverse = point.slope(v, active), pull(w)
    if not (np.isfinite(forward).all() and np.isfinite(point.y).all()):
        return None

    def gap(v: np.ndarray, w: np.ndarray) -> float:
        return float(w @ point.slope(v, active) - pull(w)[v != 0] @ v[v != 0])

    if np.isfinite(reverse).all():
        first, size = w @ forward - reverse @ v, np.abs(w) @ np.abs(forward) + np.abs(reverse) @ np.abs(v)
        if not abs(first) > relative_tolerance(point.eps) / 4 * size + 16 * point.eps:
            return None
        if not all(abs(gap(c * v, w / d) * d / c - first) < abs(first) / 8 for c, d in zip(_SCALINGS, _SCALINGS[::-1])):
            return None
    elif point.depth or np.abs(forward).max() > point.tiny**-0.25:
        return None

    def worse(measure: Callable[[np.ndarray], float]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Leans to the first half, so that a real part is shown where it is as wrong as the imaginary one."""
        return lambda a, b: b if abs(measure(a)) < np.nan_to_num(abs(measure(b)), nan=np.inf) / 100 else a

    overall = (reverse @ v) / (w @ forward)
    column = int(np.flatnonzero(narrow(v, worse(lambda part: gap(part, w))))[0])  # type: ignore[arg-type]
    v = np.where(np.arange(v.size) == column, 1.0, 0.0)
    row = int(np.flatnonzero(narrow(w, worse(lambda part: gap(v, part))))[0])  # type: ignore[arg-type]
    expected, got = point.slope(v, active)[row], pull(np.where(np.arange(w.size) == row, 1.0, 0.0))[column]
    rows = (
        ("entry", f"d {point.outputs.name(row)} / d {point.inputs.name(column)}"),
        ("reverse mode gives", f"{got + 0.0:.9g}"),
        ("forward mode gives", f"{expected + 0.0:.9g}"),
    )
    imaginary = point.inputs.is_imaginary(column) or point.outputs.is_imaginary(row)
    hint = mismatch_hint(got, expected, imaginary, overall)
    return Finding("Reverse mode is not the transpose of forward mode.", rows, hint)
