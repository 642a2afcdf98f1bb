import math
import tracemalloc

import numpy as np
import pytest

import tidu
from tests.tidu._tracing.surface.numerical_calls import (
    INPUTS,
    assert_same,
    check_call,
    derivatives,
    quiet,
    staged,
    table,
)


@table(
    lambda m, g, v, s: (np.interp(3 * m, g, v), np.interp(3 * m, g, v, s, -s), np.interp(s, g, v), np.interp(g, g, v)),
    lambda m, g, v, s: np.interp(3 * m, g, v, period=4 * s),
    lambda v, p, z: (np.interp(v, np.cumsum(p) - 1, z[0]), np.interp(v, p[:1], p[1:2])),
    lambda i, f: (np.interp(i, [-1, 0, 2], [3, 1, 4]), np.interp(f, [0, 0, 1, 1], [3, 1, 4, 2])),
    lambda t: (np.diff(t), np.diff(t, 2, 1), np.diff(t, 0), np.diff(t, 3, 0), np.diff(t, prepend=0, append=t[..., :2])),
    lambda i, b, f: (
        np.diff(i),
        np.diff(b, axis=0),
        np.diff(f, prepend=1.0),
        np.ediff1d(f, 1.0, [2, 3]),
        np.ediff1d(i),
    ),
    lambda m, s: (np.gradient(m), np.gradient(m, s, edge_order=2), np.gradient(m, 2, s, axis=(1, 0))),
    lambda v, g: (np.gradient(v, g), np.gradient(v, g, edge_order=2), np.gradient(v[:2], g[:2])),
    lambda z, p: np.gradient(z, 0.5, np.cumsum(p), edge_order=2),
    lambda i, f: (np.gradient(i, axis=0), np.gradient(f, [0, 1, 3], axis=0), np.gradient(f, np.float64(2))),
    lambda m, p, s: (np.trapezoid(m), np.trapezoid(m, p), np.trapezoid(m, dx=s, axis=0), np.trapezoid(m, m**2, axis=0)),
    lambda i, f, e: (np.trapezoid(i), np.trapezoid(f), np.trapezoid(e, axis=0), np.trapezoid([1, 2, 3, 4], f[0])),
    lambda m, s: (np.unwrap(9 * m), np.unwrap(9 * m, 5, 0), np.unwrap(3 * m, period=s)),
    lambda i, f: (np.unwrap(i, period=4), np.unwrap(i, period=3), np.unwrap(i), np.unwrap(9 * f)),
    lambda z, m: (np.sinc(z), np.sinc(m), np.i0(m)),
    lambda i, f: (np.sinc(i), np.sinc(f), np.i0(i), np.i0(f)),
    lambda i, k, f: (
        np.convolve(i[0], k),
        np.correlate(f[0], i[1], "same"),
        np.convolve(k, 2),
        np.convolve(k > 1, k > 2),
    ),
)
def test_a_function_of_samples_is_numpys(call):
    check_call(call)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_a_sliding_product_is_numpys_whichever_vector_is_longer(function, mode):
    check_call(lambda v, z: [function(a, b, mode) for x in (z[0], z[1, :3]) for a, b in ((v, x), (x, v), (x, x))])


