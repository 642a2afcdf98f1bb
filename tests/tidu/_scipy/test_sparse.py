import copy

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import tidu
from tests.tidu._scipy.comparing import X, agrees, each

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([0, 1, 2, 2, 0, 3, 1, 2, 3, 0]), np.array([0, 1, 2, 0, 3, 3, 2, 2, 1, 0])  # two come twice
DENSE = np.array([[4.0, 1, 0, 0], [0, 3, 0, 1], [2, 0, 5, 0], [0, 0, 1, 6]])
P, M, V = sparse.csr_array(DENSE), sparse.csr_matrix(DENSE), np.array([1.0, -2, 0.5, 3])
FORMATS = ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"]
CLASSES = [getattr(sparse, f"{format}_{kind}") for format in FORMATS for kind in ("array", "matrix")]


def traced(x, kind=sparse.csr_array):
    return kind(sparse.coo_array((np.concatenate([x, -x[:4] * x[2:]]), (ROWS, COLUMNS)), shape=(4, 4)))


def square(x):
    return np.outer(x[:4], x[2:])


def dense(*results):
    return [np.asarray(result.toarray() if sparse.issparse(result) else result) for result in results]


def assembled(x, kind):
    K = kind((7, 7))
    for e in range(6):
        K[e, e] += x[e]
        K[e + 1, e + 1] += x[e]
        K[e, e + 1] = K[e + 1, e] = -x[e]
    K[0, :] = 0
    K[0, 0] = 1
    K[np.ix_([2, 5], [2, 5])] += square(x)[:2, :2]
    return K.tocsr()


def rewritten(x):
    A, B, C, D = P.copy(), P.copy(), M.copy(), traced(x)
    A.data = A.data * x[0]
    B.data[:6] = x
    C.setdiag(x[:4])
    C[3, 0] = x[4]
    C *= x[5]
    transpose = D.T
    D.data *= x[1]  # which the transpose shares
    D /= x[2]
    return A, B @ V, C, transpose


def tidied(x):
    A, diagonal = traced(x, sparse.coo_array), np.zeros(4)
    diagonal[1:] = x[:3]
    A.sum_duplicates()
    A.setdiag(diagonal)
    A.eliminate_zeros()
    A.resize((3, 5))
    return A


BUILDING_CALLS = [
    lambda x: dense(sparse.coo_array((x, (ROWS[4:], COLUMNS[4:]))), sparse.coo_matrix((x, (ROWS[:6], COLUMNS[:6])))),
    lambda x: dense(sparse.csr_array((x, (ROWS[2:8], COLUMNS[2:8]))), sparse.csc_matrix(square(x), dtype=complex)),
    lambda x: dense(sparse.csc_array((x, [2, 0, 1, 1, 2, 0], [0, 2, 2, 6])), sparse.csr_matrix([[x[0], 0], [1, x[1]]])),
    lambda x: dense(sparse.dia_array((square(x)[:2], [0, -1]), shape=(4, 4)), sparse.dia_matrix(traced(x))),
    lambda x: dense(sparse.bsr_array(traced(x), blocksize=(2, 2)), sparse.bsr_matrix(square(x))),
    lambda x: dense(assembled(x, sparse.lil_array), assembled(x, sparse.dok_matrix)),
    lambda x: dense(assembled(x, sparse.lil_matrix), assembled(x, sparse.dok_array)),
    lambda x: dense(sparse.diags(x), sparse.diags_array([-1, x, x[0]], offsets=[-1, 0, 2], shape=(6, 7), format="csr")),
    lambda x: dense(sparse.spdiags(square(x)[:2], [0, 2], 4, 4), x[0] * sparse.eye_array(4) - sparse.eye(4, k=1)),
    lambda x: dense(
        sparse.hstack([traced(x), square(x)], "csc"), sparse.vstack([P, traced(x, sparse.coo_array)], "csr")
    ),
    lambda x: dense(sparse.bmat([[traced(x), None], [P, M]]), sparse.block_array([[P, square(x)], [None, traced(x)]])),
    lambda x: dense(sparse.block_diag([traced(x), x[0], P]), sparse.tril(traced(x)), sparse.triu(square(x), 1)),
    lambda x: dense(sparse.kron(traced(x), P), sparse.kron(P, square(x), "csr"), sparse.kronsum(traced(x), P)),
]
METHOD_CALLS = [
    lambda x: (P @ x[:4], x[:4] @ P, M * x[:4], x[:4] * M, P.T @ square(x), square(x) @ P, P.dot(x[:4])),
    lambda x: (traced(x) @ x[:4], V @ traced(x), traced(x).T @ square(x), DENSE @ traced(x, sparse.coo_array)),
    lambda x: (traced(x) * (1 + x[0] * 1j)) @ (square(x) + 1j),
    lambda x: dense(traced(x) + P, P - traced(x).T, sum([traced(x), M]), square(x) - P, traced(x) + V, -traced(x)),
    lambda x: dense(x[0] * P, M / x[1], traced(x) * x[:4], P.multiply(x[:4, None]), traced(x) * P, P / square(x)),
    lambda x: dense(traced(x) @ P, M * traced(x), traced(x).T @ traced(x), traced(x, sparse.csr_matrix) ** 3),
    lambda x: dense(traced(x) ** 2, P.power(x[0]), abs(traced(x)).sqrt(), np.tanh(traced(x)), traced(x).maximum(0)),
    lambda x: (traced(x).sum(), traced(x).sum(0), np.mean(traced(x), 1), traced(x).diagonal(-2), traced(x).trace()),
    lambda x: dense(traced(x).max(), traced(x).min(axis=1), sparse.csr_array(-square(x)).max(axis=0)),
    lambda x: dense(*[traced(x)[index] for index in [(0, 3), (0, 1), 1, np.s_[::-1, 1:], (ROWS, COLUMNS), V > 0]]),
    lambda x: dense(traced(x)[[0, 2, 2]][:, [3, 0]], traced(x)[:, 2] @ V, traced(x).reshape(2, 8)),
    lambda x: (traced(x).data, traced(x, sparse.coo_array).data, traced(x).tocsc().data, (traced(x) @ P).data),
    lambda x: dense(*rewritten(x), tidied(x), copy.copy(traced(x)), copy.deepcopy(traced(x))),
    lambda x: dense(csgraph.laplacian(abs(traced(x)))),
]


