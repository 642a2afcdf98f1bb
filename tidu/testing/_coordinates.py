"""Several arrays as one real vector, so that a derivative is a matrix with nameable entries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tidu_rules.types import ArrayType
from tidu_rules.values import Plain


class Coordinates:
    """Numbers the entries of the floating-point arrays among `types`. A complex entry has two numbers.

    The arrays at `held` are left out. A name has `{}` where its index goes, if not at its end, or lists every entry's.
    """

    def __init__(self, types: Sequence[ArrayType], names: Sequence[Any], held: Collection[int] = ()) -> None:
        self.types, self.names = types, names
        self.spans: dict[int, slice] = {}
        self.size = 0
        for position, type in enumerate(types):
            if type.inexact and position not in held:
                start, self.size = self.size, self.size + type.size * (2 if type.dtype.kind == "c" else 1)
                self.spans[position] = slice(start, self.size)

    def pack(self, arrays: Sequence[Plain | None]) -> np.ndarray:
        """The vector of `arrays`, in which `None` is zero."""
        vector = np.zeros(self.size)
        for position, span in self.spans.items():
            if (array := arrays[position]) is not None:
                is_complex = self.types[position].dtype.kind == "c"
                vector[span] = np.array(array, complex).ravel().view(float) if is_complex else array.ravel()
        return vector

    def unpack(self, vector: np.ndarray, wanted: Sequence[int], others: Sequence[Any] = ()) -> list[Any]:
        """The arrays at the positions `wanted`. The rest are taken from `others`, or are `None`."""
        arrays = list(others) or [None] * len(self.types)
        for position in wanted:
            type, part = self.types[position], vector[self.spans[position]]
            part = part.astype(float).view(complex) if type.dtype.kind == "c" else part
            arrays[position] = part.astype(type.dtype).reshape(type.shape)[()]
        return arrays

    def spread(self, arrays: Sequence[Any], positions: Sequence[int]) -> list[Any]:
        """`arrays` at their `positions`, and `None` at the others."""
        found = dict(zip(positions, arrays))
        return [found.get(position) for position in range(len(self.types))]

    def random(self, rng: np.random.Generator, wanted: Sequence[int]) -> np.ndarray:
        """Entries of either sign and of uneven size, none near zero, in the arrays at `wanted`."""
        vector = np.zeros(self.size)
        for position in wanted:
            span = self.spans[position]
            draw = rng.uniform(-0.6, 0.6, span.stop - span.start)
            vector[span] = draw + np.copysign(0.4, draw)
        return vector

    def subsets(self) -> list[tuple[int, ...]]:
        """All the arrays together, then a few alone, since rules branch on which of their tangents are `None`."""
        every = tuple(self.spans)
        return [every, *[(position,) for position in every[:4] if len(every) > 1]]

    def _locate(self, index: int) -> tuple[int, int]:
        return next((position, index - span.start) for position, span in self.spans.items() if index < span.stop)

    def array_of(self, index: int) -> int:
        return self._locate(index)[0]

    def is_imaginary(self, index: int) -> bool:
        position, offset = self._locate(index)
        return self.types[position].dtype.kind == "c" and offset % 2 == 1

    def name(self, index: int) -> str:
        position, offset = self._locate(index)
        type = self.types[position]
        if not isinstance(self.names[position], str):
            return self.names[position][offset]
        if type.dtype.kind != "c":
            return entry_name(self.names[position], type.shape, offset)
        return entry_name(self.names[position], type.shape, offset // 2) + (".imag" if offset % 2 else ".real")


def entry_name(name: str, shape: Any, offset: int) -> str:
    index = f"[{', '.join(map(str, np.unravel_index(offset, shape)))}]" if shape else ""
    return name.replace("{}", index) if "{}" in name else name + index


def narrow(vector: np.ndarray, choose: Callable[[np.ndarray, np.ndarray], np.ndarray | None]) -> np.ndarray | None:
    """Halves the support of `vector` down to one entry. `choose` picks the half to keep, or gives up with `None`."""
    while len(support := np.flatnonzero(vector)) > 1:
        first = np.where(np.arange(vector.size) < support[len(support) // 2], vector, 0.0)
        if (chosen := choose(first, vector - first)) is None:
            return None
        vector = chosen
    return vector
