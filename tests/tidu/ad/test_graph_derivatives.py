import enum
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tidu
from computegraph import GraphBuilder, Linearized, compile, evaluate, materialize, resolve


class Scalar(enum.Enum):
    """An operation set that knows nothing of arrays."""

    ADD, MULTIPLY, EXP = range(3)

    @property
    def effectful(self):
        return False

    def evaluate(self, inputs):
        return [[sum, math.prod, lambda xs: math.exp(*xs)][self.value](inputs)]

    def jvp(self, builder, primals, outputs, tangents):
        slopes = {Scalar.ADD: [None, None], Scalar.MULTIPLY: primals[::-1], Scalar.EXP: outputs}[self]
        terms = [
            tangent if slope is None else builder.add_primitive(Scalar.MULTIPLY, [slope, tangent])[0]
            for slope, tangent in zip(slopes, tangents)
            if tangent is not None
        ]
        return terms if len(terms) == 1 else builder.add_primitive(Scalar.ADD, terms)

    def transpose(self, builder, cotangents, inputs):
        if self is Scalar.ADD:
            return cotangents * 2
        return [None, *builder.add_primitive(Scalar.MULTIPLY, [inputs[0].as_residual_value(), *cotangents])]


def add(builder, a, b):
    return builder.add_primitive(Scalar.ADD, [a, b])[0]


def closed(graphs, linear):
    """A graph from the inputs of all of `graphs` and of `linear`, to the outputs of `linear`."""
    primal, last = graphs[0], linear.graph
    inputs = [*primal.input_keys, *[last.keys[id] for id in linear.inputs]]
    return materialize(resolve([*graphs, last]), [last.keys[id] for id in linear.outputs], inputs)


def run(graph, *inputs):
    return evaluate(compile(graph), inputs)


def toy_graph(copies=1):
    """exp(x y) + x, returned `copies` times."""
    builder = GraphBuilder()
    x, y = builder.add_input(), builder.add_input()
    power = builder.add_operation(Scalar.EXP, builder.add_operation(Scalar.MULTIPLY, [x, y]))
    return builder.build(builder.add_operation(Scalar.ADD, [*power, x]) * copies)


def test_a_toy_operation_set_is_linearized_without_copying_its_graph():
    graph = toy_graph()
    linear = tidu.ad.linearize(graph, wrt=[1])
    assert all(isinstance(node.role, Linearized) for node in linear.graph.nodes)
    assert run(closed([graph], linear), 2.0, 0.5, 1.0) == [2 * math.e]


def test_transposition_sums_fan_out_and_a_value_that_is_returned_twice():
    graph = toy_graph(copies=2)
    linear = tidu.ad.linearize(graph)
    reverse = closed([graph, linear.graph], tidu.ad.transpose(linear, add))
    assert_allclose(run(reverse, 2.0, 0.5, 1.0, 2.0), [3 * (0.5 * math.e + 1), 6 * math.e])


def test_a_toy_gradient_can_be_differentiated_again():
    graph = toy_graph()
    linear = tidu.ad.linearize(graph, wrt=[0])
    gradient = closed([graph, linear.graph], tidu.ad.transpose(linear, add))
    second = closed([gradient], tidu.ad.linearize(gradient, wrt=[0]))
    assert_allclose(run(second, 2.0, 0.5, 1.0, 1.0), [0.25 * math.e])


def test_a_toy_operation_set_must_say_how_to_add():
    with pytest.raises(TypeError, match="add="):
        tidu.ad.transpose(tidu.ad.linearize(toy_graph()))


doubled = tidu.custom_vjp(np.sin)
doubled.defvjp(lambda x: (np.sin(x), x), lambda x, g: (2 * g * np.cos(x),))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.tanh(x[:, None] * x) @ x),
        lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)),
        lambda x: np.max(x[[0, 0, 2]] * x),
        lambda x: np.sum(doubled(tidu.definition(np.exp)(x))),
        lambda x: tidu.scan(lambda total, item: (np.sin(total) * item, None), x[0], x)[0],
    ],
)
def test_on_array_graphs_the_stages_agree_with_jvp_and_grad(f):
    x, direction = np.array([0.3, -1.2, 2.0]), np.array([1.0, 2.0, 3.0])
    graph = tidu.make_graph(f)(x)
    linear = tidu.ad.linearize(graph)
    reverse = closed([graph, linear.graph], tidu.ad.transpose(linear))
    with np.errstate(invalid="ignore"):
        assert_allclose(run(closed([graph], linear), x, direction), [tidu.jvp(f, (x,), (direction,))[1]])
        assert_allclose(run(reverse, x, np.float64(1)), [tidu.grad(f)(x)])


class Linear(enum.Enum):
    """`SPLIT` gives two multiples of its operand, and `JOIN` is its transpose."""

    SPLIT, JOIN = range(2)

    @property
    def effectful(self):
        return False

    def evaluate(self, inputs):
        return [inputs[0], 2 * inputs[0]] if self is Linear.SPLIT else [inputs[0] + 2 * inputs[1]]

    def jvp(self, builder, primals, outputs, tangents):
        return builder.add_primitive(self, tangents)

    def transpose(self, builder, cotangents, inputs):
        return builder.add_primitive(Linear.JOIN, cotangents)


@pytest.mark.parametrize("type", [None, "number", tidu.ArrayType((), float)])
def test_an_operation_with_several_results_needs_no_further_member(type):
    builder = GraphBuilder()
    graph = builder.build(builder.add_operation(Linear.SPLIT, [builder.add_input(type)], types=(type, type)))
    linear = tidu.ad.linearize(graph)
    assert run(closed([graph], linear), 1.0, 3.0) == [3, 6]
    assert run(closed([graph, linear.graph], tidu.ad.transpose(linear, add)), 1.0, 3.0, 5.0) == [13]
