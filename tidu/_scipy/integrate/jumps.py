"""Finds a jump that moves with what is being differentiated, in an integrand or the rate of an ODE.

Moving it changes the integral, but no slope of the integrand shows that. So the derivative has to be refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tidu._transforms.control.loops import while_loop
from tidu_rules.operation import ArrayGraph
from tidu_rules.subgraphs import nodes_within

NUDGE = 1e-8  # relative to the parameters
# In the first few halvings curvature may hide a jump, so the second difference may fall. After those it has to stay
# level, as that of a jump does. That of a kink halves each time, which ends the search before it counts as a jump.
_TRIAL_HALVINGS, _HALVINGS_OF_A_JUMP, _MOST_HALVINGS = 3, 12, 50
_DISCONTINUOUS = {np.floor, np.ceil, np.rint, np.trunc, np.sign, np.copysign, np.heaviside, np.arctan2}
_DISCONTINUOUS |= {np.remainder, np.fmod, np.floor_divide}


def may_jump(graph: ArrayGraph) -> bool:
    """Whether it compares or rounds anything, or runs code that cannot be read."""
    nodes = [inner for node in graph.nodes for inner in (node, *nodes_within(node.operation)) if inner.inputs]
    steps = (getattr(node.operation.primitive, "ufunc", None) in _DISCONTINUOUS for node in nodes)
    is_smooth = (node.operation.primitive._built_in and all(type.inexact for type in node.types) for node in nodes)
    return any(steps) or not all(is_smooth)


def direction(x: Any, seed: int) -> Any:
    """A change of about the size of `x`, and irregular, so that it is no symmetry of the problem.

    A small `x` may be in small units or be near 0 by chance, so its size is put halfway to 1.
    """
    size = np.where(np.abs(x) > 1e-8, np.maximum(np.abs(x), np.sqrt(np.abs(x))), 1)
    return (size * np.random.default_rng(seed).uniform(0.5, 1, x.shape)).astype(x.dtype)


def nudged(x: Any, direction: Any, nudge: Any) -> Any:
    """`x` moved along `direction`. In single precision the nudge is made larger, or rounding would undo it."""
    return (x + nudge * (1 if np.finfo(x.dtype).bits >= 64 else 100) * direction).astype(x.dtype)


class _Segment(NamedTuple):
    """The part of [0, 1] that is left after some `halvings`."""

    halvings: Any
    start: Any
    bend_before: Any  # the second difference before the last halving
    values: tuple[Any, ...]  # at its start, middle and end


def has_moving_jump(along: Callable[[Any, Any], Any], loop: Callable[..., Any] = while_loop) -> Any:
    """`along(fraction, nudge)` gives a vector for a point of a segment, with the parameters moved by `nudge`.

    Its entries are in such units that a jump of 1 matters. Halving a segment quarters the second difference of a smooth
    function, and leaves that of a jump as it is.
    """

    def bend(left: Any, middle: Any, right: Any) -> Any:
        return np.max(np.abs(left - 2 * middle + right))

    def halved(segment: _Segment) -> _Segment:
        left, middle, right = segment.values
        start, width = segment.start, 0.5 ** (segment.halvings + 1)
        halves = (left, along(start + width / 2, 0.0), middle), (middle, along(start + 1.5 * width, 0.0), right)
        roughness = [bend(*half) + np.max(np.abs(half[2] - half[0])) / 4 for half in halves]
        is_right = roughness[1] > roughness[0]
        half = tuple(np.where(is_right, second, first) for first, second in zip(*halves))
        return _Segment(segment.halvings + 1, start + is_right * width, bend(left, middle, right), half)

    def goes_on(segment: _Segment) -> Any:
        least = np.where(segment.halvings < _TRIAL_HALVINGS, 1, np.maximum(1, 0.7 * segment.bend_before))
        return (segment.halvings == 0) | (segment.halvings < _MOST_HALVINGS) & (bend(*segment.values) > least)

    last = loop(goes_on, halved, _Segment(0.0, 0.0, 0.0, tuple(along(fraction, 0.0) for fraction in (0.0, 0.5, 1.0))))
    left, _, right = last.values
    # Opposite nudges put the middle on opposite sides. If it is the jump itself, as for sign(0), that ended the search.
    middle, jump = last.start + 0.5 ** (last.halvings + 1), np.max(np.abs(right - left))
    change = np.max(np.abs(along(middle, NUDGE) - along(middle, -NUDGE)))
    return (last.halvings >= _HALVINGS_OF_A_JUMP) & (jump / 2 < change) & (change < 2.5 * jump)
