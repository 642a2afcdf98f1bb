"""Twelve gradients of the kinds that people take on a CPU.

Each function takes a library and a `scale` for its largest size, and gives a `Problem`.
"""

from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    """What is timed is the value of `loss(weights, *data)` and its gradient in `weights`."""

    loss: object
    weights: list
    data: list
    has_loop: bool = False


class Draw:
    def __init__(self, dtype=np.float64):
        self.rng, self.dtype = np.random.default_rng(2026), dtype

    def __call__(self, *shape, spread=1.0, centre=0.0):
        return (centre + spread * self.rng.standard_normal(shape)).astype(self.dtype)

    def layer(self, inputs, outputs):
        return self(inputs, outputs, spread=inputs**-0.5)

    def classes(self, count):
        return (self.rng.integers(10, size=(count, 1)) == np.arange(10)).astype(self.dtype)


def classification_loss(lib, scores, classes):
    return (lib.logsumexp(scores, 1) - (scores * classes).sum(1)).mean()


def rosenbrock(lib, scale=1):
    def loss(weights):
        head, tail = weights[0][:-1], weights[0][1:]
        return ((1 - head) ** 2 + 100 * (tail - head**2) ** 2).sum()

    return Problem(loss, [Draw()(10 * scale)], [])


def logistic(lib, scale=1):
    def loss(weights, features, outcomes):
        odds = features @ weights[0]
        return (lib.xp.log1p(lib.xp.exp(odds)) - outcomes * odds).sum() + (weights[0] ** 2).sum() / 2

    draw, rows = Draw(), 1000 * scale
    return Problem(loss, [draw(20, spread=0.3)], [draw(rows, 20), (draw(rows) > 0).astype(float)])


def logsumexp(lib, scale=1):
    return Problem(lambda weights: lib.logsumexp(weights[0], 0), [Draw()(10**6 * scale, spread=30)], [])


def gmm(lib, scale=1):
    draw, points, dimensions, components = Draw(), 1000 * scale, 10, 25

    def loss(weights, samples, strictly_lower, diagonal):
        logits, centres, log_scales, mixing = weights
        factors = diagonal * lib.xp.exp(log_scales)[..., None] + strictly_lower * mixing
        distances = (((samples - centres[:, None, :]) @ factors) ** 2).sum(-1)
        joint = (logits + log_scales.sum(1))[:, None] - distances / 2
        return lib.logsumexp(joint, 0).sum() - points * lib.logsumexp(logits, 0)

    shapes = [(components,), (components, dimensions), (components, dimensions), (components, dimensions, dimensions)]
    masks = [np.tril(np.ones((dimensions, dimensions)), -1), np.identity(dimensions)]
    return Problem(loss, [draw(*shape, spread=0.2) for shape in shapes], [draw(points, dimensions), *masks])


def ode(lib, scale=1):
    steps = 1000 * scale
    dt = 10 / steps

    def loss(weights, start, observed):
        rates = weights[0]

        def field(state):
            prey, hunters = state[0], state[1]
            return lib.xp.stack([prey * (rates[0] - rates[1] * hunters), hunters * (rates[2] * prey - rates[3])])

        def runge_kutta(carry, t):
            state, misfit = carry
            slopes = [field(state)]
            for fraction in (0.5, 0.5, 1.0):
                slopes.append(field(state + fraction * dt * slopes[-1]))
            state = state + dt / 6 * (slopes[0] + slopes[3] + 2 * (slopes[1] + slopes[2]))
            return state, misfit + ((state - observed[t]) ** 2).sum()

        return lib.fold(runge_kutta, (start, start.sum() * 0), steps)[1]

    return Problem(loss, [np.array([1.0, 0.35, 0.12, 0.45])], [np.array([9.0, 4.0]), Draw()(steps, 2, centre=6)], True)


def nbody(lib, scale=1):
    count = round(512 * scale**0.5)

    def loss(weights, same):
        gaps = weights[0][:, None] - weights[0]
        attraction = 1 / ((gaps**2).sum(-1) + same) ** 3
        return ((1 - same) * attraction * (attraction - 1)).sum()

    lattice = np.stack(np.unravel_index(np.arange(count), (int(count ** (1 / 3)) + 1,) * 3), axis=1)
    return Problem(loss, [1.1 * lattice + Draw()(count, 3, spread=0.05)], [np.identity(count)])


def stencil(lib, scale=1):
    draw, side = Draw(), round(128 * scale**0.5)

    def loss(weights, start, goal):
        def diffuse(field, t):
            neighbours = [lib.xp.roll(field, shift, axis) for axis in (0, 1) for shift in (1, -1)]
            laplacian = sum(neighbours[1:], neighbours[0]) - 4 * field
            return field + weights[0] * laplacian + field * (1 - field) / 100

        return ((lib.fold(diffuse, start, 50) - goal) ** 2).sum()

    fields = [draw(side, side, centre=0.5, spread=0.2) for _ in range(2)]
    return Problem(loss, [draw(side, side, centre=0.15, spread=0.01)], fields, True)


