import numpy as np
import pytest
import scipy
from scipy import linalg

import tidu
from tests.tidu._scipy.comparing import X, agrees, each, entries

T = np.linspace(0.5, 1, 3)
B = np.array([[2, 0.3, -0.1], [0.5, 3, 0.2], [0.1, -0.4, 1.5]])


def square(x):
    """Not symmetric, and positive definite in either triangle."""
    return np.diag([2.0, 3.0, 5.0]) + np.outer(x[:3], x[3:])


def symmetric(x):
    return square(x) + square(x).T


def complex_square(x):
    return square(x) + 1j * np.outer(x[3:] ** 2, x[:3])


def tall(x):
    return np.sin(5 * np.outer(x[:4], x[3:] + np.arange(3)))


def batch(x):
    return np.stack([square(x), square(x**2).T])


def bands(x):
    """The lower ones of a positive definite matrix."""
    return np.stack([x + 5, x**2, -x / 2])


BANDED_CALLS = [
    lambda x: linalg.solve_banded((1, 1), np.stack([x, x + 3, x**2]), np.cos(x)),
    lambda x: linalg.solve_banded((2, 1), np.stack([x, 1j * x + 3, x**2, -x]), np.outer(x, T)),
    lambda x: linalg.solve_banded((2, 0), np.stack([bands(x), bands(x**2)]), range(6)),
    lambda x: (linalg.solveh_banded(bands(x)[:2], x, lower=True), linalg.solveh_banded(bands(x)[::-1] + 0.1j, x)),
    lambda x: linalg.cho_solve_banded((linalg.cholesky_banded(bands(x)[::-1] + 0.1j), False), x),
    lambda x: linalg.cholesky_banded(bands(x), lower=True),
    lambda x: (linalg.solve_toeplitz(x, x**2), linalg.solve_toeplitz((x + 1j, X), np.outer(x, T))),
    lambda x: (linalg.matmul_toeplitz((x, T), x[:3]), linalg.solve_circulant(x, x**2)),
]
DENSE_CALLS = [
    lambda x: (linalg.solve(square(x), T), linalg.inv(square(x)), linalg.det(square(x)), linalg.norm(x)),
    lambda x: (linalg.solve(x[0], 2), linalg.solve(complex_square(x), T, lower=True, assume_a="her")),
    lambda x: (linalg.cholesky(square(x)), linalg.cho_factor(square(x))[0]),
    lambda x: (linalg.cho_solve(linalg.cho_factor(batch(x)), T), linalg.cho_solve(linalg.cho_factor(batch(X)), x[:3])),
    lambda x: (linalg.lu_solve(linalg.lu_factor(square(x)), T), linalg.solve_triangular(square(x), T)),
    lambda x: (linalg.lu(tall(x)), linalg.qr(tall(x), mode="economic")),
    lambda x: (linalg.expm(square(x)), linalg.sqrtm(square(x)), linalg.expm_frechet(square(x), B)),
    lambda x: (linalg.logm(square(x)[1:, 1:]), linalg.fractional_matrix_power(np.diag(T), x[0])),
    lambda x: (linalg.cosm(square(x)), linalg.sinm(square(x)), linalg.tanm(square(x))),
    lambda x: (linalg.coshm(square(x)), linalg.sinhm(square(x)), linalg.tanhm(square(x) / 5)),
    lambda x: (linalg.block_diag(x, B), linalg.toeplitz(x), linalg.circulant(tall(x)), linalg.hankel(T, x)),
    lambda x: (linalg.companion(x), linalg.fiedler(x), linalg.fiedler_companion(x), linalg.leslie(x, x[1:])),
    lambda x: (linalg.convolution_matrix(x, 4), linalg.khatri_rao(B, tall(x)), linalg.diagsvd(x[:2], 2, 3)),
    lambda x: (linalg.issymmetric(square(x)) * x, linalg.ishermitian(square(x), atol=1) * x),
]
SPECTRAL_CALLS = [
    lambda x: (linalg.eigh(square(x)), linalg.eigh(square(x), lower=False, subset_by_index=[0, 1])),
    lambda x: linalg.eigh(complex_square(x))[1] ** 2,  # rounding decides the signs of these
    lambda x: (linalg.eigh(B, batch(x)), linalg.eigh(square(x), B, type=3, subset_by_index=(1, 2))),
    lambda x: (linalg.eigvalsh(square(x), B, type=2), linalg.eigvals(square(x)), linalg.eig(complex_square(x))),
    lambda x: (linalg.eigh_tridiagonal(x, x[1:] ** 2), linalg.eigvalsh_tridiagonal(x, X[1:], "i", (2, 2))),
    lambda x: linalg.eigh_tridiagonal(x, x[1:] ** 2, select="i", select_range=(0, 1)),
    lambda x: (linalg.svd(tall(x), full_matrices=False), linalg.svdvals(square(x))),
    lambda x: (linalg.lstsq(tall(x), x[:4]), linalg.lstsq(tall(x).T, B)),
    lambda x: (linalg.pinv(square(x), atol=2.8, return_rank=True), linalg.pinvh(square(x), lower=False)),
    lambda x: (linalg.polar(tall(x).T + 1j, "left"), linalg.orthogonal_procrustes(tall(x), tall(X**2))),
    lambda x: linalg.polar(np.eye(3) + square(x) - square(X)),  # all the singular values are tied
]
EQUATION_CALLS = [
    lambda x: linalg.solve_sylvester(batch(x), square(x)[1:, 1:], tall(x)[:3, :2]),
    lambda x: (linalg.solve_continuous_lyapunov(complex_square(x), B), linalg.solve_discrete_lyapunov(square(x), B)),
    lambda x: linalg.solve_discrete_lyapunov(np.kron(square(x), tall(x) @ tall(x).T) / 90, np.eye(12)),
    lambda x: linalg.solve_discrete_are(complex_square(x) / 3, tall(x)[:3, :2], symmetric(x), symmetric(x)[:2, :2]),
    # Given `e`, SciPy's balancing can make it return what is no solution.
    lambda x: linalg.solve_continuous_are(-B, tall(x)[:3, :1], symmetric(x), x[0], square(x), x[:3, None] / 9, False),
]
# The shapes of their results depend on a rank, so they do not compile.
EAGER_CALLS = [
    lambda x: (linalg.orth(tall(x)), linalg.null_space(tall(x).T), linalg.subspace_angles(tall(x)[:, :1], tall(X**2))),
]


