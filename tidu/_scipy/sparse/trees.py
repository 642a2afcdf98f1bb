"""A sparse matrix among the arguments or the results of a transform: its data is a leaf, and its pattern is static."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tidu import _trees as tree
from tidu._scipy.sparse.entries import Entries
from tidu._scipy.sparse.matrices import TracedMatrix
from tidu._scipy.sparse.patterns import Pattern
from tidu._scipy.sparse.traced import TracedSparse, is_traced
from tidu._scipy.sparse.writes import TRACED_CLASSES
from tidu._tracing.array.storage import ARGUMENT
from tidu._tracing.array.traced_array import TracedArray
from tidu_rules.errors import ShapeError


class _Form:
    """The pattern of a matrix, and which matrix that was."""

    def __init__(self, pattern: Pattern, matrix: Any) -> None:
        self._pattern, self._matrix = pattern, weakref.ref(matrix)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Form) and self._pattern == other._pattern

    def __hash__(self) -> int:
        return hash(self._pattern)

    def __repr__(self) -> str:
        return repr(self._pattern)

    def holding(self, data: Any) -> Any:
        """A matrix that gets its own data back is itself, so that what a function does to it is not lost."""
        if (matrix := self._matrix()) is not None:
            pattern, own = _parts(matrix)
            if own is data and pattern == self._pattern:
                return matrix
        if type(data) in (np.ndarray, TracedArray) and data.shape != self._pattern.layout:
            raise ShapeError(
                f"a {self._pattern} cannot hold data of shape {data.shape}. SciPy has no batch of sparse matrices: "
                "map over their .data, or return .toarray()."
            )
        entries = Entries(self._pattern, data)
        if type(data) is np.ndarray:
            return entries.plain(data)
        matrix = TracedSparse(entries)
        matrix._is_argument = type(data) is TracedArray and (
            data._locked == ARGUMENT or data._assumes_c_order is not None
        )
        return matrix


def _parts(matrix: Any) -> tuple[Pattern, Any]:
    return matrix._entries if is_traced(matrix) else (Pattern.of(matrix), matrix.data)


def take_apart(matrix: Any) -> tuple[list[Any], _Form]:
    pattern, data = _parts(matrix)
    return [data], _Form(pattern, matrix)


def _matrix_holding(_: None, leaves: Any) -> Any:
    return leaves[0].view(np.matrix) if type(leaves[0]) is np.ndarray else TracedMatrix(leaves[0])


for _kind in TRACED_CLASSES:
    tree.register(_kind, take_apart, lambda form, data: form.holding(*data))
tree.register(TracedMatrix, lambda matrix: ([matrix.array], None), _matrix_holding)
