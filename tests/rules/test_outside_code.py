"""What an author can say of an `impl`: that it is elementwise, that it needs no copies, and its VJP."""

import functools
import math

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tidu

X = np.array([0.3, -1.2, 2.0])
LARGE = np.linspace(0, 1, 40_000)
reference = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
anywhere = pytest.mark.parametrize("wrap", [lambda f: f, reference, tidu.jit], ids=["plain", "reference", "jit"])


def first(x, *others, **params):
    return x


@anywhere
def test_an_elementwise_impl_gets_the_whole_batch_in_one_shape(wrap):
    shapes = []
    op = tidu.Primitive("op", lambda a, b: shapes.append((a.shape, b.shape)) or a - b, first, elementwise=True)
    grid = np.arange(12.0).reshape(3, 4)
    assert_allclose(wrap(tidu.vmap(op, (None, 0)))(X, grid[0]), X - grid[0][:, None])
    assert_allclose(wrap(tidu.vmap(tidu.vmap(op, (0, None)), (1, 0)))(grid, grid[0]), grid.T - grid[0][:, None])
    assert shapes == [((4, 3), (4, 3))] * 2


def test_a_ufunc_batches_by_itself_but_a_generalised_one_loops():
    def names(f, *arguments):
        return [node.operation.name for node in tidu.make_graph(f)(*arguments).nodes]

    sici = tidu.Primitive("sici", scipy.special.sici, lambda x: (x, x))
    assert "scan" not in names(tidu.vmap(sici), X)
    assert_allclose(tidu.vmap(sici)(X), scipy.special.sici(X))
    product, grids = tidu.Primitive("product", np.matmul, first), np.arange(27.0).reshape(3, 3, 3)
    assert_allclose(tidu.vmap(product, (None, 2))(grids[0], grids), [grids[0] @ grids[..., i] for i in range(3)])


@anywhere
@pytest.mark.parametrize(("impl", "infer"), [(math.sin, first), (np.sin, lambda x: tidu.ArrayType((), float))])
def test_an_impl_or_an_infer_for_scalars_still_loops(wrap, impl, infer):
    assert_allclose(wrap(tidu.vmap(tidu.Primitive("sine", impl, infer)))(X), np.sin(X))


@anywhere
@pytest.mark.parametrize("x", [X, LARGE, LARGE[::2], np.array(1.0), np.ones((0, 2))])
def test_without_copies_a_write_raises(wrap, x):
    with pytest.raises(ValueError, match="read-only"):
        wrap(tidu.Primitive("write", lambda x: np.negative(x, out=x), first, copies=False))(x)


@anywhere
def test_without_copies_a_large_operand_is_the_callers_memory_and_cannot_be_unlocked(wrap):
    seen = []
    op = wrap(tidu.Primitive("op", lambda x: seen.append(x) or -x, first, copies=False))
    assert_array_equal([op(LARGE) for _ in range(3)], [-LARGE] * 3)
    assert all(np.shares_memory(view, LARGE) for view in seen)
    with pytest.raises(ValueError, match="WRITEABLE"):
        seen[0].flags.writeable = True


@anywhere
@pytest.mark.parametrize("copies", [True, False])
@pytest.mark.parametrize("x", [X, LARGE])
def test_a_result_shares_no_memory_with_an_operand_a_buffer_or_another_result(wrap, copies, x):
    buffer = np.empty_like(x)

    def impl(x):
        twice = 2 * x
        return x, x[::-1], np.add(x, 1, out=buffer), buffer[:], twice, twice, twice.reshape(x.shape)

    op = wrap(tidu.Primitive("op", impl, lambda x: (x,) * 7, copies=copies))
    arrays = [x, buffer, *op(x), *op(-x)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.writeable for array in arrays)
    assert_array_equal(arrays[2:9], [x, x[::-1], x + 1, x + 1, 2 * x, 2 * x, 2 * x])


def test_a_derivative_keeps_its_operand_although_the_caller_then_writes_to_it():
    op = tidu.Primitive("op", np.multiply, first, copies=False)
    op.def_derivative(lambda a, b: b, lambda a, b: a)
    weights = LARGE.copy()
    _, pull = tidu.vjp(lambda x: op(x, weights), LARGE)
    weights[:] = 0
    assert_array_equal(pull(np.ones_like(LARGE))[0], LARGE)


