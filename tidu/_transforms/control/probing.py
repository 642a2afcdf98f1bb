"""Solves a large linear system whose matrix is known only by its products, on plain arrays.

Most such matrices are sparse. Columns that share no row can be read off one product with their sum, so a few hundred
products give the whole matrix, whatever its size, and SuperLU factorises that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tidu_rules.errors import Error
from tidu_rules.primitives.matrices import failure

# Column j is probed in the class j % period. Primes, so that the columns of a stencil seldom fall in one class.
_PERIODS = (7, 31, 127, 509)
_MOST_DENSE_ENTRIES = 1 << 26  # half a gigabyte
_RESTART = 100  # products, in a cycle of GMRES


class Products(NamedTuple):
    """`times` and `transposed_times` multiply each row of their argument, which may have `at_once` of them."""

    times: Callable[[np.ndarray], np.ndarray]
    transposed_times: Callable[[np.ndarray], np.ndarray]
    size: int
    at_once: int
    dtype: np.dtype[Any]

    def groups(self, items: np.ndarray) -> Iterator[np.ndarray]:
        return (items[start : start + self.at_once] for start in range(0, len(items), self.at_once))


def solve_by_probing(a: Products, b: np.ndarray) -> np.ndarray:
    """The `x` for which `a.times(x)` is `b`. It is NaN if the matrix is not finite."""
    generator = np.random.default_rng(0)
    trial = generator.uniform(1, 2, a.size).astype(a.dtype)
    image = a.times(trial[None])[0]
    if not np.isfinite(image).all():
        return np.full_like(b, np.nan)
    matrix, unknown = scipy.sparse.csr_array((a.size, a.size)), np.arange(a.size)
    iterated = functools.cache(functools.partial(_iterated, a, b))  # so that a try that failed is not made again
    for period in _PERIODS:
        if len(unknown) <= 2 * period:  # reading those rows one by one takes fewer products
            break
        if period > _RESTART * len(b) and (found := iterated(cycles=1)) is not None:  # it takes fewer still
            return found
        guess = _if_columns_are_apart(a, unknown, period, generator.uniform(1, 2, a.size))
        is_right = np.abs(guess @ trial - image) <= 100 * np.finfo(a.dtype).eps * (abs(guess) @ trial)
        matrix, unknown = matrix + guess.multiply(is_right[:, None]), unknown[~is_right[unknown]]
    fits = len(unknown) * a.size <= _MOST_DENSE_ENTRIES
    if not fits or len(unknown) > 2 * _RESTART * len(b):
        if (found := iterated(cycles=1 if fits else 20)) is not None:
            return found
        if not fits:
            raise Error(
                f"the derivative of this root needs a dense system of {a.size} unknowns, on which GMRES does not "
                "converge. Give tidu.custom_root a solve= for it."
            )
    rows = (a.transposed_times(np.equal.outer(group, np.arange(a.size)).astype(a.dtype)) for group in a.groups(unknown))
    if len(unknown) > a.size // 4:
        whole = matrix.toarray()
        for group, block in zip(a.groups(unknown), rows):
            whole[group] = block
        return np.linalg.solve(whole, b.T).T.astype(b.dtype)
    if len(unknown):
        matrix += scipy.sparse.eye_array(a.size, format="csc")[:, unknown] @ scipy.sparse.vstack(
            list(map(scipy.sparse.csr_array, rows))
        )
    matrix.eliminate_zeros()
    try:
        return scipy.sparse.linalg.splu(matrix.tocsc()).solve(b.T.astype(float)).T.astype(b.dtype)
    except RuntimeError:
        raise failure("Singular matrix") from None


def _if_columns_are_apart(a: Products, wanted: np.ndarray, period: int, weights: np.ndarray) -> Any:
    """The `wanted` rows, right for those that have at most one entry in each class of columns.

    One product gives that entry, and another, with each column scaled by its place in the class, tells where it is.
    """
    places, classes = np.divmod(np.arange(a.size), period)
    parts = []
    for group in a.groups(np.arange(period)):
        seeds = np.equal.outer(group, classes) * weights
        entries, scaled = (a.times(x.astype(a.dtype))[:, wanted] for x in (seeds, seeds * places))
        which, rows = np.nonzero(entries)
        place = np.rint(scaled[which, rows] / entries[which, rows])
        columns = np.clip(group[which] + period * place, 0, a.size - 1).astype(int)
        parts.append((entries[which, rows] / weights[columns], wanted[rows], columns))
    values, rows, columns = map(np.concatenate, zip(*parts))
    return scipy.sparse.csr_array((values, (rows, columns)), shape=(a.size, a.size))


def _iterated(a: Products, b: np.ndarray, cycles: int) -> np.ndarray | None:
    operator = scipy.sparse.linalg.LinearOperator((a.size, a.size), lambda x: a.times(x[None])[0], dtype=a.dtype)
    options: Any = {"rtol": np.finfo(a.dtype).eps ** 0.85, "restart": _RESTART, "maxiter": cycles}
    found = [scipy.sparse.linalg.gmres(operator, row, **options) for row in b]
    return None if any(info for _, info in found) else np.stack([x for x, _ in found])
