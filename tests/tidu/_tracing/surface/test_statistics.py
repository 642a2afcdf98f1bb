import numpy as np
import pytest

import tidu
from tests.tidu._tracing.surface.numerical_calls import GAPS, INPUTS, assert_same, check_call, quiet, staged, table

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()  # noqa: SIM905
COUNTS = np.array([1, 3, 0, 2])


@table(
    lambda t: (np.var(t), np.var(t, (0, 2), ddof=1), np.std(t, 1, keepdims=True), np.std(t, correction=1.5)),
    lambda m, b, u: (np.var(m, 1, where=b, ddof=1), np.std(m, 0, mean=u[None])),
    lambda z: (np.var(z, 0), np.std(z), np.cov(z), np.corrcoef(z), np.median(z, 1)),
    lambda i, f, b: (np.var(i), np.std(f, 0), np.var(f, dtype=float), np.var(b), np.var(f, ddof=20)),
    lambda v, w: (np.average(v), np.average(v, weights=w, returned=True), np.average(v, returned=True)),
    lambda t, p, m: (np.average(t, 2, p, True, keepdims=True), np.average(t, (2, 1), m.T**2)),
    lambda i, f: (np.average(i, 1, COUNTS), np.average(f, weights=f**2), np.average(f, 0, returned=True)),
    lambda m, v, w: (np.cov(m), np.cov(v), np.cov(v, w, bias=True), np.cov(m, m**2, rowvar=False, ddof=2)),
    lambda m, p: (np.cov(m, aweights=p), np.cov(m, fweights=COUNTS), np.cov(m, fweights=COUNTS, aweights=p, ddof=0)),
    lambda m, v, w: (np.corrcoef(m), np.corrcoef(v, w), np.corrcoef(v), np.corrcoef(m, rowvar=False)),
    lambda f, i: (np.cov(f), np.cov(f, dtype=np.float32), np.cov(i)),
    lambda t, v: (np.median(t), np.median(v), np.median(t, (0, 2), keepdims=True), np.median(t, 1)),
    lambda i, f, e: (np.median(i, 1), np.median(f), np.median(e, 0), np.median(f + GAPS, 0)),
    lambda t, p: (
        np.quantile(t, p, 1),
        np.quantile(t, 0.3, (0, 1), keepdims=True),
        np.percentile(t, [[5, 50], [0, 100]]),
    ),
    lambda f, i: (
        np.quantile(f, 0.3),
        np.quantile(f, [0.3]),
        np.quantile(i, 0.4),
        np.percentile(f, 30),
        np.quantile(i, [0, 1]),
    ),
    lambda m: np.quantile(m + GAPS, [0.1, 0.5], 0),
    lambda m: np.quantile(m, [0, 0.3, 0.5, 1], 1, method="inverted_cdf", weights=COUNTS),
    lambda m: np.nanquantile(m + GAPS, [0, 0.3, 0.5, 1], 1, method="inverted_cdf", weights=m**2),
)
def test_a_statistic_is_numpys(call):
    check_call(call)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_of_quantile_is_numpys_at_and_between_its_steps(method):
    def quantiles(v, k):
        return [np.quantile(x, np.arange(49) / 48, method=method) for x in (v, v[:6], v[:1], k[:4])]

    assert_same(staged(quantiles)(INPUTS["v"], INPUTS["k"]), quantiles(INPUTS["v"], INPUTS["k"]))


def test_a_quantile_has_a_slope_in_its_level_up_to_both_ends():
    slope = tidu.grad(lambda q: np.quantile(np.array([0.0, 1.0, 5.0]), q))
    assert [slope(0.0), slope(0.3), slope(1.0)] == [2, 2, 8]


@quiet
def test_a_staged_level_out_of_range_gives_no_number():
    assert np.isnan(staged(np.quantile)(INPUTS["v"], 1.5))
    with pytest.raises(IndexError):
        staged(lambda k, q: np.quantile(k, q, method="lower"))(INPUTS["k"], 1.5)


def test_std_of_equal_entries_has_slope_zero_like_a_norm():
    assert_same(tidu.grad(np.std)(np.ones(3)), np.zeros(3))


