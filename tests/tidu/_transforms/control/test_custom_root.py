import tracemalloc

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import tidu
from tests.tidu._transforms.control.inspection import jit, names_in


def residual(x, a):
    return x**3 - a


def by_scipy(initial, a):
    return scipy.optimize.fsolve(residual, initial, args=(a,), xtol=1e-13)


def by_python_loop(x, a):
    while abs(residual(x, a)) > 1e-13:
        x = x - residual(x, a) / tidu.grad(residual)(x, a)
    return x


def by_while_loop(initial, a):
    return tidu.while_loop(lambda x: abs(residual(x, a)) > 1e-13, lambda x: x - residual(x, a) / (3 * x**2), initial)


def by_bisection(bracket, a):
    return scipy.optimize.brentq(residual, *bracket, args=(a,), xtol=1e-14)


SOLVERS = [(by_scipy, 1.5), (by_python_loop, 1.5), (by_while_loop, 1.5), (by_bisection, (0.0, 5.0))]


@pytest.mark.parametrize(("solver", "initial"), SOLVERS)
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_any_solver_gets_derivatives_of_every_order(solver, initial, wrap):
    def f(a):
        return tidu.custom_root(residual)(solver)(initial, a)

    for expected in (2.0, 1 / 12, -1 / 144, 5 / 3456):
        assert_allclose(wrap(f)(8.0), expected)
        f = tidu.grad(f)


@pytest.mark.parametrize(("solver", "initial"), SOLVERS)
def test_any_solver_works_under_vmap(solver, initial):
    def f(a):
        return tidu.custom_root(residual)(solver)(initial, a)

    a = np.array([[1.0, 8.0], [27.0, 2.0]])
    slopes = np.cbrt(a) / (3 * a)
    assert_allclose(tidu.vmap(tidu.vmap(tidu.grad(f)))(a), slopes)
    assert_allclose(tidu.grad(lambda a: np.sum(jit(tidu.vmap(tidu.vmap(f)))(a)))(a), slopes)
    assert_allclose(tidu.jvp(tidu.vmap(f), (a[0],), (np.ones(2),))[1], slopes[0])


def test_a_solver_that_can_be_traced_is_not_called_back():
    assert "while_loop" in names_in(tidu.make_graph(tidu.custom_root(residual)(by_while_loop))(1.0, 8.0))


def test_the_root_does_not_depend_on_the_initial_guess():
    assert tidu.grad(tidu.custom_root(residual)(by_scipy))(1.5, 8.0) == 0.0


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_roots_and_parameters_may_be_trees(wrap):
    def equations(root, problem, label):
        return problem["matrix"] @ root["x"] - problem["b"], root["norm"] - np.sum(root["x"] ** 2)

    @tidu.custom_root(equations)
    def solve(initial, problem, label, tolerance=None):
        x = scipy.linalg.solve(problem["matrix"], problem["b"])
        return {"x": x, "norm": x @ x}

    problem = {"matrix": np.array([[2.0, 1.0], [-0.5, 3.0]]), "b": np.array([1.0, -2.0])}
    found = wrap(tidu.grad(lambda p: solve({"x": np.zeros(2), "norm": 0}, p, "text", tolerance=1)["norm"]))(problem)
    expected = tidu.grad(lambda p: np.sum(np.linalg.solve(p["matrix"], p["b"]) ** 2))(problem)
    tidu.tree.map(assert_allclose, found, expected)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_solver_may_take_no_initial_guess(wrap):
    solve = tidu.custom_root(residual)(lambda a: np.cbrt(np.array(a)))
    assert_allclose(wrap(tidu.grad(lambda a: np.sum(solve(a))))(np.array([1.0, 8.0])), [1 / 3, 1 / 12])


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_derivatives_flow_through_what_the_residual_closes_over(wrap):
    def f(a):
        return tidu.custom_root(lambda x: residual(x, a))(lambda initial: by_while_loop(initial, a))(1.5)

    assert_allclose(wrap(tidu.grad(f))(8.0), 1 / 12)


