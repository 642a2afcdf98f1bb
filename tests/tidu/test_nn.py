import itertools

import numpy as np
import pytest
from scipy.special import ndtr, softmax

import tidu
from tidu import nn

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape)


def assert_gradient_matches_differences(function, *arguments):
    weights = normal(*np.shape(function(*arguments)))

    def loss(*arguments):
        return np.sum(np.sin(function(*arguments)) * weights)

    gradients = tidu.grad(loss, tuple(range(len(arguments))))(*arguments)
    steps = [normal(*x.shape) for x in arguments]
    ahead, behind = (loss(*[x + h * step for x, step in zip(arguments, steps)]) for h in (1e-6, -1e-6))
    slope = sum(np.sum(gradient * step) for gradient, step in zip(gradients, steps))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


def convolve_by_loops(x, w, stride, padding, dilation, groups):
    x = np.pad(x, ((0, 0), (0, 0), *padding))
    sides = [(x.shape[2 + a] - (w.shape[2 + a] - 1) * dilation[a] - 1) // stride[a] + 1 for a in range(2)]
    y = np.zeros((len(x), len(w), *sides))
    for f, i, j, c, p, q in np.ndindex(*y.shape[1:], *w.shape[1:]):
        channel = f // (len(w) // groups) * w.shape[1] + c
        y[:, f, i, j] += w[f, c, p, q] * x[:, channel, i * stride[0] + p * dilation[0], j * stride[1] + q * dilation[1]]
    return y


@pytest.mark.parametrize(
    "window",
    list(itertools.product([(1, 1), (2, 3)], [((0, 0), (0, 0)), ((2, 1), (0, 3))], [(1, 1), (2, 1)], [1, 2])),
    ids=str,
)
def test_convolution_agrees_with_loops_and_with_differences(window):
    x, w = normal(2, 2 * window[3], 6, 7), normal(4, 2, 3, 2)
    np.testing.assert_allclose(nn.conv2d(x, w, *window), convolve_by_loops(x, w, *window), atol=1e-12)
    assert_gradient_matches_differences(lambda x, w: nn.conv2d(x, w, *window), x, w)


def convolution_gradients(x, w):
    dx, dw = tidu.grad(lambda x, w: np.sum(nn.conv2d(x, w, 2, 1, groups=2) ** 3), (0, 1))(x, w)
    return np.concatenate([np.reshape(dx, -1), np.reshape(dw, -1)]) / 100


def test_the_gradients_of_a_convolution_have_gradients():
    assert_gradient_matches_differences(convolution_gradients, normal(2, 4, 5, 4), normal(2, 2, 3, 2))


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_a_convolution_and_its_gradients_are_batched(axes):
    stacks = normal(3, 2, 4, 5, 4), normal(3, 2, 2, 3, 2)
    expected = [convolution_gradients(*[x[i if a == 0 else 0] for x, a in zip(stacks, axes)]) for i in range(3)]
    arguments = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes)]
    np.testing.assert_allclose(tidu.vmap(convolution_gradients, axes)(*arguments), expected, atol=1e-10)


@pytest.mark.parametrize(("side", "taps", "stride"), [(7, 3, 1), (7, 4, 1), (7, 3, 2), (8, 3, 2), (8, 1, 3)])
def test_same_padding_gives_an_output_for_each_stride(side, taps, stride):
    y = nn.conv2d(normal(1, 1, side, side), normal(1, 1, taps, taps), stride, "same")
    assert y.shape[2:] == (-(-side // stride),) * 2


@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, 0), (3, 3, 1), (3, 2, 1), (2, 3, 0), (2, 1, 0)])
@pytest.mark.parametrize(("pool", "reduce", "fill"), [(nn.max_pool2d, np.max, -np.inf), (nn.avg_pool2d, np.mean, 0)])
def test_pooling_agrees_with_windows_and_with_differences(pool, reduce, fill, size, stride, padding):
    x = normal(2, 3, 7, 6) - 2
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    np.testing.assert_allclose(pool(x, size, stride, padding), reduce(windows, (4, 5)))
    assert_gradient_matches_differences(lambda x: pool(x, size, stride, padding), x)


