"""The distributions of one variable."""

import numpy as np
import pytest
from scipy import special, stats

import tidu
from tests.tidu._scipy.comparing import X, agrees, each, slope

K = np.array([0, 3, 1, 2, 5, 1])
T = np.array([0.1, 0.9, 0.4, 0.75, 0.3, 0.55])
PRIOR = stats.gamma(2.5, scale=0.7)
CONTINUOUS = ["logpdf", "pdf", "cdf", "logcdf", "sf", "logsf"]
DISCRETE = ["logpmf", "pmf", "cdf", "logcdf", "sf", "logsf"]


class Ramp(stats.rv_continuous):
    """A user's, which relies on getting vectors from within the support."""

    def _pdf(self, x, n):
        assert x.ndim == n.ndim == 1
        if np.any(x < 0):
            raise ValueError("outside")
        return n * x ** (n - 1)

    def _cdf(self, x, n):
        return x**n


ramp = Ramp(a=0, b=1, name="ramp")

# Every family, frozen with traced parameters.
FAMILY_CALLS = [
    lambda x: stats.norm(x[0], x[1]),
    lambda x: stats.t(x[2] + 4, x[0], x[1]),
    lambda x: stats.cauchy(x[0], x[1]),
    lambda x: stats.laplace(x[0], x[1]),
    lambda x: stats.logistic(x[0], x[1]),
    lambda x: stats.uniform(x[0], x[1]),
    lambda x: stats.expon(x[0], x[1]),
    lambda x: stats.gamma(x[2] + 1, x[0], x[1]),
    lambda x: stats.invgamma(x[2] + 4, scale=x[1]),
    lambda x: stats.beta(x[2] + 1, x[3] + 2, x[0], x[1]),
    lambda x: stats.betaprime(x[2] + 1, x[3] + 5),
    lambda x: stats.chi(x[2] + 2),
    lambda x: stats.chi2(x[2] + 2),
    lambda x: stats.f(x[2] + 2, x[3] + 9),
    lambda x: stats.lognorm(x[2], scale=x[1]),
    lambda x: stats.halfnorm(scale=x[1]),
    lambda x: stats.halfcauchy(scale=x[1]),
    lambda x: stats.weibull_min(x[2] + 1, scale=x[1]),
    lambda x: stats.gumbel_r(x[0], x[1]),
    lambda x: stats.gumbel_l(x[0], x[1]),
    lambda x: stats.genextreme(x[2] - 0.6, x[0], x[1]),
    lambda x: stats.genpareto(x[2] - 0.6, x[0], x[1]),
    lambda x: stats.pareto(x[2] + 4, scale=x[1]),
    lambda x: stats.lomax(x[2] + 4),
    lambda x: stats.rayleigh(scale=x[1]),
    lambda x: stats.maxwell(scale=x[1]),
    lambda x: stats.truncnorm(-x[2], x[3] + 1, x[0], x[1]),
    lambda x: stats.truncexpon(x[2] + 1),
    lambda x: stats.skewnorm(x[2], x[0], x[1]),
    lambda x: stats.vonmises(x[2] + 2, x[0]),
    lambda x: stats.triang(x[2], x[0], x[1]),
    lambda x: stats.loguniform(x[3], x[2] + 1),
    lambda x: stats.invgauss(x[2]),
    lambda x: stats.gennorm(x[2] + 1),
    lambda x: stats.nakagami(x[2] + 1),
    lambda x: stats.rice(x[2]),
    lambda x: stats.ncx2(3, x[2]),
    lambda x: stats.exponnorm(x[2]),
    lambda x: stats.bernoulli(x[0]),
    lambda x: stats.binom(7, x[0]),
    lambda x: stats.poisson(x[0] + 2),
    lambda x: stats.nbinom(x[2] + 2, x[0]),
    lambda x: stats.geom(x[0]),
    lambda x: stats.betabinom(7, x[0], x[1]),
    lambda x: stats.skellam(x[0] + 2, x[1]),
    lambda x: ramp(x[2] + 1, x[0], x[1]),
]

