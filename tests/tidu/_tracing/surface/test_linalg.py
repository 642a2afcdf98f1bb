"""`numpy.linalg` against NumPy: values, shapes and dtypes under each transform, and derivatives to second order."""

import numpy as np
import pytest
from numpy import linalg as la

import tidu
from tests.tidu._tracing.surface.numerical_calls import assert_same, check_call, staged, table

LIFT = np.diag([6.0, 7.0, 9.0])  # makes either triangle positive definite


@table(
    lambda t, m: la.solve(t[..., :3], m),
    lambda m, t: la.solve(m[:, :3], t),
    lambda z, u: la.solve(z[:, :3], u[:3]),
    lambda t, u: la.solve(t[..., 1:], u[:3]),
    lambda f: la.solve(f[:, :3] + LIFT.astype(np.float32), f),
    lambda i: la.solve(i[:, :3] + 20 * np.eye(3, dtype=int), i),
    lambda t, z: (la.inv(t[..., :3]), la.inv(z[:, :3])),
    lambda t, z: (la.det(t[..., :3]), la.det(z[:2, :2]), la.det(t[:, :1, :1])),
    lambda z: la.det(np.concatenate([z, z[:1] ** 2])),
    lambda t, z: (la.slogdet(t[..., :3]), la.slogdet(z[:, :3])),
    lambda t: [la.matrix_power(t[..., :3], n) for n in (-2, 0, 1, 5)],
    lambda i: la.matrix_power(i[:, :3], 2),
    lambda v, u: la.tensorsolve(np.cos(u[:, None] * v[:4]).reshape(2, 4, 2), u.reshape(2, 2), axes=(1,)),
    lambda v, u: la.tensorinv((np.cos(u[:, None] * v[:4]) + np.eye(4)).reshape(4, 2, 2), ind=1),
    lambda t, z: (la.pinv(t), la.pinv(z.T, rtol=None)),
    lambda z: (la.pinv(z, 0.5), la.pinv(z[:, :3], hermitian=True)),
    lambda m, u: la.lstsq(m.T, u),
    lambda z, t: la.lstsq(z.T, t[0].T),
    lambda f: la.lstsq(f, f[:, 0]),
    lambda t, u: (la.matrix_rank(t), la.matrix_rank(t, 1.0), la.matrix_rank(t, rtol=0.5), la.matrix_rank(u)),
)
def test_systems_and_determinants_follow_numpy(call):
    check_call(call)


@table(
    lambda t: la.cholesky(t[..., :3] + LIFT),
    lambda z: (la.cholesky(z[:, :3] + LIFT), la.cholesky(z[:, :3] + LIFT, upper=True)),
    lambda t, z: (la.qr(t), la.qr(z.T), la.qr(z.T, "r")),
    lambda m, z: (la.qr(m.T[:, :2], "complete"), la.qr(z.T, "complete")),
    lambda t: la.eigh(t[..., :3]),
    lambda z: (la.eigh(z[:, :3]), la.eigh(z[:, :3], "U")),
    lambda t, z: (la.eigvalsh(t[..., :3], "U"), la.eigvalsh(z[:, :3])),
    lambda z: (la.eig(z[:, :3]), la.eigvals(z[:, 1:])),
    lambda m: la.eig(m[:, :3] + 5 * np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])),
    lambda t: la.svd(t),
    lambda z: (la.svd(z, False), la.svd(z.T, False)),
    lambda z: (la.svd(z[:1], False), la.svd(z.T[:, :2], False), la.svd(z[:2], False)),
    lambda t, z: (la.svdvals(t), la.svd(z, compute_uv=False)),
    lambda z: (la.svd(z[:, :3], hermitian=True), la.svd(z[:, :3], compute_uv=False, hermitian=True)),
    lambda f: (la.svd(f), la.eigh(f[:, :3]), la.qr(f), la.det(f[:, :3]), la.pinv(f), la.norm(f, 3, 0)),
)
def test_factorisations_follow_numpy_in_sign_and_phase(call):
    check_call(call)


