import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import tidu
from tests.tidu._tracing.surface.numerical_calls import staged, table
from tidu import random
from tidu._tracing.surface import inverse_transform

KEY, MANY, UNLIKELY = random.key(2024), 5000, 1e-3
COV = np.array([[2.0, 0.6], [0.6, 1.0]])
pytestmark = pytest.mark.filterwarnings("error")


def every_draw(key, a):
    return (
        random.exponential(key, 2, np.float32),
        random.gamma(key, a * np.array([1e-3, 1, 1e6])),
        random.beta(key, a, [1.0, 2.0], (3, 2), None),
        random.poisson(key, 10 * a, (2,), None),
        random.truncated_normal(key, -a, [0, np.inf]),
        random.multivariate_normal(key, [0, 1], a * COV, (3,)),
        random.multivariate_normal(key, [0, 1], a * COV, method="eigh"),
        random.choice(key, 5),
        random.choice(key, COV, (3,), axis=1),
        random.choice(key, [1.0, 2.0, 3.0], (2,), replace=False),
        random.choice(key, 3, (4,), p=[a, 1, 2]),
        random.choice(key, 3, (2,), False, [a, 0, 2]),
    )


def test_draws_are_the_same_plain_compiled_and_batched():
    keys, parameters = random.split(KEY), np.array([0.5, 3.0])
    batched, compiled = tidu.vmap(every_draw)(keys, parameters), tidu.jit(every_draw)
    for i in range(2):
        expected = every_draw(keys[i], parameters[i])
        assert all(type(x) is np.ndarray if x.ndim else isinstance(x, np.generic) for x in expected)
        for found in compiled(keys[i], parameters[i]), [x[i] for x in batched]:
            for a, b in zip(found, expected, strict=True):
                assert_allclose(a, b, rtol=1e-6 if b.dtype == np.float32 else 1e-12, strict=True)


@pytest.mark.parametrize(
    ("name", "distribution", "parameters"),
    [
        ("exponential", stats.expon, ()),
        *[("gamma", stats.gamma, (a,)) for a in (0.02, 0.5, 1, 30, 9e4, 2e5, 1e15)],
        *[("beta", stats.beta, pair) for pair in ((0.02, 3), (0.5, 0.5), (2, 5), (1e7, 3e7), (1, 1e9))],
        *[
            ("truncated_normal", stats.truncnorm, bounds)
            for bounds in ((-1, 2), (-np.inf, np.inf), (0, np.inf), (40, 41), (-np.inf, -1000), (3, 3 + 1e-6))
        ],
    ],
)
def test_continuous_draws_have_scipys_distribution(name, distribution, parameters):
    draws, frozen = getattr(random, name)(KEY, *parameters, (MANY,)), distribution(*parameters)
    assert stats.kstest(draws, frozen.cdf).pvalue > UNLIKELY
    assert frozen.support()[0] <= draws.min() and draws.max() <= frozen.support()[1]


def test_shapes_so_small_that_most_draws_underflow():
    draws = random.gamma(KEY, 1e-4, (MANY,))
    assert stats.binomtest(int(np.sum(draws < 1e-300)), MANY, stats.gamma.cdf(1e-300, 1e-4)).pvalue > UNLIKELY
    draws = random.beta(KEY, 1e-8, 3e-8, (MANY,))
    assert set(draws.round(3)) == {0, 1} and stats.binomtest(int(draws.round().sum()), MANY, 0.25).pvalue > UNLIKELY


def test_intervals_beyond_the_reach_of_the_distribution_function():
    assert stats.kstest(random.truncated_normal(KEY, 0, 1e-30, (MANY,)), "uniform", (0, 1e-30)).pvalue > UNLIKELY
    assert stats.kstest((random.truncated_normal(KEY, 1e5, np.inf, (MANY,)) - 1e5) * 1e5, "expon").pvalue > UNLIKELY
    assert random.truncated_normal(KEY, [1e200, -np.inf], [np.inf, -1e10]).tolist() == [1e200, -1e10]


@pytest.mark.parametrize("rate", [0.01, 1, 12.5, 1e3, 1e9, 1e15])
def test_counts_have_scipys_distribution(rate):
    draws = random.poisson(KEY, rate, (MANY,))
    # Spread evenly over its own step of the distribution function, a count is uniform.
    low, high = stats.poisson.cdf(draws - 1, rate), stats.poisson.cdf(draws, rate)
    assert stats.kstest(low + np.random.default_rng(0).random(MANY) * (high - low), "uniform").pvalue > UNLIKELY


def test_the_search_for_a_count_reaches_both_tails():
    u, rate = np.array([2.0**-53, 1e-9, 0.3, 1 - 1e-9, 1 - 2.0**-53])[:, None], np.r_[0, np.geomspace(1e-20, 1e5, 400)]
    count = inverse_transform.poisson(u, rate)
    assert np.all(special.pdtr(count, rate) >= u) and np.all((count == 0) | (special.pdtr(count - 1, rate) < u))


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_normal_vectors_have_scipys_distribution(method):
    draws = random.multivariate_normal(KEY, [1.0, -2.0], COV, (MANY,), method=method)
    for direction in np.array([[1, 0], [0, 1], [1, 1], [1, -1]]):
        moments = direction @ [1, -2], np.sqrt(direction @ COV @ direction)
        assert stats.kstest(draws @ direction, "norm", moments).pvalue > UNLIKELY


