import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import tidu
from tests.tidu._scipy.comparing import agrees, each

T = np.linspace(0.1, 1, 6)
WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit], ids=["eager", "jit"])


def cubic(s, a, b=1.0):
    return s**3 + b * s - a


def coupled(u, x):
    return [u[0] + x[0] * u[1] ** 2 - 1, math.exp(u[0] * x[1]) + u[1] - 2]


def bowl(u, x):
    return np.sum(np.cosh(u - x[:3])) + x[3] * u[0] * u[1]


def bowl_and_slope(u, x):
    return bowl(u, x), np.sinh(u - x[:3]) + x[3] * np.array([u[1], u[0], 0])


def decay(t, a, k):
    return a * np.exp(-k * t)


def fields(result, *names):
    return [getattr(result, name) for name in names]


TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
ROOT_CALLS = [
    lambda x: [f(cubic, -x[2], 2, (x[0], x[1]), xtol=1e-15) for f in (optimize.brentq, optimize.brenth)],
    lambda x: [f(cubic, 0, 2, args=(x[0],), xtol=1e-15) for f in (optimize.bisect, optimize.ridder, optimize.toms748)],
    lambda x: optimize.brentq(lambda s: s * s - x[0] if s > 0 else s - x[0], -1, 2, full_output=True)[1].root,
    lambda x: optimize.newton(lambda s: s - x[0] * np.sin(s) - 1, 1, lambda s: 1 - x[0] * np.cos(s), tol=1e-14),
    lambda x: optimize.newton(cubic, T, args=(x,), tol=1e-14),
    lambda x: optimize.newton(lambda z: z * z + x[0] + 1j * x[1], 1j, tol=1e-14),
    lambda x: optimize.root_scalar(cubic, (x[0],), bracket=[0, 2], xtol=1e-15).root,
    lambda x: optimize.root_scalar(lambda s: (s * s - x[0], 2 * s), x0=1.0, fprime=True, xtol=1e-14).root,
    lambda x: optimize.fsolve(coupled, [0.5, 0.5], x, xtol=1e-13),
    lambda x: optimize.fsolve(cubic, 1, (x[0],), xtol=1e-13, full_output=True)[0],
    lambda x: optimize.root(coupled, [0.5, 0.5], (x,), tol=1e-13).x,
    lambda x: optimize.fixed_point(lambda s: np.cos(s * x), T, xtol=1e-14),
]
QUASI_NEWTON_CALLS = [
    lambda x: [f(lambda u: cubic(u, x[:2]), [0.4, 0.4], f_tol=1e-13) for f in (optimize.broyden1, optimize.broyden2)],
    lambda x: [f(lambda u: cubic(u, x[:2]), T[3:5], f_tol=1e-13) for f in (optimize.anderson, optimize.newton_krylov)],
]
MINIMUM_CALLS = [
    lambda x: fields(optimize.minimize(bowl_and_slope, np.zeros(3), (x,), jac=True, tol=1e-12), "x", "fun"),
    lambda x: optimize.minimize(bowl_and_slope, x[:3], (x,), "TNC", True, bounds=[(x[4], None)] * 3, tol=1e-14).x,
    lambda x: optimize.minimize(bowl, np.ones(3), (x,), bounds=optimize.Bounds(0.3, x[4]), tol=1e-15).x,
    lambda x: fields(optimize.minimize_scalar(lambda s: np.cosh(s - x[0]) + x[1] * s, tol=1e-12), "x", "fun"),
    lambda x: optimize.fminbound(lambda s: np.cosh(s - x[0]), x[1], 2, xtol=1e-10),
    lambda x: [f(lambda s: (s - x[0]) ** 2, tol=1e-10) for f in (optimize.brent, optimize.golden)],
    lambda x: [f(lambda u: np.sum((u - x[:2]) ** 2), [0, 0], disp=0) for f in (optimize.fmin_bfgs, optimize.fmin_cg)],
    lambda x: optimize.fmin(lambda u: np.sum((u - x[:2]) ** 2), [0, 0], xtol=1e-9, disp=0),
    lambda x: fields(optimize.least_squares(lambda p: decay(T, *p) - x, [1, 1], **TIGHT), "x", "cost", "fun", "jac"),
    lambda x: optimize.least_squares(lambda p: decay(T, *p) - x, [1, 1], bounds=(0.1, 9), loss="huber", **TIGHT).x,
    lambda x: optimize.least_squares(lambda p: decay(T, *p) - x, [1, 1], loss="soft_l1", f_scale=x[0], **TIGHT).x,
    lambda x: optimize.leastsq(lambda p: decay(T, *p) - x * (2 - T), [1, 1], xtol=1e-15, ftol=1e-15)[0],
    lambda x: optimize.curve_fit(decay, T, x + 1 - T, sigma=1 + x, method="trf", jac="3-point", **TIGHT),
    lambda x: optimize.nnls(np.vander(T + x, 3), x - T / 2),
]
FORMULA_CALLS = [lambda x: (optimize.rosen(x), optimize.rosen_der(x), optimize.rosen_hess(x))]


