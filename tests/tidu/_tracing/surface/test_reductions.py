import itertools

import numpy as np
import pytest

import tidu
from tests.tidu._tracing.surface.numerical_calls import (
    GAPS,
    INPUTS,
    assert_same,
    check_call,
    derivatives,
    quiet,
    staged,
    table,
)


@table(
    lambda t: (np.sum(t), np.sum(t, -1), np.sum(t, (2, 0), keepdims=True), np.sum(t, ())),
    lambda m, b, s: (np.sum(m, 1, where=b, initial=s), np.prod(m, 0, None, None, True, s, b)),
    lambda i, b: (np.sum(i), np.sum(b, 0), np.prod(i, 1), np.sum(i, dtype=np.int8), np.sum(i.astype(np.uint8))),
    lambda s: (np.sum(s, 0), np.prod(s), np.max(s, -1), np.argmax(s), np.cumsum(s), np.mean(s), np.argsort(s)),
    lambda t, z: (np.prod(t, (0, 2)), np.prod(z, 1), np.mean(z, 0), np.max(z, 0)),
    lambda e: (np.sum(e, 0), np.prod(e, 0), np.max(e, 0, initial=2), np.max(e, 1), np.any(e, 0), np.all(e), np.mean(e)),
    lambda m, b, s: (np.max(m, 1, where=b, initial=s), np.min(m, keepdims=True, initial=s), np.ptp(m, 0)),
    lambda i, b: (np.max(i, 0, where=b, initial=-9), np.min(b, 1), np.ptp(i), np.mean(i, 0), np.mean(b)),
    lambda f, h, b: (np.mean(f, 1, where=b), np.mean(h), np.mean(f, dtype=float), np.sum(h, 0)),
    lambda m, b: (np.any(m > 1, 0), np.all(m > -1, 1, where=b), np.any(m, keepdims=True), np.count_nonzero(b, 1)),
    lambda t, i: (np.argmax(t), np.argmin(t, 1, keepdims=True), np.argmax(t, keepdims=True), np.argmax(i, 0)),
    lambda m: (np.max(m + GAPS, 0), np.argmax(m + GAPS, 1)),
)
def test_a_reduction_is_numpys(call):
    check_call(call)


@table(
    lambda t: (np.cumsum(t), np.cumsum(t, 1), np.cumprod(t, -1), np.cumprod(t, 0), np.cumprod(t)),
    lambda z: (np.cumsum(z, 0), np.cumprod(z, 1)),
    lambda i, b, e: (np.cumsum(i), np.cumprod(i, 0), np.cumsum(b, 1), np.cumsum(i, dtype=np.float32), np.cumprod(e, 0)),
    lambda m, v: (np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(v, include_initial=True)),
    lambda t: (np.maximum.accumulate(t, 2), np.minimum.accumulate(t, 1), np.logaddexp.accumulate(t, 2)),
)
def test_a_running_total_is_numpys(call):
    check_call(call)


@table(
    lambda m: [f(m + GAPS, 1) for f in (np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean)],
    lambda m: [f(m + GAPS, 0, keepdims=True) for f in (np.nanmax, np.nanmin, np.nanargmax, np.nanargmin)],
    lambda m: (np.nanvar(m + GAPS, 1, ddof=2), np.nanstd(m + GAPS), np.nanstd(m + GAPS, 0, None, None, 1, True)),
    lambda m: [f(m + np.array([0, np.nan, 0, 0]), 0) for f in (np.nanmax, np.nanmean, np.nanvar, np.nanmedian)],
    lambda m, b: (np.nanmax(m + GAPS, 0, initial=0.1, where=b), np.nanmean(m, 1, where=b), np.nanargmin(m + GAPS)),
    lambda m: (np.nanmedian(m + GAPS, 1), np.nanquantile(m + GAPS, [0.2, 0.9], 1), np.nanpercentile(m + GAPS, 40)),
    lambda i, f: [g(x) for x in (i, f) for g in (np.nansum, np.nanmax, np.nanmean, np.nanstd, np.nanmedian)],
    lambda z: (np.nansum(z + GAPS), np.nanmean(z + GAPS, 1), np.nanvar(z + GAPS, 1)),
)
def test_a_function_that_skips_nan_is_numpys(call):
    check_call(call)


def test_a_reduction_writes_to_out_and_returns_it():
    def written(m):
        total, spread, place = np.zeros_like(m[0]), np.zeros_like(m[0], np.float32), np.zeros_like(m[0], int)
        assert np.sum(m, 0, None, total) is total
        np.std(m, axis=0, out=spread), np.argmax(m, 0, place)
        return total, spread, place

    assert_same(staged(written)(INPUTS["m"]), written(INPUTS["m"]))


