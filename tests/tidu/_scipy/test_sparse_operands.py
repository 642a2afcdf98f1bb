"""Sparse matrices as the operands and the parameters of a user's primitive."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import spsolve

import tidu

DENSE = np.array([[4.0, 1, 0], [0, 3, -1], [2, 0, 5]])
B = np.array([1.0, -2.0, 0.5])
reference = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
anywhere = pytest.mark.parametrize("wrap", [lambda f: f, reference, tidu.jit], ids=["plain", "reference", "jit"])


def solved(a, b):
    assert type(a).__module__.startswith("scipy.sparse")
    return spsolve(a.tocsc(), b)


by_jvp, by_vjp = (tidu.Primitive("solve", solved, lambda a, b: b.with_shape(a.shape[1:])) for _ in range(2))
by_parameter = tidu.Primitive("solve", lambda b, *, a: solved(a, b), lambda b, *, a: b.with_shape(a.shape[1:]))
by_parameter.def_linear(lambda g, *, a: by_parameter(g, a=a.T))


@by_jvp.def_jvp
def _(builder, primals, outputs, tangents):
    (a, _), (x,), (da, db) = primals, outputs, tangents
    return [by_jvp(a, (0 if db is None else db) - (0 if da is None else da @ x))]


by_jvp.def_transpose(lambda builder, cts, inputs: [None, by_jvp(inputs[0].primal.T, cts[0])])


@by_vjp.def_vjp
def _(primals, outputs, cotangents):
    adjoint = solved(primals[0].T, cotangents[0])
    return [-np.outer(adjoint, outputs[0]), adjoint]


def dense_solve(a, b):
    return np.linalg.solve(a.toarray(), b)


@anywhere
@pytest.mark.parametrize("op", [by_jvp, by_vjp], ids=["jvp", "vjp"])
@pytest.mark.parametrize(
    "kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.dia_array, sparse.bsr_array]
)
def test_a_sparse_operand_is_scipys_own_to_the_impl_and_has_a_derivative(wrap, op, kind):
    a = kind(DENSE)
    assert_allclose(wrap(op)(a, B), np.linalg.solve(DENSE, B))
    (da, db), (expected_da, expected_db) = (
        wrap(tidu.grad(lambda a, b, solve=solve: np.sum(solve(a, b) ** 2), (0, 1)))(a, B) for solve in (op, dense_solve)
    )
    assert_allclose(da.toarray(), expected_da.toarray())
    assert_allclose(db, expected_db)


@anywhere
@pytest.mark.parametrize("transform", [tidu.hessian, lambda f: lambda s: tidu.vmap(tidu.grad(f))(np.stack([s, 2 * s]))])
def test_a_matrix_that_is_built_inside_has_second_derivatives_and_batches(wrap, transform):
    def loss(solve, shift):
        return np.sum(solve(sparse.csr_array(DENSE) + sparse.diags_array(shift), B * shift) ** 2)

    got, expected = (wrap(transform(functools.partial(loss, solve)))(B / 3) for solve in (by_jvp, dense_solve))
    assert_allclose(got, expected)


@anywhere
def test_a_transpose_rule_gives_a_matrix_its_cotangent_and_other_rules_see_matrices(wrap):
    calls = []
    product = tidu.Primitive("product", lambda a, x: calls.append(1) or a @ x, lambda a, x: x)
    product.def_jvp(lambda builder, p, y, t: [product(t[0], p[1])])

    @product.def_transpose
    def _(builder, cotangents, inputs):
        a, x = (each.primal for each in inputs)
        rows = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))
        return [cotangents[0][rows] * x[a.indices], None]

    product.def_batch(lambda values, axes: ([product(values[0], np.moveaxis(values[1], axes[1], 1))], [1]))
    a = sparse.csr_array(DENSE)
    assert_allclose(wrap(tidu.grad(lambda a: product(a, B) @ B))(a).toarray(), np.outer(B, B) * (DENSE != 0))
    calls.clear()
    assert_allclose(wrap(tidu.vmap(lambda x: product(a, x)))(DENSE), DENSE @ DENSE.T)
    product.def_lowering(lambda a, x: a @ x)
    assert_allclose(tidu.jit(product)(a, B), DENSE @ B)
    assert len(calls) == 1


@anywhere
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.lil_matrix, sparse.dok_array])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_sparse_parameter_is_never_stale(wrap, kind):
    a = kind(DENSE)
    gradient = wrap(tidu.grad(lambda b: np.sum(by_parameter(b, a=2 * a))))
    for place in [(0, 0), (0, 0), (0, 0), (0, 2)]:
        for _ in range(3):
            assert_allclose(gradient(B), np.linalg.solve(2 * a.toarray().T, np.ones(3)))
        a[place] += 1


def test_a_backward_function_that_compiled_code_calls_back_may_apply_it_to_a_matrix():
    a, f = sparse.csr_array(DENSE), tidu.custom_vjp(lambda b: b)
    f.defvjp(lambda b: (b, None), lambda _, g: (by_vjp(a, np.array(g.tolist())) if g[0] > 0 else g,))
    assert_allclose(tidu.jit(tidu.grad(lambda b: f(b) @ b))(B), B + np.linalg.solve(DENSE, B))


def test_a_parameter_is_as_it_was_at_the_call_and_no_impl_can_change_it():
    a = sparse.csr_array(DENSE)
    _, pull = tidu.vjp(lambda b: by_parameter(b, a=a), B)
    a.data[:] = 1
    assert_allclose(pull(B)[0], np.linalg.solve(DENSE.T, B))
    spoil = tidu.jit(lambda b: spoiler(b, pair=(a, 1)))
    spoiler = tidu.Primitive("spoil", lambda b, *, pair: (pair[0] @ b, pair[0].data.fill(0))[0], lambda b, *, pair: b)
    assert_allclose([spoil(B), spoil(B), spoiler(B, pair=(a, 1)), a @ B], [(DENSE != 0) @ B] * 4)


def test_an_argument_of_jit_may_be_a_parameter_but_has_no_derivative_there():
    def loss(a, b):
        return np.sum(by_parameter(b, a=a))

    compiled = tidu.jit(tidu.grad(loss, 1))
    for dense in (DENSE, 2 * DENSE):
        assert_allclose(compiled(sparse.csr_array(dense), B), np.linalg.solve(dense.T, np.ones(3)))
    reverse = tidu.Primitive("solve", by_parameter.impl, by_parameter.infer)
    reverse.def_vjp(lambda primals, outputs, cts, *, a: [solved(a.T, cts[0])])
    for op in (by_parameter, reverse):
        with pytest.raises(tidu.TraceError, match="Make it an operand"):
            tidu.grad(lambda a, op=op: np.sum(op(B, a=a)))(sparse.csr_array(DENSE))
