import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tidu
from tests.tidu._compiler.recognise.written_by_hand import (
    CONVOLUTIONS,
    IMAGES,
    PRODUCTS,
    core_graph,
    normal,
    shifted,
    with_gradients,
)
from tidu import PatternKind as Kind
from tidu import nn
from tidu._compiler.recognise import recognise
from tidu._compiler.recognise.catalogue import Refusal, find, refusal
from tidu._compiler.recognise.index import GraphIndex


def formula_of(match, operands):
    """What the match says that it computes, in plain NumPy."""
    params = match.params
    if match.operation:
        return match.operation.evaluate(operands)[0]
    x = operands[0]
    if match.kind is Kind.REDUCE_WINDOW:
        reach = [(n - 1) * gap + 1 for n, gap in zip(params["window"], params["dilation"])]
        windows = sliding_window_view(x, reach)[
            tuple(slice(None, None, n) for n in params["stride"] + params["dilation"])
        ]
        return getattr(np, params["combine"]).reduce(windows, tuple(range(x.ndim, 2 * x.ndim)))
    if match.kind is Kind.SOFTMAX:
        return np.exp(x) / np.exp(x).sum(params["axes"], keepdims=True)
    axes = params.get("axes") or tuple(axis for axis in range(x.ndim) if axis != params["axis"])
    given = {
        role: np.expand_dims(array, axes) if "axis" in params else array
        for role, array in zip(params["roles"][1:], operands[1:])
    }
    mean, variance = given.get("mean", x.mean(axes, keepdims=True)), given.get("variance", x.var(axes, keepdims=True))
    return (x - mean) / np.sqrt(variance + params["eps"]) * given.get("scale", 1) + given.get("shift", 0)


def matches_in(function, *shapes, dtype=np.float64):
    """The matches, each of which has been checked against the nodes that it claims."""
    arguments = normal(*shapes, dtype=dtype)
    graph = core_graph(function, *arguments)
    values = dict(zip(graph.inputs, arguments))
    for node in graph.nodes:
        values.update(zip(node.outputs, node.operation.evaluate([values[id] for id in node.inputs])))

    def through(steps, array):
        return functools.reduce(lambda x, operation: operation.evaluate([x])[0], steps, array)

    matches = recognise(graph)
    for match in matches:
        assert list(match.nodes) == sorted(set(match.nodes)) and match.nodes[-1] == match.root
        operands = [through(steps, values[id]) for steps, id in zip(match.before, match.operands, strict=True)]
        tolerance = 1e3 * np.finfo(dtype).eps
        result, expected = through(match.after, formula_of(match, operands)), values[match.results[0]]
        np.testing.assert_allclose(result, expected, tolerance, tolerance, strict=True)
    return matches


def count(kind, function, *shapes):
    return [match.kind for match in matches_in(function, *shapes)].count(kind)


@pytest.mark.parametrize("name", [*PRODUCTS, "plain"])
def test_a_matrix_product_and_both_of_its_gradients_are_recognised(name):
    function, *shapes = PRODUCTS.get(name, (lambda a, b: a @ b, (4, 5), (5, 6)))
    (match,) = matches_in(function, *shapes)
    assert (match.kind, match.formula) == (Kind.MATMUL, tidu.Formula.GEMM)
    assert count(Kind.MATMUL, with_gradients(function), *shapes) == 3


def test_a_cast_may_lie_between_the_product_and_the_sum():
    (match,) = matches_in(lambda a, b: (a[:, :, None] * b).sum(1, np.float64), (4, 5), (5, 6), dtype=np.float32)
    assert match.kind is Kind.MATMUL


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a[:, :, None] * b).max(1),
        lambda a, b: (a[:, :, None] + b).sum(1),
        lambda a, b: (a[:, :, None] * b).sum(0),
        lambda a, b: (a[:, :, None] * b).astype(int).sum(1),
        lambda a, b: (a[:, :, None] * b).astype(np.float16).astype(float).sum(1),
        lambda a, b: (a * b[0]).sum(1),
        lambda a, b: ((a[:, None] - b) * (a[:, None] + b)).sum(2),
    ],
)
def test_what_only_resembles_a_matrix_product_is_not_one(function):
    assert count(Kind.MATMUL, function, (5, 5), (5, 5)) == 0


