"""What a selection discards contributes nothing, in either mode, with or without `jit`."""

import functools

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tidu
from tidu.ad._tape import Tape

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
jit = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
X, V = np.array([-1.0, 4.0]), np.array([3.0, 5.0])
MODES = {
    "grad": lambda f, x: tidu.grad(f)(x) @ V,
    "jvp": lambda f, x: tidu.jvp(f, (x,), (V,))[1],
    "linearize": lambda f, x: tidu.linearize(f, x)[1](V),
    "jacfwd": lambda f, x: tidu.jacfwd(f)(x) @ V,
    "jacrev": lambda f, x: tidu.jacrev(f)(x) @ V,
}


def assert_slope(f, gradient):
    inner = jit(f)
    found = {name: mode(f, X) for name, mode in MODES.items()}
    for name in ("grad", "jvp"):
        found[f"jit of {name}"] = jit(functools.partial(MODES[name], f))(X)
        found[f"{name} of jit"] = MODES[name](lambda x: inner(x) + 0, X)
    assert found == pytest.approx(dict.fromkeys(found, V @ gradient), nan_ok=True)


def relu(x):
    return np.maximum(x, 0)


def overwritten(x):
    y = x.copy()
    y[0] = 0
    return y


def filled(x):
    y = np.zeros(2)
    y[1] = x[1]
    return y


def by_statement(x):
    return np.stack([entry if entry > 0 else 0.0 for entry in x])


def by_cond(x):
    return tidu.cond(x > 0, lambda: x, lambda: 0.0)


def by_staged_loop(x):
    y = np.zeros(2)
    for i in range(np.sum(x > 0)):
        y[i + 1] = x[1]
    return y


relu_by_jvp = tidu.custom_jvp(relu)
relu_by_jvp.defjvp(lambda p, t: (relu(*p), np.where(p[0] > 0, t[0], 0)))
relu_by_vjp = tidu.custom_vjp(relu)
relu_by_vjp.defvjp(lambda x: (relu(x), x), lambda x, g: (np.where(x > 0, g, 0),))

# Each gives [0, x[1]] all round X.
SELECTIONS = {
    "maximum": relu,
    "where": lambda x: np.where(x > 0, x, 0),
    "clip": lambda x: np.clip(x, 0, 10),
    "max": lambda x: np.max(np.stack([x, np.zeros(2)]), axis=0),
    "stack": lambda x: np.stack([0.0, x[1]]),
    "concatenate": lambda x: np.concatenate([np.zeros(1), x[1:]]),
    "pad": lambda x: np.pad(x[1:], (1, 0)),
    "triu": lambda x: np.triu(np.stack([x, x]))[1],
    "bincount": lambda x: np.bincount([1], x[1:], minlength=2),
    "overwritten": overwritten,
    "filled": filled,
    "cumsum": lambda x: np.cumsum(relu(x)),
    "sum": lambda x: np.sum(np.stack([relu(x), 3 * relu(x)]), axis=0) / 4,
    "matmul": lambda x: relu(x)[:, None] @ np.ones(1),
    "statement": by_statement,
    "cond": lambda x: np.stack([by_cond(x[0]), by_cond(x[1])]),
    "mapped cond": tidu.vmap(by_cond),
    "ys": lambda x: tidu.scan(lambda c, entry: (c, relu(entry)), 0.0, x)[1],
    "first carry": lambda x: tidu.scan(lambda c, entry: (entry, c), 0.0, x[::-1])[1],
    "last carry": lambda x: tidu.while_loop(lambda c: c[0] < 0, relu, x),
    "staged loop": by_staged_loop,
    "checkpoint": tidu.checkpoint(relu),
    "custom_jvp": relu_by_jvp,
    "custom_vjp": relu_by_vjp,
}