def test_a_complex_residual_need_not_be_holomorphic():
    solve = tidu.custom_root(lambda z, c: 2 * z + np.conj(z) - c)(lambda _, c: complex(c.real / 3, c.imag))
    assert_allclose(tidu.grad(lambda c: np.abs(solve(0j, c)) ** 2)(3 + 2j), 2 / 3 + 4j)


def test_a_solver_that_works_in_place_changes_no_argument():
    @tidu.custom_root(residual)
    def solve(x, a):
        x[:] = np.cbrt(a)
        return x

    initial = np.ones(2, np.float32)
    assert jit(solve)(initial, np.array([8.0, 1.0], np.float32)).dtype == solve(initial, 8.0).dtype == np.float32
    assert (initial == 1).all()


def test_a_residual_must_be_square():
    with pytest.raises(tidu.ShapeError, match="one entry for each"):
        tidu.custom_root(lambda x, a: np.sum(x) - a)(lambda x, a: x)(np.ones(2), 2.0)


def test_an_error_in_the_solver_passes_through():
    with pytest.raises(ValueError, match="different signs"):
        jit(lambda a: tidu.custom_root(residual)(by_bisection)((0.0, 1.0), a))(8.0)


@pytest.mark.parametrize("wrap", [lambda f: f, jit, tidu.jit])
def test_a_solver_that_has_not_converged_gives_no_derivative(wrap):
    stuck = tidu.custom_root(residual)(lambda x, a: x)
    assert wrap(stuck)(1.0, 8.0) == 1
    for slope in (tidu.grad(lambda a: stuck(1.0, a)), tidu.jacfwd(lambda a: stuck(1.0, a))):
        with pytest.raises(tidu.Error, match="has not converged"):
            wrap(slope)(8.0)
        assert_allclose(wrap(slope)(1.0), 1 / 3)


@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_a_root_that_has_not_converged_may_be_discarded(wrap):
    def f(a):
        x = tidu.custom_root(residual)(lambda x, a: x)(np.ones(2), a)
        return np.sum(np.where(np.abs(residual(x, a)) < 1e-9, x, 0))

    assert_allclose(wrap(tidu.grad(f))(np.array([1.0, 8.0])), [1 / 3, 0])


def couplings(n):
    """Linear maps with a band, scattered entries, one full row and column, and no zeros."""
    scattered = np.random.default_rng(0).integers(0, n, (4, n))
    return {
        "none": lambda u: 0.5 * u,
        "band": lambda u: np.roll(u, 1) + 0.5 * np.roll(u, -2),
        "scattered": lambda u: 0.4 * np.sum(u[scattered], axis=0),
        "arrow": lambda u: np.concatenate([np.mean(u, keepdims=True), np.roll(u, 1)[1:] + 0.1 * u[0]]),
        "full": lambda u: np.mean(np.arange(n) * u) / n + np.roll(u, 1),
    }


def by_iteration(coupling, solve=None):
    def iterate(u, a):
        for _ in range(90):
            u = (a + coupling(np.tanh(u))) / 3
        return u

    find = tidu.custom_root(lambda u, a: 3 * u - coupling(np.tanh(u)) - a, solve)(tidu.as_is(iterate))
    return [lambda a, f=f: np.sum(np.sin(f(np.zeros_like(a), a * a))) for f in (find, iterate)]


@pytest.mark.parametrize("n", [20, 700])
@pytest.mark.parametrize("pattern", couplings(1))
def test_every_kind_of_jacobian_gives_the_derivatives_of_the_iteration(pattern, n):
    ours, unrolled = by_iteration(couplings(n)[pattern])
    a, directions = np.cos(np.arange(n)), np.sin(np.arange(2.0 * n)).reshape(2, n)
    gradient = tidu.grad(unrolled)(a)
    assert_allclose(tidu.grad(ours)(a), gradient, atol=1e-12)
    assert_allclose(tidu.vmap(lambda v: tidu.jvp(ours, (a,), (v,))[1])(directions), directions @ gradient, atol=1e-11)
    assert_allclose(*[tidu.hvp(f, (a,), (directions[0],)) for f in (ours, unrolled)], atol=1e-11)


