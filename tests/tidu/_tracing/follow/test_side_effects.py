"""What a graph cannot repeat is refused: a random draw, a write to an array outside, and a refusal that was caught."""

import contextlib
import random

import numpy as np
import pytest
import scipy.signal
import scipy.stats

import tidu

X = np.array([1.0, 2.0, 3.0])
REPEATING = {
    "jit": lambda f: tidu.jit(f)(1.0),
    "vmap": lambda f: tidu.vmap(f)(X),
    "scan": lambda f: tidu.scan(lambda c, x: (c, f(x)), 0.0, X),
    "fori_loop": lambda f: tidu.fori_loop(0, 3, lambda i, x: f(x), 1.0),
    "while_loop": lambda f: tidu.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, f(s[1])), (0, 1.0)),
    "jit of grad": lambda f: tidu.jit(tidu.grad(f))(1.0),
}
GENERATOR, LEGACY, PYTHONS = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
DRAWS = {
    "generator": lambda: GENERATOR.normal(),
    "legacy": lambda: LEGACY.rand(),
    "global": lambda: np.random.rand(),
    "permutation": lambda: GENERATOR.permutation(5)[0],
    "unseeded": lambda: np.random.default_rng().normal(),
    "spawned": lambda: GENERATOR.spawn(1)[0].normal(),
    "python": lambda: random.gauss(0, 1),
    "python's class": lambda: PYTHONS.random(),
    "scipy": lambda: scipy.stats.norm.rvs(),
    "scipy with a generator": lambda: scipy.stats.gamma(2).rvs(random_state=GENERATOR),
}


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("transform", REPEATING)
def test_a_draw_that_would_be_repeated_is_refused(transform, draw):
    with pytest.raises(tidu.TraceError, match=r"(?s)tidu\.random.*test_side_effects.py"):
        REPEATING[transform](lambda x: x * DRAWS[draw]())


def test_a_draw_from_a_fixed_seed_is_the_same_in_python():
    def noisy(x):
        return x + np.random.default_rng(3).normal(size=3)

    np.testing.assert_array_equal(tidu.jit(noisy)(X), noisy(X))


def test_a_gradient_draws_afresh():
    rng = np.random.default_rng(1)
    slope = tidu.grad(lambda x: x * rng.normal())
    assert [slope(1.0), slope(1.0)] == list(np.random.default_rng(1).normal(size=2))


WRITES = {
    "item": lambda a, x: a.__setitem__(0, a[0] + 1),
    "traced item": lambda a, x: a.__setitem__(0, x),
    "out": lambda a, x: np.add(a, 1, out=a),
    "fill": lambda a, x: a.fill(a[0] + 1),
    "at": lambda a, x: np.add.at(a, [0], 1),
    "view": lambda a, x: np.copyto(a[:1], a[:1] + 1),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("transform", REPEATING)
def test_a_write_to_an_array_outside_is_refused(transform, write):
    count = np.zeros(2)

    def counting(x):
        WRITES[write](count, x)
        return x * count[0]

    with pytest.raises(tidu.TraceError, match=r"test_side_effects\.py"):
        REPEATING[transform](counting)
    assert not np.isnan(count).any()


def penalised(x):
    try:
        return scipy.signal.spline_filter(x * np.ones((9, 9)))[1, 1]
    except Exception:
        return 1e10


def suppressed(x):
    y = 1e10
    with contextlib.suppress(Exception):
        y = float.fromhex(x.hex())
    return y


def returned_from_finally(x):
    try:
        x = scipy.signal.spline_filter(x * np.ones((9, 9)))[1, 1]
    finally:
        return 0 * x  # noqa: B012


@pytest.mark.parametrize("f", [penalised, suppressed, returned_from_finally, tidu.as_is(penalised)])
@pytest.mark.parametrize("transform", [tidu.grad, tidu.jit, lambda f: lambda x: tidu.vmap(f)(np.array([x]))])
def test_a_refusal_that_the_function_catches_is_still_raised(f, transform):
    with pytest.raises(tidu.TraceError):
        transform(f)(2.0)


def test_an_error_that_python_raises_too_may_be_caught():
    def f(x):
        try:
            return x @ np.ones(2)
        except ValueError:
            return x @ x

    np.testing.assert_array_equal(tidu.grad(f)(X), 2 * X)
    assert tidu.jit(f)(X) == 14
