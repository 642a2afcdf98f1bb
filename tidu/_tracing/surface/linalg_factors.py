"""`numpy.linalg`: factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult

from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.operands import as_value
from tidu._tracing.surface.linalg_operands import chosen, matrices
from tidu_rules.errors import TraceError
from tidu_rules.primitives import eigenvalues, orthogonal, singular_values, triangular
from tidu_rules.primitives.matrices import adjoint_of, transposed
from tidu_rules.values import known_value

_IS_LOWER = {"L": True, "U": False, "l": True, "u": False}
_EIG_IS_ALWAYS_COMPLEX = np.lib.NumpyVersion(np.__version__) >= "2.5.0"


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = matrices("cholesky", a, square=True)
    return transposed(triangular.cholesky(transposed(a))) if upper else triangular.cholesky(a)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise TraceError('tidu\'s qr does not support mode="raw". Use "reduced" or "complete".')
    q, r = orthogonal.qr(matrices("qr", a), full=chosen("mode", mode, {"reduced": False, "complete": True, "r": False}))
    return r if mode == "r" else QRResult(q, r)


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*eigenvalues.eigh(matrices("eigh", a, square=True), lower=chosen("UPLO", UPLO, _IS_LOWER)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigenvalues.eigvalsh(matrices("eigvalsh", a, square=True), lower=chosen("UPLO", UPLO, _IS_LOWER))


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    """Before 2.5, NumPy makes the results real if the values are. Values that are not known stay complex."""
    a = matrices("eig", a, square=True)
    w, v = eigenvalues.eig(a)
    known = known_value(as_value(w))
    if not _EIG_IS_ALWAYS_COMPLEX and a.dtype.kind != "c" and known is not None and not known.imag.any():
        return EigResult(np.real(w), np.real(v))
    return EigResult(w, v)


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return eig(a).eigenvalues


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = matrices("svd", a, square=hermitian)
    if not hermitian:
        return SVDResult(*singular_values.svd(a, full=bool(full_matrices))) if compute_uv else svdvals(a)
    if not compute_uv:
        return np.sort(np.abs(eigvalsh(a)))[..., ::-1]
    w, v = eigh(a)
    order = np.argsort(np.abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, axis=-1), np.take_along_axis(v, order[..., None, :], axis=-1)
    return SVDResult(u, np.abs(w), adjoint_of(np.where(w[..., None, :] < 0, -u, u)))


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return singular_values.svdvals(matrices("svdvals", x))