def gaussian_process(lib, scale=1):
    draw, count, xp = Draw(), round(300 * scale**0.5), lib.xp

    def loss(weights, inputs, targets, identity):
        scaled = inputs / xp.exp(weights[0])
        covariance = xp.exp(-((scaled[:, None] - scaled) ** 2).sum(-1) / 2) + identity * xp.exp(weights[1])
        factor = xp.linalg.cholesky(covariance)
        return xp.log((factor * identity).sum(1)).sum() + (lib.forward_substitute(factor, targets) ** 2).sum() / 2

    return Problem(loss, [draw(4, spread=0.1), np.full(1, -2.0)], [draw(count, 4), draw(count, 1), np.identity(count)])


def lstm(lib, scale=1):
    draw, batch, width, steps = Draw(np.float32), 16 * scale, 64, 100

    def loss(weights, sequence, blank):
        def cell(carry, t):
            gates = sequence[t] @ weights[0] + carry[0] @ weights[1] + weights[2]
            forget, admit, news, show = (gates[:, i * width : (i + 1) * width] for i in range(4))
            memory = lib.expit(forget) * carry[1] + lib.expit(admit) * lib.xp.tanh(news)
            return lib.expit(show) * lib.xp.tanh(memory), memory

        return (lib.fold(cell, (blank, blank), steps)[0] ** 2).sum()

    weights = [draw.layer(32, 4 * width), draw.layer(width, 4 * width), draw(4 * width, spread=0.05)]
    return Problem(loss, weights, [draw(steps, batch, 32), draw(batch, width, spread=0)], True)


def mlp(lib, scale=1):
    def loss(weights, images, classes):
        for matrix, bias in (weights[0:2], weights[2:4]):
            images = lib.xp.tanh(images @ matrix + bias)
        return classification_loss(lib, images @ weights[4], classes)

    draw, batch = Draw(np.float32), 128 * scale
    weights = [
        draw.layer(784, 512),
        draw(512, spread=0.05),
        draw.layer(512, 256),
        draw(256, spread=0.05),
        draw.layer(256, 10),
    ]
    return Problem(loss, weights, [draw(batch, 784), draw.classes(batch)])


def cnn(lib, scale=1):
    def loss(weights, images, classes):
        features = lib.convolution_block(lib.convolution_block(images, *weights[0:3]), *weights[3:6])
        return classification_loss(lib, features.reshape(batch, -1) @ weights[6], classes)

    draw, batch, weights = Draw(np.float32), 32 * scale, []
    for inputs, outputs in ((3, 16), (16, 32)):
        kernel = draw(outputs, inputs, 3, 3, spread=(9 * inputs) ** -0.5)
        weights += [kernel, draw(outputs, centre=1, spread=0.2), draw(outputs, spread=0.2)]
    return Problem(loss, [*weights, draw.layer(32 * 8 * 8, 10)], [draw(batch, 3, 32, 32), draw.classes(batch)])


def transformer(lib, scale=1):
    draw, xp, batch, tokens, width, heads = Draw(np.float32), lib.xp, 8 * scale, 128, 128, 4

    def standardise(x):
        centred = x - x.mean(-1)[..., None]
        return centred / xp.sqrt((centred**2).mean(-1)[..., None] + 1e-5)

    def loss(weights, x, causal):
        normal = standardise(x)
        query, key, value = (
            lib.transpose((normal @ w).reshape(batch, tokens, heads, -1), 0, 2, 1, 3) for w in weights[:3]
        )
        attention = lib.softmax(query @ lib.transpose(key, 0, 1, 3, 2) * (heads / width) ** 0.5 + causal)
        x = x + lib.transpose(attention @ value, 0, 2, 1, 3).reshape(x.shape) @ weights[3]
        wide = standardise(x) @ weights[4]
        activated = wide / 2 * (1 + xp.tanh((2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3)))
        return ((x + activated @ weights[5]) ** 2).mean()

    weights = [
        *(draw.layer(width, width) for _ in range(4)),
        draw.layer(width, 4 * width),
        draw.layer(4 * width, width),
    ]
    return Problem(loss, weights, [draw(batch, tokens, width), np.triu(np.full((tokens, tokens), -1e9, np.float32), 1)])


WORKLOADS = [rosenbrock, logistic, logsumexp, gmm, ode, nbody, stencil, gaussian_process, lstm, mlp, cnn, transformer]
WITHOUT_JIT = [rosenbrock, logistic, gmm, ode, stencil, lstm, mlp]
