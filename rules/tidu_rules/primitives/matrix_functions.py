"""The exponential, logarithm and square root of a matrix. Their derivatives need no eigenvectors, so ties are safe."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.primitives.matrices import adjoint_of, failure, sample_matrices, solution_type, square_type

_FUNCTIONS = ("expm", "logm", "sqrtm")
_MATRICES = sample_matrices(2, 2, 2) / 4, sample_matrices(2, 2, imaginary=True) / 4


def _matrix_function(a: Any, *, name: str) -> Any:
    import scipy.linalg

    result = np.full(a.shape, np.nan, a.dtype)
    for entry in np.ndindex(a.shape[:-2]) if a.size else ():
        if np.isfinite(a[entry]).all():  # SciPy's iterations may not end otherwise
            found = getattr(scipy.linalg, name)(a[entry])
            if found.dtype.kind != a.dtype.kind and np.abs(found.imag).max() > _rounding(a) * np.abs(found).max():
                raise failure(f"{name} of this real matrix is not real. Convert it with .astype(complex) first.")
            result[entry] = found if a.dtype.kind == "c" else found.real
    return result


def _rounding(a: Any) -> float:
    return float(np.finfo(a.dtype).eps) ** 0.75


# The function of `scipy.linalg` that has this `name`.
matrix_function = BuiltIn(
    "matrix_function",
    _matrix_function,
    lambda a, *, name: square_type(name, a),
    [sample(a, kinds=a.dtype.kind, name=name) for a in _MATRICES for name in _FUNCTIONS],
)
matrix_function.def_leading_batch(matrix_function)
matrix_function.def_jvp(sum_of_terms(lambda da, a, *, name: frechet_derivative(a, da, name=name)))


def _doubled(diagonal: Any, corner: Any) -> Any:
    """A function of this block matrix has, in its corner, the function's derivative at `diagonal` along `corner`."""
    rows = [diagonal, corner], [np.zeros_like(diagonal), diagonal]
    return np.concatenate([np.concatenate(row, axis=-1) for row in rows], axis=-2)


def _corner(doubled: Any, n: Any) -> Any:
    return doubled[..., :n, n:]


def _frechet_derivative(a: Any, da: Any, *, name: str) -> Any:
    """The tangent is brought to the size of `a`, so that its own does not steer SciPy's scaling."""
    wanted, size = (np.max(np.abs(x), axis=(-2, -1), keepdims=True, initial=0) for x in (a, da))
    wanted, size = (np.where(x == 0, 1, x) for x in (wanted, size))
    return _corner(_matrix_function(_doubled(a, da / size * wanted), name=name), a.shape[-1]) / wanted * size


def _second_derivative(da: Any, a: Any, x: Any, *, name: str) -> Any:
    return _corner(frechet_derivative(_doubled(a, x), _doubled(da, np.zeros_like(x)), name=name), a.shape[-1])


frechet_derivative: BuiltIn = BuiltIn(
    "frechet_derivative",
    _frechet_derivative,
    lambda a, da, *, name: solution_type(name, a, da),
    [sample(a, a.shape, kinds=a.dtype.kind, name=name) for a, name in zip(_MATRICES, ("sqrtm", "expm"))],
)
frechet_derivative.linear_in((1,))
frechet_derivative.def_jvp(
    sum_of_terms(_second_derivative, lambda dx, a, x, *, name: frechet_derivative(a, dx, name=name))
)
frechet_derivative.def_leading_batch(frechet_derivative)


@frechet_derivative.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, name: str) -> list[Any]:
    return [None, adjoint_of(frechet_derivative(inputs[0].primal, adjoint_of(cotangents[0]), name=name))]
