"""A rule that runs long after its function's call reads what it would have read at that call."""

import functools
import types

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import tidu

jit = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)
GAINS = (2.0, 3.0, 5.0)
GAIN = 0.0


def by_jvp(gain):
    f = tidu.custom_jvp(lambda x: gain() * x)
    f.defjvp(lambda p, t: (f(*p), gain() * t[0]))
    return f


def by_vjp(gain):
    f = tidu.custom_vjp(lambda x: gain() * x)
    f.defvjp(lambda x: (gain() * x, None), lambda _, g: (gain() * g,))
    return f


def by_root(gain):
    @tidu.custom_root(lambda y, x: y - gain() * x)
    def solve(initial, x):
        return scipy.optimize.brentq(lambda y: y - gain() * x, -1000, 1000)

    return lambda x: solve(0.0, x)


def variable(make, x):
    for k in GAINS:
        x = make(lambda: k)(x)  # noqa: B023
    return x


def deleted_variable(make, x):
    k = 30.0
    x = make(lambda: k)(x)
    del k
    return x


def global_variable(make, x):
    global GAIN
    for GAIN in GAINS:
        x = make(lambda: GAIN)(x)  # noqa: B023
    return x


class Layer:
    def __init__(self):
        self.gain = 0.0

    def read(self):
        return self.gain


def attribute(make, x):
    layer = Layer()
    for layer.gain in GAINS:
        x = make(layer.read)(x)
    return x


def class_attribute(make, x):
    class Settings:
        gain = 0.0

    for Settings.gain in GAINS:
        x = make(lambda: Settings.gain)(x)
    return x


def entry(make, x):
    settings = types.SimpleNamespace(table={})
    for settings.table["gain"] in GAINS:
        x = make(lambda: settings.table["gain"])(x)
    return x


def growing_list(make, x):
    gains = []
    for k in GAINS:
        gains.append(k)
        x = make(lambda: gains[-1])(x)
    return x


def shrinking_list(make, x):
    gains = list(GAINS)
    while gains:
        x = make(lambda: gains[-1])(x)
        gains.pop()
    return x


def reused_array(make, x):
    buffer = np.zeros(2)
    for buffer[1] in GAINS:
        x = make(lambda: buffer[1])(x)
    return x


PLACES = [variable, deleted_variable, global_variable, attribute, class_attribute, entry]
PLACES += [growing_list, shrinking_list, reused_array]
WRAPPERS = {
    "plain": lambda f: f,
    "jit": jit,
    "checkpoint": tidu.checkpoint,
    "scan": lambda f: lambda x: tidu.scan(lambda c, _: (f(c), None), x, length=1)[0],
    "jit inside": lambda f: lambda x: jit(f)(x) + 0,
    "vmap of jit": lambda f: lambda x: tidu.vmap(jit(f))(np.stack([x, x]))[0],
}
every_kind = pytest.mark.parametrize("make", [by_jvp, by_vjp, by_root])
both_rules = pytest.mark.parametrize("make", [by_jvp, by_vjp])


@every_kind
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("wrapper", ["plain", "jit"])
def test_each_call_has_its_own_gain_wherever_that_is_kept(make, place, wrapper):
    f = WRAPPERS[wrapper](lambda x: place(make, x))
    assert_allclose([f(1.0), *tidu.value_and_grad(f)(1.0)], 30)


@every_kind
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_call_has_its_own_gain_in_every_mode_and_order(make, wrapper):
    f = WRAPPERS[wrapper](lambda x: variable(make, x * x))
    assert_allclose([*tidu.jvp(f, (1.0,), (1.0,)), tidu.grad(tidu.grad(f))(1.0)], [30, 60, 60])


@both_rules
@pytest.mark.parametrize("wrapper", ["plain", "jit", "scan"])
def test_a_variable_may_hold_one_traced_gain_after_another(make, wrapper):
    def f(x):
        for k in (2 * x, 3 * x):
            x = make(lambda: k)(x)  # noqa: B023
        return x

    assert_allclose(tidu.value_and_grad(WRAPPERS[wrapper](f))(2.0), [48, 72])


@both_rules
def test_the_index_of_a_staged_loop_may_be_the_gain(make):
    def f(x):
        for i in range(200):
            x = make(lambda: 1 + i / 1e4)(x)  # noqa: B023
        return x

    assert_allclose(tidu.value_and_grad(jit(f))(1.0), np.prod(1 + np.arange(200) / 1e4))


@every_kind
def test_an_array_that_jit_has_frozen_is_frozen_for_the_rules_too(make):
    gains = np.array([2.0])
    f = jit(make(lambda: gains[0]))
    f(1.0)
    gains[0] = 3.0
    assert_allclose([f(1.0), *tidu.value_and_grad(f)(1.0)], 2)
    assert gains[0] == 3


def test_a_pullback_leaves_the_closure_as_it_finds_it():
    gains = [2.0]
    _, pull_back = tidu.vjp(by_vjp(lambda: gains[0] * len(gains)), 1.0)
    gains[:] = 7.0, 8.0
    assert pull_back(1.0) == (2,)
    assert gains == [7, 8]


def test_rules_keep_their_counts_logs_and_workspaces():
    count, log, total = 0, [], np.zeros(1)

    def backward(name, _, g):
        nonlocal count
        count += 1
        log.append(name)
        np.add(total, g, out=total)
        return (2 * g,)

    double = tidu.custom_vjp(lambda name, x: 2 * x, nondiff_argnums=(0,))
    double.defvjp(lambda name, x: (2 * x, None), backward)

    def f(x):
        x = double("second", double("first", x))
        log.append("forward")
        return x

    assert tidu.grad(f)(1.0) == 4
    assert (count, log, total[0]) == (2, ["forward", "second", "first"], 3)


def test_what_cannot_be_shown_as_it_was_is_refused():
    held, count = (np.array([2.0]),), 0

    def counted():
        nonlocal count
        count += 1
        return 2.0

    _, reads_tuple = tidu.vjp(by_vjp(lambda: held[0][0]), 1.0)
    counts = tidu.custom_vjp(lambda x: 2 * x)
    counts.defvjp(lambda x: (2 * x, None), lambda _, g: (counted() * g,))
    _, assigns = tidu.vjp(counts, 1.0)
    held[0][0], count = 3.0, 10
    with pytest.raises(tidu.TraceError, match="an array in a tuple"):
        reads_tuple(1.0)
    with pytest.raises(tidu.TraceError, match="count, which it also assigns to"):
        assigns(1.0)
    assert count == 10