def test_a_result_never_shares_memory_with_its_operand():
    def overwritten(m):
        source = m.copy()
        for result in (
            np.sum(source, ()),
            np.max(source, ()),
            np.mean(source, ()),
            np.sort(source),
            np.median(source, ()),
        ):
            result[0] = 9
        return source

    assert_same(staged(overwritten)(INPUTS["m"]), INPUTS["m"])


@table(
    lambda m: np.sum(m, 2),
    lambda m: np.sum(m, (0, 0)),
    lambda m: np.max(m, where=m > 0),
    lambda m: np.max(m[:0]),
    lambda m: np.cumulative_sum(m),
    lambda m: np.sum(m, 0, out=m.copy()),
    lambda m: np.nanargmax(m * np.nan),
)
def test_what_numpy_refuses_is_a_shape_error_at_the_users_line(call):
    with pytest.raises(tidu.ShapeError, match=r"test_reductions\.py"):
        tidu.jvp(call, (INPUTS["m"],), (INPUTS["m"],))


def test_a_staged_nanargmax_of_nothing_but_nan_raises():
    with pytest.raises(IndexError):
        staged(np.nanargmax)(np.full(3, np.nan))


@pytest.mark.parametrize("x", list(itertools.product([0.0, 2.0], [0.0, -3.0], [0.0, 5.0], [7.0])))
def test_products_have_the_hessian_of_their_polynomial_at_zeros(x):
    def hessian(f):
        return [tidu.grad(lambda x, i=i: tidu.grad(f)(x)[i])(np.array(x)) for i in range(4)]

    assert_same(hessian(np.prod), hessian(lambda x: x[0] * x[1] * x[2] * x[3]))
    assert_same(
        hessian(lambda x: np.sum(np.cumprod(x))), hessian(lambda x: x[0] * (1 + x[1] * (1 + x[2] * (1 + x[3]))))
    )


def test_a_product_of_zeros_is_right_to_high_order():
    assert derivatives(lambda x: np.prod(x * np.ones(3)), 0.0, 4) == [0, 0, 6, 0]


def test_a_running_maximum_shares_ties_as_max_does():
    x = np.array([2.0, 7.0, 1.0, 7.0, 9.0])
    for n in range(5):
        assert_same(
            tidu.grad(lambda x, n=n: np.maximum.accumulate(x)[n])(x), tidu.grad(lambda x, n=n: np.max(x[: n + 1]))(x)
        )


@quiet
def test_what_a_running_total_leaves_unused_contributes_no_nan():
    x = np.array([4.0, 9.0, -1.0])
    assert_same(tidu.grad(lambda x: np.cumsum(np.sqrt(x))[1])(x), np.array([1 / 4, 1 / 6, 0]))
    assert_same(tidu.grad(lambda x: np.cumprod(np.sqrt(x))[1])(x), np.array([3 / 4, 1 / 3, 0]))
    last_peak, x = lambda x: np.maximum.accumulate(np.sqrt(x))[-1], np.array([0.0, 4.0])
    assert_same(tidu.grad(last_peak)(x), np.array([0, 0.25]))
    assert tidu.jvp(last_peak, (x,), (np.ones(2),))[1] == 0.25


@quiet
def test_a_running_logaddexp_passes_over_impossible_terms():
    offsets = np.array([-np.inf, -np.inf, 0.0, -np.inf, 0.0])
    assert derivatives(lambda x: np.logaddexp.accumulate(offsets + 3 * x)[-1], 0.5, 2) == pytest.approx([3, 0])


@quiet
def test_an_entry_that_is_left_out_contributes_no_nan():
    x = np.array([-1.0, 4.0, 9.0])
    for reduce in np.sum, np.mean, np.prod, np.var:
        expected = tidu.grad(lambda x, reduce=reduce: reduce(np.sqrt(x[1:])))(x)
        assert_same(tidu.grad(lambda x, reduce=reduce: reduce(np.sqrt(x), where=x > 0))(x), expected)
    for skipping, plain in (np.nanstd, np.std), (np.nanmax, np.max), (np.nanmedian, np.median):
        expected = tidu.grad(lambda x, plain=plain: plain(np.sqrt(x[1:])))(x)
        assert_same(tidu.grad(lambda x, skipping=skipping: skipping(np.sqrt(x)))(x), expected)
