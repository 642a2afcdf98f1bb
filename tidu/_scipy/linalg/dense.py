"""Systems, factorisations and functions of dense matrices, most of which `tidu.linalg` has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from tidu import linalg
from tidu._scipy.serving import refuse, serves, unsupported
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.linalg_operands import matrices
from tidu_rules.primitives.matrices import adjoint_of, depth_below_diagonal, transposed
from tidu_rules.primitives.matrix_functions import frechet_derivative

_CHO_FACTOR_CLEARS_OTHER_TRIANGLE = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"

for _name in ("det", "inv", "lu", "lu_factor", "lu_solve", "norm", "solve_triangular", "svd", "svdvals"):
    serves(getattr(scipy.linalg, _name))(getattr(linalg, _name))
serves(scipy.linalg.block_diag)(lambda arrs: linalg.block_diag(*arrs))
serves(scipy.linalg.cholesky)(lambda a, lower: linalg.cholesky(np.atleast_2d(asarray(a)), lower))
serves(scipy.linalg.expm)(lambda A: linalg.expm(np.atleast_2d(asarray(A))))


@serves(scipy.linalg.solve)
def solve(a: Any, b: Any, lower: bool, assume_a: str | None, transposed: bool) -> Any:
    a, b = np.atleast_2d(asarray(a)), np.atleast_1d(asarray(b))
    return linalg.solve(a, b, lower, assume_a=assume_a, transposed=transposed)


@serves(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: bool) -> tuple[Any, bool]:
    a = matrices("cho_factor", np.atleast_2d(asarray(a)), square=True)
    if _CHO_FACTOR_CLEARS_OTHER_TRIANGLE:
        return linalg.cho_factor(a, lower)
    depth = depth_below_diagonal(*a.shape[-2:])
    return np.where(depth >= 0 if lower else depth <= 0, linalg.cholesky(a, lower), a), lower


@serves(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any) -> Any:
    """For a batch, SciPy's `cho_factor` repeats the flag."""
    factor, lower = c_and_lower
    return linalg.cho_solve((factor, bool(np.all(lower))), b)


@serves(scipy.linalg.qr, hints=["lwork"])
def qr(a: Any, mode: str) -> Any:
    if mode == "raw":
        raise unsupported(scipy.linalg.qr, 'mode="raw"')
    return linalg.qr(a, mode="full" if mode == "qr" else mode)


def _real_if_it_can_be(function: Callable[[Any], Any], a: Any) -> Any:
    """Where `a` is not known, a real one gives a real result, or raises when the graph runs."""
    try:
        return function(a)
    except np.linalg.LinAlgError:
        return function(a + 0j)


serves(scipy.linalg.sqrtm, hints=["blocksize"])(lambda A: _real_if_it_can_be(linalg.sqrtm, asarray(A)))


@serves(scipy.linalg.logm)
def logm(A: Any) -> Any:
    A = matrices("logm", np.atleast_2d(asarray(A)), square=True)
    return _real_if_it_can_be(linalg.logm, A.astype(np.promote_types(A.dtype, float)))


@serves(scipy.linalg.fractional_matrix_power)
def fractional_matrix_power(A: Any, t: Any) -> Any:
    A = matrices("fractional_matrix_power", A, square=True)
    if type(t) is not TracedArray and t == int(t):
        return np.linalg.matrix_power(A, int(t)).copy()
    return linalg.expm(t * logm(A))


@serves(scipy.linalg.expm_frechet, hints=["method"])
def expm_frechet(A: Any, E: Any, compute_expm: bool) -> Any:
    A, E = (matrices("expm_frechet", x, square=True) for x in (A, E))
    A, E = np.broadcast_arrays(*(x.astype(np.result_type(x.dtype, float)) for x in (A, E)))
    derivative = frechet_derivative(*(x.astype(np.result_type(A.dtype, E.dtype)) for x in (A, E)), name="expm")
    return (linalg.expm(A), derivative) if compute_expm else derivative


def _serve_test_of_symmetry(routine: Any, mirrored: Callable[[Any], Any]) -> None:
    @serves(routine)
    def _(a: Any, atol: Any, rtol: Any) -> Any:
        a = matrices(routine.__name__, a, square=True)
        return np.all(np.isclose(a, mirrored(a), rtol or 0, atol or 0), axis=(-2, -1))


_serve_test_of_symmetry(scipy.linalg.issymmetric, transposed)
_serve_test_of_symmetry(scipy.linalg.ishermitian, adjoint_of)

_WITHOUT_RULES = (
    "cossin eig_banded eigvals_banded funm hessenberg ldl matrix_balance ordqz qr_multiply qz rq schur signm"
)
refuse(*(getattr(scipy.linalg, name) for name in _WITHOUT_RULES.split()), because="tidu has no rule for it.")
