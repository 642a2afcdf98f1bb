import functools
import itertools
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose

import tidu
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower

X = np.array([0.3, -1.2, 2.0])
jit = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)


def wrong_by_jvp(w):
    """w sin(x), with three times the true slope in x, so that ignoring the rule shows."""
    f = tidu.custom_jvp(lambda x: w * np.sin(x))
    f.defjvp(lambda primals, tangents: (f(*primals), 3 * w * np.cos(primals[0]) * tangents[0]))
    return f


def wrong_by_vjp(w):
    f = tidu.custom_vjp(lambda x: w * np.sin(x))
    f.defvjp(lambda x: (f(x), np.cos(x)), lambda slope, g: (3 * w * slope * g,))
    return f


def scanned(f):
    return lambda *xs: tidu.scan(lambda carry, row: (carry, f(*row)), 0.0, tuple(np.stack([x, x]) for x in xs))[1][1]


def mapped(f):
    return lambda *xs: tidu.vmap(f)(*[np.stack([2 * x, x]) for x in xs])[1]


def forward(f):
    return lambda x, w: tuple(tidu.jvp(f, (x, w), direction)[1] for direction in [(1.0, 0.0), (0.0, 1.0)])


def reverse(f):
    return tidu.grad(f, (0, 1))


WRAPPERS = {"jit": jit, "vmap": mapped, "scan": scanned}
STACKS = [stack for depth in range(3) for stack in itertools.product(WRAPPERS, repeat=depth)]
both_kinds = pytest.mark.parametrize("make", [wrong_by_jvp, wrong_by_vjp])


def wrapped(f, stack):
    return functools.reduce(lambda f, name: WRAPPERS[name](f), stack, f)


@both_kinds
@pytest.mark.parametrize("stack", STACKS, ids="-".join)
@pytest.mark.parametrize("derivative", [forward, reverse])
def test_the_rule_and_the_closure_are_differentiated_in_every_nesting(make, stack, derivative):
    def f(x, w):
        return make(w)(x)

    expected = 3 * 2.0 * np.cos(0.5), np.sin(0.5)
    assert_allclose(derivative(wrapped(f, stack))(0.5, 2.0), expected)
    for position in range(2):
        outside = wrapped(lambda x, w, position=position: derivative(f)(x, w)[position], stack)
        assert_allclose(outside(np.float64(0.5), np.float64(2.0)), expected[position])


@both_kinds
@pytest.mark.parametrize("stack", STACKS[:4], ids="-".join)
@pytest.mark.parametrize("outer", [forward, reverse])
def test_second_derivatives_flow_through_residuals_and_closures(make, stack, outer):
    slope = tidu.grad(wrapped(lambda x, w: make(w)(x), stack))
    assert_allclose(outer(slope)(0.5, 2.0), (-6 * np.sin(0.5), 3 * np.cos(0.5)))


@both_kinds
def test_a_closure_may_be_traced_further_in_than_the_argument(make):
    assert_allclose(tidu.grad(lambda x: np.sum(tidu.vmap(lambda w: make(w)(x))(X)))(0.5), 3 * X.sum() * np.cos(0.5))
    assert_allclose(tidu.grad(lambda x: tidu.grad(lambda w: make(w)(x))(2.0))(0.5), np.cos(0.5))


@both_kinds
def test_a_closure_is_differentiated_when_the_argument_is_constant(make):
    assert_allclose(tidu.grad(lambda w: make(w)(0.5))(2.0), np.sin(0.5))


@both_kinds
def test_the_rule_holds_in_branches_while_loops_checkpoints_and_at_symbolic_sizes(make):
    f = make(2.0)
    for g in (
        tidu.vmap(lambda x: tidu.cond(x > 0, f, lambda x: f(x) + 1, x)),
        lambda x: tidu.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, f(c[1])), (0, x))[1],
        tidu.checkpoint(f),
        jit(tidu.vmap(f), shapes=("n",)),
    ):
        assert_allclose(jit(tidu.grad(lambda x, g=g: np.sum(g(x))))(X), 6 * np.cos(X))
    assert_allclose(jit(tidu.jacfwd(f), shapes=("n",))(X), np.diag(6 * np.cos(X)))


HIDDEN = []


@pytest.mark.parametrize("wrap", [lambda f: f, jit, mapped])
def test_a_traced_global_has_the_derivative_of_the_body(wrap):
    f = tidu.custom_vjp(lambda x: HIDDEN[-1] * x)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g,))

    def loss(x):
        HIDDEN.append(x * 2)
        return f(x)

    assert tidu.grad(wrap(loss))(1.0) == 1 + 2


def test_a_traced_value_that_cannot_be_found_is_refused_rather_than_dropped():
    f = tidu.custom_vjp(lambda x: globals()["HID" + "den".upper()][-1] * x)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g,))
    with pytest.raises(tidu.TraceError, match="Pass that value as an argument"):
        tidu.grad(lambda x: HIDDEN.append(x * 2) or f(x))(1.0)


@tidu.custom_vjp
def clip_gradient(x, limit=1.0):
    return x


