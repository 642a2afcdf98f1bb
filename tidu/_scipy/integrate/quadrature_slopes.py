"""Integrates the derivative of an integrand, on plain values.

Such a derivative is often a narrow bump where the integrand is a broad step, and `quad` would miss it. So a *survey* of
the integrand first finds where to split the range.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import integrate

from tidu._scipy.callbacks import on_plain_arrays
from tidu._scipy.integrate.jumps import NUDGE, direction, has_moving_jump, may_jump, nudged
from tidu_rules.operation import ArrayGraph

Integrand: TypeAlias = Callable[[float], Any]

MOST_POINTS = 256  # at which the range is split. The vector of them has this fixed length, and is filled up with NaN
# For one interval `quad` takes 21 nodes, and up to 30 on an infinite range. A piece spans about four intervals.
_NODES_OF_A_PIECE, _NODES_OF_AN_INTERVAL = 84, 30
_SURVEY = {"epsabs": 0, "epsrel": 1e-6, "limit": 400}
_RTOL, _INTERVALS, _SLACK = 1e-9, 200, 1000  # a derivative fails if its error is over `_SLACK` times the tolerance
_NEGLIGIBLE, _LEAST_JUMP = 1e-30, 1e-7  # of the integrand's size


def within(support: Any, function: Integrand) -> Integrand:
    """`function`, cached, with zeros for its entries that are not finite outside the `support`.

    Where an integrand has died away, as `1 / expm1(s)` does, overflow may make its derivative NaN.
    """
    low, high = support
    return functools.cache(
        lambda s: function(s) if low <= s <= high else np.nan_to_num(function(s), posinf=0, neginf=0)
    )


def _pieces(a: float, b: float, points: Any) -> list[tuple[float, float]]:
    inner = np.unique(points[(min(a, b) < points) & (points < max(a, b))])
    return list(itertools.pairwise([a, *(inner if a < b else inner[::-1]), b]))


def _nodes(function: Integrand, pieces: Sequence[tuple[float, float]], **options: Any) -> np.ndarray:
    """The points at which `quad` looks, which crowd around whatever is not smooth."""
    seen: set[float] = set()

    def noted(s: float) -> float:
        seen.add(s)
        return function(s)

    for piece in pieces:
        integrate.quad(noted, *piece, **{"full_output": 1, **options})  # which keeps it from warning
    return np.array(sorted(seen))


@np.errstate(all="ignore")
def survey(
    a: Any, b: Any, support: Any, points: Any, *captured: Any, integrand: ArrayGraph, moving: Sequence[bool]
) -> tuple[Any, Any, Any]:
    """Where the integrand is not negligible, where to split, and whether it has a jump that moves."""
    a, b, pieces = float(a), float(b), _pieces(float(a), float(b), points)
    weights = direction(np.ones(integrand.output_types[0].shape), 0)

    @functools.cache
    def moved(nudge: float) -> Integrand:
        pairs = enumerate(zip(captured, moving))
        arrays = [np.asarray(nudged(x, direction(x, i), nudge)) if moves else x for i, (x, moves) in pairs]
        return within(support, on_plain_arrays(integrand, arrays))

    def lopsided(s: float) -> float:
        """The integrand as one number, tilted. If a jump in the middle left it symmetric, `quad` would see no error."""
        return moved(0)(s) @ weights * (2 + ((s - a) / (b - a) if np.isfinite(b - a) else np.tanh(s)))

    def change(s: float) -> float:
        """It has the kinks of a table whose entries lie on a line, which the integrand itself does not show."""
        with contextlib.suppress(ArithmeticError, ValueError):  # the move may leave the function's domain
            return (moved(1e5 * NUDGE)(s) - moved(0)(s)) @ weights
        return 0

    own = _nodes(lopsided, pieces, **_SURVEY)
    nodes = np.union1d(own, _nodes(change, pieces, **_SURVEY | {"epsrel": 1e-4}))
    if not len(own):
        return support, np.full(MOST_POINTS, np.nan), np.False_
    sizes = np.abs([moved(0)(s) for s in nodes])
    alive = nodes[np.any(sizes > _NEGLIGIBLE * np.max(sizes, axis=0), axis=1)]
    support = alive[[0, -1]] if len(alive) and np.isinf(support).all() else support

    given = [start for start, _ in pieces[1:]][: MOST_POINTS // 2]
    stride = max(_NODES_OF_A_PIECE, 2 * len(nodes) // MOST_POINTS + 1)
    found = np.concatenate([given, nodes[stride // 2 : -stride // 2 : stride], np.full(MOST_POINTS, np.nan)])
    is_rough = len(own) > _NODES_OF_AN_INTERVAL or len(pieces) > 1
    unit = _LEAST_JUMP * np.mean(sizes, axis=0) + np.finfo(float).tiny
    return support, found[:MOST_POINTS], np.bool_(is_rough and may_jump(integrand) and _has_jump(moved, own, unit))


def _has_jump(moved: Callable[[float], Integrand], nodes: np.ndarray, unit: Any) -> bool:
    def along(left: float, right: float, fraction: float, nudge: float) -> Any:
        return moved(nudge)(left + fraction * (right - left)) / unit

    def loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        while goes_on(state):
            state = step(state)
        return state

    origin = np.min(np.abs(nodes)) * np.sign(nodes[0])
    apart = origin + np.unique((nodes - origin).astype(np.float32)).astype(float)  # wide enough to be halved
    pairs = itertools.pairwise(apart[1:-1].tolist())
    return any(has_moving_jump(functools.partial(along, *pair), loop) for pair in pairs)


@np.errstate(all="ignore")
def integral_of_slope(
    routine: Any, options: dict[str, Any], function: Integrand, integrand: ArrayGraph, a: Any, b: Any, points: Any
) -> Any:
    """The vector, or `None` if it does not converge."""
    rtol = max(_RTOL, *[10 * float(np.finfo(type.dtype).eps) for type in integrand.types if type.inexact])
    pieces = [(a, b)] if options.get("weight") else _pieces(a, b, points)
    if routine is integrate.quad_vec:
        options = options | {"epsabs": 1e-200, "epsrel": rtol, "points": [start for start, _ in pieces[1:]]}
        value, _, info = routine(function, a, b, **options, full_output=True)
        return value if info.status in (0, 2) else None  # at 2 it is as accurate as rounding allows
    options = options | {"epsrel": rtol, "limit": max(_INTERVALS, options["limit"])}
    nodes = _nodes(lambda s: function(s)[0], pieces, limit=1 if np.isfinite(b - a) else 8)
    # No absolute tolerance suits a tangent of any scale, and no relative one an integral that cancels to zero.
    masses = np.trapezoid(np.abs([function(s) for s in nodes]), nodes, axis=0) if len(nodes) else 0
    totals = []
    for entry, mass in enumerate(np.broadcast_to(masses, integrand.output_types[0].size)):
        options["epsabs"] = rtol * mass / (10 * len(pieces)) + np.finfo(float).tiny
        found = [routine(lambda s, i=entry: function(s)[i], *piece, **options, full_output=1) for piece in pieces]
        values, errors = np.array([each[:2] for each in found]).T
        diverges = any(len(each) > 3 and "diverg" in str(each[3]) for each in found)
        if np.isfinite(values).all() and (diverges or errors.sum() > _SLACK * rtol * (mass + np.abs(values).sum())):
            return None
        totals.append(values.sum())
    return np.array(totals)
