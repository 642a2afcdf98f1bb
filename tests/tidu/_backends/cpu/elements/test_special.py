import mpmath
import numpy as np
import pytest
from scipy.special import _ufuncs as special

import tidu
from tests.tidu._backends.cpu.elements.harness import FLOATS, HOST, UNFUSED, run, samples, special_values
from tests.tidu._backends.cpu.elements.test_approximations import (
    errors_in_ulps,
    needs_extended_precision,
    run_at_widths,
)

SINGLE, DOUBLE = FLOATS
ENVELOPE = tidu.Backend.CPU.coverage(tidu.Formula.MAP).envelope.ulps

rng = np.random.default_rng(0)


def around(*points):
    return (np.array(points)[:, None] + rng.normal(size=15) * 2 ** rng.uniform(-50, -4, 15)).ravel()


# Each holds the zeros of its functions, and the places where a formula changes.
POSITIVE = np.hstack([rng.uniform(0, 10, 150), 2 ** rng.uniform(-49, 49, 60), around(0.5, 1, 1.4616321449683622, 2, 8)])
LINE = np.hstack([rng.normal(size=150) * 3, rng.uniform(-39, 39, 80), around(0), 10 ** rng.uniform(1, 9, 20)])
FRACTION = np.hstack([rng.random(100), 2 ** rng.uniform(-53, -1, 50), 1 - 2 ** rng.uniform(-52, -1, 20), around(0.5)])
BEFORE_OVERFLOW = np.hstack([LINE[:-20], rng.uniform(-700, 700, 20)])

TRUTHS = {
    "gammaln": (mpmath.loggamma, POSITIVE),
    "psi": (mpmath.digamma, POSITIVE),
    "logit": (lambda p: mpmath.log(p / (1 - p)), FRACTION),
    "log_expit": (lambda x: -mpmath.log1p(mpmath.exp(-x)), BEFORE_OVERFLOW),
    "entr": (lambda x: -x * mpmath.log(x), POSITIVE),
    "erfc": (mpmath.erfc, LINE),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), LINE),
    "ndtr": (mpmath.ncdf, LINE),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)), [*LINE, -1e12]),
    "erfinv": (mpmath.erfinv, [*FRACTION, *-FRACTION[:20]]),
    "erfcinv": (lambda p: mpmath.erfinv(1 - p), 2 * FRACTION),
    "ndtri": (lambda p: mpmath.erfinv(2 * p - 1) * mpmath.sqrt(2), FRACTION),
    "i0": (lambda x: mpmath.besseli(0, x), BEFORE_OVERFLOW),
    "i1": (lambda x: mpmath.besseli(1, x), BEFORE_OVERFLOW),
    "i0e": (lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), LINE),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), LINE),
}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def assert_near_truth(name, function, *operands):
    """`function` takes the last operand."""
    with mpmath.workdps(40):
        exact = [function(mpmath.mpf(x)) for x in operands[-1].tolist()]
        high = np.array(exact, float)
        truth = high + np.nan_to_num(np.array([x - y for x, y in zip(exact, high)], float)).astype(np.longdouble)
    truth = np.copysign(truth, high)
    for target, widths in ((HOST, (1, 5)), (UNFUSED, (4,))):
        errors = errors_in_ulps(run_at_widths(name, operands, DOUBLE, target, widths), truth)
        assert errors.max() <= ENVELOPE, operands[-1][errors.argmax()]


def assert_near_scipy(name, *operands):
    """Far out in a tail SciPy rounds the square of its argument, which loses three digits, and it underflows early."""
    dtype = operands[0].dtype
    (actual,) = run([(name, dtype, 3)], operands)
    expected = getattr(special, name)(*[x.astype(DOUBLE) for x in operands]).astype(dtype)
    rtol, atol = (1e-12, np.finfo(dtype).tiny) if dtype == DOUBLE else (np.finfo(dtype).eps, 2e-45)
    np.testing.assert_allclose(actual, expected, rtol, atol)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@needs_extended_precision
@pytest.mark.parametrize("name", TRUTHS)
def test_special_functions_keep_the_envelope_and_their_bits_at_any_width(name):
    function, x = TRUTHS[name]
    x = np.array(x)
    assert_near_truth(name, function, x[x != 1])  # `erfcinv` has SciPy's -0 there


@needs_extended_precision
@pytest.mark.parametrize("order", [2, 3, 4])
def test_the_derivatives_of_digamma_keep_the_envelope(order):
    def zeta(x):
        return abs(mpmath.psi(order - 1, x)) / mpmath.factorial(order - 1)

    assert_near_truth("_zeta", zeta, np.full_like(POSITIVE, order), POSITIVE)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", TRUTHS)
def test_special_functions_agree_with_scipy_on_every_kind_of_argument(name, dtype):
    assert_near_scipy(name, np.hstack([*samples([dtype]), np.array([-709, 705, 1e-18, 1e-30], dtype)]))


@needs_extended_precision
def test_relative_entropy_keeps_the_envelope_and_scipys_edges():
    assert_near_truth("rel_entr", lambda y: 2 * mpmath.log(2 / y), np.full_like(POSITIVE, 2), POSITIVE)
    for dtype in FLOATS:
        assert_near_scipy("rel_entr", *samples([dtype] * 2))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_zeta_takes_any_order_in_any_lane(dtype):
    orders = [-1, 1, 1.5, 2, 3, 4, 5, np.inf, np.nan]
    s, x = np.meshgrid(np.array(orders, dtype), np.hstack([special_values(dtype), np.array([-7.3, 0.7], dtype)]))
    assert_near_scipy("_zeta", s.ravel(), x.ravel())


@pytest.mark.parametrize("function", [special.gammaln, special.psi], ids=lambda function: function.__name__)
def test_higher_derivatives_of_gamma_functions_need_no_python(function):
    x = np.array([-2.5, 0.3, 1.0, 40.0])
    third = tidu.vmap(tidu.grad(tidu.grad(tidu.grad(function))))
    compiled = tidu.jit(third)
    np.testing.assert_allclose(compiled(x), third(x), rtol=1e-14)
    assert {kernel.backend for kernel in compiled.plan(x).kernels} == {tidu.Backend.CPU}


@pytest.mark.parametrize(
    ("ufunc", "function"),
    [(special.j1, lambda x: mpmath.besselj(1, x)), (special.i1, TRUTHS["i1"][0]), (special.i1e, TRUTHS["i1e"][0])],
    ids=["j1", "i1", "i1e"],
)
def test_bessel_functions_of_order_one_have_their_derivatives_on_both_sides_of_the_series(ufunc, function):
    x, derivative = np.array([-3.0, -0.999, 1e-9, 1e-3, 0.5, 0.999, 1.0, 7.0]), ufunc
    for order in (1, 2, 3):
        derivative = tidu.grad(derivative)
        with mpmath.workdps(30):
            expected = [float(mpmath.diff(function, point, order)) for point in x]
        np.testing.assert_allclose(tidu.vmap(derivative)(x), expected, rtol=1e-12)