def _clip_forward(x, limit):
    return x, limit


def _clip_backward(limit, g):
    return np.clip(g, -limit, limit), None


clip_gradient.defvjp(_clip_forward, _clip_backward)


@pytest.mark.parametrize("stack", STACKS[:4], ids="-".join)
def test_a_backward_function_need_not_be_linear(stack):
    loss = wrapped(lambda x: np.sum(clip_gradient(x, limit=1.5) * X), stack)
    assert_allclose(tidu.grad(loss)(X), np.clip(X, -1.5, 1.5))
    assert_allclose(jit(tidu.grad(loss))(X), np.clip(X, -1.5, 1.5))


def test_a_shared_argument_is_clipped_for_each_example_and_then_summed():
    def loss(x):
        return np.sum(tidu.vmap(lambda w, limit: w * clip_gradient(x, limit))(X, np.ones(3)))

    assert_allclose(tidu.grad(loss)(1.0), np.clip(X, -1, 1).sum())


def test_forward_mode_refuses_a_backward_function_that_is_not_linear():
    with pytest.raises(tidu.LinearityError, match="forward mode through clip_gradient"):
        tidu.jvp(clip_gradient, (X,), (X,))


def test_a_custom_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(clip_gradient)) is clip_gradient


@tidu.custom_vjp
def outside_solve(a, b):
    return scipy.linalg.solve(a, b)


def _solve_forward(a, b):
    factors = scipy.linalg.lu_factor(a)
    x = scipy.linalg.lu_solve(factors, b)
    return x, (factors, x)


def _solve_backward(residuals, g):
    factors, x = residuals
    y = scipy.linalg.lu_solve(factors, g, trans=1)
    return -y[:, None] * x, y


outside_solve.defvjp(_solve_forward, _solve_backward)
A = np.diag([3.0, 4.0, 5.0]) + X


def test_both_functions_may_call_scipy_without_jit():
    inverse = np.linalg.inv(A)
    gradient = tidu.grad(lambda b: np.sum(outside_solve(A, b)))
    rows = np.stack([X, 2 * X])
    assert_allclose(gradient(X), inverse.sum(0))
    assert_allclose(tidu.jacrev(outside_solve, 1)(A, X), inverse)
    assert_allclose(tidu.vmap(gradient)(rows), [inverse.sum(0)] * 2)
    in_loop = tidu.grad(lambda rows: np.sum(tidu.vmap(outside_solve, (None, 0))(A, rows)))
    assert_allclose(in_loop(rows), [inverse.sum(0)] * 2)


@pytest.mark.parametrize("stack", STACKS[:4], ids="-".join)
@pytest.mark.parametrize("compile", [jit, tidu.jit])
def test_compiled_code_calls_back_an_untraceable_backward_function(stack, compile):
    f = tidu.custom_vjp(lambda x: 2 * x)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (np.asarray(g) * scipy.special.j0(np.asarray(x)),))
    assert_allclose(compile(tidu.grad(wrapped(lambda x: np.sum(f(x)), stack)))(X), scipy.special.j0(X))


def test_a_backward_function_runs_once_and_sees_concrete_values():
    seen = []
    f = tidu.custom_vjp(lambda hook, x: x, nondiff_argnums=(0,))
    f.defvjp(lambda hook, x: (x, None), lambda hook, _, g: (hook(g) or g,))
    tidu.grad(lambda x: np.sum(f(seen.append, x) * X))(X)
    assert [type(g) for g in seen] == [np.ndarray]
    assert_allclose(seen[0], X)


def test_rules_may_branch_on_values_at_every_order():
    f = tidu.custom_jvp(lambda x: x**3 if x > 0 else -x)
    f.defjvp(lambda p, t: (f(*p), t[0] * (3 * p[0] ** 2 if p[0] > 0 else -1.0)))
    g = tidu.custom_vjp(lambda x: x**3 if x > 0 else -x)
    g.defvjp(lambda x: (g(x), x), lambda x, ct: (ct * 3 * x**2 if x > 0 else -ct,))
    for h in (f, g):
        assert [tidu.grad(h)(2.0), tidu.grad(h)(-2.0), tidu.grad(tidu.grad(h))(2.0)] == [12, -1, 12]
        assert tidu.hessian(h)(2.0) == 12


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_rule_may_call_its_function_with_other_static_arguments(wrap):
    power = tidu.custom_jvp(lambda n, x: x**n, nondiff_argnums=(0,))
    power.defjvp(lambda n, p, t: (power(n, *p), n * power(n - 1, *p) * t[0]))
    assert tidu.grad(tidu.grad(tidu.grad(wrap(lambda x: power(5, x)))))(2.0) == 240


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_trees_keywords_integers_and_none_cotangents_are_accepted(wrap):
    @tidu.custom_vjp
    def pick(table, index, unused, label="x", *, scale=1.0):
        return {"value": scale * table["w"][index], "index": index + 1}

    def backward(residuals, g, *, scale):
        index, (size,) = residuals
        hits = index[:, None] == np.arange(size)
        return {"w": scale * np.sum(hits * g["value"][:, None], axis=0), "b": None}, None, None, None

    pick.defvjp(lambda t, i, u, label, *, scale: (pick(t, i, u, scale=scale), (i, t["w"].shape)), backward)

    def loss(table, unused, index):
        return np.sum(pick(table, unused=unused, index=index, scale=2.0)["value"])

    table, unused = tidu.grad(wrap(loss), (0, 1))({"w": X, "b": 1.0}, (X, X), np.array([0, 2, 2]))
    assert_allclose(table["w"], [2, 0, 4])
    assert table["b"] == 0
    assert not np.any(unused)


