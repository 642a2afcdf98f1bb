import gc
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import tidu
from tests.tidu._scipy.comparing import X, agrees, each
from tidu._scipy.sparse import direct

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

DENSE = 3 * np.eye(6) + np.eye(6, k=1) - 0.5 * np.eye(6, k=-2)
A, S, T = sparse.csr_array(DENSE), sparse.csr_array(DENSE.T @ DENSE), np.linspace(0.2, 1, 6)
LU, COMPLEX_LU = linalg.splu(A.tocsc()), linalg.splu((A + 1j * S).tocsc())
TIGHT = {"rtol": 1e-12}


def general(x):
    return A + sparse.diags_array([x**2, x[1:]], offsets=[0, -1])


def symmetric(x):
    return S + sparse.diags_array(x**2)


def operator(matvec):
    return linalg.LinearOperator((6, 6), matvec)


class Shifted(linalg.LinearOperator):
    def __init__(self, shift):
        super().__init__(float, (6, 6))
        self.shift = shift

    def _matvec(self, v):
        return S @ v + self.shift * v


def untraceable(v):
    return np.asarray(memoryview(np.ascontiguousarray(v))) / 10


DIRECT_CALLS = [
    lambda x: (linalg.spsolve(general(x), x), linalg.spsolve(A, x[:, None]), linalg.spsolve(general(x).tocsc(), DENSE)),
    lambda x: (linalg.spsolve(general(x) + 1j * S, x), linalg.spsolve(np.diag(x) + DENSE, 1j * T, "NATURAL")),
    lambda x: (linalg.spsolve(general(x), S).toarray(), linalg.inv(general(x).tocsc()).toarray()),
    lambda x: [linalg.splu((general(x) + 1j * S).tocsc()).solve(x, trans) for trans in "NTH"],
    lambda x: (LU.solve(x), LU.solve(np.outer(x, x), "T"), COMPLEX_LU.solve(x, trans="T"), COMPLEX_LU.solve(x, "H")),
    lambda x: (linalg.factorized(general(x).tocsc())(T), linalg.factorized(A.tocsc())(x), linalg.spilu(S).solve(x)),
    lambda x: linalg.spsolve_triangular(sparse.tril(general(x), format="csr"), x),
    lambda x: linalg.spsolve_triangular(sparse.csc_array(np.triu(np.outer(x, x))), DENSE, False, unit_diagonal=True),
]
ITERATIVE_CALLS = [
    lambda x: linalg.cg(symmetric(x), x, M=sparse.diags_array(1 / symmetric(x).diagonal()), **TIGHT)[0],
    lambda x: linalg.cg(Shifted(x), T, x0=x, rtol=0, atol=1e-12, M=operator(untraceable))[0],
    lambda x: linalg.minres(linalg.LinearOperator((6, 6), lambda v: S @ v + x * v), x, shift=x[0], **TIGHT)[0],
    lambda x: linalg.gmres(general(x), x, M=operator(linalg.spilu(general(x).tocsc()).solve), restart=6, **TIGHT)[0],
    lambda x: linalg.gmres(general(x).toarray() + 1j * S, x[:, None], **TIGHT)[0],
    lambda x: (linalg.bicgstab(general(x), x, **TIGHT)[0], linalg.bicg(general(x), T, **TIGHT)[0]),
    lambda x: (linalg.cgs(A, x, **TIGHT)[0], linalg.qmr(A, x, **TIGHT)[0], linalg.tfqmr(A, x, **TIGHT)[0]),
    lambda x: (linalg.lgmres(A, x, **TIGHT)[0], linalg.gcrotmk(A, x, **TIGHT)[0]),
]
OTHER_CALLS = [
    lambda x: (linalg.aslinearoperator(A) @ x, (x[0] * linalg.aslinearoperator(general(x))).T @ DENSE),
    lambda x: (linalg.norm(general(x)), linalg.norm(general(x), 1), linalg.norm(general(x), np.inf, axis=0)),
    lambda x: linalg.matrix_power(general(x), 3) @ T,
]


