"""The numbers in drawn arrays: the ordinary ones, and the kinds on which rules go wrong."""

from __future__ import annotations

import enum
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu_rules.errors import TraceError

USUAL_BOUND = 10  # entries lie within this of 0, unless bounds are given
CODE_COUNT = 2**16  # an entry is drawn as a whole number below this, which `Box.decode` turns into its value


@dataclass(frozen=True)
class Box:
    """The arrays of one type, with entries from `low` to `high`. Those bounds that nobody chose are `open`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    low: float
    high: float
    open: tuple[bool, bool] = (False, False)

    @property
    def count(self) -> int:
        """How many real numbers an array holds."""
        return math.prod(self.shape) * (2 if self.dtype.kind == "c" else 1)

    @property
    def inexact(self) -> bool:
        return self.dtype.kind in "fc"

    @property
    def smallest(self) -> float:
        return min(max(0, self.low), self.high)

    def opened(self) -> Box:
        """With the whole range of the dtype on its open sides."""
        most = float(np.finfo(self.dtype).max) if self.inexact else max(-self.low, self.high)
        return Box(self.shape, self.dtype, -most if self.open[0] else self.low, most if self.open[1] else self.high)

    def holding(self, numbers: Any) -> np.ndarray:
        """The nearest of its arrays to `numbers`, which are repeated or cut to its shape."""
        numbers = np.resize(numbers if self.dtype.kind == "c" else np.real(numbers), self.shape)
        if not self.inexact:
            least, most = self._integers()
            return np.array(np.clip(np.rint(numbers), least, most)).astype(self.dtype)
        return self.of_parts(np.ravel(numbers).astype(complex).view(float) if self.dtype.kind == "c" else numbers)

    def of_parts(self, numbers: np.ndarray) -> np.ndarray:
        """From `count` real numbers, rounded towards the inside of the bounds."""
        real = np.finfo(self.dtype)
        least, most = real.dtype.type(max(self.low, -float(real.max))), real.dtype.type(min(self.high, float(real.max)))
        least = np.nextafter(least, most) if float(least) < self.low else least
        most = np.nextafter(most, least) if float(most) > self.high else most
        clipped = np.clip(np.ravel(numbers).astype(float), float(least), float(most))
        return clipped.astype(real.dtype).view(self.dtype).reshape(self.shape)

    def _integers(self) -> tuple[int, int]:
        least, most = (0, 1) if self.dtype.kind == "b" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        least, most = max(least, math.ceil(self.low)), min(most, math.floor(self.high))
        if least > most:
            raise TraceError(f"no {self.dtype} lies between {self.low} and {self.high}.")
        return least, most

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Each number comes from a code. Small codes give simple numbers, so that shrinking makes an array readable."""
        if self.inexact:
            return self.of_parts(_mixture(self, codes))
        least, most = self._integers()
        start, span = min(max(0, least), most) - least, most - least + 1
        offsets = [int(code) if code < 64 else int(u * span) for code, u in zip(codes, _scrambled(codes, 0))]
        return np.array([least + (start + offset) % span for offset in offsets], self.dtype).reshape(self.shape)


