"""The laws of a derivative as a linear map: that it is linear, and that reverse mode is its transpose."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from tidu.testing._coordinates import narrow
from tidu.testing._finding import Finding, Outcome, Verdict, common_factor, mismatch_hint
from tidu.testing._point import Point, Positions
from tidu.testing._rounding import rounding_error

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
    of_zero = function(0 * a)
    # An iteration that does not start from zero misses it by its tolerance.
    shifted = np.isfinite(of_zero) & (np.abs(of_zero) > 1e-5 + 1e-4 * np.abs(of_a))
    if shifted.any() and np.array_equal(of_zero, function(0 * a), equal_nan=True):
        entry = int(shifted.argmax())
        at_zero = ("entry", f"the {noun} of {name(entry)}"), ("rule(0)", f"{of_zero[entry]:.9g}")
        return Finding(f"The derivative is not zero for a zero {noun}.", at_zero, "A linear map adds no constant.")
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
        if not abs(first) > point.rtol / 4 * size + 16 * point.eps:
            return None
        if not all(abs(gap(c * v, w / d) * d / c - first) < abs(first) / 8 for c, d in zip(_SCALINGS, _SCALINGS[::-1])):
            return None
        # A map that iterates to a tolerance is no more its transpose's adjoint than it is linear.
        u, z = 4 * point.inputs.random(rng, active), 4 * point.outputs.random(rng, used)
        large = point.large_factor
        others = gap(v + u, w) - gap(u, w), gap(v, w + z) - gap(v, z), gap(large * v, large * w) / large**2
        if not all(abs(other - first) < abs(first) / 8 for other in others):
            return None
    elif point.depth or np.abs(forward).max() > point.tiny**-0.25:
        return None

    def worse(measure: Callable[[np.ndarray], float]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Leans to the first half, so that a real part is shown where it is as wrong as the imaginary one."""
        return lambda a, b: b if abs(measure(a)) < np.nan_to_num(abs(measure(b)), nan=np.inf) / 100 else a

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
    if np.isfinite(got) and abs(got - expected) <= 10 * _rounding_of(point, active, v, row):
        return None
    hint = mismatch_hint(
        got, imaginary, *[common_factor(_pairs_nearby(point, row, column, alone)) for alone in (True, False)]
    )
    return Finding("Reverse mode is not the transpose of forward mode.", rows, hint, not_finite=not np.isfinite(got))


def _rounding_of(point: Point, active: Positions, direction: np.ndarray, entry: int) -> float:
    errors = rounding_error(lambda *x: point.jvp(x, direction, active)[1], point.values, point.outputs, point.rng())
    return float(errors[entry])


def _pairs_nearby(point: Point, row: int, column: int, alone: bool) -> Iterator[tuple[float, float]]:
    """What the two modes give at other points: for one entry `alone`, or for all that join its two arrays."""
    rng, active, used = point.rng(), [point.inputs.array_of(column)], [point.outputs.array_of(row)]
    for x in point.further():
        v = 1.0 * (np.arange(point.inputs.size) == column) if alone else point.inputs.random(rng, active)
        w = 1.0 * (np.arange(point.outputs.size) == row) if alone else point.outputs.random(rng, used)
        with contextlib.suppress(Exception):
            yield point.transposed(active, used, x)(w) @ v, w @ point.slope(v, active, x)
