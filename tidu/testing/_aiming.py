"""Examples on both sides of each threshold in a rule.

A path varies one example by one number: an entry, or the scale of whole arrays. Where a margin changes its sign along
the path there is a threshold, and bisection finds it, whatever was computed on the way there.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tidu.testing._numbers import USUAL_BOUND, Style
from tidu.testing._search import Draw, Range, Sampler
from tidu.testing._thresholds import Margins, Threshold

# The first stops on a path, on either side of 0.
_GRID = (1e-12, 1e-3, 0.3, 1.0, 3.0, 10.0)
# Where examples go, as multiples of a threshold. If there is room for only some, the first are the most telling.
_AROUND = (0.9, 1.1, 1.0, 0.998, 1.002, 0.2, 2.0)
_USUAL_REACH, _FARTHEST_REACH = 1e3, 1e12  # how far out a path goes, and how far if a threshold's level asks for more
_MOST_ARRAYS = 4  # only so many of the arrays of an example are varied
_BISECTIONS = 13
_NARROWINGS, _GOLDEN_SECTION = 30, 0.382  # of the search for the bottom of a dip
_READINGS_PER_EXAMPLE = 8  # how often the rules may be run to read their margins


class _Crossing(NamedTuple):
    """`centre` is the middle of the branch that ends `at` this place, which is zero unless the branch is narrow."""

    at: float
    centre: float = 0.0


class _Path:
    """A family of examples, `draw(s)` for each number `s`. The search for crossings also looks at `stops`."""

    def __init__(self, draw: Callable[[float], Draw | None], read: Callable[[Draw], Margins], stops: list[float]):
        self.draw, self.stops = functools.cache(draw), stops
        self._read = functools.cache(lambda s: read(found) if (found := self.draw(s)) else {})

    def margins(self, threshold: Threshold, s: float) -> np.ndarray:
        return self._read(s).get(threshold, np.empty(0))

    def distance(self, threshold: Threshold, s: float) -> float:
        return float(np.fmin.reduce(np.abs(self.margins(threshold, s)), initial=math.inf))

    def crossed(self, threshold: Threshold, a: float, b: float) -> int | None:
        """An entry that lies on different sides at `a` and `b`."""
        at_a, at_b = self.margins(threshold, a), self.margins(threshold, b)
        differs = np.abs(np.sign(at_a) - np.sign(at_b)) > 0 if at_a.shape == at_b.shape else np.empty(0)
        return int(differs.argmax()) if differs.any() else None

    def _outwards(self, sign: int) -> list[float]:
        """Goes on only while some threshold comes nearer, since an impl may not cope with large numbers."""
        stops = [sign * s for s in _GRID]

        def is_ahead(threshold: Threshold) -> bool:
            reach = min(max(_USUAL_REACH, 4 * abs(threshold.level or 0)), _FARTHEST_REACH)
            before, now = (self.margins(threshold, s) for s in stops[-2:])
            nears = before.shape == now.shape and np.any((before * now >= 0) & (np.abs(now) < np.abs(before)))
            is_behind = any(self.crossed(threshold, *pair) is not None for pair in itertools.pairwise(stops[1:-1]))
            return bool(abs(stops[-1]) < reach and nears and not is_behind)

        while any(map(is_ahead, self._read(stops[-1]))):
            stops.append(3 * stops[-1])
        return stops

    def crossings(self) -> Iterator[_Crossing]:
        stops = sorted({0.0, *self.stops, *self._outwards(1), *self._outwards(-1)})
        for threshold in dict.fromkeys(threshold for s in stops for threshold in self._read(s)):
            ends = sorted({*stops, *self._windows(threshold, stops)})
            for a, b in itertools.pairwise(ends):
                if (entry := self.crossed(threshold, a, b)) is not None:
                    yield self._locate(threshold, entry, a, b)

    def _windows(self, threshold: Threshold, stops: Sequence[float]) -> Iterator[float]:
        """A branch such as `abs(x - pi) < 1e-3` lies between two stops, where the margin dips."""
        for a, s, b in zip(stops, stops[1:], stops[2:]):
            depth, *sides = (self.distance(threshold, t) for t in (s, a, b))
            if (
                0 < depth < min(sides) * 0.999
                and self.crossed(threshold, a, s) is self.crossed(threshold, s, b) is None
            ):
                for _ in range(_NARROWINGS if abs(s) > _GRID[0] else 0):
                    t = s + _GOLDEN_SECTION * (a - s if s - a > b - s else b - s)
                    if self.crossed(threshold, s, t) is not None:
                        yield from (s, t)
                        break
                    s, t = (t, s) if self.distance(threshold, t) < self.distance(threshold, s) else (s, t)
                    a, b = (t, b) if t < s else (a, t)

    def _locate(self, threshold: Threshold, entry: int, a: float, b: float) -> _Crossing:
        def margin(s: float) -> float:
            margins = self.margins(threshold, s)
            return float(margins[entry]) if entry < len(margins) else math.nan

        a, b = sorted((a, b), key=lambda s: abs(margin(s)))
        if margin(a) == 0:
            return _Crossing(a)
        # The bisection is of the logarithm of the distance from `a`, which may be of any magnitude.
        near, far = 1e-13, 1.0
        for _ in range(_BISECTIONS):
            middle = math.sqrt(near * far)
            near, far = (middle, far) if margin(a + middle * (b - a)) / margin(a) > 0 else (near, middle)
        s, t = a + near * (b - a), a + far * (b - a)
        share = np.nan_to_num(np.clip(np.divide(margin(s), margin(s) - margin(t)), 0, 1))
        at = float(f"{s + share * (t - s):.12g}")
        return _Crossing(at, a if abs(at - a) < 0.02 * abs(a) else 0.0)


def _paths(sampler: Sampler, base: Draw, read: Callable[[Draw], Margins]) -> Iterator[_Path]:
    moving = [x for x in base.arrays if x.size and x.dtype.kind in "fc"][-_MOST_ARRAYS:]

    def path(arrays: Sequence[np.ndarray], change: Callable[[np.ndarray, float], np.ndarray], *stops: float) -> _Path:
        # A strategy that computes with its arrays may count on their usual range.
        may_leave = all(map(base.passes_on, arrays))

        def draw(s: float) -> Draw | None:
            changed = [change(x, s) if any(x is y for y in arrays) else x for x in base.arrays]
            leaves = may_leave and abs(s) > USUAL_BOUND
            return sampler.again(base, changed, range=Range.LARGE_VALUES if leaves else Range.ORDINARY)

        return _Path(draw, read, list(stops))

    def with_first_entry(x: np.ndarray, s: float) -> np.ndarray:
        return np.append(s * (0.8 + 0.6j if x.dtype.kind == "c" else 1), x.ravel()[1:]).reshape(x.shape)

    def scaled(x: np.ndarray, s: float) -> np.ndarray:
        return x / np.float64(np.abs(x).max() or 1) * s

    for x in moving:
        ties = [float(entry) for y in moving for entry in y.real.flat[:2]]
        yield path([x], with_first_entry, *ties)
        if x.size > 1:
            yield path([x], scaled)
    if len(moving) > 1:
        yield path(moving, scaled)


def aimed_examples(sampler: Sampler, drawn: Sequence[Draw], read: Callable[[Draw], Margins], count: int) -> list[Draw]:
    """Up to `count` of them. They vary one small example, with the named sizes of those already `drawn`."""
    rng, sizes = np.random.default_rng([sampler.seed, 2]), {name: 2 for draw in drawn for name, _ in draw.sizes}
    small = (sampler.fresh(rng, Style.SPREAD, sizes=sizes, start=bytes(4)) for _ in range(8))
    base = next((draw for draw in filter(None, itertools.chain(small, drawn[::-1])) if read(draw)), None)
    readings = itertools.count()

    def within_budget(draw: Draw) -> Margins:
        return read(draw) if next(readings) < _READINGS_PER_EXAMPLE * max(count, 10) else {}

    crossings = [
        [(path, crossing) for crossing in {f"{c.at:.4g} {c.at - c.centre:.2g}": c for c in path.crossings()}.values()]
        for path in (_paths(sampler, base, within_budget) if base else ())
    ]
    by_turns = list(filter(None, itertools.chain(*itertools.zip_longest(*crossings))))
    places: dict[tuple[_Path, float], float] = {}
    for factor, (path, (at, centre)) in itertools.product(_AROUND, by_turns):
        places.setdefault((path, centre + (at - centre) * factor), factor)
    aimed = []
    for (path, s), factor in itertools.islice(places.items(), count):
        if draw := path.draw(s):
            # One example on each side is enough for the slower laws.
            is_extra = draw.range is Range.ORDINARY and factor not in _AROUND[:2]
            aimed.append(dataclasses.replace(draw, range=Range.BESIDE_A_THRESHOLD) if is_extra else draw)
    return aimed