@each(DIRECT_CALLS + ITERATIVE_CALLS + OTHER_CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_solution_has_scipys_dtype(dtype):
    def call(x):
        K = sparse.diags_array(x, dtype=dtype, format="csc")
        return linalg.spsolve(K, x), linalg.splu(K).solve(x), linalg.spsolve_triangular(K, x), linalg.cg(K, x)[0]

    x = np.arange(1, 7).astype(dtype)
    for ours, theirs in zip(tidu.jit(call)(x), call(x)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, strict=True)


def test_factors_from_outside_are_served_before_any_other_call_into_scipy(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np, scipy.sparse.linalg, tidu\n"
        "solve = scipy.sparse.linalg.factorized(2 * scipy.sparse.eye_array(2, format='csc'))\n"
        "print(tidu.grad(lambda b: solve(b).sum())(np.ones(2)))\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "[0.5 0.5]\n"


@pytest.fixture
def factorisations(monkeypatch):
    """One entry for each that `spsolve` makes."""
    made, factorise = [], direct.warning_if_singular
    monkeypatch.setattr(direct, "warning_if_singular", lambda *a, **k: made.append(None) or factorise(*a, **k))
    return made


def two_solves(x):
    return np.sum(linalg.spsolve(general(x), linalg.spsolve(general(2 * x), T)) ** 2)


def curvature(x):
    return tidu.jvp(tidu.grad(two_solves), (x,), (T,))[1]


@pytest.mark.parametrize("derivative", [tidu.grad(two_solves), curvature, tidu.jacfwd(two_solves)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_derivatives_reuse_the_factors_and_never_stale_ones(factorisations, derivative, is_compiled):
    x = X.copy()
    wanted = [derivative(point) for point in (X, 1.1 * X)]
    function = tidu.jit(derivative) if is_compiled else derivative
    factorisations.clear()
    np.testing.assert_allclose(function(x), wanted[0])
    x *= 1.1
    np.testing.assert_allclose(function(x), wanted[1])
    assert len(factorisations) == 4


def test_each_pullback_has_the_factors_of_its_own_call():
    solve = tidu.jit(lambda x: linalg.spsolve(general(x), T))
    first, second = (tidu.vjp(solve, x)[1] for x in (X, 2 * X))
    for pull_back, x in [(first, X), (second, 2 * X), (first, X)]:
        np.testing.assert_allclose(pull_back(T)[0], tidu.grad(lambda x: linalg.spsolve(general(x), T) @ T)(x))


def test_a_loop_with_one_matrix_factorises_once(factorisations):
    def steps(x):
        K, u = general(x), T
        for _ in range(70):
            u = 3 * linalg.spsolve(K, u) + LU.solve(x)
        return u @ T

    eager = tidu.grad(steps)(X)
    assert len(factorisations) == 1
    compiled = tidu.jit(tidu.grad(steps))
    np.testing.assert_allclose(compiled(X), eager)
    assert len(factorisations) == 2 and len(compiled.plan(X).graph.nodes) < 70


def test_factors_go_with_their_tape_or_plan():
    gc.collect()
    before = len(direct._IN_USE)
    gc.disable()  # Python does not count SuperLU's memory, so it would be in no hurry to collect
    try:
        curvature(X)
        assert len(direct._IN_USE) == before
        compiled = tidu.jit(tidu.grad(two_solves))
        for scale in (1, 1.1, 1.2):
            compiled(scale * X)
        assert len(direct._IN_USE) == before + 2
    finally:
        gc.enable()
    del compiled
    gc.collect()
    assert len(direct._IN_USE) == before


def test_a_singular_matrix_is_reported_as_scipy_reports_it():
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(tidu.grad(lambda x: linalg.spsolve(0 * general(x), T).sum())(X)).all()
    with pytest.raises(RuntimeError, match="singular"):
        tidu.grad(lambda x: linalg.splu(0 * general(x).tocsc()).solve(T).sum())(X)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        tidu.jit(lambda x: linalg.spsolve_triangular(sparse.diags_array(x), T))(np.arange(6.0))


def test_the_iterate_and_the_status_are_scipys_without_a_derivative():
    def call(x):
        return linalg.cg(symmetric(x), x, maxiter=2)

    (ours, info), (theirs, wanted) = tidu.jit(call)(X), call(X)
    np.testing.assert_allclose(ours, theirs)
    assert info == wanted == 2


@pytest.mark.parametrize(
    ("solve", "which"),
    [
        (lambda x: linalg.cg(symmetric(x), T, maxiter=2), "the system"),
        (lambda x: linalg.cg(S, T, x0=x, maxiter=2), "the system"),
        (lambda x: linalg.minres(A, x), "the system"),  # which takes this matrix for symmetric, and reports success
        (lambda x: linalg.cg(S, x, x0=linalg.spsolve(S, x), maxiter=2), "the (adjoint|tangent) system"),
    ],
)
def test_a_solve_that_has_not_converged_gives_no_derivative(solve, which):
    def total(x):
        return solve(x)[0].sum()

    for derivative in (tidu.grad(total), tidu.jit(tidu.grad(total)), lambda x: tidu.jvp(total, (x,), (T,))):
        with pytest.raises(tidu.Error, match=f"has not converged on {which}"):
            derivative(X)


def test_a_program_may_fall_back_on_another_solver():
    def total(x):
        u, info = linalg.gmres(general(x), T, restart=1, maxiter=1)
        if info != 0:
            u = linalg.spsolve(general(x), T)
        return u.sum()

    wanted = tidu.grad(lambda x: linalg.spsolve(general(x), T).sum())(X)
    np.testing.assert_allclose(tidu.grad(total)(X), wanted)
    np.testing.assert_allclose(tidu.jit(tidu.grad(total))(X), wanted)


@pytest.mark.parametrize(("b", "weight"), [(0 * T, 1.0), (T, 1e-30)])
def test_a_derivative_does_not_depend_on_the_iterations_or_on_atol(b, weight):
    start = np.linalg.solve(DENSE, b)
    slope = tidu.grad(lambda b: weight * linalg.bicgstab(A, b, x0=start, rtol=1e-10, atol=1e-10)[0].sum())(b)
    np.testing.assert_allclose(slope, weight * np.linalg.solve(DENSE.T, np.ones(6)), rtol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.eigsh(symmetric(x), 2)[0], "linalg.eigsh does not work"),
        (lambda x: linalg.lsqr(A, x)[0], "linalg.lsqr does not work"),
        (lambda x: linalg.expm_multiply(A, x), "linalg.expm_multiply does not work"),
        (lambda x: linalg.norm(general(x), 2), "the spectral norm"),
        (lambda x: linalg.cg(S, x, callback=print)[0], "cg does not support the argument `callback`"),
        (lambda x: linalg.splu(general(x).tocsc()).U, r"does not support \.U"),
        (lambda x: linalg.spilu(general(x).tocsc()).solve(T), "spilu has no derivative in its matrix"),
        (lambda x: linalg.spsolve_triangular(general(x), T), "entries in the other triangle"),
        (lambda x: linalg.spsolve(A, x[:3]), "system of 6 equations"),
        (lambda x: linalg.spsolve(general(x)[:3], T), "needs a square matrix"),
        (lambda x: LU.solve(1j * x).real, "cannot cast complex128 to float64"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(tidu.Error, match=message):
        tidu.grad(lambda x: call(x).sum())(X)