@each(BUILDING_CALLS + METHOD_CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


def test_the_dense_results_of_the_matrix_classes_compute_as_numpys_matrix():
    def call(x):
        W = traced(x, sparse.csr_matrix) + M
        sums, full = W.sum(axis=1), W.todense()
        vectors = sums.A1, np.ravel(W.mean(0)), np.diag(full), full[1, 2], np.sum(sums)
        matrices = full * full, full**2, full @ V, sums.T * sums, np.power(sums, -0.5), full[:, 1], np.linalg.inv(full)
        return vectors, dense(*matrices, W.multiply(1 / sums), W[ROWS, COLUMNS], W + DENSE)

    agrees(call, second_order=False)
    with pytest.raises(tidu.TraceError, match=r"np\.matrix does not support a product"):
        tidu.jvp(lambda x: np.asarray(DENSE * traced(x, sparse.csr_matrix).todense()), (X,), (X,))


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_every_class_gives_scipys_classes_and_dtypes(kind, dtype):
    seen = []

    def call(x):
        A, plain = traced(x, kind), kind(DENSE.astype(dtype))
        results = A, A.T, A + plain, A @ A, A * plain, x[0] * plain, A / 2, A.sum(0), A.tocsc(), x[:4] @ plain
        seen.append([(type(r), r.shape, r.dtype, sparse.issparse(r), isinstance(r, kind)) for r in results])
        return dense(*results)

    x = X.astype(dtype)
    for ours, theirs in zip(tidu.jvp(call, (x,), (x,))[0], call(x)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    assert seen[0] == seen[1]


def test_the_pattern_is_scipys():
    def call(x):
        A = traced(x)[::-1][:, [3, 0, 2]]
        assert (A.nnz, A.format, A.ndim, sparse.isspmatrix(A)) == (6, "csr", 2, False)
        return sparse.csr_array((A.data, A.indices, A.indptr), shape=A.shape).toarray(), A.data

    for ours, theirs in zip(tidu.jit(call)(X), call(X)):
        np.testing.assert_allclose(ours, theirs)


def test_what_has_no_slope_is_scipys_where_the_values_are_known():
    def call(x):
        A = traced(x)
        return A.multiply(A > 0.4).sum() + A[A.nonzero()].sum() * A.count_nonzero() + sparse.find(A)[2] @ np.arange(8)

    agrees(call, compiles=False)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sparse.csr_array(np.diag(x)),
        lambda x: sparse.diags_array(x).tocsr(),
        lambda x: sparse.diags_array(x + 1, format="csr") - sparse.eye_array(6),
        lambda x: sparse.eye_array(6, format="csr") @ sparse.diags_array(x, format="csr"),
    ],
)
def test_a_zero_that_scipy_drops_keeps_its_slope_and_cannot_be_seen(build):
    x = np.arange(6.0)
    np.testing.assert_array_equal(tidu.grad(lambda x: np.sum(build(x) @ X))(x), X)
    assert tidu.jit(build)(x).nnz == build(x).nnz == 5
    for look in [lambda A: np.exp(A.data).sum(), lambda A: A.sum() / A.nnz, lambda A: A.power(-1).sum()]:
        for transform in (tidu.grad, tidu.jit):
            with pytest.raises(tidu.Error, match="zeros that SciPy leaves out"):
                transform(lambda x: look(build(x)))(x)  # noqa: B023


def test_a_zero_that_scipy_stores_can_be_seen():
    def call(x):
        return sparse.csr_array((x, (ROWS[:6], COLUMNS[:6]))).data

    np.testing.assert_array_equal(tidu.jit(call)(np.arange(6.0)), call(np.arange(6.0)))


