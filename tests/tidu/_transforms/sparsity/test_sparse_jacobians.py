import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tests.tidu._transforms.control.inspection import counted_sine, jit, peak_bytes
from tidu._transforms.sparsity import compression
from tidu._transforms.sparsity.colouring import coloured, count_of, symmetrically_coloured

X = np.cos(np.arange(6.0))
BAND = np.eye(6) + np.eye(6, k=1)


def neighbours(x):
    return x * np.append(x[1:], 1)


def arrow(x):
    return np.append(x[1:] ** 2 * x[0], np.sum(np.sin(x)))


def chain(x):
    return np.sum((x[1:] - x[:-1] ** 2) ** 2) + x[0] * np.sum(np.sin(x))


def stored(matrix):
    return scipy.sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).toarray()


def assert_is_jacobian(f, x, pattern=None, wrap=lambda f: f, dense=tidu.jacfwd):
    found = wrap(tidu.sparse_jacobian(f))(x)
    assert type(found) is scipy.sparse.csr_array
    assert found.has_canonical_format
    assert_allclose(found.toarray(), dense(f)(x).reshape(found.shape))
    if pattern is not None:
        assert_array_equal(stored(found), pattern)


@pytest.fixture
def searches(monkeypatch):
    calls, pattern_of = [], compression.pattern_of
    monkeypatch.setattr(compression, "_FOUND", type(compression._FOUND)(16))
    monkeypatch.setattr(compression, "pattern_of", lambda *given: calls.append(None) or pattern_of(*given))
    return calls


