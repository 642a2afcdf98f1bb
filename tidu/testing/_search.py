"""Draws examples from a strategy, and draws them again with other sizes or entries.

Hypothesis is run through `fuzz_one_input`, which makes an example from the bytes that it is given and from nothing
else. Its usual engine mixes in literals from whichever modules are loaded, and writes to the working directory.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import hypothesis
import numpy as np
from hypothesis.strategies import SearchStrategy

from tidu import _trees as tree
from tidu.testing._numbers import Box, Style, fill
from tidu.testing._report import as_code
from tidu.testing._strategies import SIZES, SUPPLIER

BUFFER_SIZE = 8192
_MOST_ENTRIES = 2100  # in an array whose size the checker made large
_GOLDEN_RATIO = 0.6180339887  # its multiples cover [0, 1) evenly, however few are taken
_STYLES = (
    *(Style.MIXED, Style.SPREAD, Style.TIED, Style.TINY, Style.MIXED),
    *(Style.HALVES, Style.MIXED, Style.TINY, Style.DIAGONAL, Style.MIXED),
)


class Range(enum.Enum):
    """Where an example lies, which decides what is asked of a rule there."""

    ORDINARY = enum.auto()
    BESIDE_A_THRESHOLD = enum.auto()
    LARGE_SIZE = enum.auto()
    LARGE_VALUES = enum.auto()


@dataclass(frozen=True, eq=False)
class Draw:
    """The `arguments` that a strategy made of a `buffer`, and of the `sizes` and `arrays` that it was supplied with."""

    arguments: Sequence[Any]
    buffer: bytes = b""
    sizes: tuple[tuple[str, int], ...] = ()
    boxes: tuple[Box, ...] = ()
    arrays: tuple[np.ndarray, ...] = ()
    range: Range = Range.ORDINARY

    def passes_on(self, array: np.ndarray) -> bool:
        """Whether one of the arguments is `array`, and not something made from it."""
        return any(np.array_equal(leaf, array) for leaf in tree.leaves(self.arguments))


class _Supplier:
    """The checker's `Supplier`. It records the sizes and arrays that it gives out, so that a `Draw` can be varied."""

    def __init__(
        self, sizes: Mapping[str, int], new_size: Callable[[], int], array: Callable[[int, Box], np.ndarray]
    ) -> None:
        self._given, self._new_size, self._array = sizes, new_size, array
        self.sizes: dict[str, int] = {}
        self.boxes: list[Box] = []
        self.arrays: list[np.ndarray] = []

    def size(self, name: str | None) -> int:
        name = name or f"_{len(self.sizes)}"
        return self.sizes.setdefault(name, self._given[name] if name in self._given else self._new_size())

    def array(self, box: Box) -> np.ndarray:
        hypothesis.assume(box.count <= _MOST_ENTRIES or max(self.sizes.values(), default=0) <= max(SIZES))
        self.boxes.append(box)
        self.arrays.append(self._array(len(self.arrays), box))
        return self.arrays[-1].copy()


class Sampler:
    def __init__(self, strategy: SearchStrategy[Any], seed: int) -> None:
        self.seed, self._drawn = seed, list[Any]()

        def as_test() -> Any:
            settings = hypothesis.settings(database=None, deadline=None, verbosity=hypothesis.Verbosity.quiet)
            return settings(hypothesis.given(strategy)(lambda arguments: self._drawn.append(arguments)))

        # Hypothesis refuses to make a test inside one of its own, and a new thread is inside none.
        with ThreadPoolExecutor(1) as thread:
            self._run = thread.submit(as_test).result().hypothesis.fuzz_one_input

    def _draw(self, buffer: bytes, supplier: _Supplier, range: Range) -> Draw | None:
        """`None` if the strategy rejects what it is given."""
        token = SUPPLIER.set(supplier)
        try:
            used = self._run(buffer.ljust(BUFFER_SIZE, b"\0"))
        finally:
            SUPPLIER.reset(token)
        if used is None:
            return None
        supplied = tuple(supplier.sizes.items()), tuple(supplier.boxes), tuple(supplier.arrays)
        return Draw(self._drawn.pop(), used, *supplied, range)

    def fresh(
        self,
        rng: np.random.Generator,
        style: Style,
        extremity: float = 0.0,
        sizes: Mapping[str, int] | None = None,
        start: bytes = b"",
    ) -> Draw | None:
        """A random example, whose buffer has the given `start`."""
        is_simplest = style is Style.SIMPLEST
        supplier = _Supplier(
            sizes or {},
            lambda: SIZES[0 if is_simplest else rng.integers(len(SIZES))],
            lambda _, box: fill(box, style, extremity, rng),
        )
        ranges = {Style.LARGE: Range.LARGE_SIZE, Style.EXTREME: Range.LARGE_VALUES}
        return self._draw(start + _buffer(rng, style), supplier, ranges.get(style, Range.ORDINARY))

    def again(
        self,
        draw: Draw,
        arrays: Sequence[Any],
        sizes: Mapping[str, int] | None = None,
        buffer: bytes | None = None,
        range: Range | None = None,
    ) -> Draw | None:
        """`draw` with other `arrays`, each cut to its shape and kept within the bounds of its strategy."""
        range = range or draw.range

        def array(position: int, box: Box) -> np.ndarray:
            hypothesis.assume(position < len(arrays))
            given = np.asarray(arrays[position])
            given = given[tuple(map(slice, box.shape))] if given.ndim == len(box.shape) else given
            return (box.opened() if range is Range.LARGE_VALUES else box).holding(given)

        supplier = _Supplier({**dict(draw.sizes), **(sizes or {})}, lambda: 1, array)
        return self._draw(draw.buffer if buffer is None else buffer, supplier, range)

    def examples(self, count: int, extremes: bool = False) -> list[Draw]:
        """Up to `count` different ones, in each style by turns."""
        rng = np.random.default_rng([self.seed, extremes])
        found: dict[str, Draw] = {}
        for style, extremity in _styles(10 * count + 50, extremes, rng.random()):
            if len(found) < count and (draw := self.fresh(rng, style, extremity)):
                found.setdefault(as_code(draw.arguments), draw)
        return list(found.values())


def _buffer(rng: np.random.Generator, style: Style) -> bytes:
    """Random bytes, bent towards the style for the sake of other strategies. At worst they are merely random.

    Zeros give their simplest choices. A float that starts with the byte 0xC0 lies a few decades below 1, and one
    that starts with a higher byte lies so far below that nothing can be decided there.
    """
    numbers = np.frombuffer(rng.bytes(BUFFER_SIZE), np.uint8).copy()
    if style is Style.SIMPLEST:
        return b""
    if style is not Style.MIXED:
        numbers[numbers > 0xC1] -= 0x42
    if style is Style.TINY:
        numbers[rng.random(BUFFER_SIZE) < 0.6] = 0xC0
    if style is Style.TIED:
        numbers[np.repeat(rng.random(BUFFER_SIZE // 16) < 0.5, 16)] = 0
    return numbers.tobytes()


def _styles(count: int, extremes: bool, extremity: float) -> Iterator[tuple[Style, float]]:
    for turn in range(count):
        style = Style.EXTREME if extremes else _STYLES[(turn - 1) % len(_STYLES)] if turn else Style.SIMPLEST
        extremity = (extremity + _GOLDEN_RATIO * (style in (Style.TINY, Style.EXTREME))) % 1
        yield style, extremity