CALLS = [
    lambda x: (stats.norm.logpdf(T, x[0], x[1]), stats.norm.logcdf(x), stats.norm.ppf(x), PRIOR.logpdf(x)),
    lambda x: (stats.t.logpdf(T, x[0] + 3, loc=x, scale=x[1]), stats.t.cdf(x, df=4), stats.cauchy.ppf(x)),
    lambda x: (stats.gamma.logsf([[0.5], [2]], x + 1), stats.truncnorm.isf(x, -x[0], np.inf)),
    lambda x: (stats.poisson.logpmf(K, x), stats.binom.pmf(K, 5, x), stats.betabinom.cdf(K, 6, x, 2)),
    lambda x: (
        stats.poisson.ppf(T, 9 * x),
        stats.hypergeom.cdf(np.floor(9 * x), 20, 7, 12),
        stats.skewnorm.ppf(x, x[0]),
    ),
    lambda x: (stats.gamma.stats(x, scale=x[1], moments="mvsk"), stats.norm(x[0], x[1]).interval(0.9)),
    lambda x: (stats.beta.entropy(x[0], x[1]), stats.t(x + 2).std(), stats.uniform(x[0], x).support()),
    lambda x: (stats.norm.moment(3, x[0] - X[0], x[1]), stats.norm.fit(x), ramp.pdf(2 * x - 0.6, x[0] + 1)),
    lambda x: (stats.Normal(mu=x[0], sigma=x[1]).logpdf(T), stats.Uniform(a=x[0], b=x[1]).cdf(T)),
]


def names_for(frozen):
    return DISCRETE if isinstance(frozen.dist, stats.rv_discrete) else CONTINUOUS


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@each(FAMILY_CALLS)
def test_every_method_has_scipys_values_and_their_slopes(call):
    q, direction = np.array([0.03, 0.41, 0.88]), np.cos(np.arange(6.0))
    is_discrete, points = names_for(call(X)) is DISCRETE, call(X).ppf(q)

    def methods(x):
        frozen, shift = call(x), 0 if is_discrete else x[5] - X[5]
        values = [getattr(frozen, name)(points + shift) for name in names_for(frozen)]
        return np.concatenate([*values, frozen.ppf(q + shift), frozen.isf(q + shift)])

    value, tangent = tidu.jvp(methods, (X,), (direction,))
    is_finite = np.isfinite(value)
    np.testing.assert_allclose(value, methods(X), rtol=1e-9, atol=1e-14)
    wanted = slope(lambda x: methods(x)[is_finite], X, direction, 1e-5)
    np.testing.assert_allclose(tangent[is_finite], wanted, rtol=1e-6, atol=1e-8)


@each([FAMILY_CALLS[i] for i in (0, 1, 5, 7, 9, 14, 20, 26, 39, 40)])
def test_points_outside_the_support_get_scipys_values_and_leave_the_gradient_alone(call):
    low, high = call(X).support()
    inside = call(X).ppf([0.3, 0.6])
    points = np.array([*inside, low - 1, high + 1 if high < np.inf else low - 2, -np.inf, np.nan])
    for name in names_for(call(X)):
        got, _ = tidu.jvp(lambda x, name=name: getattr(call(x), name)(points), (X,), (X,))
        np.testing.assert_allclose(got, getattr(call(X), name)(points), rtol=1e-10)

    def total(x, at):
        return sum(np.sum(getattr(call(x), name)(at)) for name in names_for(call(x))[1:3])

    np.testing.assert_allclose(tidu.grad(total)(X, points[:-1]), tidu.grad(total)(X, inside), rtol=1e-12)


@pytest.mark.parametrize("name", [*CONTINUOUS, "ppf", "isf"])
def test_invalid_parameters_and_the_ends_of_the_support_in_compiled_code(name):
    def f(x, a, scale):
        return getattr(stats.gamma, name)(x, a, scale=scale)

    grid = np.array([-1.0, 0.0, 0.5, 1.0, 2.0, np.nan])
    arguments = grid[:, None, None], grid[:, None], grid
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(tidu.jit(f)(*arguments), f(*arguments), rtol=1e-12)


@each(
    [
        lambda x: stats.genextreme.logpdf(T, x[0] - X[0]) + stats.genextreme.ppf(T, x[0] - X[0]),
        lambda x: stats.genpareto.logsf(T, x[0] - X[0]) + stats.genpareto.ppf(T, x[0] - X[0]),
        lambda x: stats.skewnorm.pdf(T, x[0] - X[0]) + stats.gamma.logpdf(T, x[0] - X[0] + 1),
        lambda x: stats.logistic.logpdf(x - X) + stats.cauchy.logpdf(x - X) + stats.genlogistic.logpdf(x - X, 2),
        lambda x: stats.gamma.pdf([0, 1], x[0] + 2, scale=x[1]) + stats.norm.cdf([-np.inf, np.inf], x[0], x[1]),
        lambda x: stats.truncnorm.logpdf(T, -x[0] / x[1], (np.inf - x[0]) / x[1], x[0], x[1]),
    ]
)
def test_slopes_where_scipy_branches_or_meets_an_infinity(call):
    agrees(call, compiles=False, h=1e-3)


class Decay(stats.rv_continuous):
    def _pdf(self, x, rate):
        return rate * np.exp(-rate * x)


