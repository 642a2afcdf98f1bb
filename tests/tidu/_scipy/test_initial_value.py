import math

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy import integrate

import tidu
from tests.tidu._scipy.comparing import agrees, each
from tidu._scipy.integrate import systems
from tidu._scipy.integrate.stage_systems import stage_solver

T = np.linspace(0, 1, 6)
TIGHT = {"rtol": 1e-11, "atol": 1e-12}
WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit], ids=["eager", "jit"])


def driven(t, y, a, b):
    return [a * y[0] - y[0] * y[1] + math.sin(t), y[0] * y[1] - b * y[1]]


def decay(t, y, k):
    return -k * y


def falling(t, y, g):
    return [y[1], -g]


def event(function, terminal=False, direction=0):
    function.terminal, function.direction = terminal, direction
    return function


GROUND = event(lambda t, y, g: y[0], True, -1)
CALLS = [lambda x: integrate.solve_ivp(decay, (x[0], 1 + x[1]), x[2:4], t_eval=[x[4], 1], args=[x[5]], **TIGHT).y]
FIRST_ORDER_CALLS = [
    lambda x: integrate.odeint(lambda y, t, a, b: driven(t, y, a, b), x[:2], T * x[4], (x[2], x[3]), **TIGHT),
    lambda x: integrate.solve_ivp(decay, (1, 0), [x[0] + 1j], args=(x[1] * 1j,), dense_output=True, **TIGHT).sol(x),
]


@each(CALLS)
def test_a_solution_has_derivatives_in_everything(call):
    agrees(call)


@each(FIRST_ORDER_CALLS)
def test_odeint_and_dense_output(call):
    agrees(call, second_order=False, compiles=False)


@pytest.mark.parametrize("method", ["RK23", "RK45", integrate.DOP853])
def test_an_explicit_method_takes_scipys_steps(method):
    def solve(a):
        found = integrate.solve_ivp(driven, (0, 4), [1, 2], method, args=(a, 2.0), dense_output=True, max_step=2)
        return found.t, found.y, found.sol(4.01 * T), found.status

    for ours, theirs in zip(
        tidu.vjp(lambda a: (a, solve(tidu.stop_gradient(a) + 0 * a)), 1.5, has_aux=True)[2], solve(1.5)
    ):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-10)


def test_the_stiff_method_meets_its_tolerance_between_its_steps():
    """Each step ends on the slow curve however long it is, so only the polynomial's own test keeps it short."""
    times = np.linspace(0, 10, 200)

    @tidu.jit
    def solve(stiffness, rtol):
        def rate(t, y):
            return -stiffness * (y - np.sin(t)) + np.cos(t)

        found = integrate.solve_ivp(rate, (0, 10), [0.0], "BDF", times, rtol=rtol, atol=rtol)
        return found.y[0], found.nlu

    for stiffness in (1.0, 1e3, 1e9):
        for rtol in (1e-3, 1e-6, 1e-9):
            y, steps = solve(stiffness, rtol)
            assert_allclose(y, np.sin(times), atol=5 * rtol)
            assert steps < 12 * rtol**-0.25


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_the_derivative_is_accurate_at_an_equilibrium(method):
    """There the solution allows steps of any length."""
    matrix = np.array([[-1.0, 30.0], [-30.0, -1.0]])
    slopes = tidu.grad(
        lambda y0: integrate.solve_ivp(lambda t, y: matrix @ y, (0, 2), y0, method, [2], rtol=1e-7, atol=1e-9).y[0, 0]
    )
    assert_allclose(slopes(np.zeros(2)), scipy.linalg.expm(2 * matrix)[0], atol=1e-5)


def test_a_large_system_is_explicit_until_it_is_stiff():
    """An explicit method alone would take a billion steps."""
    matrix = np.eye(20, k=1) + np.eye(20, k=-1) - 2 * np.eye(20)
    values, vectors = np.linalg.eigh(matrix)

    def solved(rate):
        return integrate.odeint(lambda y, t: rate * (matrix @ y) + 1, np.zeros(20), [0, 1], atol=1e-20)[1, 3]

    def exact(rate):
        return vectors[3] @ (np.expm1(rate * values) / (rate * values) * vectors.sum(axis=0))

    compiled = tidu.jit(tidu.value_and_grad(solved))
    for rate in (0.1, 1e9):
        assert_allclose(compiled(rate), tidu.value_and_grad(exact)(rate), rtol=1e-5)


