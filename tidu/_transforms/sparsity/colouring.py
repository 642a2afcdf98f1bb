"""Groups the columns of a sparse matrix that share no row, so that one product with their sum gives them all.

A full row would give each column a colour of its own. So the longest rows are set apart, to be coloured as rows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

_ROW_COST = 1.5  # of a product from the left, which takes reverse mode, beside one from the right


class Colouring(NamedTuple):
    """The colour of each column and of each row of `pattern`, or -1 for one that is in no product.

    Lay the products with the columns' colours end to end, and then those with the rows'. The entries are at `places`.
    """

    pattern: sparse.csr_array
    columns: np.ndarray
    rows: np.ndarray
    places: np.ndarray


def coloured(pattern: Any, by_columns: bool = True, by_rows: bool = True) -> Colouring:
    """By columns, rows or both, whichever is allowed and promises the fewest products."""
    (height, width), (i, j) = pattern.shape, pattern.tocoo().coords
    is_by_row = np.full(pattern.nnz, by_rows)
    if by_columns and by_rows:
        (long_rows, cost), (long_columns, other) = _long(i, j, height, 1, _ROW_COST), _long(j, i, width, _ROW_COST, 1)
        is_by_row = long_rows[i] if cost <= other else ~long_columns[j]
    columns, rows = _greedy(i, j, ~is_by_row, pattern.shape), _greedy(j, i, is_by_row, (width, height))
    places = np.where(is_by_row, count_of(columns) * height + rows[i] * width + j, columns[j] * height + i)
    return Colouring(pattern, columns, rows, places)


def symmetrically_coloured(pattern: Any) -> Colouring:
    """By columns alone, for a symmetric matrix: a long row is read from its column."""
    size, (i, j) = pattern.shape[0], pattern.tocoo().coords
    is_long, _ = _long(i, j, size, 1, 1)
    short, long = _greedy(i, j, ~is_long[i] & ~is_long[j], pattern.shape), _greedy(i, j, is_long[j], pattern.shape)
    columns = np.where(is_long, count_of(short) + long, short)
    places = np.where(is_long[i] & ~is_long[j], columns[i] * size + j, columns[j] * size + i)
    return Colouring(pattern, columns, np.full(size, -1), places)


def count_of(colours: np.ndarray) -> int:
    return int(colours.max(initial=-1)) + 1


def _long(i: np.ndarray, j: np.ndarray, height: int, column_cost: float, row_cost: float) -> tuple[np.ndarray, float]:
    """The rows to set apart, and the least that the products then cost: a row needs a colour for each entry."""
    lengths = np.bincount(i, minlength=height)

    def cost(limit: int) -> float:
        crossing = np.bincount(j[lengths[i] > limit]).max(initial=0)
        return column_cost * lengths[lengths <= limit].max(initial=0) + row_cost * crossing

    longest = int(lengths.max(initial=0))
    limit = min([longest >> shift for shift in range(longest.bit_length() + 1)], key=cost)
    return lengths > limit, cost(limit)


def _greedy(i: np.ndarray, j: np.ndarray, wanted: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Gives each column that has a `wanted` entry the first colour that none of the rows of those has yet."""
    by_column = sparse.csc_array((wanted[wanted], (i[wanted], j[wanted])), shape)
    colours, used = np.full(shape[1], -1), np.flatnonzero(np.diff(by_column.indptr))
    if np.bincount(by_column.indices).max(initial=0) == len(used):  # one row meets them all
        colours[used] = np.arange(len(used))
        return colours
    starts, taken = by_column.indptr.tolist(), [0] * shape[0]  # each row's colours, as the bits of an integer
    for column in used.tolist():
        rows, forbidden = by_column.indices[starts[column] : starts[column + 1]].tolist(), 0
        for row in rows:
            forbidden |= taken[row]
        first_free = ~forbidden & (forbidden + 1)  # the lowest bit that is not set
        for row in rows:
            taken[row] |= first_free
        colours[column] = first_free.bit_length() - 1
    return colours
