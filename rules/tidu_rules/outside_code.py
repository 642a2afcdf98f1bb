"""Calls an author's function on plain arrays, so that neither it nor tidu can change what the other holds."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tidu_rules.contracts import describe
from tidu_rules.errors import RuleError
from tidu_rules.operation import has_sparse_parameter
from tidu_rules.scope import SCOPE
from tidu_rules.source import definition_source
from tidu_rules.sparse import frozen_copy, is_sparse, map_matrices
from tidu_rules.types import ArrayType

if TYPE_CHECKING:
    from tidu_rules.primitive import Primitive

LEAST_BYTES_TO_SHARE = 1 << 14  # a smaller array is copied in less time than it takes to show that sharing is safe


def call_impl(
    primitive: Primitive, operands: Sequence[Any], params: Mapping[str, Any], expected: Sequence[ArrayType]
) -> tuple[np.ndarray, ...]:
    """Runs `impl` outside every transform. Its results are checked against `infer`'s, and nobody else holds them."""
    handed: Callable[[Any], Any] = _copy if primitive.copies else _read_only
    token = SCOPE.set(None)
    try:
        results = as_results(with_params(primitive, primitive.impl, params)(*map(handed, operands)), len(expected))
    finally:
        SCOPE.reset(token)
    arrays = checked(primitive, results, expected)
    del results
    # The copy keeps an operand, or a buffer that outside code reuses, from changing a value that tidu holds.
    return tuple([_taken(arrays, type.dtype) for type in expected])


def with_params(primitive: Primitive, function: Callable[..., Any], params: Mapping[str, Any]) -> Callable[..., Any]:
    """SciPy's routines sort a matrix in place, so outside code gets a copy of one, as it does of an operand."""

    def copied() -> dict[str, Any]:
        return {name: map_matrices(_copy, value) for name, value in params.items()}

    if primitive.copies and any(map(has_sparse_parameter, params.values())):
        return lambda *operands: function(*operands, **copied())
    return functools.partial(function, **params) if params else function


def as_results(returned: Any, count: int) -> Sequence[Any]:
    if isinstance(returned, tuple) or (type(returned) is list and count > 1):
        return returned
    return () if returned is None and not count else (returned,)


def checked(primitive: Primitive, results: Sequence[Any], expected: Sequence[ArrayType]) -> list[np.ndarray]:
    """`results` as arrays, which may share their memory."""
    arrays = [np.asarray(result) for result in results]
    got = [ArrayType(a.shape, a.dtype) if a.dtype.kind in "biufc" else describe(r) for a, r in zip(arrays, results)]
    if got != list(expected):
        actual, promised = (", ".join(map(str, types)) or "nothing" for types in (got, expected))
        message = f"the impl of {primitive.name} returned {actual}, but its infer says {promised}."
        raise RuleError(message, definition_source(primitive.impl))
    return arrays


def _read_only(array: Any) -> Any:
    """A C-ordered view. It goes through a read-only buffer, so that its flag cannot be set again."""
    if is_sparse(array):
        return frozen_copy(array)
    array = np.asarray(array, order="C")
    return np.frombuffer(array.data.toreadonly(), array.dtype).reshape(array.shape)


def _copy(array: Any) -> Any:
    return array.copy() if is_sparse(array) else np.array(array, order="C")


def _taken(arrays: list[np.ndarray], dtype: np.dtype[Any]) -> np.ndarray:
    """Removes the first array. It is copied if anything else can reach its memory."""
    is_own = arrays[0].nbytes >= LEAST_BYTES_TO_SHARE and _is_only_reference(arrays)
    return arrays.pop(0).astype(dtype, order="C", copy=not is_own)


def _is_only_reference(arrays: list[Any]) -> bool:
    """Whether the list's first item is all that leads to its memory, which is NumPy's own and no larger than it."""
    if _references(arrays) != _ONE_REFERENCE or not arrays[0].flags.writeable:
        return False
    if arrays[0].base is None:
        return arrays[0].flags.owndata
    base = [arrays[0].base]
    is_whole = type(base[0]) is np.ndarray and base[0].flags.owndata and base[0].nbytes == arrays[0].nbytes
    return is_whole and _references(base) == _ONE_REFERENCE + 1


def _references(holder: list[Any]) -> int:
    return sys.getrefcount(holder[0]) + weakref.getweakrefcount(holder[0])


_ONE_REFERENCE = _references([np.empty(0)])  # interpreters differ in how many they add while counting