def test_covariances_may_be_singular_and_come_in_batches():
    draws = random.multivariate_normal(KEY, np.zeros(2), [np.ones((2, 2)), COV], (MANY, 2), method="svd")
    assert_allclose(draws[:, 0, 0], draws[:, 0, 1], atol=1e-7)
    assert_allclose(np.cov(draws[:, 1].T), COV, atol=0.1)


def test_choices_have_their_probabilities():
    p = np.array([0.1, 0.6, 0.3])
    assert stats.chisquare(np.bincount(random.choice(KEY, 4, MANY))).pvalue > UNLIKELY
    counts = np.bincount(random.choice(KEY, 5, MANY, p=[0, *(2 * p), 0]), minlength=5)
    assert stats.chisquare(counts[1:4], MANY * p).pvalue > UNLIKELY
    pairs = tidu.vmap(lambda key: random.choice(key, 3, 2, False, p))(random.split(KEY, MANY))
    expected = [MANY * p[i] * p[j] / (1 - p[i]) for i, j in itertools.permutations(range(3), 2)]
    assert stats.chisquare(np.unique(pairs, axis=0, return_counts=True)[1], expected).pvalue > UNLIKELY
    assert_array_equal(np.sort(random.choice(KEY, 6, (2, 3), replace=False), None), np.arange(6))
    assert random.choice(KEY, np.ones((2, 5, 3)), (4, 1), axis=-2).shape == (2, 4, 1, 3)
    assert random.choice(KEY, 0, (0,)).shape == (0,)


@pytest.mark.parametrize(
    ("draw", "point"),
    [
        (lambda p: random.gamma(KEY, p, (8, 5)), [1e-4, 0.02, 2.0, 5e3, 1e8]),
        (lambda p: random.beta(KEY, p[:3], p[3:], (8, 3)), [1e-3, 2.0, 1e7, 2e-3, 0.5, 3.0]),
        (lambda p: random.truncated_normal(KEY, p[:3], p[3:], (8, 3)), [-1.0, 30.0, -60.0, 2.0, 30.1, -50.0]),
        (lambda p: random.truncated_normal(KEY, p * [1, np.e], np.inf, (8, 2)), [-1.0, 30.0]),
        (lambda p: random.multivariate_normal(KEY, p[:2], p[2:].reshape(2, 2), (3,)), [1, 2, *COV.flat]),
        (lambda p: random.multivariate_normal(KEY, p[:2], p[2:].reshape(2, 2), method="eigh"), [1, 2, 1, 0, 0, 1.0]),
        (lambda p: random.choice(KEY, p, (4,), p=p) + random.poisson(KEY, p[0]), [1.0, 2.0]),
    ],
)
def test_draws_are_differentiable_in_their_parameters(draw, point):
    point = np.array(point)
    steps = 1e-7 * np.where(point == 0, 1, np.abs(point))
    changes = np.stack([draw(point + step) - draw(point - step) for step in np.diag(steps)], -1)
    for jacobian in tidu.jacfwd(draw), tidu.jacrev(draw):
        assert_allclose(jacobian(point) * 2 * steps, changes, rtol=1e-4, atol=1e-13)


def test_an_infinite_bound_has_no_slope():
    slopes = tidu.grad(lambda bounds: random.truncated_normal(KEY, *bounds))
    for run in slopes, staged(slopes):
        assert run((-np.inf, np.inf)) == (0, 0)
        assert run((1.0, np.inf))[0] > 0 == run((1.0, np.inf))[1]


@table(
    lambda one: random.gamma(KEY, -one),
    lambda one: random.gamma(KEY, one * 1j),
    lambda one: random.gamma(KEY, [one, one], (3,)),
    lambda one: random.beta(KEY, 1.0, one - 1),
    lambda one: random.poisson(KEY, -one),
    lambda one: random.poisson(KEY, one * np.nan),
    lambda one: random.poisson(KEY, one * 1e3, dtype=np.uint8),
    lambda one: random.exponential(KEY, (), int),
    lambda one: random.truncated_normal(KEY, one, 1.0),
    lambda one: random.multivariate_normal(KEY, np.ones(3), COV),
    lambda one: random.multivariate_normal(KEY, np.ones(2), COV, method="qr"),
    lambda one: random.multivariate_normal(KEY, np.ones(2), COV - one * np.eye(2), method="svd"),
    lambda one: random.choice(KEY, 0),
    lambda one: random.choice(KEY, 2.5),
    lambda one: random.choice(KEY, 2, (3,), replace=False),
    lambda one: random.choice(KEY, 2, p=[one]),
    lambda one: random.choice(KEY, 2, p=[-one, 2]),
    lambda one: random.choice(KEY, 2, (2,), False, [one, 0]),
)
@pytest.mark.parametrize("wrap", [lambda f: f, staged], ids=["plain", "staged"])
def test_bad_parameters_are_refused_at_the_users_line(call, wrap):
    with pytest.raises(tidu.Error, match=r"test_random_distributions\.py"):
        wrap(call)(1.0)