@each(BANDED_CALLS + DENSE_CALLS + SPECTRAL_CALLS + EQUATION_CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@each(EAGER_CALLS)
def test_a_call_that_needs_a_rank_agrees_with_scipy(call):
    agrees(call, compiles=False)


@each(
    [
        lambda x: (linalg.solve_banded((1, 1), bands(x), x), linalg.cholesky_banded(bands(x), lower=True)),
        lambda x: (linalg.solve_toeplitz(x, x**2), linalg.solve_sylvester(tall(x)[1:], tall(x)[1:], tall(x)[:3])),
        lambda x: (linalg.eigh_tridiagonal(x, x[1:]), linalg.lstsq(tall(x), x[:4]), linalg.polar(tall(x))),
        lambda x: (linalg.logm(square(x)), linalg.solve_discrete_are(x[0], x[1], x[2], x[3])),
        lambda x: (linalg.eig(square(x)), linalg.sqrtm(-square(x))),
        lambda x: linalg.lstsq(tall(x)[:, [0, 0, 1]], x[:4], cond=1e-4)[:3],
        lambda x: linalg.expm_frechet(np.outer(x[:3], x[3:]), 1j * B),
    ]
)
def test_single_precision_gives_scipys_types(call):
    x = X.astype(np.float32)
    ours, theirs = tidu.jvp(call, (x,), (x,))[0], call(x)
    for mine, wanted in zip(tidu.tree.leaves(ours), tidu.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(mine, np.asarray(wanted), rtol=1e-3, atol=1e-4, strict=True)


@pytest.mark.parametrize("transform", [lambda f: f, tidu.jit], ids=["eager", "jit"])
def test_what_scipy_does_not_read_matters_in_neither_value_nor_slope(transform):
    def total(ab, a):
        options = {"check_finite": False}
        root = linalg.cholesky_banded(ab, lower=True, **options)
        solved = linalg.solve_banded((2, 0), ab, X, **options), linalg.solveh_banded(ab, X, lower=True, **options)
        rest = linalg.cho_solve_banded((root, True), X, **options), linalg.eigh(a, **options)
        return np.sum(entries((solved, rest)) ** 3)

    unread = np.add.outer(np.arange(3), np.arange(6)) > 5, np.triu(np.ones((3, 3), bool), 1)
    both, clean = transform(tidu.value_and_grad(total, (0, 1))), (bands(X), square(X))
    value, gradients = both(*(np.where(mask, np.nan, x) for mask, x in zip(unread, clean)))
    np.testing.assert_allclose(entries((value, gradients)), entries(both(*clean)), rtol=1e-12)
    assert not any(gradient[mask].any() for gradient, mask in zip(gradients, unread))


def test_a_batch_of_toeplitz_matrices_is_not_taken_for_what_scipy_flattens():
    def call(x):
        return linalg.toeplitz(bands(x)), linalg.solve_toeplitz(bands(x)[:2], x)

    if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0":
        return agrees(call)
    with pytest.raises(tidu.TraceError, match="batches"):
        tidu.jit(call)(X)


def test_eigenvectors_have_scipys_signs():
    a = np.random.default_rng(0).normal(size=(30, 30))

    def vectors(a):
        b = a @ a.T + np.eye(30)
        return [linalg.eigh(a, b, subset_by_index=ends)[1] for b in (None, b) for ends in (None, (3, 9))]

    np.testing.assert_allclose(entries(tidu.jvp(vectors, (a,), (a,))[0]), entries(vectors(a)), atol=1e-9)


def test_the_density_of_two_nearly_tied_states_has_its_derivative():
    well = (np.linspace(-2, 2, 60) ** 2 - 1) ** 2

    def density(x):
        _, v = linalg.eigh_tridiagonal(x[0] * 3 * well, -np.ones(59), select="i", select_range=(0, 1))
        return np.sum(v**2, axis=1) @ well

    slope = (density(X + 1e-5) - density(X - 1e-5)) / 2e-5
    np.testing.assert_allclose(tidu.grad(density)(X)[0], slope, rtol=1e-6)


def test_implicit_time_steps_compile_to_native_code():
    def diffused(rates):
        u = np.cos(np.arange(6.0))
        for _ in range(100):
            u = linalg.solve_banded((1, 1), np.stack([-rates, 1 + 2 * rates, -rates]), u + 0.01)
        return u @ u

    compiled = tidu.jit(tidu.grad(diffused))
    np.testing.assert_allclose(compiled(X), tidu.grad(diffused)(X), rtol=1e-10)
    assert tidu.Backend.REFERENCE not in {kernel.backend for kernel in compiled.plan(X).kernels}


@pytest.mark.parametrize("transform", [tidu.grad, tidu.jit])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: linalg.solve_banded((1, 1), bands(x) * 0, x), np.linalg.LinAlgError, "Singular"),
        (lambda x: linalg.solveh_banded(-bands(x), x, lower=True), np.linalg.LinAlgError, "positive definite"),
        (lambda x: linalg.cholesky_banded(-bands(x), lower=True), np.linalg.LinAlgError, "positive definite"),
        (lambda x: linalg.solve_discrete_are(B, B, square(x), np.eye(3)), ValueError, "symmetric"),
        (lambda x: linalg.solve_banded((1, 2), bands(x), x), tidu.ShapeError, "solve_banded"),
        (lambda x: linalg.solve_sylvester(B, B, tall(x)), tidu.ShapeError, "solve_sylvester"),
        (lambda x: linalg.solve_toeplitz(x, T), tidu.ShapeError, "solve_toeplitz"),
        (lambda x: linalg.eigh(square(x), subset_by_value=(0, 4))[0], tidu.TraceError, "subset_by_value"),
        (lambda x: linalg.eigvalsh_tridiagonal(x, x[1:], "v", (0, 1)), tidu.TraceError, "by value"),
        (lambda x: linalg.eigvals(square(x), B).real, tidu.TraceError, "`b`"),
        (lambda x: linalg.qr(square(x), pivoting=True)[0], tidu.TraceError, "pivoting"),
        (lambda x: linalg.schur(square(x))[0], tidu.TraceError, "scipy.linalg.schur"),
        (lambda x: linalg.signm(square(x)), tidu.TraceError, "scipy.linalg.signm"),
    ],
)
def test_what_cannot_be_computed_raises(transform, call, error, message):
    with pytest.raises(error, match=message):
        transform(lambda x: np.sum(call(x)))(X)
