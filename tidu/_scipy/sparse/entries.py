"""The entries of a sparse matrix, and all that only moves them.

SciPy moves a stand-in whose data are the numbers of the entries, and the values are gathered accordingly. So the class,
the format and the order of the result are SciPy's, and so are the errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tidu._scipy.serving import raise_if
from tidu._scipy.sparse.patterns import Pattern, data_of, numbers
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.reach import is_dynamic
from tidu_rules.errors import Error
from tidu_rules.primitives.gathers import gather, scatter


class Entries(NamedTuple):
    pattern: Pattern
    data: TracedArray  # laid out as SciPy's `.data`

    @property
    def values(self) -> TracedArray:
        """One for each of the pattern's coordinates."""
        flat, positions = self.data.reshape(-1), self.pattern.stored.positions
        return flat if positions is None else gather(flat, positions)

    def plain(self, data: np.ndarray) -> Any:
        """The matrix that SciPy would have, if `data` is what these entries come to."""
        if not self.pattern.has_spare_zeros or data.all():
            return self.pattern.filled(data)
        matrix = self.pattern.filled(data.copy())
        getattr(matrix, "eliminate_zeros", lambda: None)()
        return matrix

    def require_no_spare_zeros(self, use: str) -> None:
        """For a `use` that tells a stored zero from an entry that is absent."""
        if self.pattern.has_spare_zeros:
            message = (
                f"{use} would not be SciPy's: this sparse matrix has zeros that SciPy leaves out, and that tidu keeps "
                "for their slopes. Build it from triplets, or use its products and sums."
            )
            raise_if(np.any(self.data == 0), Error(message))


def stand_in(operand: Any, first: int = 1) -> Any:
    """`operand` with numbers for data. An entry that is always zero stays zero, so SciPy drops it where it would."""
    data = operand.data if type(operand) is Entries else operand
    counted = numbers(data.shape, first)
    if not is_dynamic(data):
        counted[data._read() == 0] = 0
    return operand.pattern.filled(counted) if type(operand) is Entries else counted[()]


def moved(move: Callable[..., Any], *operands: Any) -> Any:
    """What `move` makes of sparse and dense operands, if it never adds two of their entries up."""
    arrays = [x.data if type(x) is Entries else x for x in operands]
    firsts = np.cumsum([1, *[x.size for x in arrays]])
    stand_ins = list(map(stand_in, operands, firsts))
    result = move(*stand_ins)
    if not sparse.issparse(result):
        return picked(arrays, np.asarray(result))
    pattern, counted = Pattern(result), data_of(result)
    is_shared = len(arrays) == 1 and counted.shape == arrays[0].shape and _is_passed_on(stand_ins[0], counted)
    data = arrays[0] if is_shared else picked(arrays, counted)
    return Entries(pattern.with_spare_zeros(any(map(_may_lose_zeros, operands))), data)


def _may_lose_zeros(operand: Any) -> bool:
    return type(operand) is Entries and (operand.pattern.has_spare_zeros or operand.pattern.format == "dia")


def _is_passed_on(given: Any, counted: np.ndarray) -> bool:
    """Whether SciPy has put the very data of a stand-in into its result, so that a write to one reaches the other."""
    data = getattr(given, "data", None) if sparse.issparse(given) else given
    is_shared = type(data) is np.ndarray and data.shape == counted.shape and np.may_share_memory(data, counted)
    return is_shared and _are_in_order(counted, counted)


def _are_in_order(counted: np.ndarray, array: Any) -> bool:
    return counted.size == array.size and np.array_equal(counted, numbers(counted.shape))


def picked(arrays: list[TracedArray], counted: np.ndarray) -> Any:
    """The entries with these numbers, which run on from one array to the next. The number 0 gives a zero."""
    if len(arrays) == 1 and _are_in_order(counted, arrays[0]):
        return arrays[0].reshape(counted.shape).copy()
    if len(arrays) == 1 and counted.all():
        return gather(arrays[0].reshape(-1), counted.astype(np.intp) - 1)
    return gather(np.concatenate([[False], *[x.reshape(-1) for x in arrays]]), counted.astype(np.intp))


def added_up(pattern: Pattern, places: np.ndarray, values: TracedArray) -> Entries:
    """`places` has the number of the entry that each of the values adds to, or 0 for none."""
    if pattern.size == len(places) and _are_in_order(places, values):
        return Entries(pattern, values.reshape(pattern.layout).copy())
    return Entries(pattern, summed(values, places, pattern.size + 1)[1:].reshape(pattern.layout).copy())


def summed(values: TracedArray, positions: np.ndarray, size: int) -> Any:
    zeros = np.broadcast_to(values.dtype.type(0), size)
    return scatter(zeros, values, positions.astype(np.intp, copy=False), combine="add", unique=False)


def converted(a: Entries, convert: Callable[[Any], Any]) -> Entries:
    """The same matrix, stored as `convert` stores it. That may add up duplicates."""
    result = convert(given := a.pattern.numbered())
    pattern = Pattern(result).with_spare_zeros(_may_lose_zeros(a))
    if pattern.format not in ("csr", "csc", "coo") or pattern.size != len(a.pattern.stored.coords[0]):
        return added_up(pattern, pattern.numbers_at(a.pattern.stored.coords), a.values)
    return Entries(pattern, a.data if _is_passed_on(given, result.data) else picked([a.data], result.data))


def canonical(a: Entries) -> Entries:
    """In the same format, sorted and without duplicates."""

    def convert(matrix: Any) -> Any:
        getattr(matrix, "sum_duplicates", lambda: None)()
        return matrix

    return converted(a, convert)


def distinct(a: Entries) -> Entries:
    return canonical(a) if a.pattern.has_duplicates else a


def in_sorted_rows(a: Entries) -> Entries:
    return added_up(*a.pattern.sorted_rows, a.values)


def values_at(a: Any, coords: tuple[np.ndarray, ...]) -> Any:
    """The entries of a sparse or dense array at these places, after broadcasting."""
    shape = a.pattern.shape if type(a) is Entries else a.shape
    coords = tuple(index if n > 1 else np.zeros_like(index) for index, n in zip(coords[-len(shape) :], shape))
    if type(a) is not Entries:
        return a[coords]
    a = in_sorted_rows(a) if a.pattern.has_duplicates else a
    return picked([a.data], a.pattern.numbers_at(coords))


def computed(matrix: Any, compute: Callable[[tuple[np.ndarray, ...]], Any], has_spare_zeros: bool) -> Entries:
    """The entries with the pattern of `matrix`, whose values `compute` gives from their coordinates."""
    pattern = Pattern(matrix).with_spare_zeros(has_spare_zeros)
    coords, positions = pattern.stored
    values = asarray(compute(coords))
    return (
        Entries(pattern, values.reshape(pattern.layout))
        if positions is None
        else added_up(pattern, positions + 1, values)
    )


def dense(a: Entries) -> Any:
    shape = a.pattern.shape
    positions = np.ravel_multi_index(a.pattern.stored.coords, shape)
    return summed(a.values, positions, int(np.prod(shape))).reshape(shape).copy()