def test_a_density_alone_gives_probabilities_quantiles_and_entropy():
    def methods(family, x, **parameters):
        return np.hstack([family.cdf(x[1], **parameters), family.ppf(x[2], **parameters), family.entropy(**parameters)])

    got = tidu.jacrev(lambda x: methods(Decay(a=0), x, rate=x[0]))(X)
    np.testing.assert_allclose(got, tidu.jacrev(lambda x: methods(stats.expon, x, scale=1 / x[0]))(X), rtol=1e-7)


def test_an_expectation_over_an_infinite_support():
    np.testing.assert_allclose(tidu.grad(lambda x: stats.norm(*x).expect(np.square))(X[:2]), 2 * X[:2], rtol=1e-7)


def test_a_hook_may_close_over_a_traced_value():
    def f(x):
        class Closed(stats.rv_continuous):
            def _pdf(self, t):
                return x[0] * np.exp(-x[0] * t)

        return Closed(a=0).pdf(0.5) + Closed(a=0).cdf(x[1])

    wanted = tidu.grad(lambda x: x[0] * np.exp(-x[0] / 2) - np.exp(-x[0] * x[1]))(X)
    np.testing.assert_allclose(tidu.grad(f)(X), wanted, rtol=1e-8)


def test_a_result_may_be_written_to():
    def f(x):
        y = stats.levy.cdf(x)
        y[0] = 1
        return y.sum()

    np.testing.assert_allclose(tidu.grad(f)(X), [0, *stats.levy.pdf(X[1:])])


def test_a_mass_keeps_its_slope_at_the_end_of_a_parameters_range():
    np.testing.assert_allclose(tidu.jacrev(lambda p: stats.binom.pmf([0, 1, 2], 3, p))(0.0), [-3, 3, 0])
    np.testing.assert_allclose(tidu.jacrev(lambda mu: stats.poisson.pmf([0, 1, 2], mu))(0.0), [-1, 1, 0])


def test_far_tails():
    value, gradient = tidu.value_and_grad(lambda x: stats.truncnorm.logsf(x, 30, np.inf))(40.0)
    np.testing.assert_allclose(value, special.log_ndtr(-40) - special.log_ndtr(-30), rtol=1e-13)
    np.testing.assert_allclose(gradient, -np.sqrt(2 / np.pi) / special.erfcx(40 / np.sqrt(2)), rtol=1e-11)
    value, gradient = tidu.value_and_grad(lambda x: stats.gamma.logcdf(x, 1.0))(200.0)
    np.testing.assert_allclose([value, gradient], [-np.exp(-200), np.exp(-200)], rtol=1e-11)
    assert tidu.value_and_grad(stats.laplace.logpdf)(2000.0) == (-2000 - np.log(2), -1)


def test_the_result_is_double_whatever_the_arguments():
    def f(x, k):
        return stats.norm.logpdf(x, np.float32(1), x[0]), stats.poisson.logpmf(k, x), stats.gamma.cdf(k[1], 2)

    arguments = X.astype(np.float32), K
    for got, wanted in zip(tidu.jit(f)(*arguments), f(*arguments)):
        assert (type(got), got.dtype) == (type(wanted), wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_common_log_densities_compile_to_native_code():
    def f(x):
        continuous = [stats.norm, stats.halfcauchy, stats.t(x[0]), stats.gamma(x[0]), stats.lognorm(x[0])]
        return sum(each.logpdf(x).sum() for each in continuous) + stats.nbinom.logpmf(K, x[0], x).sum()

    assert {kernel.backend for kernel in tidu.jit(tidu.grad(f)).plan(X).kernels} == {tidu.Backend.CPU}


def test_plain_distributions_may_be_used_in_a_compiled_branch():
    def f(x):
        return stats.norm(0, 2).logpdf(x) * stats.t.ppf(0.9, 3) if x > 0.5 else stats.gamma(x).logpdf(1.0)

    np.testing.assert_allclose(tidu.vmap(f)(X), [f(x) for x in X], rtol=1e-12)


def test_a_draw_is_differentiated_in_its_location_and_scale():
    draws = stats.norm.rvs(size=3, random_state=0)
    gradient = tidu.grad(lambda x: stats.norm.rvs(*x, size=3, random_state=0).sum())(X[:2])
    np.testing.assert_allclose(gradient, [3, draws.sum()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: stats.t.fit(x)[0], "fit does not work"),
        (lambda x: stats.gamma.rvs(x[0], random_state=0), "standard_gamma"),
        (lambda x: stats.ncx2.cdf(1.0, x[0], 2.0), "ncx2.cdf has no derivative in df"),
        (lambda x: stats.pearson3.cdf(1.0, x[0] - X[0]), "pearson3 does not support this value of `skew`"),
        (lambda x: stats.genextreme.mean(x[0] - X[0]), "genextreme does not support this value of `c`"),
    ],
)
def test_what_has_no_right_slope_is_refused(call, message):
    with pytest.raises(tidu.Error, match=message):
        tidu.grad(call)(X)
