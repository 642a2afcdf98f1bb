"""Derivatives where a matrix is singular, a vector is zero or values are tied: right, or else visibly NaN."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import tidu

_draw = np.random.default_rng(3)
WEIGHTS, DIRECTION = _draw.normal(size=(2, 5, 5))
ROTATION = la.qr(_draw.normal(size=(5, 5))).Q
TIED = ROTATION @ np.diag([-1.0, 2.0, 2.0, 4.0, 5.0]) @ ROTATION.T
GRADIENTS = pytest.mark.parametrize("grad", [tidu.grad, lambda f: tidu.jit(tidu.grad(f))], ids=["eager", "jit"])


def of_rank(rank, rows, columns):
    draw = np.random.default_rng(rank)
    return draw.integers(-2, 3, (rows, rank)).astype(float) @ draw.integers(-2, 3, (rank, columns))


def differences(f, a, step=1e-6):
    units = np.eye(a.size).reshape(a.size, *a.shape)
    return np.reshape([(f(a + step * e) - f(a - step * e)) / (2 * step) for e in units], a.shape)


@GRADIENTS
@pytest.mark.parametrize("a", [*(of_rank(n - lost, n, n) for n in (2, 3, 5) for lost in (1, 2)), np.eye(5, k=1)])
def test_the_gradient_of_a_singular_determinant_is_the_cofactor_matrix(grad, a):
    assert_allclose(grad(la.det)(a), differences(la.det, a, step=1), atol=1e-9)  # it is linear in each entry


@pytest.mark.parametrize("a", [np.eye(5), np.zeros((5, 5)), of_rank(4, 5, 5), of_rank(3, 5, 5), of_rank(1, 3, 3)])
def test_the_determinant_has_its_curvature_at_singular_matrices_and_ties(a):
    direction, gradient = DIRECTION[: len(a), : len(a)], tidu.grad(la.det)
    expected = (gradient(a + 1e-5 * direction) - gradient(a - 1e-5 * direction)) / 2e-5
    assert_allclose(tidu.jvp(gradient, (a,), (direction,))[1], expected, atol=1e-5)
    assert_allclose(tidu.grad(lambda a: np.sum(gradient(a) * direction))(a), expected, atol=1e-5)


def test_a_singular_log_determinant_has_no_gradient_and_spoils_no_other_of_its_batch():
    a = np.stack([2 * np.eye(2), np.ones((2, 2))])
    assert np.isnan(tidu.grad(lambda a: la.slogdet(a)[1])(a[1])).all()
    assert_allclose(tidu.grad(lambda a: la.slogdet(a)[1][0])(a), [np.eye(2) / 2, np.zeros((2, 2))], atol=1e-15)


@GRADIENTS
@pytest.mark.parametrize("order", [None, 1, 3, np.inf])
def test_a_norm_has_slope_zero_at_the_origin(grad, order):
    assert grad(lambda x: la.norm(x, order))(np.zeros(3)).tolist() == [0, 0, 0]


@GRADIENTS
def test_a_squared_norm_has_its_curvature_at_the_origin(grad):
    along = grad(lambda x: tidu.grad(lambda y: la.norm(y) ** 2)(x) @ WEIGHTS[0])
    assert_allclose(along(np.zeros(5)), 2 * WEIGHTS[0])


def test_a_norm_that_was_written_to_is_squared_as_it_stands():
    def f(x):
        lengths = la.norm(x, axis=0)
        lengths += 1
        return lengths**2

    assert_allclose(tidu.jvp(f, (WEIGHTS,), (WEIGHTS,))[0], f(WEIGHTS))


def test_the_curvature_of_a_norm_at_the_origin_is_visible_unless_the_vector_stays_there():
    assert not np.isfinite(tidu.jvp(tidu.grad(la.norm), (np.zeros(5),), (WEIGHTS[0],))[1]).any()
    gradient = tidu.grad(lambda x: np.sum(la.norm(x[:, None] - x, axis=-1)))
    expected = (gradient(WEIGHTS + 1e-6 * DIRECTION) - gradient(WEIGHTS - 1e-6 * DIRECTION)) / 2e-6
    assert_allclose(tidu.jvp(gradient, (WEIGHTS,), (DIRECTION,))[1], expected, atol=1e-6)


def projector(vectors):
    return np.sum(WEIGHTS * (vectors @ vectors.T))


def polar_factor(a):
    u, _, vh = la.svd(a)
    return np.sum(WEIGHTS * (u @ vh))


def lowest_state(a):
    w, v = la.eigh(a)
    return projector(v[:, :1]) + np.sum(w**2)


def low_rank_part(a, rank=2):
    u, s, vh = la.svd(a)
    root = np.sqrt(s[:rank])
    return np.sum(WEIGHTS * (u[:, :rank] * root @ (root[:, None] * vh[:rank])))


@GRADIENTS
@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: np.sum(la.eigvalsh(a) ** 3), TIED),
        (lambda a: np.sum(la.eigh(a)[0] ** 3), np.eye(5)),
        (lambda a: np.sum(np.real(la.eigvals(a) ** 3)), np.eye(5)),
        (lambda a: la.norm(a, "nuc"), ROTATION),
        (lambda a: np.sum(la.svd(a)[1] ** 2), of_rank(2, 5, 3)),
        (lambda a: projector(la.eigh(a)[1][:, 1:3]), TIED),
        (lambda a: projector(la.eigh(a)[1][:, 1:3]) + la.eigh(a)[0][0], TIED),
        (lambda a: projector(la.svd(a)[2][2:].T), of_rank(2, 5, 5)),
        (lambda a: projector(la.svd(a, False)[0][:, :1]), np.diag([2.0, 1, 0, 0, 0])[:, :4]),
        (lowest_state, TIED),
        (polar_factor, ROTATION),
        (low_rank_part, of_rank(2, 5, 5)),
        (lambda a: low_rank_part(a, 5), WEIGHTS[:, :2] @ DIRECTION[:2]),
        (lambda a: projector(la.svd(a)[2][2:].T), WEIGHTS[:, :2] @ DIRECTION[:2]),
        (lambda a: np.sum(WEIGHTS * la.pinv(a)), ROTATION),
    ],
)
def test_ties_do_no_harm_to_a_function_that_cannot_tell_the_tied_vectors_apart(grad, f, a):
    assert_allclose(grad(f)(a), differences(f, a), atol=1e-6)


@pytest.mark.parametrize("f", [lowest_state, lambda a: np.sum(la.eigh(a)[0] ** 3)])
def test_ties_among_unused_vectors_do_no_harm_in_forward_mode(f):
    assert_allclose(tidu.jvp(f, (TIED,), (DIRECTION,))[1], np.sum(differences(f, TIED) * DIRECTION), rtol=1e-6)


def test_a_truncation_may_keep_singular_values_that_stay_mere_rounding():
    def kept(left):
        return low_rank_part(left @ DIRECTION[:2], rank=3) ** 2

    def whole(left):
        return np.sum(WEIGHTS * (left @ DIRECTION[:2])) ** 2

    point, direction = (WEIGHTS[:, :2],), (ROTATION[:, :2],)
    assert_allclose(tidu.jvp(kept, point, direction), tidu.jvp(whole, point, direction))
    assert_allclose(tidu.jvp(tidu.grad(kept), point, direction), tidu.jvp(tidu.grad(whole), point, direction), 1e-6)


def test_a_matrix_function_that_rounds_away_tiny_eigenvalues_has_a_nan_gradient():
    for function in (np.exp, lambda w: np.log(1 + w)):
        assert np.isnan(tidu.grad(matrix_function(function, WEIGHTS))(np.diag([1e-20, 3e-20, 1, 2, 3]))).any()


def matrix_function(scalar_function, weights):
    def f(a):
        w, v = la.eigh(a)
        return np.sum(weights * (v * scalar_function(w) @ v.T))

    return f


@GRADIENTS
@pytest.mark.parametrize(
    "f",
    [
        matrix_function(np.sqrt, WEIGHTS),
        matrix_function(np.log, WEIGHTS),
        matrix_function(np.exp, np.eye(5, k=1)),
        lambda a: la.eigh(a)[1][:, 0] @ WEIGHTS[0],
    ],
)
def test_a_derivative_that_ties_would_make_wrong_is_nan(grad, f):
    assert np.isnan(grad(f)(np.eye(5))).any()
    assert np.isnan(tidu.jvp(f, (np.eye(5),), (DIRECTION,))[1])


def test_the_eigenvalues_of_a_defective_matrix_have_no_derivative():
    assert np.isnan(tidu.grad(lambda a: la.eigvals(a)[0].real)(np.eye(2) + np.eye(2, k=1))).any()


def test_the_arbitrary_columns_of_a_full_svd_are_nan_only_if_used():
    a = WEIGHTS[:, :2]
    assert np.isnan(tidu.grad(lambda a: la.svd(a)[0][0, -1])(a)).all()
    assert_allclose(tidu.grad(lambda a: la.svd(a)[0][0, 1])(a), differences(lambda a: la.svd(a)[0][0, 1], a), atol=1e-7)


def test_least_squares_of_deficient_rank_has_the_derivative_at_that_rank():
    def fit(left, right, b):
        return la.lstsq(left @ right, b)[0]

    factors = WEIGHTS[:, :2], DIRECTION[:2, :4], WEIGHTS[4]
    tidu.testing.check_grads(fit, factors)
    a = factors[0] @ factors[1]
    assert tidu.jvp(lambda a: la.lstsq(a, WEIGHTS[4])[1], (a,), (a,))[0].shape == (0,)
    assert np.isnan(tidu.jit(la.lstsq)(a, WEIGHTS[4])[1]).all()