def in_a_loop(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = x[i] * x[i + 1] if i + 1 < len(x) else x[i]
    return y


def in_a_ragged_loop(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = np.prod(x[i : i + 2])
    return y


def in_a_branch(x):
    if x[0] > 0:
        return x**2
    return np.append(x[1:], 0)


def until_small(x):
    y = neighbours(x)
    while np.max(np.abs(y)) > 0.1:
        y = np.sin(y) / 2
    return y


@pytest.mark.parametrize("f", [neighbours, in_a_loop, in_a_ragged_loop, in_a_branch, until_small])
def test_the_pattern_has_only_what_some_point_needs(f):
    assert_is_jacobian(f, np.cos(np.arange(70.0)), np.eye(70) + np.eye(70, k=1))


def test_a_hessian_stays_sparse_through_a_while_loop():
    def f(x):
        return np.sum(until_small(x))

    found = tidu.sparse_hessian(f)(X)
    assert_allclose(found.toarray(), tidu.hessian(f)(X))
    assert_array_equal(stored(found), (BAND + BAND.T) != 0)


def test_a_loop_that_is_too_long_to_follow_may_make_any_number_of_trips(monkeypatch, searches):
    def step(y):
        return np.append(np.sin(y[1:]), y[-1])

    monkeypatch.setattr("tidu._transforms.sparsity.detection._MOST_WORK", 0)
    for f in (
        lambda x: tidu.fori_loop(0, 3, lambda _, y: step(y), x),
        lambda x: tidu.scan(lambda y, _: (step(y), y), x, None, length=3)[1][-1],
    ):
        assert_is_jacobian(f, X, np.triu(np.ones((6, 6))))


def test_another_argument_may_have_a_named_size():
    def f(x, data):
        return np.append(np.sum((x[0] * data)[1:]), x[1])

    jacobian = jit(tidu.sparse_jacobian(f), shapes=[None, "n"])
    assert_allclose(jacobian(X, X[:4]).toarray(), tidu.jacfwd(f)(X, X[:4]))


@pytest.mark.parametrize("f", [arrow, lambda x: arrow(x)[-1], lambda x: np.cumsum(x * x).reshape(2, 3)])
def test_compiled_code_gives_a_csr_array(f):
    assert_is_jacobian(f, X, wrap=tidu.jit)


def test_a_result_is_the_callers_to_change():
    for jacobian in (tidu.sparse_jacobian(np.diff), tidu.jit(tidu.sparse_jacobian(np.diff))):
        for _ in range(3):
            found = jacobian(X)
            assert_array_equal(found.toarray(), np.diff(np.eye(6), axis=0))
            found.data[:], found.indices[:] = 0, 0


def test_trees_and_several_arguments_are_flattened_in_order():
    def f(p, label, q, *, scale):
        return {"a": scale * p["u"] * q, "b": (p["v"] ** 2, len(label))}

    found = tidu.sparse_jacobian(f, (2, 0))({"u": np.array([2.0, 3.0]), "v": 4.0}, "text", np.float32(5), scale=2)
    assert_array_equal(found.toarray(), [[4, 10, 0, 0], [6, 0, 10, 0], [0, 0, 0, 8], [0, 0, 0, 0]])


def test_the_dtype_is_that_of_the_function():
    assert tidu.sparse_jacobian(arrow)(np.float32(X)).dtype == tidu.sparse_hessian(chain)(np.float32(X)).dtype == "f4"


@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_a_matrix_may_have_no_entries(wrap):
    assert_is_jacobian(lambda x: np.ones(2), X, np.zeros((2, 6)), wrap)
    assert_is_jacobian(lambda x: x[:0], X, np.zeros((0, 6)), wrap)
    assert wrap(tidu.sparse_hessian(np.sum))(X).nnz == 0


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("wrap", [lambda f: f, tidu.jit])
def test_an_infinite_slope_spoils_no_other_entry(wrap):
    assert_is_jacobian(lambda x: np.append(np.diff(np.sqrt(x)), np.sum(np.sqrt(x))), np.arange(12.0), wrap=wrap)


def test_the_pattern_is_found_once_for_other_points_and_parameters(searches):
    for t, weight in [(0.0, 1.0), (1.0, 2.0), (2.0, 3.0)]:
        found = tidu.sparse_jacobian(lambda t, x, w=weight: t * w * until_small(x), 1)(t, t * X)
        assert_array_equal(stored(found), BAND)
    assert len(searches) == 1


def test_what_a_function_closes_over_may_change():
    index, mask, keep = np.arange(600) % 6, np.zeros(600), np.zeros(600, bool)

    def f(x):
        return x[index] + mask * x[0] + np.where(keep, x[1], 0)

    jacobian = tidu.sparse_jacobian(f)
    for array in (index, index, mask, keep):
        assert_allclose(jacobian(X).toarray(), tidu.jacfwd(f)(X))
        array[305] = 1 if array[305] != 1 else 2
    assert_allclose(jacobian(X).toarray(), tidu.jacfwd(f)(X))


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_indices_may_be_arguments(wrap):
    jacobian = wrap(tidu.sparse_jacobian(lambda x, index: x[index] ** 2))
    for index in ([0, 1], [5, 5]):
        assert_allclose(jacobian(X, np.array(index)).toarray(), np.diag(2 * X)[index])


def test_code_that_needs_values_gets_the_pattern_of_each_point():
    def f(x):
        return np.sin(x[np.flatnonzero(x > 0)])[:2] * x[len(np.unique(np.round(x)))]

    for x in (X, -X, X**2):
        assert_is_jacobian(f, x)
        assert_allclose(*[g(lambda x: np.sum(f(x)))(x) @ X for g in (tidu.sparse_hessian, tidu.hessian)])


def test_an_effect_happens_once():
    sine, calls = counted_sine(effectful=True)
    tidu.sparse_jacobian(lambda x: arrow(sine(x)))(X)
    assert len(calls) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_an_unknown_primitive_is_dense_unless_it_is_elementwise(wrap):
    for elementwise, impl, pattern in [(False, np.flip, np.ones((6, 6))), (True, np.negative, np.eye(6))]:
        linear = tidu.Primitive("linear", impl, lambda x: x, elementwise=elementwise)
        linear.def_linear(lambda cotangent, linear=linear: linear(cotangent))
        assert_is_jacobian(linear, X, pattern, wrap)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_mode_that_a_rule_lacks_is_not_used(wrap):
    backward, forward = (tidu.Primitive(name, np.negative, lambda x: x) for name in ("backward", "forward"))
    backward.def_vjp(lambda primals, outputs, cotangents: [-cotangents[0]])
    forward.def_jvp(lambda builder, primals, outputs, tangents: [forward(*tangents)])
    clipped = tidu.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -0.5, 0.5),))
    for op, dense in [(backward, tidu.jacrev), (clipped, tidu.jacrev), (forward, tidu.jacfwd)]:
        assert_is_jacobian(lambda x, op=op: arrow(op(x)), X, wrap=wrap, dense=dense)


