"""Densities of vectors. SciPy's own are followed, once it has factored their matrices in a way that has derivatives."""

# The stubs of SciPy leave out its private names.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._covariance import CovViaPSD
from scipy.stats._multivariate import _PSD, _eigvalsh_to_eps, multivariate_t_frozen

from tidu import linalg, special
from tidu._scipy._lib import as_array
from tidu._scipy.serving import raise_if, serves, unsupported
from tidu._scipy.stats.hooks import call
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import is_dynamic
from tidu._tracing.follow.side_effects import STATELESS
from tidu._transforms.reverse import stop_gradient
from tidu_rules.errors import TraceError

STATELESS.update([_PSD, CovViaPSD])
for _family in (stats.multivariate_normal, stats.multivariate_t, stats.dirichlet):
    STATELESS.update([type(_family), type(_family(np.ones(1)))])


@serves(_PSD.__init__)
def _factor(self: Any, M: Any, cond: Any, rcond: Any, lower: bool, allow_singular: bool) -> None:
    """By Cholesky. SciPy uses eigenvectors, which have no derivative at a multiple of the identity."""
    self._M = matrix = as_array(M)
    relative = _eigvalsh_to_eps(np.ones(1), cond, rcond)  # SciPy takes smaller eigenvalues for 0
    if allow_singular:
        spectrum = np.linalg.eigvalsh(stop_gradient(matrix), "L" if lower else "U")
        message = "scipy.stats does not support a traced covariance matrix that is singular."
        raise_if(np.abs(spectrum[0]) <= relative * spectrum[-1], TraceError(message))
    self.factor = np.linalg.cholesky(matrix if lower else matrix.T)
    pivots = np.diagonal(self.factor)
    is_singular = np.square(np.min(pivots)) <= relative * np.max(np.diagonal(matrix))
    raise_if(is_singular, np.linalg.LinAlgError("the covariance matrix must be positive definite."))
    self.rank, self.log_pdet, self._pinv = len(matrix), 2 * np.sum(np.log(pivots)), None
    self.U = _whitened(self.factor, np.eye(self.rank))
    self.V, self.eps = np.zeros((self.rank, 0)), np.inf  # no direction lies outside the support


def _whitened(factor: Any, rows: Any) -> Any:
    columns = np.reshape(rows, (-1, len(factor))).T
    return np.reshape(linalg.solve_triangular(factor, columns, lower=True, check_finite=False).T, rows.shape)


@serves(CovViaPSD._whiten)
def _whiten(self: Any, x: Any) -> Any:
    """Solves with the factor. Then nothing reads the inverse `U`, and compiled code does not compute it."""
    factor = getattr(self._psd, "factor", None)
    return NotImplemented if factor is None or np.shape(x)[-1:] != (len(factor),) else _whitened(factor, x)


@serves(type(stats.multivariate_t).__call__)
def _freeze_student(self: Any, loc: Any, shape: Any, df: Any, allow_singular: bool, seed: Any) -> Any:
    """SciPy returns a normal distribution if `df` is infinite, which compiled code cannot know."""
    if not is_dynamic(df == np.inf):
        return NotImplemented
    return followed(multivariate_t_frozen)(loc, shape, df, allow_singular, seed)


@serves(type(stats.multivariate_t)._logpdf, hints=["rank", "cov_object"])
def _student_logpdf(self: Any, x: Any, loc: Any, prec_U: Any, log_pdet: Any, df: Any, dim: int) -> Any:
    if not is_dynamic(df == np.inf):
        return NotImplemented
    raise_if(df == np.inf, unsupported(type(self).logpdf, "an infinite `df`"))
    distance = np.sum(np.square((x - loc) @ prec_U), axis=-1)
    at_centre = special.gammaln((df + dim) / 2) - special.gammaln(df / 2) - (dim * np.log(np.pi * df) + log_pdet) / 2
    return np.squeeze(at_centre - (df + dim) / 2 * np.log1p(distance / df))[()]


@serves(type(stats.multinomial)._process_parameters)
def _multinomial_parameters(self: Any, n: Any, p: Any) -> Any:
    """What SciPy makes of probabilities that do not add up depends on its version."""
    n, p = as_array(n).astype(int), as_array(p)
    is_off = np.abs(np.sum(p, axis=-1, dtype=float) - 1) > 10 * np.finfo(np.promote_types(p.dtype, np.float32)).eps
    if not is_dynamic(is_off):
        return NotImplemented
    raise_if(is_off, unsupported(type(self).logpmf, "probabilities that do not add up to 1"))
    return n, p.astype(float), (n < 0) | np.any((p < 0) | (p > 1), axis=-1)


@serves(type(stats.invwishart)._logpdf)
def _invwishart_logpdf(self: Any, x: Any, dim: int, df: Any, log_det_scale: Any, C: Any) -> Any:
    factors = np.linalg.cholesky(np.moveaxis(x, -1, 0))
    log_det = 2 * np.sum(np.log(np.diagonal(factors, axis1=1, axis2=2)), axis=1)
    trace = np.sum(np.square(np.linalg.solve(factors, C)), axis=(1, 2))
    normaliser = df / 2 * (log_det_scale - dim * np.log(2)) - call(special, "multigammaln", df / 2, dim)
    return normaliser - (df + dim + 1) / 2 * log_det - trace / 2


def _log_kernels(kde: Any, points: Any) -> Any:
    """The logarithm of each datum's kernel, in a row for each point."""
    points, data, factor = np.atleast_2d(as_array(points)), as_array(kde.dataset), as_array(kde.cho_cov)
    points = points.T if points.shape == (1, kde.d) else points
    if points.ndim != 2 or len(points) != kde.d:
        raise ValueError(f"the points have the shape {points.shape}, and the data have {kde.d} dimensions.")
    differences = _whitened(factor, points.T)[:, None] - _whitened(factor, data.T)
    return -0.5 * np.sum(np.square(differences), axis=-1) - np.sum(np.log(np.diagonal(factor) * np.sqrt(2 * np.pi)))


@serves(stats.gaussian_kde.evaluate)
def _kde_pdf(self: Any, points: Any) -> Any:
    return np.sum(np.exp(_log_kernels(self, points)) * as_array(self.weights), axis=1)


@serves(stats.gaussian_kde.logpdf)
def _kde_logpdf(self: Any, x: Any) -> Any:
    return call(special, "logsumexp", _log_kernels(self, x), axis=1, b=as_array(self.weights))
