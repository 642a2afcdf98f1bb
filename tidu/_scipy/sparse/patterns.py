"""Where a sparse matrix has entries. That is always known, and SciPy does all the work on it."""

from __future__ import annotations

import copy
import math
import weakref
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.errors import TraceError
from tidu_rules.values import current, known_value

WITHOUT_ARRAYS = ("lil", "dok")  # these formats keep lists or a dict, so their patterns are held as triplets
_BY_MATRIX: dict[int, Pattern] = {}


class Stored(NamedTuple):
    """The entries that a matrix stores."""

    coords: tuple[np.ndarray, ...]
    positions: np.ndarray | None  # in the flat data, if that has more than the entries, as diagonals do


class Pattern:
    """A SciPy matrix without its data, whose shape is the `layout`. It is never changed.

    Where SciPy leaves out the entries that come to zero, as in a sum, a pattern keeps them, since they may have a slope
    or be other than zero in the next call. It then `has_spare_zeros`.
    """

    def __init__(self, matrix: Any) -> None:
        self.kind, self.format, self.shape, self.has_spare_zeros = type(matrix), matrix.format, matrix.shape, False
        if not self.kind.__module__.startswith("scipy."):
            raise TraceError(f"tidu would ignore what makes a {self.kind.__name__} special. Use a class of SciPy's.")
        matrix = matrix.tocoo() if self.format in WITHOUT_ARRAYS else matrix
        self.layout, self.arrays = matrix.data.shape, tuple(map(np.array, _index_arrays(matrix)))
        self.size = math.prod(self.layout)

    @classmethod
    def of(cls, matrix: Any) -> Pattern:
        """The same object for as long as `matrix` keeps its pattern, so that a loop derives nothing from it twice."""
        if matrix.format in WITHOUT_ARRAYS:
            return cls(matrix)
        found = _BY_MATRIX.get(id(matrix))
        if found is None:
            weakref.finalize(matrix, _BY_MATRIX.pop, id(matrix), None)
        key = type(matrix), matrix.shape, matrix.data.shape, False
        if found is None or not found._matches(key, _index_arrays(matrix)):
            found = _BY_MATRIX[id(matrix)] = cls(matrix)
        return found

    @property
    def _key(self) -> tuple[Any, ...]:
        return self.kind, self.shape, self.layout, self.has_spare_zeros

    def _matches(self, key: tuple[Any, ...], arrays: tuple[Any, ...]) -> bool:
        return self._key == key and all(a is b or np.array_equal(a, b) for a, b in zip(self.arrays, arrays))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._matches(other._key, other.arrays)

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.kind.__name__}{list(self.shape)} with {self.size} entries"

    def with_spare_zeros(self, has_them: bool = True) -> Pattern:
        if self.has_spare_zeros or not has_them or self.format == "dia":
            return self
        marked = copy.copy(self)
        marked.has_spare_zeros = True
        return marked

    def filled(self, data: np.ndarray) -> Any:
        """A new SciPy matrix, which shares `data` and nothing else."""
        if self.format in WITHOUT_ARRAYS:
            matrix = self.kind(self.shape, dtype=data.dtype)
            if self.size:
                matrix[self.arrays] = data
            return matrix
        arrays = tuple(map(np.array, self.arrays))
        return self.kind((data, arrays) if self.format == "coo" else (data, *arrays), shape=self.shape)

    def numbered(self) -> Any:
        """A SciPy matrix of this pattern, whose data are 1, 2, 3, ..."""
        return self.filled(numbers(self.layout))

    @cached_property
    def stored(self) -> Stored:
        if self.format in ("coo", *WITHOUT_ARRAYS):
            return Stored(self.arrays, None)
        triplets = self.numbered().tocoo()
        return Stored(triplets.coords, triplets.data.astype(np.intp) - 1 if self.format == "dia" else None)

    @cached_property
    def _lookup(self) -> Any:
        """The entries' numbers in sorted rows, where those of duplicates are added up. A vector is one row."""
        coords, positions = self.stored
        data = numbers((self.size,)) if positions is None else positions + 1.0
        shape: Any = (1, *self.shape)[-2:]
        if self.format != "csr":
            return sparse.csr_array((data, _as_matrix(coords)), shape=shape)
        lookup = sparse.csr_array((data, *map(np.array, self.arrays)), shape=shape)
        lookup.sum_duplicates()
        return lookup

    @property
    def has_duplicates(self) -> bool:
        return self._lookup.nnz < len(self.stored.coords[0])

    @cached_property
    def sorted_rows(self) -> tuple[Pattern, np.ndarray]:
        """The same entries as a canonical `csr_array`, and the number that each of these has there."""
        rows = Pattern(self._lookup).with_spare_zeros(self.has_spare_zeros)
        return rows, rows.numbers_at(self.stored.coords)

    def numbers_at(self, coords: tuple[np.ndarray, ...]) -> np.ndarray:
        """In a pattern without duplicates, the number of the entry at each place, or 0 if there is none."""
        return self._lookup[_as_matrix(coords)].astype(np.intp) if len(coords[0]) else np.zeros(0, np.intp)


def numbers(shape: Any, first: int = 1) -> np.ndarray:
    """Data that tells where SciPy has moved each entry. Floats pass through all of its routines unchanged."""
    return np.arange(first, first + math.prod(shape), dtype=float).reshape(shape)


def data_of(matrix: Any) -> Any:
    return matrix.tocoo().data if matrix.format in WITHOUT_ARRAYS else matrix.data


def _index_arrays(matrix: Any) -> tuple[Any, ...]:
    if matrix.ndim > 2:
        raise TraceError(f"a sparse array with traced values can have one axis or two, and this has {matrix.ndim}.")
    if matrix.format == "coo":
        return known(matrix.coords)
    return known((matrix.offsets,) if matrix.format == "dia" else (matrix.indices, matrix.indptr))


def _as_matrix(coords: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return coords if len(coords) == 2 else (np.zeros_like(coords[0]), *coords)


def known(data: Any, use: str = "the pattern of a sparse matrix") -> Any:
    """Nested indices or options, with plain values in place of traced ones."""
    if type(data) in (tuple, list):
        return type(data)(known(item, use) for item in data)
    if type(data) is slice:
        return slice(*known((data.start, data.stop, data.step), use))
    if type(data := current(data)) is not TracedArray:
        return data
    if (value := known_value(data._read())) is None:
        raise TraceError(
            f"{use} must be known, and this depends on a value that jit or vmap hides. Close over that value, or make "
            "it static."
        )
    return np.array(value)[()]
