"""Each rule fires, and leaves the results as NumPy without any rule gives them."""

import numpy as np
import pytest

import tidu
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.lower.validity import check_core
from tidu._compiler.simplify import prepare_for_fusion, simplify
from tidu._tracing.record.replay import replay

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 20))
SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -2.5, 3.0, 1e-3])


def simplified(function, *arguments, exact=False, passes=simplify):
    graph = inline(lower(tidu.make_graph(function)(*arguments)))
    result = passes(graph, exact)
    check_core(result)
    with np.errstate(all="ignore"):
        for got, wanted in zip(replay(result, arguments), replay(graph, arguments), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0 if exact else 1e-11, strict=True)
    return result


def names(graph):
    return [node.operation.name for node in graph.nodes if node.operation.name != "constant"]


def body_of(graph, position=0):
    return [node for node in graph.nodes if node.operation.graphs][position].operation.params["body"]


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: np.sin(x) + np.sin(x), ["sin", "add"]),
        (lambda x: (np.exp(x), x * 1)[1], []),
        (lambda x: x.reshape(-1).reshape(4, -1).T.T, ["reshape"]),
        (lambda x: np.exp(np.broadcast_to(x[0], x.shape)), ["slice", "exp", "broadcast"]),
        (lambda x: np.where(np.ones(x.shape, bool), x, np.nan), []),
        (lambda x: np.concatenate([x, np.sin(x)])[12:], ["sin"]),
        (lambda x: x / 4, ["multiply"]),
        (lambda x: x / 3, ["divide"]),
        (lambda x: (x * 0.0, x - x, x + 0.0), ["multiply", "subtract", "add"]),
    ],
)
def test_exact_rules(function, left):
    assert names(simplified(function, X, exact=True)) == left


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, -3, 0.5, -0.5, 1.5, -1.5])
def test_small_powers_become_products_with_the_same_special_values(exponent):
    def function(x):
        return np.power(x, np.full(x.shape, float(exponent)))

    with np.errstate(all="ignore"):
        got, wanted = tidu.jit(function)(SPECIAL), function(SPECIAL)
    np.testing.assert_allclose(got, wanted, rtol=1e-15)
    assert np.array_equal(np.signbit(got[:4]), np.signbit(wanted[:4]))
    assert "power" not in names(tidu.jit(function).plan(SPECIAL).core)
    assert "power" in names(tidu.jit(function, numerics=tidu.Numerics.EXACT).plan(SPECIAL).core)


def test_cotangents_of_pieces_that_tile_an_array_are_concatenated():
    graph = simplified(tidu.grad(lambda x: np.sum(x[:, :5] * x[:, 5:10] * x[:, 10:15] * x[:, 15:])), X)
    assert names(graph)[-1] == "concatenate" and "embed" not in names(graph)


@pytest.mark.parametrize("axis", [0, 1])
def test_cotangents_of_gathers_are_added_in_place(axis):
    def loss(x, i):
        return np.sum(np.take(x, i, axis) ** 2) + np.sum(np.take(x, i + 1, axis) ** 3)

    graph = simplified(tidu.grad(loss), X, np.array([1, 1, 4]))
    assert not any(node.operation.name == "add" and node.type.size == X.size for node in graph.nodes)


@pytest.mark.parametrize("function", [lambda x: x @ x[0], lambda x: x.T @ x[:, 0], lambda x: x[0] @ x.T])
def test_products_with_a_vector_become_sums(function):
    assert "matmul" not in names(simplified(function, X, passes=prepare_for_fusion))


def test_what_no_trip_changes_leaves_the_loop():
    def scanned(x):
        return tidu.fori_loop(0, 5, lambda i, y: y * np.exp(x), x)

    def waited(x):
        return tidu.while_loop(lambda y: np.sum(y) < 10 * np.sum(np.exp(x)), lambda y: y + np.exp(x), x)

    assert names(body_of(simplified(scanned, X))) == ["multiply"]
    assert names(body_of(simplified(waited, X))) == ["add"]


def test_what_could_raise_stays_in_a_loop_that_may_not_run():
    f = tidu.jit(lambda x, i, n: tidu.while_loop(lambda c: c < n, lambda c: c + abs(x[i, 0]), 0.0))
    assert f(X, 99, 0.0) == 0
    with pytest.raises(IndexError):
        f(X, 99, 1.0)


def test_unused_carries_and_stacks_are_dropped():
    def function(x):
        return tidu.scan(lambda c, row: ((c[0] + row, np.cos(c[1])), np.exp(row)), (x[0], x[1]), x)[0][0]

    assert names(body_of(simplified(function, X))) == ["add"]


def test_a_recurrent_gradient_keeps_one_product_in_each_loop():
    def loss(weights, xs):
        u, w = weights
        return np.sum(tidu.scan(lambda h, x: (np.tanh(x @ u + h @ w), None), xs[0], xs)[0])

    weights, xs = RNG.normal(size=(2, 10, 10)) / 3, RNG.normal(size=(7, 4, 10))
    graph = simplified(tidu.grad(loss), weights, xs)
    assert [names(body_of(graph, position)).count("matmul") for position in (0, 1)] == [1, 1]