@pytest.mark.parametrize("name", [*CONVOLUTIONS, "built in"])
def test_a_convolution_and_both_of_its_gradients_are_recognised(name):
    function, *shapes = CONVOLUTIONS.get(name, (nn.conv2d, IMAGES, (2, 3, 3, 3)))
    assert count(Kind.WINDOW_PRODUCT, function, *shapes) == 1
    matches = matches_in(with_gradients(function), *shapes)
    faces = {match.operation.name for match in matches if match.kind is Kind.WINDOW_PRODUCT}
    assert faces == {"convolve", "convolve_input_gradient", "convolve_filter_gradient"}


@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 1, 2, 2), (3, 2, 1, 0)])
def test_slices_that_do_not_count_through_a_grid_are_not_windows(order):
    def function(x, w):
        return np.stack([shifted(x, 2, 2)[i] for i in order], -1) @ w

    assert count(Kind.WINDOW_PRODUCT, function, IMAGES, (4, 5)) == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.max_pool2d(x, 2),
        lambda x: nn.max_pool2d(x, 3, 2, 1),
        lambda x: nn.avg_pool2d(x, (2, 3)),
        lambda x: x.reshape(2, 3, 11, 4, 3).min(4),
        lambda x: (x.reshape(2, -1) + 1).reshape(6, 11, 1, 6, 2).max((2, 4)),
        lambda x: sliding_window_view(x, (3, 3), (2, 3))[:, :, 1::2, ::3, ::2].transpose(3, 2, 1, 0, 4, 5).max((4, 5)),
        lambda x: functools.reduce(np.maximum, shifted(x, 2, 2, stride=2)),
        lambda x: np.maximum(functools.reduce(np.maximum, shifted(x, 3, 2)[::-1]), 0),
        lambda x: np.stack(shifted(x, 3, 3, stride=2)).max(0),
    ],
)
def test_pooling_is_recognised_however_it_is_written(function):
    assert count(Kind.REDUCE_WINDOW, function, IMAGES) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.max((2, 3)),
        lambda x: x.reshape(2, 3, -1).sum(2),
        lambda x: functools.reduce(np.maximum, shifted(x, 2, 2)[:3]),
        lambda x: np.maximum(x[..., 1:], (2 * x)[..., :-1]),
    ],
)
def test_other_reductions_and_folds_are_not_pooling(function):
    assert count(Kind.REDUCE_WINDOW, function, IMAGES) == 0


def by_channel(vector):
    return vector[:, None, None]


def batch_norm_by_hand(x, scale, shift):
    mean, var = x.mean((0, 2, 3)), x.var((0, 2, 3))
    y = by_channel(scale) * (x - by_channel(mean)) / np.sqrt(by_channel(var) + 1e-3) + by_channel(shift)
    return y, mean, var


def batch_norm_by_moments(x, scale, shift):
    mean = x.mean((0, 2, 3), keepdims=True)
    var = (x**2).mean((0, 2, 3), keepdims=True) - mean**2
    return (x - mean) * (var + 1e-3) ** -0.5 * by_channel(scale) + by_channel(shift), mean, var


@pytest.mark.parametrize("function", [nn.batch_norm, batch_norm_by_hand, batch_norm_by_moments])
@pytest.mark.parametrize("images", [IMAGES, (4, 3, 4, 4)])
def test_batch_norm_may_return_its_named_results(function, images):
    (match,) = matches_in(function, images, (3,), (3,))
    assert (match.kind, match.params["roles"]) == (Kind.BATCH_NORM_TRAINING, ("x", "scale", "shift"))
    gradient = tidu.value_and_grad(lambda *xs: np.sum(np.sin(function(*xs)[0])), (0, 1, 2))
    assert count(Kind.BATCH_NORM_TRAINING, gradient, images, (3,), (3,)) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, g, b, m, v: nn.batch_norm(x, g, b, m, np.exp(v)),
        lambda x, g, b, m, v: (x - m) / np.sqrt(np.exp(v) + 1e-5) * g + b,
        lambda x, g, b, m, v: b + (x - m) * (g * (1 / np.sqrt(1e-5 + np.exp(v)))),
    ],
)
def test_batch_norm_with_given_statistics_is_inference(function):
    (match,) = matches_in(function, (5, 3), *[(3,)] * 4)
    assert match.kind is Kind.BATCH_NORM_INFERENCE and len(match.operands) == 5


