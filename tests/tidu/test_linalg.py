"""`tidu.linalg` against `scipy.linalg`."""

import inspect

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl

import tidu
from tests.tidu._tracing.surface.numerical_calls import INPUTS, assert_same, check_call, table
from tidu import linalg as la

LIFT = np.diag([6.0, 7.0, 9.0])  # makes either triangle positive definite


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """SciPy's matrix functions wake its threads for the smallest matrix, and they then spin."""
    with threadpoolctl.threadpool_limits(1):
        yield


@table(
    lambda z, m: [la.solve_triangular(z[:, :3], m, trans, lower) for trans in "NTC" for lower in (False, True)],
    lambda t, u: la.solve_triangular(t[..., :3], u[:3], 1, unit_diagonal=True),
    lambda f: la.solve_triangular(f[:, :3], f),
    lambda t: (la.cholesky(t[..., :3] + LIFT), la.cholesky(t[..., :3] + LIFT, lower=True)),
    lambda z, m: [la.cho_solve(la.cho_factor(z[:, :3].conj().T @ z[:, :3] + LIFT, lower), m) for lower in (0, 1)],
    lambda t, z: (la.lu_factor(t), la.lu_factor(z.T)),
    lambda z, u: [la.lu_solve(la.lu_factor(z[:, :3]), u[:3], trans) for trans in (0, 1, 2)],
    lambda t, z: (la.lu(t), la.lu(z.T, permute_l=True), la.lu(z, p_indices=True)),
    lambda m: [la.solve(m[:, :3] + LIFT, m, assume_a=kind) for kind in ("gen", "pos", "sym", "upper triangular")],
    lambda m: [la.solve(m[:, :3] + LIFT, m, True, assume_a=kind) for kind in ("pos", "her", "diagonal")],
    lambda m, u: la.solve(m[:, :3], u[:3], transposed=True),
    lambda t: (la.inv(t[..., :3]), la.det(t[..., :3])),
    lambda t, z: (la.expm(t[..., :3]), la.expm(z[:, :3])),
    lambda m, z: (la.sqrtm(m[:, :3] + LIFT), la.sqrtm(z[:2, :2] + 3 * np.eye(2))),
    lambda m: la.logm(m[:2, :2] + 5 * np.eye(2)),
    lambda z, m: (la.eigvalsh(z[:, :3], m[:, :3] + LIFT), la.eigvalsh(z[:, :3], lower=False, subset_by_index=(1, 2))),
    lambda z, m: np.abs(la.eigh(z[:, :3], m[:, :3] + LIFT, lower=False)[1]),
    lambda m: (la.qr(m.T), la.qr(m.T, mode="economic"), la.qr(m.T, mode="r")),
    lambda m: (la.svd(m), la.svdvals(m), la.pinv(m), la.norm(m, 1)),
    lambda m, u, s, i: la.block_diag(m, u, s, i),
    lambda z, u: (la.toeplitz(z[0]), la.toeplitz(u, z[:, 0])),
)
def test_functions_follow_scipy_on_plain_and_traced_arrays(call):
    inputs = [INPUTS[name] for name in inspect.signature(call).parameters]
    found = call(*inputs)
    assert all(
        isinstance(x, np.generic) or (type(x) is np.ndarray and x.flags.writeable) for x in tidu.tree.leaves(found)
    )
    assert_same(found, type(call)(call.__code__, call.__globals__ | {"la": scipy.linalg})(*inputs))
    check_call(call)


@pytest.mark.parametrize(("function", "point", "slope"), [(la.expm, 0, 1), (la.logm, 2, 0.5), (la.sqrtm, 4, 0.25)])
def test_matrix_functions_have_their_derivatives_at_tied_eigenvalues(function, point, slope):
    weights = INPUTS["m"][:, :3]
    assert_same(tidu.grad(lambda a: np.sum(weights * function(a)))(point * np.eye(3)), slope * weights)


def test_only_the_last_pivot_of_a_differentiated_lu_may_be_zero():
    tidu.testing.check_grads(lambda a: la.lu_factor(a)[0], (np.array([[1.0, 2.0], [2.0, 4.0]]),))
    with pytest.raises(la.LinAlgError):
        tidu.grad(lambda a: np.sum(la.lu_factor(a)[0]))(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: la.solve_triangular(0 * a, a), la.LinAlgError),
        (lambda a: la.sqrtm(-a), la.LinAlgError),
        (lambda a: la.cho_factor(-a), la.LinAlgError),
        (lambda a: la.lu_solve((a, np.array([0, 2])), a), la.LinAlgError),
        (lambda a: la.lu_solve((a, np.array([0])), a), tidu.ShapeError),
        (lambda a: la.solve_triangular(a, a, trans=3), ValueError),
        (lambda a: la.solve(a, a, assume_a="odd"), ValueError),
        (lambda a: la.eigh(a, subset_by_index=(0, 2)), tidu.ShapeError),
        (lambda a: la.qr(a, pivoting=True), tidu.TraceError),
    ],
)
@pytest.mark.parametrize("transform", [lambda f: f, tidu.jit], ids=["plain", "jit"])
def test_bad_input_is_refused_at_the_users_line(function, error, transform):
    with pytest.raises(error, match=r"test_linalg\.py:\d+"):
        transform(function)(np.eye(2))


def test_the_callers_arrays_are_never_overwritten():
    a, b = np.asfortranarray(LIFT + 1), np.ones((3, 1))
    la.solve_triangular(a, b, overwrite_b=True), la.lu_factor(a, overwrite_a=True), la.cholesky(a, overwrite_a=True)
    assert (a == LIFT + 1).all()
    assert (b == 1).all()