def coupled(y, shifts):
    return sum(np.roll(y, shift, 0) * (1 + i) - y * (1.5 + i) for i, shift in enumerate(shifts))


@pytest.mark.parametrize("shifts", [(1,), (1, -2), (1, 12, 31)], ids=["ring", "bands", "scattered"])
def test_a_sparse_stage_has_the_solution_and_slopes_of_a_dense_one(shifts):
    def rate(y):
        return coupled(y * y, shifts)

    def dense(y):
        return np.linalg.solve(np.eye(150) - y[0] * tidu.jacfwd(rate)(y), np.sin(y)) @ y

    def sparse(y):
        return stage_solver(rate, y, y[0])(np.sin(y)) @ y

    y = 2 + np.cos(np.arange(150))
    tidu.tree.map(assert_allclose, tidu.value_and_grad(sparse)(y), tidu.value_and_grad(dense)(y))


def test_a_large_stiff_system_makes_no_dense_matrix():
    y0, shifts = 1 + np.cos(np.arange(150)), (1, 12, 31)
    solved = tidu.jit(lambda k: integrate.solve_ivp(lambda t, y: k * coupled(y, shifts), (0, 1), y0, "BDF", [1]).y)
    assert_allclose(solved(2.0)[:, 0], scipy.linalg.expm(2 * coupled(np.eye(150), shifts)) @ y0, rtol=1e-3)
    assert "[150, 150]" not in str(types_within(solved.plan(2.0).core))


def types_within(graph):
    return [*graph.types, *[types_within(inner) for node in graph.nodes for inner in node.operation.graphs]]


@WRAPS
def test_a_terminal_event_moves_the_end(wrap):
    def flight(p):
        apex = event(lambda t, y, g: y[1])
        found = integrate.solve_ivp(falling, (0, np.inf), [0, p[0]], "RK23", events=[apex, GROUND], args=(p[1],))
        (top,), speed = found.y_events[0][0, :1], found.y[1][-1]
        return np.array([found.t[-1], found.t_events[1][0], top, speed, found.status, len(found.t_events[0])])

    def exact(p):
        return np.array([2 * p[0] / p[1], 2 * p[0] / p[1], p[0] ** 2 / (2 * p[1]), -p[0], 1, 1])

    p, v = np.array([3.0, 9.0]), np.array([0.3, -2.0])
    assert_allclose(
        *[f(p) for f in (wrap(lambda p: tidu.jvp(flight, (p,), (v,))), lambda p: tidu.jvp(exact, (p,), (v,)))],
        atol=1e-9,
    )


def test_an_event_has_a_second_derivative():
    def landing(g):
        return integrate.solve_ivp(falling, (0, 9), [2, 0], "RK23", 9 * T, events=GROUND, args=(g,)).t_events[0][0]

    assert_allclose(tidu.jit(tidu.jacfwd(tidu.grad(landing)))(4.0), 3 / 64)


def test_times_and_events_are_cut_short_as_in_scipy():
    def solve(g):
        half = event(lambda t, y, g: math.sin(9 * t + 1), 3)
        never = event(lambda t, y, g: y[0] + 99)
        found = integrate.solve_ivp(
            falling, (0, 3), [2, 0], "RK23", 3 * T, events=[half, never], args=(g,), max_step=0.1
        )
        messages.append(found.message)
        return found.t, found.y, *found.t_events, found.y_events[0]

    messages = []
    tidu.tree.map(assert_allclose, tidu.vjp(solve, 4.0)[0], solve(4.0))
    assert messages[0] == messages[1]


def exploding(a):
    return integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], "RK23", 2 * T, rtol=1e-6)