@pytest.mark.parametrize("stack", STACKS[:4], ids="-".join)
def test_a_pullback_may_be_saved_as_the_residual(stack):
    f = tidu.custom_vjp(np.sin)
    f.defvjp(lambda x: tidu.vjp(np.sin, x), lambda pull_back, g: pull_back(2 * g))
    assert_allclose(tidu.grad(tidu.grad(wrapped(f, stack)))(0.5), -2 * np.sin(0.5))


def test_the_slope_in_a_constant_argument_is_left_out_even_if_it_is_infinite():
    f = tidu.custom_jvp(lambda x, y: x + np.sqrt(y))
    f.defjvps(lambda dx, result, x, y: dx, lambda dy, result, x, y: dy * 0.5 / np.sqrt(y))
    with np.errstate(all="ignore"):
        assert tidu.jvp(lambda x: f(x, 0.0), (1.0,), (1.0,))[1] == 1
        assert jit(tidu.grad(f))(1.0, 0.0) == 1
    assert tidu.grad(f, (0, 1))(1.0, 4.0) == (1, 0.25)


def test_a_rule_may_apply_its_own_function_to_a_tangent():
    f = tidu.custom_jvp(lambda x: np.cumsum(x))
    f.defjvp(lambda p, t: (f(*p), f(*t)))
    assert_allclose(tidu.grad(lambda x: np.sum(f(x)))(X), [3, 2, 1])


def test_a_method_may_have_a_custom_derivative():
    class Layer:
        def __init__(self, weight):
            self.weight = weight

        @tidu.custom_vjp
        def apply(self, x):
            return self.weight * x

        apply.defvjp(lambda self, x: (self.apply(x), self), lambda self, g: (None, 3 * self.weight * g))

    assert tidu.grad(jit(lambda x, w: Layer(w).apply(x)), (0, 1))(5.0, 2.0) == (6, 5)


@both_kinds
def test_float32_stays_float32(make):
    assert tidu.grad(make(2.0))(np.float32(1)).dtype == np.float32


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda _, g: g, "tuple of length 1"),
        (lambda _, g: (g, g), "tuple of length 1"),
        (lambda _, g: (g[:2],), r"returned float64\[2\] for a primal that is float64\[3\]"),
        (lambda _, g: ([g],), "structure"),
        (lambda _, g: (1j * g,), "complex128"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_faulty_backward_function_is_refused_at_its_line(backward, message, wrap):
    f = tidu.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), backward)
    with pytest.raises(tidu.RuleError, match=message) as caught:
        wrap(tidu.grad(lambda x: np.sum(f(x))))(X)
    assert caught.value.source.line == backward.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        (lambda p, t: (p[0], t[0] ** 2), tidu.LinearityError),
        (lambda p, t: (p[0], t[0] + 1), tidu.LinearityError),
        (lambda p, t: (p[0], p[0]), tidu.LinearityError),
        (lambda p, t: (p[0], t[0] if t[0] > 0 else -t[0]), tidu.LinearityError),
        (lambda p, t: t[0], tidu.RuleError),
    ],
)
def test_a_faulty_jvp_rule_is_refused_at_its_line(rule, error):
    f = tidu.custom_jvp(lambda x: x)
    f.defjvp(rule)
    with pytest.raises(error) as caught:
        tidu.grad(f)(1.0)
    assert caught.value.source.line == rule.__code__.co_firstlineno


def test_a_rule_whose_result_differs_in_type_from_its_function_is_refused():
    f = tidu.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (np.sum(f(x)), None), lambda _, g: (g,))
    with pytest.raises(tidu.RuleError, match="must give the same result"):
        tidu.grad(lambda x: np.sum(scanned(f)(x)))(X)


@pytest.mark.parametrize(("kind", "hint"), [(tidu.custom_jvp, "defjvp"), (tidu.custom_vjp, "defvjp")])
def test_a_missing_rule_is_needed_only_for_derivatives(kind, hint):
    assert jit(kind(np.exp))(0.0) == 1
    with pytest.raises(tidu.MissingRuleError, match=hint):
        tidu.grad(kind(np.exp))(0.0)


@both_kinds
def test_nothing_opaque_is_left_in_a_compiled_gradient(make):
    graph = inline(lower(tidu.make_graph(tidu.value_and_grad(mapped(lambda x: make(x)(x))))(1.0)))
    assert all(node.operation.primitive._built_in for node in graph.nodes)
