"""Equations for a matrix. SciPy solves each, and its derivative solves the equation's linearisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, sample
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.linear_systems import inverse, solve
from tidu_rules.primitives.matrices import (
    adjoint_of,
    blaming_the_user,
    identity_like,
    sample_matrices,
    solution_type,
    square_type,
    total,
)
from tidu_rules.types import ArrayType

_REAL, _COMPLEX = sample_matrices(2, 2, 2), sample_matrices(2, 2, imaginary=True)


def _for_each_matrix(solver: Callable[..., Any], like: Any, *operands: Any) -> Any:
    """SciPy refuses what is not finite. Here NaN spreads, as it does elsewhere."""
    result = np.full(like.shape, np.nan, like.dtype)
    for entry in np.ndindex(like.shape[:-2]) if like.size else ():
        if all(np.isfinite(x[entry]).all() for x in operands):
            result[entry] = blaming_the_user(solver)(*(x[entry] for x in operands))
    return result


def _one_sylvester(a: Any, b: Any, q: Any) -> Any:
    import scipy.linalg

    if np.array_equal(b, adjoint_of(a)):  # one Schur form serves both sides
        return scipy.linalg.solve_continuous_lyapunov(a, q)
    return scipy.linalg.solve_sylvester(a, b, q)


def _sylvester_type(a: ArrayType, b: ArrayType, q: ArrayType) -> ArrayType:
    if square_type("sylvester", b).shape[:-1] != (*q.shape[:-2], q.shape[-1]):
        raise ShapeError(f"sylvester cannot solve an equation of {a} and {b} for {q}.")
    return solution_type("sylvester", a, q)


# The `x` for which `a @ x + x @ b` is `q`.
sylvester = BuiltIn(
    "sylvester",
    lambda a, b, q: _for_each_matrix(_one_sylvester, q, a, b, q),
    _sylvester_type,
    [
        sample(_REAL, sample_matrices(2, 3, 3), (2, 2, 3), kinds="f"),
        sample(_COMPLEX, adjoint_of(_COMPLEX).copy(), (2, 2), kinds="c"),
    ],
)
sylvester.linear_in((2,))
sylvester.def_leading_batch(sylvester)


@sylvester.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any) -> list[Any]:
    (a, b, _), (x,), (da, db, dq) = primals, outputs, tangents
    return [sylvester(a, b, total(dq, None if da is None else da @ -x, None if db is None else -x @ db))]


@sylvester.def_transpose
def _(builder: Any, cotangents: Any, inputs: Any) -> list[Any]:
    return [None, None, sylvester(adjoint_of(inputs[0].primal), adjoint_of(inputs[1].primal), *cotangents)]


def _stein(a: Any, q: Any) -> Any:
    """The `x` for which `x - a @ x @ adjoint_of(a)` is `q`. Cayley's transform makes that Sylvester's equation."""
    shifted = inverse(a + identity_like(a))
    cayley = identity_like(a) - 2 * shifted
    return sylvester(cayley, adjoint_of(cayley), -2 * shifted @ q @ adjoint_of(shifted))


def _hermitian_part(a: Any) -> Any:
    return 0.5 * (a + adjoint_of(a))


def _riccati(a: Any, b: Any, q: Any, r: Any, s: Any, *, discrete: bool, balanced: bool) -> Any:
    import scipy.linalg

    def solver(a: Any, b: Any, q: Any, r: Any, s: Any) -> Any:
        routine = scipy.linalg.solve_discrete_are if discrete else scipy.linalg.solve_continuous_are
        return routine(a, b, _hermitian_part(q), _hermitian_part(r), None, s if s.any() else None, balanced)

    return _for_each_matrix(solver, a, a, b, q, r, s)


# The stabilising solution of the algebraic Riccati equation, as SciPy writes it, for the Hermitian parts of q and r.
riccati = BuiltIn(
    "riccati",
    _riccati,
    lambda a, *rest, **params: square_type("riccati", a),
    [
        sample(a / 4, a[..., :1] / 3, a, a[..., :1, :1], a[..., 1:] / 9, kinds=a.dtype.kind, discrete=d, balanced=True)
        for a, d in [(_REAL[0], True), (_REAL[1], False)]
    ],
)
riccati.def_leading_batch(riccati)


@riccati.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, discrete: bool, balanced: bool) -> list[Any]:
    """The equation is stationary in the optimal gain, so that is held fixed."""
    (a, b, _, r, s), (x,), (da, db, dq, dr, ds) = primals, outputs, tangents
    bx, r = adjoint_of(b) @ x, _hermitian_part(r)
    gain = solve(r + bx @ b if discrete else r, (bx @ a if discrete else bx) + adjoint_of(s), adjoint=False)
    closed_loop = adjoint_of(a - b @ gain)
    weight = 2 * (closed_loop @ x if discrete else x)
    moved = total(
        None if da is None else weight @ da,
        None if db is None else weight @ db @ -gain,
        dq,
        None if dr is None else adjoint_of(gain) @ dr @ gain,
        None if ds is None else ds @ (-2 * gain),
    )
    moved = _hermitian_part(moved)
    return [_stein(closed_loop, moved) if discrete else sylvester(closed_loop, adjoint_of(closed_loop), -moved)]