root_by_jvp = tidu.custom_jvp(np.sqrt)
root_by_jvp.defjvp(lambda p, t: (root_by_jvp(*p), t[0] * 0.5 / np.sqrt(p[0])))
root_by_vjp = tidu.custom_vjp(np.sqrt)
root_by_vjp.defvjp(lambda x: (root_by_vjp(x), x), lambda x, g: (g * 0.5 / np.sqrt(x),))
same_by_vjp = tidu.custom_vjp(lambda x: x)
same_by_vjp.defvjp(lambda x: (x, None), lambda _, g: (g,))

ROOTS = {
    "xs": lambda x: tidu.scan(lambda c, entry: (c, np.sqrt(entry)), 0.0, x)[1],
    "constant": lambda x: tidu.fori_loop(0, 2, lambda i, c: c + np.sqrt(x) / 2, np.zeros(2)),
    "carry": lambda x: tidu.while_loop(lambda c: c[1] > 3, np.sqrt, x),
    "cond": lambda x: tidu.cond(x[1] > 0, np.sqrt, np.negative, x),
    "checkpoint": tidu.checkpoint(np.sqrt),
    "vmap": tidu.vmap(np.sqrt),
    "custom_jvp": root_by_jvp,
    "custom_vjp": root_by_vjp,
    "mapped custom_vjp": tidu.vmap(root_by_vjp),
    "before custom_vjp": lambda x: same_by_vjp(np.sqrt(x)),
}
IMPLICIT_ROOTS = {
    "square": tidu.custom_root(lambda y, x: y * y - x)(lambda x: np.sqrt(x)),
    "linear": tidu.custom_root(lambda y, x: y - np.sqrt(x))(lambda x: np.sqrt(x)),
}
IMPLICIT_ROOTS["mapped"] = tidu.vmap(IMPLICIT_ROOTS["square"])


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_constant_entry_may_meet_an_infinite_slope(name):
    assert_slope(lambda x: np.sum(np.sqrt(SELECTIONS[name](x))), [0, 0.25])


@pytest.mark.parametrize("name", ROOTS)
def test_a_constant_entry_stays_so_inside_loops_branches_and_rules(name):
    assert_slope(lambda x: np.sum(ROOTS[name](relu(x))), [0, 0.25])


@pytest.mark.parametrize("name", ROOTS | IMPLICIT_ROOTS)
def test_where_hides_a_nan_and_without_it_the_nan_shows(name):
    root = (ROOTS | IMPLICIT_ROOTS)[name]
    assert_slope(lambda x: np.sum(np.where(x > 0, root(x), x)), [1, 0.25])
    for mode in (tidu.grad, tidu.jacfwd):
        assert np.isnan(mode(lambda x: np.sum(root(x)))(X)[0])


def test_a_zero_that_is_not_structural_leaves_the_singularity_visible():
    assert_slope(lambda x: np.sum(np.sqrt(relu(x + 1) ** 2)), [np.nan, 1])


def test_an_unused_result_of_a_custom_vjp_is_discarded():
    both = tidu.custom_vjp(lambda x: (2 * x, np.sqrt(x)))
    both.defvjp(lambda x: (both(x), x), lambda x, g: (2 * g[0] + g[1] * 0.5 / np.sqrt(x),))
    assert_slope(lambda x: np.sum(both(x)[0]), [2, 2])


def test_a_backward_function_that_cannot_be_followed_is_still_called_under_a_mask():
    f = tidu.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (np.frompyfunc(lambda y: float.__mul__(y, 2), 1, 1)(g).astype(float),))
    gradient = tidu.grad(lambda x: np.sum(np.where(x > 0, f(np.sin(x)), 0)))
    assert_allclose([gradient(X), jit(gradient)(X)], [[0, 2 * np.cos(4)]] * 2)


def test_an_equation_that_is_not_finite_spoils_the_unknowns_that_are_coupled_to_it():
    solve = tidu.custom_root(lambda y, x: np.stack([y[0] - np.sqrt(x[0]), y[0] + y[1] - x[1]]))(lambda x: np.ones(2))
    assert np.isnan(tidu.jvp(solve, (X,), (V,))[1]).all()


