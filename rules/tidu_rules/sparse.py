"""SciPy's sparse matrices as parameters. They can change and have no hash, so an operation holds a copy."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tidu_rules.errors import TraceError
from tidu_rules.values import current


def is_sparse(x: Any) -> bool:
    """A traced matrix is too. SciPy is slow to import, and there is no matrix until the program has done that."""
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(x)


def is_traced_sparse(x: Any) -> bool:
    """Whether it is a stand-in, or one of SciPy's to whose data traced values were written."""
    if not is_sparse(x):
        return False
    return type(x) is not x.__class__ or current(data := getattr(x, "data", None)) is not data


def map_matrices(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to each sparse matrix in it or in its tuples. Without any it is `value`."""
    if not isinstance(value, tuple):
        return function(value) if is_sparse(value) else value
    items = [map_matrices(function, item) for item in value]
    is_same = all(new is old for new, old in zip(items, value))
    return value if is_same else getattr(type(value), "_make", tuple)(items)


def frozen_copy(matrix: Any) -> Any:
    if is_traced_sparse(matrix):
        raise TraceError("a traced sparse matrix cannot be part of a parameter. Pass it by itself.")
    copy = matrix.copy()
    if copy.format not in ("lil", "dok"):
        copy.data.flags.writeable = False
    return copy


class Contents:
    """A key for a matrix that will not change. Two are equal if they are stored alike, bit for bit."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def __hash__(self) -> int:
        return hash((type(self.matrix), self.matrix.shape, self.matrix.nnz))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and _are_alike(self.matrix, other.matrix)


class Snapshot:
    """Tells whether a matrix is still as it was."""

    def __init__(self, matrix: Any) -> None:
        self._matrix, self._copy = matrix, matrix.copy()

    @property
    def is_current(self) -> bool:
        return _are_alike(self._matrix, self._copy)


def _are_alike(a: Any, b: Any) -> bool:
    is_of_a_kind = (type(a), a.shape, a.dtype) == (type(b), b.shape, b.dtype)
    return is_of_a_kind and all(map(_are_equal, _arrays(a), _arrays(b)))


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    """SciPy may narrow the dtype of indices when it copies them."""
    if a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _arrays(matrix: Any) -> list[np.ndarray]:
    matrix = matrix.tocoo() if matrix.format in ("lil", "dok") else matrix
    if matrix.format == "coo":
        return [matrix.data, *matrix.coords]
    return [matrix.data, *([matrix.offsets] if matrix.format == "dia" else [matrix.indices, matrix.indptr])]
