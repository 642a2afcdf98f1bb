"""Effects that have no results, or no rule."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tidu

X = np.array([0.5, 2.0])
reference = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
anywhere = pytest.mark.parametrize("wrap", [lambda f: f, reference, tidu.jit], ids=["plain", "reference", "jit"])


def along_x(f):
    return lambda x: tidu.jvp(f, (x,), (X,))[1]


DERIVATIVES = {
    "grad": tidu.grad,
    "jvp": along_x,
    "jacfwd": tidu.jacfwd,
    "linearize": lambda f: lambda x: tidu.linearize(f, x)[1](X),
    "hessian": tidu.hessian,
    "grad of a call of jit": lambda f: tidu.grad(lambda x: tidu.jit(f)(x)),
    "jvp of a call of jit": lambda f: along_x(lambda x: tidu.jit(f)(x)),
    "grad of cond": lambda f: tidu.grad(lambda x: tidu.cond(x[0] > 0, f, np.sum, x)),
    "grad of scan": lambda f: tidu.grad(lambda x: tidu.scan(lambda t, row: (t + f(row), None), 0.0, x[None])[0]),
    "grad of definition": lambda f: tidu.grad(tidu.definition(f)),
    "grad of checkpoint": lambda f: tidu.grad(tidu.checkpoint(f)),
    "vmap of grad": lambda f: lambda x: tidu.vmap(tidu.grad(f))(x[None]),
    "grad of nested vmap": lambda f: tidu.grad(lambda x: tidu.vmap(tidu.vmap(f))(x[None, None])[0, 0]),
    "grad of vmap": lambda f: tidu.grad(lambda x: tidu.vmap(f)(x[None])[0]),
}


@anywhere
@pytest.mark.parametrize("transform", {"none": lambda f: f, **DERIVATIVES})
def test_effects_whose_results_carry_no_derivative_run_once_and_in_order(wrap, transform):
    seen, transform = [], DERIVATIVES.get(transform, lambda f: f)
    say = tidu.Primitive("say", lambda *xs: seen.append(float(np.sum(xs))), lambda *xs: (), effectful=True)
    tap = tidu.Primitive("tap", lambda x: seen.append(-x.sum()) or x, lambda x: x, effectful=True)

    def f(x):
        say(x)
        tap(x * x)
        say()
        y = tap(tap(x))
        say(np.sin(y) * 2, x)
        return np.sum(x**3 * (y > 1)) + np.sum(tidu.stop_gradient(y))

    expected = transform(lambda x: np.sum(x**3 * (x > 1)) + np.sum(tidu.stop_gradient(x)))(X)
    assert_allclose(wrap(transform(f))(X), expected)
    assert seen == [2.5, -4.25, 0, -2.5, -2.5, pytest.approx(2.5 + 2 * np.sin(X).sum())]


@anywhere
@pytest.mark.parametrize("transform", DERIVATIVES)
@pytest.mark.parametrize("use", [lambda op, x: op(x[0]), lambda op, x: np.sum(np.sin(op(x)) + x)])
def test_an_effect_whose_result_is_differentiated_needs_a_rule(wrap, transform, use):
    tap = tidu.Primitive("tap", lambda x: x, lambda x: x, effectful=True)
    with pytest.raises(tidu.MissingRuleError, match=r"@tap\.def_jvp"):
        wrap(DERIVATIVES[transform](lambda x: use(tap, x)))(X)


@anywhere
def test_an_effect_without_results_runs_for_each_example_and_each_trip(wrap):
    seen = []
    say = tidu.Primitive("say", lambda x: seen.append(float(x)), lambda x: None, effectful=True)
    wrap(tidu.vmap(lambda x: (say(x), x)[1]))(X)
    wrap(lambda x: tidu.while_loop(lambda x: x < 5, lambda x: (say(x), x + 1)[1], x))(3.0)
    wrap(lambda x: tidu.fori_loop(0, 2, lambda i, _: (say(x + i), None)[1], None))(7.0)
    wrap(tidu.vmap(lambda x: tidu.cond(x > 1, say, lambda x: (), x)))(X)
    assert seen == [0.5, 2, 3, 4, 7, 8, 2]


def test_reverse_mode_refuses_to_store_the_results_of_effects_in_ragged_loops():
    noisy = tidu.Primitive("noisy", np.copy, lambda x: x, effectful=True)
    noisy.def_derivative(np.ones_like)

    def f(x, counts):
        for count in counts:
            for _ in range(count):
                x = noisy(np.sin(x))
        return x

    with pytest.raises(tidu.TraceError, match="whose length is data"):
        tidu.jit(tidu.grad(f))(1.0, np.arange(40) % 4)