def test_a_matrix_is_an_argument_whose_pattern_is_static():
    product = tidu.jit(lambda A, x: A @ x)
    changed = P.copy()
    for A in (P, 2 * P, changed):
        np.testing.assert_allclose(product(A, V), A @ V)
    assert product.cache_info().compiles == 1
    changed.indices[1] = 2
    for A in (changed, P.T, M, P.todia()):
        np.testing.assert_allclose(product(A, V), A @ V)
    np.testing.assert_allclose(tidu.vmap(product, in_axes=(None, 0))(P, DENSE), DENSE @ DENSE.T)


def test_the_gradient_in_a_matrix_has_its_pattern():
    in_matrix, in_vector = tidu.grad(lambda A, x: V @ (A * x), argnums=(0, 1))(M, X[:4])
    assert type(in_matrix) is sparse.csr_matrix
    np.testing.assert_allclose(in_matrix.toarray(), np.outer(V, X[:4]) * (DENSE != 0))
    np.testing.assert_allclose(in_vector, V @ DENSE)


def test_a_matrix_is_returned_as_scipys_own():
    A, sums = tidu.jit(lambda x: (traced(x, sparse.csc_array), (M * x[0]).sum(1)))(X)
    assert (type(A), type(sums)) == (sparse.csc_array, np.matrix)
    np.testing.assert_allclose(A.toarray(), traced(X).toarray())
    np.testing.assert_allclose(sums, (M * X[0]).sum(1))
    agrees(lambda x: tidu.jit(traced, static_argnums=1)(x, sparse.csr_array) @ V, second_order=False)


def test_a_write_to_an_argument_reaches_the_caller_or_is_refused():
    def with_diagonal(A, x):
        A.setdiag(x)
        A *= 2

    A = P.copy()
    tidu.jit(with_diagonal)(A, V)
    np.testing.assert_array_equal(A.diagonal(), 2 * V)
    with pytest.raises(tidu.TraceError, match="caller would not see"):
        tidu.jit(lambda A, x: A.setdiag(x, -1))(A, V)


def test_code_that_is_not_followed_is_refused_a_matrix_whose_data_was_written_to():
    def call(x):
        A = P.copy()
        A.data[:6] = x
        return tidu.as_is(lambda A: A.sum())(A)

    with pytest.raises(tidu.TraceError, match="would not see the traced values"):
        tidu.grad(call)(X)


def test_a_loop_of_products_and_a_branch_are_compiled():
    def call(x):
        A, u = traced(x), x[:4]
        if x[0] > 0.36:
            A = 2 * A
        for _ in range(200):
            u += (A @ u - P.T @ u) / (100 * P.shape[0])
        return u

    compiled = tidu.jit(call)
    for x in (X, 0.9 * X):
        np.testing.assert_allclose(compiled(x.copy()), call(x.copy()))
    assert len(compiled.plan(X.copy()).graph.nodes) < 100
    assert {kernel.backend for kernel in compiled.plan(X.copy()).kernels} == {tidu.Backend.CPU}


def test_assembly_in_a_long_loop_is_unrolled():
    def call(x):
        A = sparse.lil_array((80, 80))
        for i in range(80):
            A[i, 79 - i] = x[i % 6] + i
        return A @ np.arange(80)

    np.testing.assert_allclose(tidu.jit(call)(X), call(X))


def test_an_array_leaves_its_operators_to_a_matrix():
    def call(x):
        total, plain = square(x), DENSE.copy()
        total += P
        plain -= traced(x)
        return total, plain, np.float64(2) * traced(x) @ V

    agrees(call, second_order=False, compiles=False)


def test_integers_and_empty_matrices():
    def call(x):
        A, empty = traced(x), sparse.coo_array((x[:0], ([], [])), shape=(4, 4))
        return dense(A @ x[:4], A.sum(0), A.mean(), A / 2, A.max(), empty @ x[:4], empty @ A, empty + A, empty.sum(1))

    for ours, theirs in zip(tidu.jit(call)(np.arange(6)), call(np.arange(6))):
        np.testing.assert_allclose(ours, theirs, strict=True)


class Subclass(sparse.csr_array):
    pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: sparse.coo_array((x, (np.argsort(x), ROWS[:6]))), "pattern of a sparse matrix must be known"),
        (lambda x: traced(x)[np.argmax(x[:4])], "pattern of a sparse matrix must be known"),
        (lambda x: traced(x) > 0, r"result of csr_array.__gt__ must be known"),
        (lambda x: traced(x).nanmax(), r"csr_array does not support \.nanmax"),
        (lambda x: traced(x, sparse.lil_array).rows, r"lil_array does not support \.rows"),
        (lambda x: traced(x).sum(out=np.zeros(())), "the argument `out`"),
        (lambda x: traced(x) / P, "division by a sparse matrix"),
        (lambda x: P + x[0], "adding a scalar"),
        (lambda x: P @ x, r"cannot contract a sparse array of shape \(4, 4\)"),
        (lambda x: Subclass(P) @ x[:4], "what makes a Subclass special"),
        (lambda x: tidu.vmap(traced)(np.stack([x, x])), "no batch of sparse matrices"),
        (lambda x: tidu.jit(lambda A: A.sum())(P.tolil()), r"Convert it with \.tocsr"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(tidu.Error, match=message):
        tidu.jit(call)(X)
