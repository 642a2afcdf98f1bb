"""The equations of Sylvester, Lyapunov and Riccati. SciPy's own Python reduces the discrete Lyapunov one to others."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from tidu._scipy.serving import serves
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.scalars import require
from tidu._tracing.surface.linalg_operands import described, working_dtype
from tidu_rules.errors import ShapeError
from tidu_rules.primitives.matrices import adjoint_of
from tidu_rules.primitives.matrix_equations import riccati, sylvester

ROUNDINGS_OF_ASYMMETRY = 100  # SciPy's allowance


def _operands(name: str, sides: str, *given: Any) -> list[Any]:
    """Matrices of one dtype and one batch. `sides` has two letters for each, and a letter stands for one length."""
    arrays, lengths = [np.atleast_2d(asarray(x)) for x in given], {}  # type: ignore[var-annotated]
    for x, letters in zip(arrays, sides.split()):
        if any(lengths.setdefault(letter, n) != n for letter, n in zip(letters, x.shape[-2:])):
            raise ShapeError(f"{name} cannot make an equation of {', '.join(str(described(x)) for x in arrays)}.")
    batch, dtype = np.broadcast_shapes(*(x.shape[:-2] for x in arrays)), working_dtype(name, *arrays)
    return [np.broadcast_to(x.astype(dtype), (*batch, *x.shape[-2:])) for x in arrays]


@serves(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return sylvester(*_operands("solve_sylvester", "mm nn mn", a, b, q))


@serves(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = _operands("solve_continuous_lyapunov", "nn nn", a, q)
    return sylvester(a, adjoint_of(a), q)


def _is_not_hermitian(a: Any) -> Any:
    size, asymmetry = (np.linalg.norm(x, 1, axis=(-2, -1)) for x in (a, a - adjoint_of(a)))
    return np.any(asymmetry > ROUNDINGS_OF_ASYMMETRY * np.finfo(a.dtype).eps * size)


def _serve_riccati(routine: Any, discrete: bool) -> None:
    @serves(routine)
    def _(a: Any, b: Any, q: Any, r: Any, e: Any, s: Any, balanced: bool) -> Any:
        s, given = np.zeros_like(asarray(b)) if s is None else s, [] if e is None else [e]
        operands = _operands(routine.__name__, "nn nm nn mm nm nn", a, b, q, r, s, *given)
        a, b, q, r, s, *given = (x.astype(np.promote_types(x.dtype, float)) for x in operands)
        fails = _is_not_hermitian(operands[2]) | _is_not_hermitian(operands[3])
        q = require(q, fails, ValueError(f"{routine.__name__} needs a symmetric or Hermitian q and r."))
        if e is None:
            return riccati(a, b, q, r, s, discrete=discrete, balanced=bool(balanced))
        undo = np.linalg.inv(given[0])  # `adjoint_of(e) @ x @ e` solves an equation without `e`
        return (
            adjoint_of(undo) @ riccati(undo @ a, undo @ b, q, r, s, discrete=discrete, balanced=bool(balanced)) @ undo
        )


_serve_riccati(scipy.linalg.solve_continuous_are, discrete=False)
_serve_riccati(scipy.linalg.solve_discrete_are, discrete=True)