def test_the_gradient_of_a_long_correlation_stores_no_windows():
    x = np.sin(np.arange(3000.0))
    tracemalloc.start()
    try:
        slope = tidu.grad(lambda x: np.sum(np.correlate(x, x, "full")))(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(slope, 2 * x.sum())
    assert peak < x.nbytes * x.size / 10


@table(
    lambda u, m, s: (np.polyval(u, m), np.polyval([1, 2], m), np.polyval(u, 2), np.polyval(m, s), np.polyval(u[:0], s)),
    lambda i, f, z: (np.polyval(i[0], i), np.polyval(f[0], f), np.polyval([1.0, 2.0], f), np.polyval(z[0], z)),
    lambda u, v: (np.polyadd(u, v), np.polysub(u, v), np.polymul(u, v), np.polymul([0, 1, 2], u), np.polyadd(u, 1)),
    lambda u, v: (np.polydiv(v, u), np.polydiv(u, v), np.polydiv(u, [2.0])),
    lambda v, u, s: (np.polyder(v), np.polyder(u, 2), np.polyder(u, 5), np.polyint(u, 2, s), np.polyint(v, 2, u[:2])),
    lambda k, f: (np.polyder(k), np.polyint(k), np.polyint(f[0]), np.vander(k, 3), np.vander(f[0])),
    lambda u, z: (np.vander(u), np.vander(u, 2, True), np.vander(u, 0), np.poly(u), np.poly(z[0]), np.poly(u[:0])),
    lambda u, p, m: (np.polynomial.polynomial.polyval2d(u, p, m), np.polynomial.polynomial.polygrid2d(u, p[:2], m)),
    lambda g, v, w: (np.polyfit(g, v, 2), np.polyfit(g, v, 1, w=w, cov=True), np.polyfit(g, v, 1, cov="unscaled")),
    lambda u, m: np.polyfit(u, m.T, 1, cov=True),
    lambda m, z: (np.poly(m[:, :3]), np.sort(np.roots(z[0]))),
)
def test_a_polynomial_function_is_numpys(call):
    check_call(call)


@table(
    lambda u: np.sort(np.roots(np.poly(u))),
    lambda g, v: np.polyfit(g, v, 2, full=True),
)
def test_a_polynomial_function_whose_type_depends_on_values_is_numpys(call):
    check_call(call, fixed_shape=False)


def test_a_coefficient_of_zero_keeps_its_slope():
    p = np.array([0.0, 1.0, -2.0, 0.0])  # x (x - 2), whose root r moves by -r**k / p'(r)
    assert_same(tidu.grad(lambda p: np.max(np.real(np.roots(p))))(p), -(2.0 ** np.arange(3, -1, -1)) / 2)
    assert_same(tidu.grad(lambda p: np.polyval(np.polymul(p, [1, 1]), 2.0))(p), np.array([24.0, 12, 6, 3]))


@quiet
def test_interp_is_numpys_at_infinities_and_nan():
    x = np.array([-np.inf, 0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, np.inf, np.nan])
    for fp in [1, -np.inf, -np.inf, np.inf, 2], [1, 2, np.nan, 3, 4]:
        arguments = x, np.arange(5.0), np.array(fp)
        assert_same(staged(np.interp)(*arguments), np.interp(*arguments))


def test_interp_has_the_inner_slope_at_its_ends_and_none_beyond():
    slope = tidu.grad(lambda x: np.interp(x, [0, 1, 3], [0, 2, 3]))
    assert [slope(x) for x in (-np.inf, 0.0, 1.0, 3.0, 4.0)] == [0, 2, 0.5, 0.5, 0]


@pytest.mark.parametrize("x", [0.0, 1e-9, 1e-3, 0.2, 0.4, 0.7, 1.3])
def test_sinc_is_accurate_to_high_order_at_and_near_zero(x):
    def series(order):
        powers = range(order + order % 2, 80, 2)
        return math.fsum(
            (-1) ** (n // 2) * np.pi**n / (n + 1) * x ** (n - order) / math.factorial(n - order) for n in powers
        )

    np.testing.assert_allclose(derivatives(np.sinc, x, 6), [series(order) for order in range(1, 7)], rtol=1e-12)


@table(
    lambda v: np.interp(0.0, v, v[1:]),
    lambda v: np.convolve(v, v[:0]),
    lambda v: np.convolve(v, v, "wide"),
    lambda v: np.diff(v, -1),
    lambda v: np.gradient(v[:2], edge_order=2),
    lambda v: np.gradient(v, v[1:]),
    lambda v: np.polyder(v, -1),
    lambda v: np.polyfit(v, v[1:], 1),
    lambda v: np.vander(v[None]),
)
def test_what_numpy_refuses_is_refused_at_the_users_line(call):
    with pytest.raises((ValueError, TypeError)):
        call(INPUTS["v"])
    with pytest.raises(tidu.Error, match=r"test_sampled_functions\.py"):
        staged(call)(INPUTS["v"])