def test_batch_norm_returns_the_statistics_that_it_used():
    x, scale, shift = 1e6 + normal(4, 3, 5), normal(3), normal(3)
    y, mean, var = nn.batch_norm(x, scale, shift)
    np.testing.assert_allclose([mean, var], [x.mean((0, 2)), x.var((0, 2))])
    expected = (x - mean[:, None]) / np.sqrt(var[:, None] + 1e-5) * scale[:, None] + shift[:, None]
    np.testing.assert_allclose([y, nn.batch_norm(x, scale, shift, mean, var)[0]], [expected] * 2, atol=1e-12)


@pytest.mark.parametrize("result", range(3))
def test_each_result_of_batch_norm_has_a_gradient(result):
    assert_gradient_matches_differences(lambda *xs: nn.batch_norm(*xs)[result], normal(4, 3, 5), normal(3), normal(3))


def test_layer_norm_agrees_with_its_formula_and_with_differences():
    x, scale, shift = normal(3, 5), normal(5), normal(5)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + shift
    np.testing.assert_allclose(nn.layer_norm(x, scale, shift), expected)
    assert_gradient_matches_differences(nn.layer_norm, x, scale, shift)


def test_attention_masks_by_position_by_flags_and_by_addition():
    q, k, v, seen = normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 6), np.tri(3, 5, dtype=bool)
    expected = softmax(np.where(seen, q @ k.mT / 2, -np.inf), -1) @ v
    for options in ({"causal": True}, {"mask": seen}, {"mask": np.where(seen, 0, -np.inf)}):
        np.testing.assert_allclose(nn.attention(q, k, v, **options), expected)
    assert_gradient_matches_differences(lambda *xs: nn.attention(*xs, np.tri(3, 5, -1, dtype=bool)), q, k, v)


def test_activations_agree_with_their_formulas():
    x = np.linspace(-4, 4, 9)
    np.testing.assert_allclose(nn.gelu(x), x * ndtr(x), atol=1e-15)
    np.testing.assert_allclose(nn.gelu(x, True), x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))))
    np.testing.assert_array_equal(tidu.grad(lambda x: nn.relu(x).sum())(x), x > 0)
    assert np.isnan(nn.relu(np.nan))


def test_single_precision_stays_single_and_results_are_writable():
    x = normal(2, 2, 4, 4).astype(np.float32)
    results = [nn.conv2d(x, x), nn.max_pool2d(x, 3, 2, 1), nn.avg_pool2d(x, 2), nn.layer_norm(x, 2.0), nn.relu(x)]
    results += [nn.gelu(x), nn.attention(x, x, x, np.zeros((4, 4))), *nn.batch_norm(x, 1.0, 0.0)]
    results += nn.batch_norm(x, 1.0, 0.0, x[0, :, 0, 0], 1.0)
    assert all(y.dtype == np.float32 and y.flags.writeable and not np.shares_memory(x, y) for y in results)


IMAGES, FILTERS = np.ones((1, 4, 5, 5)), np.ones((3, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(IMAGES[0], FILTERS), r"float64\[4, 5, 5\]"),
        (lambda: nn.conv2d(IMAGES, FILTERS[:, :3]), "take 3 channels, not 4"),
        (lambda: nn.conv2d(IMAGES, FILTERS[:, :2], groups=2), "3 filters do not divide into 2 groups"),
        (lambda: nn.conv2d(IMAGES, FILTERS, dilation=3), "do not fit"),
        (lambda: nn.conv2d(IMAGES, FILTERS, stride=0), "at least 1"),
        (lambda: nn.conv2d(IMAGES, FILTERS, padding=1.5), "integers"),
        (lambda: nn.conv2d(IMAGES, FILTERS, padding="full"), '"same"'),
        (lambda: nn.max_pool2d(IMAGES, 6), "must fit"),
        (lambda: nn.max_pool2d(IMAGES, (1, 2, 3)), "a pair"),
        (lambda: nn.batch_norm(IMAGES, np.ones(3), 0.0), "a scale for each channel"),
        (lambda: nn.batch_norm(IMAGES, 1.0, 0.0, mean=0.0), "both mean and var"),
        (lambda: nn.layer_norm(IMAGES, axis=4), "axis 4"),
        (lambda: nn.layer_norm(IMAGES, eps=-1), "not negative"),
        (lambda: nn.attention(IMAGES, FILTERS, FILTERS), "a query"),
    ],
)
def test_bad_arguments_are_refused_with_the_users_line(call, message):
    with pytest.raises(tidu.Error, match=rf"(?s){message}.*test_nn\.py"):
        call()
