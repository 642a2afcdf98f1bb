import numpy as np
import pytest
from numpy.testing import assert_allclose

import tidu

X = np.array([0.3, -1.2, 2.0])


def plain_layer(p, x, *, mode="tanh"):
    y = p["w"] * x + p["b"]
    return {"y": np.tanh(y) if mode == "tanh" else y, "count": np.sum(y > 0)}


layer = tidu.definition(plain_layer)


def names(f, *arguments):
    return [node.operation.name for node in tidu.make_graph(f)(*arguments).nodes]


def test_a_definition_is_one_named_node_also_when_batched():
    assert names(lambda p, x: layer(p, x, mode="linear"), {"w": X, "b": 1.0}, X) == ["plain_layer"]
    assert names(tidu.vmap(tidu.jit(lambda x: layer({"w": x, "b": x}, x))), X).count("tanh") == 0


@pytest.mark.parametrize(
    "transform",
    [
        tidu.jit,
        lambda f: tidu.jit(tidu.grad(f)),
        lambda f: tidu.jit(tidu.hessian(f)),
        lambda f: tidu.jacfwd(tidu.jit(f)),
        lambda f: tidu.grad(lambda x: np.sum(tidu.vmap(tidu.jit(f))(np.stack([x, -x])))),
        lambda f: tidu.grad(lambda x: tidu.scan(lambda c, _: (c * f(c), None), x, None, length=2)[0][0]),
    ],
)
def test_a_definition_changes_no_result(transform):
    def loss(define):
        return lambda x: np.sum(define(lambda b: plain_layer({"w": x, "b": b}, X))(x[0])["y"])

    assert_allclose(transform(loss(tidu.definition))(X), transform(loss(lambda f: f))(X))


def test_a_definition_is_linear_exactly_when_its_body_is():
    (result,) = tidu.linear_transpose(tidu.definition(lambda x: X * x), X)(X)
    assert_allclose(result, X * X)
    with pytest.raises(tidu.LinearityError):
        tidu.linear_transpose(tidu.definition(np.tanh), X)