def test_a_failure_is_reported_as_in_scipy():
    def reached(a):
        reports.append([(found := exploding(a)).message, int(found.status), bool(found.success), found.y.shape])
        return found.y[0, 1]

    reports = []
    assert_allclose(tidu.value_and_grad(reached)(1.0), (reached(1.0), 0.4 / 0.6**2), rtol=1e-4)
    assert reports[0] == reports[1]


def test_under_jit_a_failure_can_be_tested_for_and_is_otherwise_an_error():
    def last(a, is_careless):
        found = exploding(a)
        return found.y[0, -1] if found.success or is_careless else -a

    slope = tidu.jit(tidu.grad(last))
    assert_allclose([slope(a, False) for a in (0.25, 1.0)], [8, -1], rtol=1e-4)
    with pytest.raises(tidu.Error, match="failed before"):
        slope(1.0, True)


def test_a_failure_of_odeint_warns():
    with pytest.warns(integrate.ODEintWarning):
        y = tidu.vjp(lambda a: integrate.odeint(lambda y, t: a * y * y, 1, [0, 0.5, 2], rtol=1e-4), 1.0)[0]
    assert_allclose(y[:, 0], [1, 2, np.nan], rtol=1e-3)


def test_a_jump_is_refused_only_if_it_moves():
    def dosed(rate, stop):
        return integrate.solve_ivp(
            lambda t, y: (rate if t < stop else 0.0) - y, (0, 2), [0], "RK23", [2], rtol=1e-7, atol=1e-9
        ).y[0, 0]

    assert_allclose(tidu.grad(dosed)(3.0, 1.0), (1 - np.exp(-1)) / np.e, rtol=1e-5)
    with pytest.raises(tidu.Error, match="jump that moves"):
        tidu.grad(dosed, 1)(3.0, 1.0)


def test_at_the_default_tolerances_a_slope_may_be_narrow_or_small():
    def end(p):
        def rate(t, y):
            return [np.tanh(200 * (t - p[0])), p[1] * np.cos(20 * t)]

        return integrate.solve_ivp(rate, (0, 4), [9.0, 1.0], t_eval=[4]).y[:, 0]

    assert_allclose(tidu.grad(lambda p: end(p).sum())(np.array([1.1, 3e-6])), [-2, np.sin(80) / 20], rtol=1e-3)


def test_where_a_solve_failed_has_no_derivative():
    with pytest.raises(tidu.Error, match="solve_ivp failed"):
        tidu.grad(lambda a: integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], "RK23").t[-1])(1.0)


def test_odeint_gives_up_on_a_solution_that_chatters():
    with pytest.raises(tidu.Error, match="mxstep"):
        tidu.jit(lambda a: integrate.odeint(lambda y, t: -a * np.sign(y), 1, [0, 9], mxstep=20))(1.0)


def test_a_span_of_length_zero_has_a_slope():
    end = tidu.grad(lambda t: integrate.solve_ivp(decay, (0, t), [2.0], "RK23", args=(3.0,)).y[0, -1])
    assert end(0.0) == -6


def test_without_jit_other_data_need_no_other_code():
    def solve(k, dose):
        return integrate.solve_ivp(lambda t, y: dose - math.exp(k) * y, (0, 1), [0], "RK23", [1], rtol=1e-6).y[0, 0]

    systems._COMPILED.clear()
    values = [tidu.vjp(lambda k, dose=dose: solve(k, dose), 0.0)[0] for dose in (1.0, 2.0)]
    assert_allclose(values, np.array([1, 2]) * (1 - np.exp(-1)), rtol=1e-5)
    assert len(systems._COMPILED) == 1


@pytest.mark.parametrize(
    ("read", "options", "named"),
    [
        (lambda found: found.y.sum(), {}, "number of times"),
        (lambda found: found.y[0, 2], {}, "number of times"),
        (lambda found: np.max(found.y[0]), {}, "number of times"),
        (lambda found: found.y[0, -1], {"min_step": 0.1}, "`min_step`"),
    ],
)
def test_what_is_left_is_refused(read, options, named):
    with pytest.raises(tidu.TraceError, match=named):
        tidu.jit(lambda k: read(integrate.solve_ivp(decay, (0, 1), [1.0], "RK23", args=(k,), **options)))(1.0)