power = tidu.Primitive(
    "power",
    lambda x, w, n, *, gain: (gain * w @ x**n, n + 1, np.sum(x)),
    lambda x, w, n, *, gain: (x.with_shape(()), n, x.with_shape(())),
)


@power.def_vjp
def _(primals, outputs, cotangents, *, gain):
    (x, w, n), (ct, of_integer, of_sum) = primals, cotangents
    assert of_integer is None
    assert type(x) is np.ndarray
    return [float(ct) * gain * w * int(n) * x ** (n - 1) + of_sum, ct * gain * x**n, None]


def by_rule(x, w):
    return np.sin(power(x, w, 3, gain=2.0)[0])


def by_numpy(x, w):
    return np.sin(2.0 * w @ x**3)


def in_a_loop(f):
    return lambda x, w: np.sum(tidu.scan(lambda x, _: (x * f(x, w), None), x, np.zeros(3))[0])


@anywhere
@pytest.mark.parametrize(
    "gradient",
    [
        lambda f: tidu.grad(f, (0, 1)),
        lambda f: tidu.grad(tidu.jit(f), 1),
        lambda f: tidu.grad(in_a_loop(f), (0, 1)),
        lambda f: tidu.grad(tidu.checkpoint(f)),
        lambda f: lambda x, w: tidu.vmap(tidu.grad(f), (0, None))(np.stack([x, -x / 2]), w),
        lambda f: tidu.jacrev(lambda x, w: tidu.vmap(f, (None, 0))(x, np.stack([w, -w / 2])), (0, 1)),
    ],
)
def test_a_vjp_rule_of_outside_code_gives_reverse_mode(wrap, gradient):
    assert_allclose(wrap(gradient(by_rule))(X, X / 7), gradient(by_numpy)(X, X / 7))


@anywhere
@pytest.mark.parametrize("derivative", [tidu.jacfwd, tidu.hessian, lambda f: tidu.jacrev(tidu.grad(f))])
def test_a_vjp_rule_refuses_forward_mode_and_second_order(wrap, derivative):
    with pytest.raises(tidu.MissingRuleError, match="power has only a VJP rule"):
        wrap(derivative(by_rule))(X, X)


@anywhere
def test_an_elementwise_vjp_rule_leaves_discarded_entries_out(wrap):
    root = tidu.Primitive("root", lambda x, a: a * np.sqrt(x), first, elementwise=True)
    root.def_vjp(lambda p, y, ct: [ct[0] * y[0] / (2 * p[0]), ct[0] * np.sqrt(p[0])])
    with np.errstate(all="ignore"):
        dx, da = wrap(tidu.grad(lambda x, a: np.sum(np.where(x > 0, root(x, a), 0)), (0, 1)))(X, np.full(3, 3.0))
    assert_allclose(dx, [1.5 / 0.3**0.5, 0, 1.5 / 2**0.5])
    assert_allclose(da, [0.3**0.5, 0, 2**0.5])


def test_the_vjp_rule_of_a_ufunc_may_sum_for_an_operand_that_was_broadcast():
    scale = tidu.Primitive("scale", np.multiply, first)
    scale.def_vjp(lambda p, y, ct: [ct[0] * p[1], np.sum(ct[0] * p[0])])
    gradient = tidu.grad(lambda x, a: np.sum(scale(x, a)), 1)
    assert_allclose(tidu.vmap(gradient)(np.outer(X, X), X), X * X.sum())


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda p, y, ct: ct[0], "must return a list"),
        (lambda p, y, ct: ct, "returned 1 values"),
        (lambda p, y, ct: [ct[0][:2], None], r"float64\[2\]"),
        (lambda p, y, ct: [2.0, None], r"float64\[\]"),
    ],
)
def test_a_faulty_vjp_rule_is_refused_at_its_line(rule, message):
    op = tidu.Primitive("culprit", lambda x, y: x + y, first)
    op.def_vjp(rule)
    with pytest.raises(tidu.RuleError, match=f"VJP rule of culprit .*{message}") as caught:
        tidu.jacrev(op)(X, X)
    assert caught.value.source.line == rule.__code__.co_firstlineno
