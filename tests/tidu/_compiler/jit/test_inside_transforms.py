"""A jitted function under other transforms: straight inside them, and with Python code in between."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tidu
from tidu._transforms.reverse import run_on_tape

X = np.array([0.3, -1.2, 0.7, 2.0])


def model(x):
    def step(carry, entry):
        return np.tanh(carry * entry + 1), carry

    last, history = tidu.scan(step, x[0], x[1:])
    grown = tidu.while_loop(lambda y: y < 5, lambda y: y * (2 + last**2), np.exp(x[1]))
    return np.sum(np.exp(history) * x[:-1]) + tidu.cond(x[2] > 0, np.sin, np.square, grown)


TRANSFORMS = {
    "grad": tidu.grad,
    "jvp": lambda f: lambda x: tidu.jvp(f, (x,), (np.cos(x),)),
    "vjp": lambda f: lambda x: tidu.vjp(f, x)[1](2.0),
    "linearize": lambda f: lambda x: tidu.linearize(f, x)[1](x),
    "vmap": lambda f: lambda x: tidu.vmap(f)(np.stack([x, -x])),
    "vmap of grad": lambda f: lambda x: tidu.vmap(tidu.grad(f))(np.stack([x, -x])),
    "grad of vmap": lambda f: tidu.grad(lambda x: tidu.vmap(f)(np.stack([x, -x])).sum()),
    "hessian": tidu.hessian,
    "third": lambda f: tidu.grad(lambda x: tidu.grad(lambda y: tidu.grad(f)(y) @ y)(x) @ x),
}


@pytest.mark.parametrize("between", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_stays_compiled_and_agrees_with_the_plain_function(name, between):
    jitted = tidu.jit(model)
    function = TRANSFORMS[name]((lambda x: jitted(x)) if between else jitted)
    assert_allclose(function(X), TRANSFORMS[name](model)(X), rtol=1e-11)
    compiles = jitted.cache_info().compiles
    assert_allclose(function(2 * X), TRANSFORMS[name](model)(2 * X), rtol=1e-11)
    assert jitted.cache_info().compiles == compiles > 0


def test_it_is_one_entry_on_the_tape():
    assert len(run_on_tape("grad", tidu.jit(model), (X,), False).tape._entries) == 1


def test_cheap_values_are_computed_again_and_costly_ones_kept():
    jitted = tidu.jit(lambda x: np.sum(np.sin(np.exp(x[:, None] - x) * 3 + 1)))
    ((_, saved, *_),) = run_on_tape("grad", jitted, (np.ones(50),), False).tape._entries
    assert [value.shape for value in saved] == [(50, 50)]


def test_what_is_discarded_outside_or_inside_leaks_no_nan():
    root, picked = tidu.jit(np.sqrt), tidu.jit(lambda x, y: np.where(x > 0, y, 0).sum())
    x = np.array([-1.0, 4.0])
    with np.errstate(invalid="ignore"):
        for f in (lambda x: root(x)[1], lambda x: picked(x, np.sqrt(x)), lambda x: picked(x, root(x))):
            assert_array_equal(tidu.grad(f)(x), [0.0, 0.25])


@pytest.mark.parametrize("jacobian", [tidu.jacfwd, tidu.jacrev])
def test_one_infinite_slope_spoils_no_other_entry_of_a_jacobian(jacobian):
    root = tidu.jit(np.sqrt)
    assert_array_equal(jacobian(lambda x: root(x))(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize("between", [False, True])
def test_one_plan_serves_every_value_of_a_named_size(between):
    def roughness(x):
        return np.mean(np.exp(x[1:] - x[:-1]))

    jitted = tidu.jit(roughness, shapes=["n"])
    counts = set()
    for n in (2, 3, 7):
        x = np.cos(np.arange(n))
        for transform in (tidu.grad, tidu.jacrev)[: 2 - between]:
            assert_allclose(transform((lambda x: jitted(x)) if between else jitted)(x), tidu.grad(roughness)(x))
        counts.add(jitted.cache_info().compiles)
    assert len(counts) == 1


@pytest.mark.parametrize("between", [False, True])
def test_a_rule_that_needs_values_gets_them(between):
    f = tidu.custom_jvp(np.sin)
    f.defjvp(lambda p, t: (f(p[0]), t[0] * (3.0 if hash(float(p[0])) else 4.0)))
    jitted = tidu.jit(lambda x: 2 * f(x))
    gradient = tidu.grad((lambda x: jitted(x)) if between else jitted)
    assert [gradient(1.0), gradient(0.0)] == [6.0, 8.0]


def test_a_plain_argument_that_changes_after_the_call_does_not_change_the_gradient():
    product, table = tidu.jit(np.dot), np.ones(3)

    def f(x):
        y = product(x, table)
        table[:] = 7
        return y

    assert_array_equal(tidu.grad(f)(np.ones(3)), np.ones(3))


def test_static_arguments_and_clearing_the_cache_reach_its_transforms():
    scale = np.ones(1)
    jitted = tidu.jit(lambda x, power: np.sum(scale * x**power) if power else 0.0 * x, static_argnames="power")
    gradient = tidu.grad(jitted)
    assert [gradient(2.0, 2), gradient(2.0, power=3), gradient(2.0, 0)] == [4, 12, 0]
    scale = 5 * scale
    jitted.clear_cache()
    assert gradient(2.0, 2) == 20


def test_its_derivatives_go_when_it_does():
    jitted = tidu.jit(model)
    tidu.grad(lambda x, f: f(x))(X, jitted), tidu.grad(jitted)(X)
    graph = weakref.ref(jitted.plan(X).graph)
    del jitted
    gc.collect()
    assert graph() is None
