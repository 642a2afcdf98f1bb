"""Lists where arrays are meant, and what errors say about trees and about other libraries' habits."""

import collections
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tidu
from tests.tidu._tracing.surface.numerical_calls import table

LIST, X = [1.0, 2.0, 3.0], np.array([0.5, 1.5, 2.5])
Point = collections.namedtuple("Point", "x y")
cube_root = tidu.Primitive("cube_root", np.cbrt, lambda x: x)


def total(x):
    return np.sum(np.sin(x))


def with_backward(backward):
    function = tidu.custom_vjp(lambda p: total(p["w"]))
    function.defvjp(lambda p: (total(p["w"]), None), lambda _, g: ({"w": backward(g)},))
    return tidu.grad(function)({"w": X})["w"]


@table(
    lambda x: tidu.vmap(np.sin)(x),
    lambda x: tidu.vmap(total, 1)([x, x] if type(x) is list else np.array([x, x])),
    lambda x: tidu.vmap(lambda p, n, *, y: p["x"] * len(n) + y, (0, None))({"x": x}, [1, 2], y=x),
    lambda x: tidu.jit(tidu.vmap(np.sin))(x),
    lambda x: tidu.grad(lambda x: tidu.vmap(np.sin)(x).sum())(x),
    lambda x: tidu.scan(lambda c, e: (c + e, c), 0.0, x)[1],
    lambda x: tidu.jvp(total, (X,), (x,)),
    lambda x: tidu.jvp(total, (x,), (X,)),
    lambda x: tidu.hvp(total, (X,), (x,)),
    lambda x: tidu.vjp(np.sin, X)[1](x),
    lambda x: tidu.vjp(lambda y: [y[0], y[1] * y[2], y[2]], X)[1](x),
    lambda x: tidu.linearize(np.sin, X)[1](x),
    lambda x: tidu.linear_transpose(np.diff, np.ones(4))(x),
    lambda x: with_backward(lambda g: x),
    lambda x: tidu.jit(lambda x: X @ x + X * x + np.linalg.norm(x))(x),
    lambda x: tidu.jit(lambda x: cube_root(x) + tidu.special.expit(x))(x),
    lambda x: tidu.jit(cube_root)(x),
    lambda x: tidu.jit(lambda x: tidu.random.gamma(tidu.random.key(0), x))(x),
)
def test_a_list_of_floats_gives_what_its_array_does(call):
    np.testing.assert_allclose(call(LIST), call(np.array(LIST)), strict=True)


def test_a_list_is_still_a_tree_where_it_can_be():
    assert tidu.grad(lambda x: x[0] * x[1])([2.0, 3.0]) == [3, 2]
    assert_array_equal(tidu.vmap(lambda pair: pair[0] - pair[1])([X, 2 * X]), -X)
    assert tidu.scan(lambda c, pair: (c + pair[0] * pair[1], None), 0.0, [X, X])[0] == X @ X


def loss(data, params):
    return 0.0


BAD, GOOD = {"layers": [X, Point(X, "text")]}, {"layers": [X, Point(X, X)]}
SHORT, FLAT = {"layers": [X, Point(X, X[:2])]}, {"layers": [X, Point(X, 1)]}
OTHER = {"layers": [X, Point(X, (X, X))]}
LEAF = "['layers'][1].y"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tidu.grad(loss, 1)(0, BAD), f"params{LEAF}"),
        (lambda: tidu.jacfwd(loss, 1)(0, FLAT), f"params{LEAF}"),
        (lambda: tidu.vjp(loss, 0.0, FLAT), f"params{LEAF}"),
        (lambda: tidu.jit(loss)(0, params=BAD), f"params{LEAF}"),
        (lambda: tidu.jit(lambda *xs: 0)(0, {"a": np.array(["text"])}), "xs[1]['a']"),
        (lambda: tidu.jit(loss, shapes=[None, "n"])(0, FLAT), f"params{LEAF}"),
        (lambda: tidu.jit(lambda: BAD)(), LEAF),
        (lambda: tidu.eval_shape(loss, 0, BAD), f"params{LEAF}"),
        (lambda: tidu.vmap(loss)(X, FLAT), f"params{LEAF}"),
        (lambda: tidu.vmap(loss)(X, SHORT), f"3 for data, 2 for params{LEAF}"),
        (lambda: tidu.vmap(loss, (0, {"layers": [0]}))(X, GOOD), "at [1]['layers']: [*] is not [*, *]"),
        (lambda: tidu.vmap(lambda x: {"y": x}, out_axes=None)(X), "['y']"),
        (lambda: tidu.vmap(np.sin)([[1.0], [1.0, 2.0]]), "vmap"),
        (lambda: tidu.jvp(loss, (0.0, GOOD), (0.0, SHORT)), f"[1]{LEAF}"),
        (lambda: tidu.vjp(lambda x: GOOD, X)[1](OTHER), f"at {LEAF}: (*, *) is not a leaf"),
        (lambda: tidu.scan(lambda c, x: (SHORT, None), GOOD, X), f"carry{LEAF} float64[3], and returns float64[2]"),
        (lambda: tidu.scan(lambda c, x: (OTHER, None), GOOD, X), f"at {LEAF}"),
        (lambda: tidu.scan(lambda c, x: (c, None), 0, SHORT), f"xs{LEAF} is float64[2]"),
        (lambda: tidu.cond(True, lambda: GOOD, lambda: SHORT), f"at {LEAF}"),
        (lambda: tidu.cond(True, lambda: GOOD, lambda: OTHER), f"at {LEAF}: a leaf is not (*, *)"),
        (lambda: tidu.tree.map(max, OTHER, GOOD), f"at {LEAF}"),
        (lambda: tidu.tree.map(max, [{"a": 1}], [{"b": 1}]), "at [0]: {'a': *} is not {'b': *}"),
        (lambda: with_backward(lambda g: X[:2]), "at [0]['w']"),
    ],
)
def test_an_error_about_a_tree_names_the_leaf_and_the_users_line(call, words):
    with pytest.raises(tidu.Error, match=f"(?s){re.escape(words)}.*test_arguments.py"):
        call()


def in_a_branch(x):
    for _ in range(100):
        if x[0] > 0:
            x = x.at[0].set(1.0)
    return x[0]


@pytest.mark.parametrize("transform", [tidu.grad, tidu.jit])
@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x.at[0].add(1.0), "np.add.at"),
        (lambda x: np.zeros(3).at[0].set(x[0]), "y = x.copy()"),
        (in_a_branch, "y[i] = v"),
        (lambda x: x.sum().detach(), "tidu.stop_gradient"),
    ],
)
def test_the_habits_of_other_libraries_get_advice(transform, function, advice):
    with pytest.raises(tidu.TraceError, match=rf"(?s){re.escape(advice)}.*test_arguments.py.*\.(at|detach)"):
        transform(function)(X)


def test_code_that_asks_for_such_an_attribute_finds_none():
    def f(x):
        try:
            return x.detach()
        except AttributeError:
            return 3 * x if hasattr(x, "at") else 2 * x

    assert tidu.grad(f)(1.0) == 2
