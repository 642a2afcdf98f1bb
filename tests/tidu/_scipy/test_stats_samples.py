"""Densities of vectors, and statistics of samples."""

import numpy as np
import pytest
from scipy import stats

import tidu
from tests.tidu._scipy.comparing import X, agrees, each
from tidu._scipy.stats.descriptive import ARITHMETIC

K = np.array([0, 3, 1, 2, 5, 1])
T = np.array([0.1, 0.9, 0.4, 0.75, 0.3, 0.55])
B = np.eye(3) + 0.2
HOLE = np.array([0, 0, np.nan, 0, 0, 0])


def covariance(x):
    return np.outer(x[:3], x[3:]) / 4 + B  # not symmetric: SciPy reads the lower triangle


CALLS = [
    lambda x: stats.multivariate_normal.logpdf(T.reshape(2, 3), x[:3], covariance(x)),
    lambda x: (stats.multivariate_normal(T[:3], x[0]).pdf(x[3:]), stats.multivariate_normal(T[:3], B).logpdf(x[:3])),
    lambda x: stats.multivariate_t.logpdf(T.reshape(2, 3), x[:3], covariance(x), df=3 + x[0]),
    lambda x: (stats.dirichlet.logpdf(x / x.sum(), T + x), stats.multinomial.logpmf(K, 12, x / x.sum())),
    lambda x: (stats.wishart.logpdf(B * x[0], 4 + x[1], B), stats.invwishart.logpdf(B * x[0], 4 + x[1], B * x[2])),
    lambda x: (stats.gaussian_kde(x, x[0])(T), stats.gaussian_kde(T.reshape(2, 3), weights=x[:3]).logpdf(x[:2])),
    lambda x: (stats.entropy(x, T), stats.skew(x), stats.kurtosis(x.reshape(2, 3), axis=None), stats.moment(x, 3)),
    lambda x: (stats.sem(x), stats.zscore(x), stats.gmean(x), stats.hmean(x), stats.variation(x), stats.circmean(x)),
    lambda x: (stats.iqr(x), stats.median_abs_deviation(x), stats.trim_mean(x, 0.2), stats.describe(x).variance),
    lambda x: (*stats.pearsonr(x, T), *stats.linregress(T, x), stats.spearmanr(x, T).statistic),
    lambda x: (*stats.ttest_1samp(x, 0.3), *stats.ttest_ind(x, T, equal_var=False), *stats.ttest_rel(x, T)),
    lambda x: (stats.boxcox(x, x[0] - X[0]), stats.yeojohnson(x - 0.5, x[0] - X[0]), stats.wasserstein_distance(x, T)),
    lambda x: (stats.boxcox_llf(x[0] - X[0], x), stats.yeojohnson_llf(x[0] - X[0], x - 0.5)),
]


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


def test_a_covariance_that_scipy_refuses_is_refused():
    def f(matrix):
        return stats.multivariate_normal.logpdf(T[:2], cov=matrix)

    for matrix in (np.diag([1.0, -1.0]), np.diag([1.0, 1e-14])):
        for transform in (tidu.grad, tidu.jit):
            with pytest.raises(np.linalg.LinAlgError):
                transform(f)(matrix)
    with pytest.raises(tidu.TraceError, match="singular"):
        tidu.grad(lambda matrix: stats.multivariate_normal.logpdf([0, 0], cov=matrix, allow_singular=True))(
            np.ones((2, 2))
        )


def test_a_plain_covariance_may_be_singular():
    def f(x):
        return stats.multivariate_normal.logpdf(x, cov=np.ones((2, 2)), allow_singular=True)

    points = np.array([[0.5, 0.5], [0.5, 0.1]])
    np.testing.assert_allclose(tidu.jit(f)(points), f(points))


@pytest.mark.parametrize("method", ["average", "min", "max", "dense", "ordinal"])
def test_compiled_ranks_with_ties(method):
    def f(x):
        return stats.rankdata(x, method), stats.rankdata(x, method, axis=0)

    x = np.array([[3.0, 1.0], [1.0, 1.0], [3.0, 0.5], [3.0, 7.0]])
    for got, wanted in zip(tidu.vmap(f)(x[None]), f(x)):
        np.testing.assert_array_equal(got[0], wanted, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("routine", [*ARITHMETIC, stats.rankdata], ids=lambda routine: routine.__name__)
def test_a_nan_reaches_the_result_although_it_is_not_known(routine):
    of_two_samples = dict.fromkeys([stats.ttest_ind, stats.ttest_rel, stats.linregress, stats.zmap], (T,))
    others = {stats.ttest_1samp: (0.3,), stats.moment: (2,), **of_two_samples}.get(routine, ())

    def f(x):
        result = routine(x, *others)
        return np.hstack([np.ravel(part) for part in result]) if isinstance(result, tuple) else result

    np.testing.assert_allclose(tidu.vmap(f)((X + HOLE)[None])[0], f(X + HOLE))


def test_a_nan_is_omitted_where_it_is_known_and_refused_elsewhere():
    def f(x):
        return stats.skew(x, nan_policy="omit")

    np.testing.assert_allclose(np.delete(tidu.grad(f)(X + HOLE), 2), tidu.grad(stats.skew)(np.delete(X, 2)))
    np.testing.assert_allclose(tidu.jit(f)(X), f(X))
    with pytest.raises(tidu.TraceError, match="cannot omit"):
        tidu.jit(f)(X + HOLE)
    with pytest.raises(tidu.TraceError, match="cannot propagate"):
        tidu.jit(stats.median_abs_deviation)(X + HOLE)
    with pytest.raises(ValueError, match="contains nan"):
        tidu.jit(lambda x: stats.skew(x, nan_policy="raise"))(X + HOLE)
