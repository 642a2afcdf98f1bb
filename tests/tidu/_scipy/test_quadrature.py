import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import tidu
from tests.tidu._scipy.comparing import agrees, each

T = np.linspace(0, 1, 6) ** 2
WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit], ids=["eager", "jit"])
CALLS = [
    lambda x: integrate.quad(lambda s, a: math.exp(-a * s * s), x[1], x[2] + 1, args=x[0])[0],
    lambda x: integrate.quad(lambda s: np.sum(np.exp(-x * s * s)), -np.inf, x[0], epsabs=1e-13, epsrel=1e-13)[0],
    lambda x: integrate.quad(lambda s: s ** -x[0] * np.cos(x[1] * s), 0, 1, epsabs=1e-13, epsrel=1e-13)[0],
    lambda x: integrate.quad(lambda s: np.exp(-x[0] * s), 0, 9, weight="cos", wvar=30)[0],
    lambda x: integrate.quad(lambda s: np.exp(1j * x[0] * s), 0, x[1], complex_func=True)[0],
    lambda x: integrate.quad(lambda s: x[0] * s if s < 0.5 else np.sin(x[1]), 0, x[2], points=[0.5])[0],
    lambda x: integrate.quad_vec(lambda s: np.exp(-np.outer(x, x) * s), x[0], np.inf)[0],
    lambda x: integrate.dblquad(lambda s, t, a: np.exp(-a * s * t), 0, x[1], 0, lambda t: t * x[2], (x[0],))[0],
    lambda x: integrate.nquad(lambda s, t: s ** x[0] + t, [lambda t: (1, 2 + t), (0, x[1])], opts={"limit": 9})[0],
    lambda x: (integrate.simpson(x, x=T), integrate.simpson(T, x=np.cumsum(x)), integrate.simpson(x[1:], dx=x[0])),
    lambda x: (integrate.romb(x[:5]), integrate.trapezoid(x, T), integrate.fixed_quad(np.sin, 0, x[0])[0]),
    lambda x: (integrate.cumulative_trapezoid(x, T, initial=0), integrate.cumulative_simpson(x, x=T)),
]
SLOW_CALLS = [lambda x: integrate.tplquad(lambda r, s, t: r * s + x[0] * t, 0, 1, 0, 1, 0, lambda t, s: x[1])[0]]


@each(CALLS)
def test_an_integral_is_scipys_and_has_its_derivatives(call):
    agrees(call)


@each(SLOW_CALLS)
def test_three_integrals_nest(call):
    assert_allclose(tidu.grad(call)(np.array([2.0, 3.0])), [1.5, 2.5])


@pytest.mark.parametrize("scale", [1e-30, 1.0])
def test_the_derivative_has_an_error_control_of_its_own(scale):
    """At 0 the integrand vanishes, so one interval gives its value."""
    slope = tidu.grad(lambda a: scale * integrate.quad(lambda s: a / (1e-6 + (s - 0.3) ** 2), 0, 1)[0])(0.0)
    assert_allclose(slope, scale * 1e3 * (np.arctan(700) + np.arctan(300)), rtol=1e-9)


def test_an_infinite_limit_has_no_slope_whatever_it_was_computed_from():
    assert_allclose(tidu.jacfwd(lambda a: integrate.quad(lambda s: np.exp(-a * s), 0, a * np.inf)[0])(2.0), -0.25)


@pytest.mark.parametrize("routine", [integrate.quad, integrate.quad_vec])
def test_a_narrow_derivative_of_a_steep_step_is_found(routine):
    slope = tidu.grad(lambda a: routine(lambda s: np.tanh(300 * (s - a)), -9, 20)[0])
    assert_allclose(slope(1.7), -2)