def layer_norm_by_hand(x, scale, shift):
    x = x - np.mean(x, axis=-1, keepdims=True)
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-5) * scale + shift


@pytest.mark.parametrize("function", [nn.layer_norm, layer_norm_by_hand])
@pytest.mark.parametrize("shape", [(2, 4, 5), (1, 4, 5), (5, 5), (5,)])
def test_layer_norm_is_not_taken_for_batch_norm(function, shape):
    assert [match.kind for match in matches_in(function, shape, (5,), (5,))] == [Kind.LAYER_NORM]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(0)) / np.sqrt(x.var(0, ddof=1) + 1e-5),
        lambda x: (x - x.mean(1)) / np.sqrt(x.var(1) + 1e-5),
        lambda x: (x - x.mean(0)) / np.sqrt((2 * x).var(0) + 1e-5),
        lambda x: (x - x.mean(0)) / (x.std(0) + 1e-5),
        lambda x: np.exp(x) / np.exp(x).sum(1),
    ],
)
def test_near_misses_of_the_norms_and_softmax_do_not_match(function):
    assert matches_in(function, (5, 5)) == ()


def softmax_by_hand(x):
    terms = np.exp(x - x.max(1, keepdims=True))
    return terms / terms.sum(1)[:, None]


@pytest.mark.parametrize("function", [lambda x: tidu.special.softmax(x, 1), softmax_by_hand])
def test_softmax_is_claimed_back_to_its_unshifted_operand(function):
    (match,) = matches_in(function, (4, 5))
    assert (match.kind, match.operands, match.params["axes"]) == (Kind.SOFTMAX, (0,), (1,))


def refusals(function, *shapes):
    graph = core_graph(function, *normal(*shapes))
    index = GraphIndex(graph)
    reasons = {match.kind: refusal(index, match, frozenset(graph.outputs)) for match in find(index)}
    assert {match.kind for match in recognise(graph)} == {kind for kind, reason in reasons.items() if not reason}
    return reasons


def test_a_match_whose_interior_is_an_output_is_refused():
    assert refusals(lambda a, b: ((terms := a[:, :, None] * b).sum(1), terms), (4, 5), (5, 6)) == {
        Kind.MATMUL: Refusal.INTERIOR_IS_OUTPUT
    }
    assert refusals(lambda x: ((centered := x - x.mean(0)) / np.sqrt(x.var(0) + 0.1), centered), (4, 5)) == {
        Kind.BATCH_NORM_TRAINING: Refusal.INTERIOR_IS_OUTPUT
    }
    assert refusals(lambda x, w: ((columns := sliding_window_view(x, 3)) @ w, columns), (9,), (3, 2)) == {
        Kind.MATMUL: None,
        Kind.WINDOW_PRODUCT: Refusal.INTERIOR_IS_OUTPUT,
    }


def test_a_match_with_no_entries_is_refused():
    graph = tidu.make_graph(lambda a, b: a @ b)(*normal((4, 0), (0, 6)))
    (match,) = find(index := GraphIndex(graph))
    assert refusal(index, match, frozenset()) is Refusal.EMPTY and recognise(graph) == ()


def test_another_user_of_an_interior_does_not_refuse_a_match():
    assert refusals(lambda a, b: ((terms := a[:, :, None] * b).sum(1), terms.max()), (4, 5), (5, 6)) == {
        Kind.MATMUL: None
    }
