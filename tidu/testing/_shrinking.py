"""Makes a failing example readable. Each candidate goes through the strategy, and so is one that it could draw."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tidu.testing._report import as_code
from tidu.testing._search import Draw, Sampler

_MOST_TRIALS = 150
_SMALLER_SIZES = (1, 2, 3, 4, 5, 9, 17, 33, 65, 129, 257, 513)
_MOST_ENTRIES = 12  # that are simplified one by one
_MOST_BYTES = 48  # at the start of the buffer, that are lowered one by one


def shrink(sampler: Sampler, draw: Draw, fails: Callable[[Draw], bool]) -> Draw:
    """The simplest failing example that a bounded search finds."""
    tried = {as_code(draw.arguments): True}

    def first_failing(candidates: Iterable[Draw | None]) -> Draw:
        for candidate in filter(None, candidates):
            if (key := as_code(candidate.arguments)) not in tried and len(tried) <= _MOST_TRIALS:
                tried[key] = fails(candidate)
            if tried.get(key):
                return candidate
        return draw

    for name, _ in draw.sizes:
        draw = first_failing(_smaller(sampler, draw, name))
    for position in range(_MOST_BYTES):
        draw = first_failing(_with_lower_byte(sampler, draw, position))
    for position, array in enumerate(draw.arrays):
        for entries in [slice(None), *range(array.size if 1 < array.size <= _MOST_ENTRIES else 0)]:
            draw = first_failing(_with_simpler_entries(sampler, draw, position, entries))
    return draw


def _smaller(sampler: Sampler, draw: Draw, name: str) -> Iterator[Draw | None]:
    """The entries at fault may be anywhere, so the arrays are rotated before they are cut."""
    present = dict(draw.sizes).get(name, 0)
    for size in [size for size in _SMALLER_SIZES if size < present]:
        for turn in range(min(present, 5) if size < 3 else 1):
            arrays = [
                np.roll(x, -turn, axes) if (axes := [i for i, n in enumerate(x.shape) if n == present]) else x
                for x in draw.arrays
            ]
            yield sampler.again(draw, arrays, {name: size})


def _with_lower_byte(sampler: Sampler, draw: Draw, position: int) -> Iterator[Draw | None]:
    """The buffer holds dtypes, ranks, and all that other strategies choose. Zeros are their simplest choices."""
    head, tail = draw.buffer[:position], draw.buffer[position:]
    if any(tail):
        for simpler in (b"", b"\0" + tail[1:], b"\1" + tail[1:]):
            if simpler < tail:
                yield sampler.again(draw, draw.arrays, buffer=head + simpler)


def _with_simpler_entries(sampler: Sampler, draw: Draw, position: int, entries: slice | int) -> Iterator[Draw | None]:
    array = draw.arrays[position]
    numbers = array.ravel()[entries].astype(np.result_type(array, float))
    decade = np.floor(np.log10(np.where(numbers == 0, 1, np.abs(numbers))))
    rounded = [_rounded(numbers, digits - decade) for digits in (0, 1, 2, 4)]
    for simpler in (0, 1, -1, 2, *rounded):
        changed = array.astype(numbers.dtype).ravel()
        changed[entries] = simpler
        yield sampler.again(draw, [changed.reshape(array.shape) if x is array else x for x in draw.arrays])


def _rounded(numbers: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    """Python rounds to the float that prints shortest, and NumPy does not."""
    each = np.vectorize(lambda x, places: round(float(x), int(places)), otypes=[float])
    real = each(numbers.real, decimals)
    return real + 1j * each(numbers.imag, decimals) if numbers.dtype.kind == "c" else real
