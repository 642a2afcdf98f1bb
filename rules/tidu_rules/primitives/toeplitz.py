"""Toeplitz systems. The matrix is held as a `line` of its diagonals: `a[i, j]` is `line[n - 1 + i - j]`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.primitives.matrices import batch_solver, blaming_the_user, conjugated, total


def _product(line: Any, x: Any) -> Any:
    """`a @ x` is the middle of a convolution, which what wraps round in a circular one does not reach."""
    size = line.shape[-1]
    whole = np.fft.ifft(np.fft.fft(line)[..., None] * np.fft.fft(x, size, axis=-2), axis=-2)[..., size // 2 :, :]
    return whole if x.dtype.kind == "c" else np.real(whole)


@blaming_the_user
def _toeplitz_solve(line: Any, b: Any) -> Any:
    import scipy.linalg

    result, middle = np.empty(b.shape, b.dtype), b.shape[-2] - 1
    for entry in np.ndindex(b.shape[:-2]) if b.size else ():
        column_and_row = line[entry][middle:], line[entry][middle::-1]
        result[entry] = scipy.linalg.solve_toeplitz(column_and_row, b[entry], check_finite=False)
    return result


# The `x` for which `a @ x` is `b`, by Levinson's recursion.
toeplitz_solve = BuiltIn(
    "toeplitz_solve",
    _toeplitz_solve,
    lambda line, b: b,
    [
        sample(np.array([[0.5, -1.0, 4.0, 0.7, 0.2], [0.1, 0.3, 3.0, -1.0, 0.4]]), (2, 3, 2), kinds="f"),
        sample(np.array([1j, 3 + 1j, 0.5]), (2, 1), kinds="c"),
    ],
    calls_blas=False,
)
toeplitz_solve.linear_in((1,))
batch_solver(toeplitz_solve)


@toeplitz_solve.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (line, _), (x,), (dline, db) = primals, outputs, tangents
    return [toeplitz_solve(line, total(db, None if dline is None else _product(dline, -x)))]


@toeplitz_solve.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    return [None, toeplitz_solve(conjugated(inputs[0].primal[..., ::-1]), *cotangents)]