def test_the_pattern_is_that_of_a_custom_rule():
    by_jvp, by_vjp = tidu.custom_jvp(lambda x: np.round(x)), tidu.custom_vjp(lambda x: np.round(x))
    by_jvp.defjvps(lambda dx, y, x: dx + np.append(dx[1:], 0))
    by_vjp.defvjp(lambda x: (np.round(x), None), lambda _, g: (g + np.append(0, g[:-1]),))
    for f in (by_jvp, by_vjp):
        assert_is_jacobian(lambda x, f=f: f(x), X, BAND, dense=tidu.jacrev)


def test_other_transforms_take_the_result():
    def newton_step(x, jacobian):
        return np.sum(jacobian(arrow)(x) @ x)

    assert_allclose(
        *[
            jit(tidu.vmap(tidu.grad(lambda x, j=j: newton_step(x, j))))(BAND)
            for j in (tidu.sparse_jacobian, tidu.jacfwd)
        ]
    )
    assert_allclose(*[tidu.grad(newton_step)(X, j) for j in (tidu.sparse_jacobian, tidu.jacfwd)])


def test_it_pickles():
    assert_allclose(pickle.loads(pickle.dumps(tidu.sparse_hessian(np.prod)))(X).toarray(), tidu.hessian(np.prod)(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tidu.sparse_jacobian(np.sin)(np.arange(3)), "floating-point"),
        (lambda: tidu.sparse_jacobian(np.abs)(1j * X), "real arguments"),
        (lambda: tidu.sparse_jacobian(np.fft.fft)(X), "real results"),
        (lambda: tidu.sparse_jacobian(np.sin, 1)(X), "argnums"),
        (lambda: tidu.sparse_hessian(np.sin)(X), "one number"),
        (lambda: tidu.jit(tidu.sparse_jacobian(np.sin), shapes=["n"])(X), "known sizes"),
        (lambda: tidu.sparse_jacobian(lambda x: x / x.sum())(np.ones(10**5)), "no sparse pattern"),
    ],
)
def test_what_cannot_be_served_raises(call, message):
    with pytest.raises(tidu.Error, match=message):
        call()


def test_a_full_row_or_column_takes_few_colours():
    x = np.ones(200)
    for pattern in (tidu.sparse_jacobian(f)(x) for f in (arrow, lambda x: np.sum(x.reshape(4, 50), axis=1) * x[0])):
        colouring = coloured(pattern)
        assert count_of(colouring.columns) + count_of(colouring.rows) <= 3
    assert count_of(symmetrically_coloured(tidu.sparse_hessian(chain)(x)).columns) == 4


def test_memory_follows_the_entries():
    def stencil(u):
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - np.exp(u[1:-1, 1:-1])

    for derivative, x in [
        (tidu.sparse_jacobian(stencil), np.ones((70, 70))),
        (tidu.sparse_hessian(chain), np.ones(5000)),
    ]:
        assert peak_bytes(derivative, x) < 400 * 5 * x.size


def test_scipys_solvers_take_the_results(searches):
    def residuals(x):
        return np.append(neighbours(x) - 1, x[0] - 1)

    fit = scipy.optimize.least_squares(residuals, 2 + X, tidu.sparse_jacobian(residuals), gtol=1e-12)
    assert_allclose(fit.x, 1, atol=1e-6)
    assert fit.njev > len(searches) == 1

    def rate(t, y):
        return -100 * neighbours(y)

    paths = [
        scipy.integrate.solve_ivp(rate, (0, 1), 2 + X, "BDF", [1], jac=jac, rtol=1e-6).y
        for jac in (tidu.jit(tidu.sparse_jacobian(rate, 1)), None)
    ]
    assert_allclose(*paths, atol=1e-5)

    constraint = scipy.optimize.NonlinearConstraint(
        np.diff, 1, 1, tidu.sparse_jacobian(np.diff), tidu.sparse_hessian(lambda x, v: v @ np.diff(x))
    )
    hessian = tidu.sparse_hessian(lambda x: x @ x)
    best = scipy.optimize.minimize(
        lambda x: x @ x, X, (), "trust-constr", lambda x: 2 * x, hessian, constraints=constraint
    )
    assert_allclose(best.x, np.arange(6) - 2.5, atol=1e-6)