@pytest.mark.parametrize("wrap", [lambda f: f, jit, tidu.jit])
def test_second_derivatives_agree(wrap):
    def f(x):
        return np.sum(scipy.special.entr(np.stack([x[1], 0.0])) + np.where(x > 0, root_by_vjp(x), 0) + np.sqrt(relu(x)))

    expected = np.diag([0, -1 / 4 - 2 / 32])
    for outer in (tidu.jacfwd, tidu.jacrev):
        for inner in (tidu.jacfwd, tidu.grad):
            assert_allclose(wrap(outer(inner(f)))(X), expected)
    assert_allclose(wrap(lambda x: tidu.hvp(f, (x,), (V,)))(X), expected @ V)


def test_supports_compile_at_symbolic_sizes():
    def f(x):
        return np.sum(np.sqrt(tidu.scan(lambda c, entry: (c + relu(entry),) * 2, 0.0, np.pad(x, 1))[1]))

    assert tidu.jit(lambda x, v: tidu.jvp(f, (x,), (v,))[1], shapes=["n", "n"])(X, V) == 2.5


def by_python_loop(n, work):
    total = 7.0
    for _ in range(n):
        total = total + work()
    return total


UNREACHED = {
    "fori_loop": lambda n, work: tidu.fori_loop(0, n, lambda i, c: c + work(), 7.0),
    "while_loop": lambda n, work: tidu.while_loop(lambda c: c < 7 + n, lambda c: c + work(), 7.0),
    "cond": lambda n, work: tidu.cond(n > 0, work, lambda: 7.0),
    "switch": lambda n, work: tidu.switch(n, [lambda: 7.0, work]),
    "for": by_python_loop,
}


@pytest.mark.parametrize("name", UNREACHED)
@pytest.mark.parametrize(
    ("work", "error"),
    [
        (lambda matrix, place: np.linalg.solve(matrix, V).sum(), np.linalg.LinAlgError),
        (lambda matrix, place: V[place], IndexError),
    ],
)
def test_work_fails_only_if_control_reaches_it(name, work, error):
    def f(n, matrix, place):
        return UNREACHED[name](n, lambda: work(matrix, place))

    def on_constants(n):
        return f(n, np.zeros((2, 2)), 9)

    compiled = jit(f)
    for g in (on_constants, jit(on_constants), lambda n: compiled(n, np.zeros((2, 2)), 9)):
        assert g(0) == 7
        with pytest.raises(error):
            g(1)
    assert tidu.vmap(on_constants)(np.zeros(2, int)).tolist() == [7, 7]
    assert tidu.grad(lambda x: x * on_constants(0))(1.0) == 7


def test_masks_are_worked_out_only_if_the_gradient_has_a_nan_without_them(monkeypatch):
    walks = []
    monkeypatch.setattr(Tape, "_sweep", lambda *given, sweep=Tape._sweep: walks.append(1) or sweep(*given))
    gradient = tidu.grad(lambda x: np.sum(np.where(x > 1, np.sqrt(x), x)[1:]))
    assert gradient(np.array([4.0, 4, 0.5])).tolist() == [0, 0.25, 1] and not walks
    assert gradient(np.array([0.0, 4, 0])).tolist() == [0, 0.25, 1] and len(walks) == 1
    assert gradient(np.array([4.0, 4, 0.5])).tolist() == [0, 0.25, 1] and len(walks) == 1
    assert gradient(np.array([0.0, 4, 0])).tolist() == [0, 0.25, 1] and len(walks) == 2


def test_a_users_rule_runs_once_and_never_sees_a_nan_that_was_discarded():
    seen = []
    watched = tidu.custom_vjp(lambda x: x)
    watched.defvjp(lambda x: (x, None), lambda _, cotangent: seen.append(1) or (np.nan_to_num(cotangent, nan=7),))
    gradient = tidu.grad(lambda x: np.sum(np.where(x > 1, np.sqrt(watched(x)), 0)))
    assert gradient(np.array([0.0, 4])).tolist() == [0, 0.25] and len(seen) == 1