@table(
    lambda t: (np.sort(t), np.sort(t, 0), np.sort(t, None), np.argsort(t, 1), np.sort(t, kind="heapsort")),
    lambda m, z: (np.sort(m + GAPS), np.sort(z), np.sort_complex(m), np.argsort(z, 0)),
    lambda i, b, e: (np.argsort(i, stable=True), np.sort(b), np.sort(e), np.sort(e, 0), np.sort_complex(i)),
    lambda t: (np.partition(t, 2)[..., 2], np.argpartition(t, [0, -1], 1)[:, [0, -1]], np.partition(t, 5, None)[5]),
    lambda i, b, v, k: (np.lexsort((i, b)), np.lexsort((v, k)), np.lexsort(i), np.lexsort((b, i), 0)),
    lambda g, m, s: (
        np.searchsorted(g, m),
        np.searchsorted(g, s),
        np.searchsorted(g, g, "right"),
        np.searchsorted(g, 1),
    ),
    lambda v, i: np.searchsorted(v, i, sorter=np.argsort(v)),
    lambda g, m: (np.digitize(m, g), np.digitize(g, g, True), np.digitize(m, g[::-1]), np.digitize(m, [1, 0], True)),
    lambda i, k, e: (np.isin(i, k), np.isin(k, [1, 5], invert=True), np.isin(i, e), np.isin(3.0, k)),
    lambda v, w: (
        np.histogram(v, 4, weights=w),
        np.histogram(v, 3, (-1, 1), density=True),
        np.histogram(v, density=True),
    ),
    lambda m, g: (np.histogram(m, g, density=True), np.histogram_bin_edges(m, 3)),
    lambda f, k, e: (np.histogram(f, 3), np.histogram(k, [0, 1, 3, 5]), np.histogram(e, 2), np.histogram(k * 0, 2)),
    lambda v, w: (np.histogram2d(v, w, (2, 3), weights=w), np.histogram2d(v, w, [-2, 0, 1, 2], density=True)),
    lambda m: np.histogramdd(m.T, [2, [-3, 0, 3], 1], [(-2, 2), None, None], density=True),
    lambda k, w: (np.bincount(k, minlength=8), np.bincount(k, w, 6)),
)
def test_sorting_and_counting_are_numpys(call):
    check_call(call)


@table(
    lambda m, b: (np.nonzero(m * b), np.argwhere(m * b), np.flatnonzero(m * b)),
    lambda v, k: np.unique(v[k], True, True, True),
    lambda m: (np.unique(m[[0, 2, 0]], axis=0, return_counts=True), np.unique(m, return_inverse=True)),
    lambda m: (np.unique(m + GAPS), np.unique(m + GAPS, equal_nan=False), np.sort(np.unique_values(m))),
    lambda v, k: (np.unique_all(v[k]), np.unique_counts(v[k]).counts, np.unique_inverse(v[k]).values),
    lambda v: (np.union1d(v[:4], v[2:]), np.intersect1d(v[:4], v[2:], return_indices=True)),
    lambda v: (np.setdiff1d(v[:4], v[2:]), np.setdiff1d(v, v[:2], True), np.setxor1d(v[:4], v[2:])),
    lambda k, w: np.bincount(k, w),
    lambda v: np.histogram(v, "sturges"),
)
def test_a_shape_that_depends_on_values_works_until_it_is_staged(call):
    check_call(call, fixed_shape=False)
    with pytest.raises(tidu.TraceError, match=r"(?s)shape.*test_statistics\.py"):
        staged(call)(*[INPUTS[name] for name in call.__code__.co_varnames])


@pytest.mark.parametrize("entry", [-1, 3])
def test_a_staged_bincount_refuses_an_entry_beyond_its_length(entry):
    with pytest.raises(IndexError):
        staged(lambda k: np.bincount(k, minlength=3))(np.array([0, entry]))


@table(
    lambda v: np.quantile(v, 1.5),
    lambda v: np.quantile(v, 0.5, method="best"),
    lambda v: np.quantile(v, 0.5, weights=v * v),
    lambda v: np.var(v, ddof=1, correction=1),
    lambda v: np.average(v, 0, np.ones(3)),
    lambda v: np.cov(v, aweights=v),
    lambda v: np.sort(v, kind="best"),
    lambda v: np.sort(v, order="name"),
    lambda v: np.partition(v, 7),
    lambda v: np.searchsorted(v, 0, "middle"),
    lambda v: np.digitize(0, v),
    lambda v: np.histogram(v, 0),
    lambda v: np.histogram(v, 3, (1, 0)),
    lambda v: np.bincount(v),
)
def test_what_numpy_refuses_is_refused_at_the_users_line(call):
    with pytest.raises((ValueError, TypeError)):
        call(INPUTS["v"])
    with pytest.raises(tidu.Error, match=r"test_statistics\.py"):
        tidu.jvp(call, (INPUTS["v"],), (INPUTS["v"],))