def test_each_entry_of_a_flat_table_has_its_slope():
    knots = np.linspace(0, 1, 31)
    slopes = tidu.grad(lambda table: integrate.quad(lambda s: np.interp(s, knots, table), 0, 1)[0])(np.ones(31))
    assert_allclose(30 * slopes, np.r_[0.5, np.ones(29), 0.5], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_tail_that_overflows_has_no_slope():
    slope = tidu.grad(lambda a: integrate.quad(lambda s: s / (np.exp(s / a) + 1), 0, np.inf)[0])
    assert_allclose(slope(2.0), np.pi**2 / 3)


def test_a_singular_limit_that_moves_is_refused():
    with pytest.raises(tidu.Error, match="does not converge"):
        tidu.grad(lambda a: integrate.quad(lambda s: np.log(a - s), -1, a)[0])(0.4)


def test_a_parameter_may_be_in_single_precision():
    assert_allclose(tidu.grad(lambda a: integrate.quad(lambda s: np.sin(a * s), 0, 1)[0])(np.float32(0)), 0.5)
    with pytest.raises(tidu.Error, match="jump that moves"):
        tidu.grad(lambda a: integrate.quad(lambda s: 1.0 * (s < a), 0, 1)[0])(np.float32(0.3))


def test_an_integrand_may_hold_a_loop():
    def doubled(s, a):
        return tidu.while_loop(lambda pair: pair[0] < 3, lambda pair: (pair[0] + 1, pair[1] * a), (0, s))[1]

    assert_allclose(tidu.jit(tidu.grad(lambda a: integrate.quad(doubled, 0, 1, (a,))[0]))(2.0), 6)


def test_a_jump_of_the_outer_variable_is_found_inside_the_inner_integral():
    with pytest.raises(tidu.Error, match="jump that moves"):
        tidu.grad(lambda a: integrate.dblquad(lambda s, t: s if t < a else 0.0, 0, 1, 0, 1)[0])(0.5)


def test_a_derivative_may_cancel_to_zero():
    assert abs(tidu.grad(lambda a: integrate.quad(lambda s: np.exp(-((s - a) ** 2)), -3, 3)[0])(0.0)) < 1e-14


@WRAPS
@pytest.mark.parametrize("where", [0.5, 0.3])
@pytest.mark.parametrize("step", [lambda s, a: np.exp(s) if s < a else 0.0, lambda s, a: np.sign(s - a) / 99 + s * s])
def test_a_jump_that_moves_is_refused(step, where, wrap):
    for mode in (tidu.grad, tidu.jacfwd):
        with pytest.raises(tidu.Error, match="jump that moves"):
            wrap(mode(lambda a: integrate.quad(step, 0, 1, args=(a,))[0]))(where)


def test_a_jump_is_found_far_from_the_origin():
    with pytest.raises(tidu.Error, match="jump that moves"):
        tidu.grad(lambda a: integrate.quad(lambda s: 1.0 * (s > 1.7e9 + 100 * a), 1.7e9, 1.7e9 + 300)[0])(1.3)


def test_an_integral_may_be_split_at_a_jump_that_moves():
    def total(a):
        return sum(integrate.quad(lambda s: 3 * s if s < a else 1.0, *part)[0] for part in ((0, a), (a, 1)))

    assert_allclose(tidu.grad(total)(0.5), 0.5)


def test_a_kink_that_moves_has_a_slope_and_its_curvature_is_refused():
    slope = tidu.grad(lambda a: integrate.quad(lambda s: np.maximum(s - a, 0), 0, 1)[0])
    assert_allclose(slope(0.3), -0.7)
    with pytest.raises(tidu.Error, match="jump that moves"):
        tidu.grad(slope)(0.3)


def test_a_derivative_that_diverges_is_refused():
    with pytest.raises(tidu.Error, match="does not converge"):
        tidu.grad(lambda a: integrate.quad(lambda s: 1 / np.sqrt(a - s), 0, a)[0])(1.0)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda a: integrate.quad(np.sin, 0, a, full_output=1)[0], "quad.*`full_output`"),
        (lambda a: integrate.quad(np.sin, 0, a, weight="cos", wvar=2)[0], "quad.*`weight`"),
        (lambda a: integrate.quad(np.sin, 0, 1, weight="cos", wvar=a)[0], "quad.*`wvar`"),
        (lambda a: integrate.tanhsinh(np.sin, 0, a).integral, "scipy.integrate.tanhsinh"),
    ],
)
def test_what_is_left_is_refused_by_name(call, named):
    with pytest.raises(tidu.TraceError, match=named):
        tidu.grad(call)(1.0)