def test_a_system_too_large_to_write_out_is_iterated(monkeypatch):
    monkeypatch.setattr("tidu._transforms.control.large_systems._MOST_DENSE_ENTRIES", 0)
    a = np.cos(np.arange(700))
    assert_allclose(*[tidu.grad(f)(a) for f in by_iteration(couplings(700)["full"])], atol=1e-10)


@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_a_large_stiff_root_needs_little_memory(wrap):
    n = 20_000
    grid = np.arange(1, n + 1) / (n + 1)

    @tidu.custom_root(lambda u, load: np.diff(u, 2, prepend=0, append=0) * (n + 1) ** 2 + load)
    def bent(u, load):
        return load * grid * (1 - grid) / 2

    slope = wrap(tidu.grad(lambda load: bent(np.zeros(n), load)[n // 2]))
    slope(1.0)
    tracemalloc.start()
    found, peak = slope(1.0), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, 1 / 8, rtol=1e-6)
    assert peak < 2000 * n


def test_a_large_dense_root_needs_little_memory():
    n = 5000
    a, (ours, unrolled) = np.cos(np.arange(n)), by_iteration(couplings(n)["full"])
    expected = tidu.grad(unrolled)(a)
    tracemalloc.start()
    found, peak = tidu.grad(ours)(a), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, expected, atol=1e-10)
    assert peak < 8000 * n


def by_gmres(matvec, b):
    return scipy.sparse.linalg.gmres(scipy.sparse.linalg.LinearOperator((b.size, b.size), matvec), b, rtol=1e-13)[0]


@pytest.mark.parametrize("solve", [by_gmres, lambda matvec, b: np.linalg.solve(tidu.jacfwd(matvec)(b), b)])
@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_the_linear_solve_may_be_any_code(solve, wrap):
    a = np.cos(np.arange(5.0))
    ours, unrolled = by_iteration(couplings(5)["band"], solve)
    assert_allclose(wrap(tidu.hessian(ours))(a), tidu.hessian(unrolled)(a), atol=1e-10)


def test_a_linear_solve_that_is_wrong_raises():
    with pytest.raises(tidu.Error, match="did not solve"):
        tidu.grad(by_iteration(couplings(5)["band"], lambda matvec, b: b)[0])(np.ones(5))


@pytest.mark.parametrize("factor", [1e-25, 1, 1e18])
def test_a_large_dense_root_is_right_in_any_units(factor):
    n, rng = 600, np.random.default_rng(0)
    units = np.where(np.arange(n) < n // 2, 1, 1e-6)
    a = (units[:, None] * (np.eye(n) + rng.normal(size=(n, n)) / 60)).astype(np.float32)
    b, one = (units * rng.normal(size=n)).astype(np.float32), np.float32(1)
    root = tidu.custom_root(lambda x, p: a @ x - p * b)(lambda p: np.linalg.solve(a, p * b))
    np.testing.assert_allclose(tidu.jvp(root, (one,), (one * factor,))[1] / factor, root(one), atol=1e-3)
    assert tidu.grad(lambda p: factor * root(p).sum())(one) / factor == pytest.approx(root(one).sum(), rel=1e-3)


def test_a_large_linear_root_has_second_derivatives():
    root = tidu.custom_root(lambda x, p: 2 * x + np.roll(x, 1) - p)(lambda p: np.ones(300) * p / 3)
    assert tidu.hessian(lambda p: np.sum(root(p) ** 2))(1.5) == pytest.approx(600 / 9)
