"""All the examples of a check: random ones, then those aimed at thresholds, at block sizes and at overflow."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tidu.testing._aiming import aimed_examples
from tidu.testing._numbers import Style
from tidu.testing._point import Point
from tidu.testing._search import Draw, Sampler
from tidu.testing._thresholds import Margins, Threshold, read_margins
from tidu.testing._trial import Subject

# Code that works in blocks of 4 to 1,024 entries gets whole blocks and a remainder, and at 16 no remainder. The first
# size is small, so that a subject of factorial cost is found to be slow before it hangs.
_LARGE_SIZES = (7, 11, 16, 37, 70, 263, 1031)
_MOST_NAMES = 3  # of sizes that are made large
# In seconds. A law may take thousands of values and a hundred slopes, and the next size may be many times slower.
_SLOWEST_VALUE, _SLOWEST_SLOPE = 2e-3, 20e-3


def gather(subject: Subject, sampler: Sampler, count: int) -> tuple[list[Draw], dict[Threshold, bool]]:
    """The examples, and the comparisons in rules that always came out one way, each with the outcome it never had."""

    @functools.lru_cache(4 * count)
    def read(draw: Draw) -> Margins:
        point = subject.example(draw.arguments).point
        return read_margins(point) if point else {}

    draws = sampler.examples(count)
    draws += aimed_examples(sampler, draws, read, 2 * count)
    draws += sampler.examples(count, extremes=True) if subject.settings.extremes else []
    seen: dict[Threshold, set[bool]] = {}
    for threshold, margins in [item for draw in draws for item in read(draw).items() if item[0].is_branch]:
        seen.setdefault(threshold, set()).update(threshold.outcomes(margins))
    unreached = {threshold: False in outcomes for threshold, outcomes in seen.items() if len(outcomes) == 1}
    return [*draws, *_large_examples(subject, sampler, draws, count // 2)], unreached


def _large_examples(subject: Subject, sampler: Sampler, drawn: Sequence[Draw], count: int) -> Iterator[Draw]:
    """Each named size grows in turn, for as long as the arrays stay small and the subject quick."""
    rng, names = np.random.default_rng([sampler.seed, 4]), dict.fromkeys(name for x in drawn for name, _ in x.sizes)
    growing = list(names)[:_MOST_NAMES]
    for size in _LARGE_SIZES:
        for name in [*growing][: max(count, 0)]:
            sizes = dict.fromkeys(names, 2) | {name: size}
            draw = next(filter(None, (sampler.fresh(rng, Style.LARGE, sizes=sizes) for _ in range(3))), None)
            if draw:
                count -= 1
                yield draw
            if not draw or _is_slow(subject.example(draw.arguments).point):
                growing.remove(name)


def _is_slow(point: Point | None) -> bool:
    def seconds(function: Callable[[], Any]) -> float:
        start = time.thread_time()
        with contextlib.suppress(Exception):
            function()
        return time.thread_time() - start

    return point is not None and (
        all(seconds(lambda: point.evaluate(point.x)) > _SLOWEST_VALUE for _ in range(2))
        or all(seconds(lambda: point.slope(point.scale, tuple(point.inputs.spans))) > _SLOWEST_SLOPE for _ in range(2))
    )