@table(
    lambda t, z, s: (la.norm(t), la.norm(z, keepdims=True), la.norm(s), la.norm(t, axis=1), la.norm(z, axis=1) ** 2),
    lambda z: [la.norm(z, order, axis=0) for order in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)],
    lambda t: [la.norm(t, order, (2, 0), True) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
    lambda i, e: (la.norm(i), la.norm(i, 1), la.norm(e), la.norm(e, axis=0)),
    lambda t: (la.vector_norm(t, axis=(0, 2), ord=1), la.vector_norm(t, keepdims=True), la.matrix_norm(t, ord=1)),
    lambda t: [la.cond(t[..., :3], order) for order in (None, -2, 1, "fro")],
    lambda u, m, z: (la.multi_dot([u, m.T, z, u]), la.multi_dot([m, z.T, m, u]), la.multi_dot([m, u])),
    lambda t, u: (la.trace(t, offset=1), la.diagonal(t), la.outer(u, u), la.matrix_transpose(t), la.vecdot(t, u)),
    lambda t, m: (la.cross(t, m, axis=-2), la.tensordot(t, m), la.matmul(t, m.T)),
)
def test_norms_and_products_follow_numpy(call):
    check_call(call)


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0)])
@pytest.mark.parametrize("function", [la.cholesky, la.inv, la.det, la.slogdet, la.qr, la.eigh, la.svd, la.pinv])
def test_empty_matrices_have_numpys_results_and_empty_gradients(function, shape):
    a = np.zeros(shape)
    assert_same(staged(function)(a), function(a))
    assert tidu.grad(lambda a: sum(map(np.sum, tidu.tree.leaves(function(a)))))(a).shape == shape


def test_results_have_numpys_named_fields():
    u, s, vh = found = staged(la.svd)(np.eye(2))
    assert (found.U, found.S, found.Vh) == (u, s, vh)
    assert staged(lambda a: la.slogdet(a).logabsdet + la.eigh(a).eigenvalues + la.qr(a).R)(np.eye(1)) == 2


def test_real_eigenvalues_are_real_where_they_are_known_and_complex_under_jit():
    check_call(lambda m: la.eig(m[:, :3] / 4 + LIFT), fixed_shape=False)
    assert staged(la.eigvals)(LIFT).dtype == complex


def test_the_number_of_rows_may_be_symbolic():
    def loss(a):
        root = la.cholesky(a @ a.T + 3 * np.eye(1))
        return np.sum(la.solve(root, a)) + la.slogdet(root)[1] + np.sum(la.eigh(root)[0] ** 3) + la.norm(a)

    gradient = staged(tidu.grad(loss), shapes=["n 4"])
    for rows in (2, 3):
        a = np.random.default_rng(rows).normal(size=(rows, 4))
        assert_same(gradient(a), tidu.grad(loss)(a))


def test_a_symbolic_side_is_taken_to_be_the_longer():
    def loss(a):
        return np.sum(la.lstsq(a, a[:, 0] ** 2)[0]) + np.sum(la.qr(a).Q ** 3) + np.sum(la.svd(a, False).U ** 3)

    gradient = tidu.jit(tidu.grad(loss), shapes=["n 2"])
    for rows in (3, 6):
        a = np.random.default_rng(rows).normal(size=(rows, 2))
        assert_same(gradient(a), tidu.grad(loss)(a))


def test_a_modest_determinant_survives_pivots_whose_running_product_underflows():
    a = np.diag([1e-200, 1e-200, 1e100, 1e100])
    value, gradient = staged(tidu.value_and_grad(la.det))(a)
    np.testing.assert_allclose([value, *np.diag(gradient)], [1e-200, 1, 1, 1e-300, 1e-300], rtol=1e-12)


@pytest.mark.parametrize("transform", [tidu.grad, staged, tidu.jit])
@pytest.mark.parametrize("function", [la.cholesky, la.inv, lambda a: la.solve(a, a), lambda a: la.svd(a / a)[1]])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_failed_factorisation_names_the_users_line(transform, function):
    with pytest.raises(la.LinAlgError, match=r"test_linalg\.py:\d+"):
        transform(lambda a: np.sum(function(a)))(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (la.inv, la.LinAlgError),
        (lambda a: la.det(a[0]), tidu.ShapeError),
        (lambda a: la.solve(a[:, :2], a[0]), tidu.ShapeError),
        (lambda a: la.lstsq(a, a[0]), tidu.ShapeError),
        (lambda a: la.svd(a.astype(np.float16)), tidu.TraceError),
        (lambda a: la.qr(a, "raw"), tidu.TraceError),
        (lambda a: la.eigh(a[:, :2], "X"), ValueError),
        (lambda a: la.norm(a, 3), ValueError),
        (lambda a: la.norm(a[0], "nuc"), ValueError),
    ],
)
def test_bad_input_is_refused_at_the_users_line(function, error):
    with pytest.raises(error, match=r"test_linalg\.py:\d+"):
        staged(function)(np.ones((2, 3)))
