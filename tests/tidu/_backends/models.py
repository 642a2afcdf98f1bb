"""Small losses of the kinds that people differentiate, each as `(loss, parameters, data)`."""

import numpy as np

import tidu
from tidu.special import expit, logsumexp, softmax

MODELS = {}


def model(make):
    def seeded():
        rng = np.random.default_rng(3)
        return make(lambda *shape: rng.uniform(-1, 1, shape))

    MODELS[make.__name__] = seeded


def assert_same(function, arguments, backend, rtol=1e-9, **options):
    results, expected = (
        tidu.tree.leaves(tidu.jit(function, backend=each, **options)(*arguments))
        for each in (backend, tidu.Backend.REFERENCE)
    )
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is type(wanted)
        np.testing.assert_allclose(result, wanted, rtol, rtol * np.abs(wanted).max(initial=0), strict=True)


def assert_same_gradient(name, backend):
    loss, parameters, data = MODELS[name]()
    is_single = tidu.tree.leaves(parameters)[0].dtype == np.float32
    assert_same(tidu.value_and_grad(loss), (parameters, *data), backend, 2e-4 if is_single else 1e-9)


@model
def valley(draw):
    return lambda x: np.sum(np.square(np.diff(x) - x[1:] ** 2) + np.abs(x[::-1][:-1])), draw(40), ()


@model
def regression(draw):
    return lambda w, x, y: np.mean(np.logaddexp(0, -y * (x @ w))), draw(12), (draw(300, 12), np.sign(draw(300)))


@model
def partition_function(draw):
    return logsumexp, 50 * draw(5000), ()


@model
def mixture(draw):
    def loss(parameters, x):
        centres, shapes = parameters
        return -np.sum(logsumexp(-np.sum(np.square((x - centres) @ np.tril(shapes)), axis=-1), axis=0))

    return loss, (draw(5, 1, 6), draw(5, 6, 6)), (draw(40, 6),)


@model
def pendulum(draw):
    def loss(rates, observed):
        def step(y, seen):
            y = y + 0.1 * np.stack([y[1], -rates[0] * np.sin(y[0]) - rates[1] * y[1]])
            return y, np.square(y[0] - seen)

        return np.sum(tidu.scan(step, np.array([1.0, 0.0]), observed)[1])

    return loss, 1 + draw(2), (draw(12),)


@model
def charges(draw):
    def loss(x):
        distances = np.sum(np.square(x[:, None] - x), axis=-1) + np.eye(len(x))
        return np.sum(np.triu(distances**-0.5, 1))

    return loss, draw(45, 3), ()


@model
def heat(draw):
    def loss(conductivity, start):
        def step(i, u):
            return u + conductivity * (sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u)

        return np.sum(np.square(tidu.fori_loop(0, 5, step, start)))

    return loss, 0.1 + 0.05 * draw(12, 14), (draw(12, 14),)


@model
def kriging(draw):
    def loss(scale, x, y):
        root = np.linalg.cholesky(np.exp(-scale * np.square(x[:, None] - x)) + 0.1 * np.eye(len(x)))
        return np.sum(np.square(tidu.linalg.solve_triangular(root, y, lower=True))) + np.sum(np.log(np.diag(root)))

    return loss, np.float64(2.0), (draw(9), draw(9))


@model
def recurrent(draw):
    def loss(parameters, xs):
        def step(i, h):
            gate, fresh = np.split(xs[i] @ parameters[0] + h @ parameters[1], 2, axis=1)
            return h + expit(gate) * (np.tanh(fresh) - h)

        return np.sum(tidu.fori_loop(0, len(xs), step, np.zeros((6, 8))) ** 2)

    return loss, (draw(5, 16), draw(8, 16)), (draw(4, 6, 5),)


@model
def perceptron(draw):
    def loss(parameters, x, classes):
        logits = np.maximum(x @ parameters[0] + parameters[1], 0) @ parameters[2]
        return np.mean(logsumexp(logits, axis=1) - logits[np.arange(len(x)), classes])

    parameters = tidu.tree.map(np.float32, (draw(9, 20), draw(20), draw(20, 7)))
    return loss, parameters, (np.float32(draw(33, 9)), np.arange(33) % 7)


@model
def convolutional(draw):
    def loss(parameters, x):
        filters, scale, shift, more = parameters
        y = tidu.nn.batch_norm(tidu.nn.conv2d(x, filters, padding=1), scale, shift)[0]
        return np.sum(np.sin(tidu.nn.conv2d(tidu.nn.max_pool2d(y, 2), more, stride=2, padding=1, groups=2)))

    return loss, (draw(4, 2, 3, 3), draw(4), draw(4), draw(6, 2, 2, 2)), (draw(3, 2, 8, 8),)


@model
def attention(draw):
    def loss(weights, x):
        q, k, v = (np.swapaxes(np.reshape(tidu.nn.layer_norm(x) @ w, (2, 10, 2, 6)), 1, 2) for w in weights)
        scores = np.where(np.tri(10, dtype=bool), q @ np.swapaxes(k, -1, -2), -np.inf)
        return np.mean(tidu.nn.gelu(softmax(scores, axis=-1) @ v))

    return loss, tidu.tree.map(np.float32, [draw(12, 12) / 3 for _ in range(3)]), (np.float32(draw(2, 10, 12)),)