@each(ROOT_CALLS + FORMULA_CALLS)
def test_a_root_is_scipys_and_has_its_derivatives(call):
    agrees(call)


@each(QUASI_NEWTON_CALLS + MINIMUM_CALLS)
@pytest.mark.filterwarnings("ignore")
def test_a_minimum_is_scipys_and_has_its_derivatives(call):
    """Function values tell a minimum to half the digits, so differences of SciPy's results need long steps."""
    agrees(call, rtol=1e-7, slope_rtol=1e-4, h=5e-3)


@WRAPS
def test_a_solver_that_starts_at_its_root_has_the_slope_of_the_root(wrap):
    def anomaly(e):
        return optimize.newton(lambda s: s - e * np.sin(s) - 1.2, 1.2) + optimize.fsolve(lambda s: s - e, 0.0)[0]

    assert_allclose(wrap(tidu.grad(anomaly))(0.0), np.sin(1.2) + 1)


def on_the_circle(u, radius):
    return radius**2 - u @ u


CONSTRAINTS = {
    "equality": lambda r: {"type": "eq", "fun": on_the_circle, "args": (r,)},
    "inequalities": lambda r: [{"type": "ineq", "fun": f} for f in (lambda u: on_the_circle(u, r), lambda u: u + 5)],
    "objects": lambda r: [
        optimize.NonlinearConstraint(lambda u: u @ u, 0, r**2),
        optimize.LinearConstraint([1, 1], -9),
    ],
}


@WRAPS
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_an_active_constraint_moves_the_minimum(name, wrap):
    def nearest(p):
        constraints = CONSTRAINTS[name](p[2])
        return optimize.minimize(lambda u: np.sum((u - p[:2]) ** 2), [0.5, 0.1], constraints=constraints, tol=1e-13).x

    p = np.array([3.0, 4.0, 2.0])
    wanted = tidu.hessian(lambda p: p[2] * p[:2] / np.linalg.norm(p[:2]))(p)
    assert_allclose(wrap(tidu.hessian(nearest))(p), wanted, atol=1e-6)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_bounds_and_constraints_may_be_active_together(method):
    def weights(c):
        budget = optimize.LinearConstraint(np.ones(3), 1, 1)
        options = {"bounds": [(0, 1)] * 3, "constraints": budget, "method": method, "tol": 1e-12}
        return optimize.minimize(lambda w: np.sum((w - c) ** 2), np.ones(3) / 3, **options).x

    slopes = tidu.jacrev(weights)(np.array([0.9, 0.5, -0.6]))
    assert_allclose(slopes, [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]], atol=1e-8)


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_a_minimum_near_a_bound_is_not_taken_to_be_on_it(scale):
    def best(a):
        def both(u):
            return scale * (u[0] - a) ** 2, 2 * scale * (u - a)

        return optimize.minimize(both, [1.0], jac=True, bounds=[(0, None)], tol=1e-16).x[0]

    assert_allclose([tidu.grad(best)(a) for a in (1e-5, -1e-5)], [1, 0])


def squares(*terms):
    return sum(term**2 for term in terms)


# Each has the slope 1.
ACTIVE_SETS = {
    "a slack constraint beside a large unknown": lambda a: optimize.minimize(
        lambda u: squares(u[0] - 1e6, u[1] - a), [1e6, 0], constraints={"type": "ineq", "fun": lambda u: 1 - u[1]}
    ).x[1],
    "an interior method that stops short": lambda a: optimize.minimize(
        lambda u: squares(u[0] - 0.51), [0], method="trust-constr", constraints=optimize.LinearConstraint([1], ub=a)
    ).x[0],
    "a bound that is repeated": lambda a: optimize.minimize(
        lambda u: squares(u[0] + 1, u[1] - a), [1, 1], bounds=[(0, 9)] * 2, constraints={"type": "ineq", "fun": np.sin}
    ).x[1],
    "a vertex": lambda a: (
        optimize.minimize(
            lambda u: u @ [a, 1, 2],
            np.ones(3) / 3,
            bounds=[(0, 1)] * 3,
            constraints=optimize.LinearConstraint([1] * 3, 1, 1),
        ).fun
    ),
    "many bounds": lambda a: (
        optimize.minimize(
            lambda u: np.sum((u - a * np.linspace(-1, 1, 300)) ** 2),
            np.ones(300),
            jac=lambda u: 2 * (u - a * np.linspace(-1, 1, 300)),
            bounds=[(0, 9)] * 300,
        )
        .x[[0, -1]]
        .sum()
    ),
}