def _scrambled(codes: np.ndarray, stream: int) -> np.ndarray:
    """A fixed, evenly spread number in [0, 1) for each code."""
    bits = (codes + np.uint64(1 + (stream << 32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits >> np.uint64(11)) / 2.0**53


@functools.cache
def _simple_numbers(low: float, high: float) -> np.ndarray:
    sizes = [1, 2, 3, 0.5, 5, 10, 4, 7, 1.5, 0.25]
    inside = [x for x in (0, *[sign * size for size in sizes for sign in (1, -1)]) if low <= x <= high]
    return np.array(list(dict.fromkeys([*inside, low / 2 + high / 2, low, high])), float)


def _towards_smallest(box: Box, numbers: np.ndarray, extremity: Any) -> np.ndarray:
    """At an `extremity` of 1 the numbers are so close to the smallest that their squares vanish in a sum with 1."""
    decades = -math.log10(np.finfo(box.dtype).eps) / 2
    decades = max(decades, math.log10(max(-box.low, box.high) / abs(box.smallest))) if box.smallest else decades
    return box.smallest + (numbers - box.smallest) * 10 ** (-decades * extremity)


def _mixture(box: Box, codes: np.ndarray) -> np.ndarray:
    """Mostly spread over the range, some close to its smallest number, and some simple: zeros, ties and the bounds."""
    simple, kind, u = _simple_numbers(box.low, box.high), _scrambled(codes, 1), _scrambled(codes, 2)
    spread = box.low * (1 - u) + box.high * u
    small = _towards_smallest(box, spread, _scrambled(codes, 3) * np.where(kind < 0.19, 1, 0.25))
    numbers = np.select(
        [kind < 0.04, kind < 0.14, kind < 0.36], [simple[0], simple[(u * len(simple)).astype(int)], small], spread
    )
    return np.where(codes < len(simple), simple[codes % np.uint64(len(simple))], numbers)


class Style(enum.Enum):
    """How the arrays of one example are filled."""

    SIMPLEST = "zeros, if they are in range"
    MIXED = "as the strategy fills them by itself"
    SPREAD = "evenly over the range"
    TINY = "all of one small magnitude"
    TIED = "with three simple numbers"
    HALVES = "with multiples of a half, which are ties in rounding"
    DIAGONAL = "square matrices with repeated eigenvalues"
    LARGE = "evenly, but a matrix gets no larger a norm than a small one can have"
    EXTREME = "over the decades of the dtype"


def fill(box: Box, style: Style, extremity: float, rng: np.random.Generator) -> np.ndarray:
    """`extremity`, from 0 to 1, says how tiny or how extreme."""
    if style is Style.SIMPLEST:
        return box.decode(np.zeros(box.count, np.uint64))
    if style is Style.MIXED or not box.inexact:
        return box.decode(rng.integers(CODE_COUNT, size=box.count, dtype=np.uint64))
    u = rng.random(box.count)
    numbers, simple = box.low * (1 - u) + box.high * u, _simple_numbers(box.low, box.high)
    if style is Style.EXTREME:
        return _extreme(box.opened(), numbers, extremity, rng)
    if style is Style.DIAGONAL and len(box.shape) > 1 and box.shape[-1] == box.shape[-2]:
        return box.holding(np.eye(box.shape[-1]) * rng.choice(rng.choice(simple[:6], 2), box.shape[-1]))
    if style in (Style.TIED, Style.DIAGONAL):
        numbers = rng.choice(simple[:3] if rng.random() < 0.5 else rng.choice(simple, 3), box.count)
    elif style is Style.HALVES:
        numbers = np.rint(2 * np.clip(numbers, -1e300, 1e300)) / 2
    elif style is Style.TINY and rng.random() < 0.8:
        numbers = _towards_smallest(box, numbers, 0.2 + 0.8 * extremity)
    elif style is Style.LARGE and len(box.shape) > 1:
        numbers = box.smallest + (numbers - box.smallest) * min(1, 5 / sorted(box.shape)[-2])
    return box.of_parts(numbers)


def _extreme(box: Box, ordinary: np.ndarray, extremity: float, rng: np.random.Generator) -> np.ndarray:
    """Exponentials overflow within a few decades, and powers only near the ends, so both get their share."""
    last = math.log10(np.finfo(box.dtype).max) - 1
    first_decades = 1 + 2.5 * rng.random()
    if extremity < 0.4:
        exponent = first_decades
    else:
        exponent = last * (extremity - 0.4) / 0.35 if extremity < 0.75 else -last * (1 - extremity) * 4
    signs = rng.choice([sign for sign, bound in ((-1, box.low), (1, box.high)) if sign * bound > 0] or [0], box.count)
    extreme = signs * 10.0**exponent * rng.uniform(0.3, 1, box.count)
    return box.of_parts(np.where(rng.random(box.count) < rng.choice([0.5, 1, 1]), extreme, ordinary))
