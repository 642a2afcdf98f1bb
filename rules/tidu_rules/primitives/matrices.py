"""What the rules of linear algebra share. A matrix is the last two axes of an array, and the rest are its batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, with_leading_batch
from tidu_rules.errors import ShapeError, located
from tidu_rules.primitives.sources import iota
from tidu_rules.scope import current_source
from tidu_rules.sizes import Dim, element_count
from tidu_rules.types import ArrayType

NOT_POSITIVE = "Matrix is not positive definite"
SINGULAR = "Singular matrix"


def transposed(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def conjugated(a: Any) -> Any:
    return np.conj(a) if a.dtype.kind == "c" else a


def adjoint_of(a: Any) -> Any:
    return conjugated(transposed(a))


def depth_below_diagonal(rows: Dim, columns: Dim) -> Any:
    """Each entry's row less its column."""
    return iota(size=rows)[:, None] - iota(size=columns)


def on_diagonal(a: Any) -> Any:
    return depth_below_diagonal(*a.shape[-2:]) == 0


def identity_like(a: Any) -> Any:
    return np.broadcast_to(on_diagonal(a).astype(a.dtype), a.shape)


def diagonal_of(a: Any) -> Any:
    """Of a square matrix."""
    return np.sum(np.where(on_diagonal(a), a, 0), axis=-1)


def triangle(a: Any, lower: bool = True, strict: bool = False) -> Any:
    depth = depth_below_diagonal(*a.shape[-2:])
    return np.where((depth if lower else -depth) >= int(strict), a, 0)


def hermitian(a: Any, lower: bool = True) -> Any:
    """The matrix that LAPACK reads from one triangle and the real part of the diagonal."""
    depth = depth_below_diagonal(*a.shape[-2:])
    mirrored = np.where(depth >= 0 if lower else depth <= 0, a, adjoint_of(a))
    return np.where(depth == 0, np.real(a), mirrored) if a.dtype.kind == "c" else mirrored


def folded(a: Any) -> Any:
    """The lower triangular `x`, real on its diagonal, for which `x + adjoint_of(x)` is the Hermitian `a`."""
    return np.where(on_diagonal(a), 0.5 * np.real(a), triangle(a))


def total(*terms: Any) -> Any:
    """The sum of tangents, of which some may be `None`."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0])


def square_type(name: str, a: ArrayType) -> ArrayType:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"{name} needs square matrices, and was given {a}.")
    return a


def solution_type(name: str, a: ArrayType, b: ArrayType) -> ArrayType:
    if square_type(name, a).shape[:-1] != b.shape[:-1]:
        raise ShapeError(f"{name} cannot solve a system of {a} for {b}.")
    return b


def failure(message: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(located(message, current_source()))


def blaming_the_user(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the user's line added to its `LinAlgError`."""

    def run(*operands: Any, **params: Any) -> Any:
        try:
            return function(*operands, **params)
        except np.linalg.LinAlgError as error:
            raise failure(str(error)) from None

    return run


def batch_solver(solver: BuiltIn) -> None:
    """Gives `solver(a, b)` its batching rule. A matrix that the batch shares is solved once, for all the columns."""

    @solver.def_batch
    def _(values: Any, axes: Any, **params: Any) -> tuple[list[Any], list[int]]:
        if axes[0] is not None:
            return [solver(*with_leading_batch(values, axes), **params)], [0]
        a, b = values[0], np.moveaxis(values[1], axes[1], -2)
        columns = np.reshape(b, (*b.shape[:-2], element_count(b.shape[-2:])))
        return [np.reshape(solver(a, columns, **params), b.shape)], [b.ndim - 2]


def sample_matrices(*shape: int, imaginary: bool = False) -> np.ndarray:
    """Fixed matrices with distinct singular values. Either triangle of a square one is positive definite."""
    angles = np.arange(1.0, 1 + element_count(shape)).reshape(shape) ** 2
    rows, columns = shape[-2:]
    return (np.exp(1j * angles) if imaginary else np.cos(angles)) + np.eye(rows, columns) * (3 + 2 * np.arange(columns))