@pytest.mark.parametrize("name", ACTIVE_SETS)
@pytest.mark.filterwarnings("ignore")
def test_the_limits_that_are_active_are_found(name):
    assert_allclose(tidu.grad(ACTIVE_SETS[name])(0.5), 1)


def test_the_covariance_of_a_fit_does_not_depend_on_the_units():
    def error(a, unit):
        return optimize.curve_fit(decay, T, unit * np.exp(-a * T * T), [unit, 1], **TIGHT)[1][1, 1]

    assert_allclose(tidu.grad(error)(0.5, 1e10), tidu.grad(error)(0.5, 1.0), rtol=1e-4)


UNCONVERGED = {
    "a small entry": lambda a: optimize.fsolve(lambda u: [u[0] - 1e9, u[1] ** 3 - a], [1e9, 40], maxfev=5)[1],
    "a small root": lambda a: (
        1e9 * optimize.newton(lambda s: s * s - a * 1e-20, 1e-8, lambda s: 2 * s, tol=1e-30, maxiter=3, disp=False)
    ),
    "the guess": lambda a: optimize.minimize(optimize.rosen, [a, 0.0], options={"maxiter": 1}).x[0],
    "a kink far from 0": lambda a: (
        optimize.minimize_scalar(lambda s: np.maximum(s - 500 - a, 500 - s) ** 2 + 4 * abs(s - 500 - a / 2)).x
    ),
    "a flat direction": lambda a: optimize.minimize(lambda u: (u[0] + u[1] - a) ** 2, [0.0, 0.0]).x[0],
    "a curve of minima": lambda a: optimize.minimize(lambda u: (u[0] * u[1] - a) ** 2, [1.0, 3.0], tol=1e-12).x[0],
    "a redundant parameter": lambda a: optimize.least_squares(lambda p: p[0] * np.exp(p[1] - T) - a, [1.0, 0.5]).x[0],
    "newton": lambda a: optimize.newton(cubic, 1.01, args=(a,), maxiter=1, disp=False),
    "fsolve": lambda a: optimize.fsolve(lambda s: s * s + a, 1.0)[0],
    "a pole": lambda a: optimize.brentq(lambda s: np.sign(s - a) + s - a, 0, 5.1),
    "minimize": lambda a: optimize.minimize(lambda u: optimize.rosen(u * a), [3.0, 0.0], options={"maxiter": 2}).x[0],
    "a kink": lambda a: optimize.minimize_scalar(lambda s: 9 * abs(s - a) + s * s).x,
    "least_squares": lambda a: optimize.least_squares(lambda p: np.exp(p) - a, [5.0], max_nfev=2).x[0],
}


@WRAPS
@pytest.mark.parametrize("name", UNCONVERGED)
@pytest.mark.filterwarnings("ignore")
def test_a_solve_that_has_not_converged_has_a_value_and_no_derivative(name, wrap):
    solve = UNCONVERGED[name]
    assert_allclose(tidu.jit(solve)(2.0), solve(2.0), rtol=1e-6)
    with pytest.raises(tidu.Error, match=r"scipy\.optimize\.\w+ has not converged"):
        wrap(tidu.grad(solve))(2.0)


@WRAPS
def test_a_failure_can_be_tested_for(wrap):
    def f(a):
        found = optimize.root(lambda s: s * s - a, 1.0)
        return found.x[0] if found.success else 3 * a

    assert_allclose([wrap(tidu.grad(f))(a) for a in (4.0, -1.0)], [0.25, 3])


@WRAPS
def test_scipys_own_error_passes_through(wrap):
    with pytest.raises(ValueError, match="different signs"):
        wrap(tidu.grad(lambda a: optimize.brentq(cubic, 5, 6, args=(a,))))(1.0)


def test_the_report_is_scipys():
    def f(a):
        found = optimize.minimize(lambda u: np.cosh(u[0] - a), [0.0])
        reports.append((found.message, int(found.nit), bool(found["success"])))
        return found.fun

    reports = []
    f(1.0), tidu.grad(f)(1.0)
    assert reports[0] == reports[1]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda a: optimize.minimize(lambda u: (u[0] - a) ** 2, [0.0]).hess_inv[0, 0], "minimize.*`hess_inv`"),
        (lambda a: optimize.minimize(lambda u: (u[0] - a) ** 2, [0.0], callback=print).fun, "minimize.*`callback`"),
        (lambda a: optimize.differential_evolution(lambda u: u[0] * a, [(0, 1)]).fun, "differential_evolution"),
        (lambda a: optimize.linprog([a], bounds=[(1, 2)]).fun, "scipy.optimize.linprog"),
    ],
)
def test_what_is_left_is_refused_by_name(call, named):
    with pytest.raises(tidu.TraceError, match=named):
        tidu.grad(call)(1.0)
