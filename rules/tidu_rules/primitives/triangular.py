"""Triangular systems and the Cholesky factor. Each reads only one triangle of its matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.derived_rules import sum_of_terms
from tidu_rules.primitives.matrices import (
    SINGULAR,
    adjoint_of,
    batch_solver,
    blaming_the_user,
    failure,
    folded,
    hermitian,
    sample_matrices,
    solution_type,
    square_type,
    total,
    triangle,
)

_REAL, _COMPLEX = sample_matrices(2, 3, 3), sample_matrices(3, 3, imaginary=True)


def _triangular_solve(a: Any, b: Any, *, lower: bool, adjoint: bool, unit_diagonal: bool) -> Any:
    from scipy.linalg.blas import get_blas_funcs

    if not unit_diagonal and not np.diagonal(a, axis1=-2, axis2=-1).all():
        raise failure(SINGULAR)
    result, trsm = np.empty(b.shape, b.dtype), get_blas_funcs("trsm", dtype=b.dtype)
    for entry in np.ndindex(b.shape[:-2]) if b.size else ():
        # The transposed system is in Fortran's order as it lies.
        result[entry].T[...] = trsm(1, a[entry].T, b[entry].T, 1, not lower, 2 * adjoint, unit_diagonal)
    return result


# The `x` for which `a @ x`, or `adjoint_of(a) @ x`, is `b`.
triangular_solve = BuiltIn(
    "triangular_solve",
    _triangular_solve,
    lambda a, b, **params: solution_type("triangular_solve", a, b),
    [
        sample(_REAL, (2, 3, 2), kinds="f", lower=True, adjoint=False, unit_diagonal=False),
        sample(_COMPLEX, (3, 1), kinds="c", lower=False, adjoint=True, unit_diagonal=False),
        sample((3, 3), (3, 2), lower=True, adjoint=True, unit_diagonal=True),
    ],
)
triangular_solve.linear_in((1,))
batch_solver(triangular_solve)


@triangular_solve.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, **params: Any) -> list[Any]:
    (a, _), (x,), (da, db) = primals, outputs, tangents
    if da is not None:
        da = triangle(da, params["lower"], strict=params["unit_diagonal"])
        db = total(db, (adjoint_of(da) if params["adjoint"] else da) @ -x)
    return [triangular_solve(a, db, **params)]


@triangular_solve.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any, *, adjoint: bool, **rest: Any) -> list[Any]:
    return [None, substitute(inputs[0].primal, cotangents[0], adjoint=not adjoint, **rest)]


def substitute(a: Any, b: Any, lower: bool = True, adjoint: bool = False, unit_diagonal: bool = False) -> Any:
    return triangular_solve(a, b, lower=lower, adjoint=adjoint, unit_diagonal=unit_diagonal)


def substitute_on_the_right(b: Any, a: Any, lower: bool) -> Any:
    """`b @ inv(a)`."""
    return adjoint_of(substitute(a, adjoint_of(b), lower, adjoint=True))


cholesky = BuiltIn(
    "cholesky",
    blaming_the_user(np.linalg.cholesky),
    lambda a: square_type("cholesky", a),
    [sample(_REAL, kinds="f"), sample(_COMPLEX, kinds="c")],
)
cholesky.def_leading_batch(cholesky)
cholesky.def_jvp(lambda builder, primals, outputs, tangents: [cholesky_tangent(*outputs, *tangents)])


def _between_inverses(root: Any, lower_half: Any, adjoint: bool) -> Any:
    """`inv(r) @ hermitian(lower_half) @ adjoint_of(inv(r))`, where `r` is `root` or its adjoint."""
    return substitute(root, adjoint_of(substitute(root, hermitian(lower_half), adjoint=adjoint)), adjoint=adjoint)


def _linear_map_at_a_root(name: str, formula: Callable[[Any, Any], Any]) -> BuiltIn:
    samples = [sample(root, root.shape, kinds=root.dtype.kind) for root in (_REAL, _COMPLEX)]
    primitive = BuiltIn(name, formula, lambda root, x: solution_type(name, root, x), samples)
    primitive.linear_in((1,))
    primitive.def_lowering(formula)
    primitive.def_leading_batch(primitive)
    return primitive


# The tangent of `root` from that of its square, and the transpose of that. They are kept whole so that a backend may
# have a blocked form, which needs a sixth of the arithmetic.
cholesky_tangent: BuiltIn = _linear_map_at_a_root(
    "cholesky_tangent", lambda root, x: triangle(root) @ folded(_between_inverses(root, x, adjoint=False))
)
cholesky_adjoint = _linear_map_at_a_root(
    "cholesky_adjoint",
    lambda root, x: folded(_between_inverses(root, adjoint_of(triangle(root)) @ triangle(x), adjoint=True)),
)
cholesky_tangent.def_transpose(lambda builder, cts, inputs: [None, cholesky_adjoint(inputs[0].primal, *cts)])
cholesky_adjoint.def_transpose(lambda builder, cts, inputs: [None, cholesky_tangent(inputs[0].primal, *cts)])


def _tangent_along_the_root(droot: Any, root: Any, x: Any) -> Any:
    droot, middle = triangle(droot), _between_inverses(root, x, adjoint=False)
    moved = substitute(root, droot) @ middle
    return droot @ folded(middle) - triangle(root) @ folded(moved + adjoint_of(moved))


def _adjoint_along_the_root(droot: Any, root: Any, x: Any) -> Any:
    droot, y = adjoint_of(triangle(droot)), cholesky_adjoint(root, x)
    moved = substitute(root, droot @ (y + adjoint_of(y)), adjoint=True)
    return folded(_between_inverses(root, droot @ triangle(x), adjoint=True) - moved - adjoint_of(moved))


cholesky_tangent.def_jvp(sum_of_terms(_tangent_along_the_root, lambda dx, root, x: cholesky_tangent(root, dx)))
cholesky_adjoint.def_jvp(sum_of_terms(_adjoint_along_the_root, lambda dx, root, x: cholesky_adjoint(root, dx)))
