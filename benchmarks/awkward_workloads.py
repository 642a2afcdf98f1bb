"""Eight more gradients: odd sizes, gathers and scatters, reductions inside loops, and short transcendental vectors."""

import numpy as np
from workloads import Draw, Problem


def factorisation(lib, scale=1):
    """Ratings as products of embeddings that are looked up."""
    draw, ratings = Draw(np.float32), 20_011 * scale

    def loss(weights, users, films, stars):
        predicted = (weights[0][users] * weights[1][films]).sum(1) + weights[2][films]
        return ((predicted - stars) ** 2).mean()

    pairs = [draw.rng.integers(n, size=ratings) for n in (943, 1682)]
    return Problem(loss, [draw(943, 19, spread=0.3), draw(1682, 19, spread=0.3), draw(1682)], [*pairs, draw(ratings)])


def springs(lib, scale=1):
    """The energy of a network of springs in three dimensions."""
    draw, nodes, edges = Draw(), 3001 * scale, 14_999 * scale

    def loss(weights, first, second, rest):
        lengths = lib.xp.sqrt(((weights[0][first] - weights[0][second]) ** 2).sum(1))
        return ((lengths - rest) ** 2).sum()

    first = draw.rng.integers(nodes, size=edges)
    return Problem(
        loss, [draw(nodes, 3)], [first, (first + draw.rng.integers(1, 50, edges)) % nodes, draw(edges, centre=2)]
    )


def message_passing(lib, scale=1):
    """Two layers of a graph network."""
    draw, nodes, edges = Draw(np.float32), 2708 * scale, 10_556 * scale

    def loss(weights, features, senders, receivers):
        for matrix in weights:
            features = lib.xp.tanh(lib.segment_sum((features @ matrix)[senders], receivers, nodes) / 4)
        return (features**2).mean()

    ends = [draw.rng.integers(nodes, size=edges) for _ in range(2)]
    return Problem(loss, [draw.layer(37, 23), draw.layer(23, 7)], [draw(nodes, 37), *ends])


def hidden_markov(lib, scale=1):
    """The forward algorithm in log space, with 13 states."""
    draw, steps = Draw(), 499 * scale

    def loss(weights, symbols):
        moves, emissions = (w - lib.logsumexp(w, 1)[:, None] for w in weights[:2])

        def forward(belief, t):
            return lib.logsumexp(belief[:, None] + moves, 0) + emissions[:, symbols[t]]

        return -lib.logsumexp(lib.fold(forward, weights[2], steps), 0)

    return Problem(loss, [draw(13, 13), draw(13, 27), draw(13)], [draw.rng.integers(27, size=steps)], True)


def sinkhorn(lib, scale=1):
    """Thirty rounds of optimal transport between 211 and 173 points."""
    draw, xp = Draw(), lib.xp

    def loss(weights, others, start):
        kernel = xp.exp(-((weights[0][:, None] - others) ** 2).sum(-1))
        right = lib.fold(lambda right, t: 1 / (kernel.T @ (1 / (kernel @ right))), start, 30)
        return (xp.log(kernel @ right)).sum() - xp.log(right).sum()

    return Problem(loss, [draw(211 * scale, 2, spread=0.6)], [draw(173, 2, spread=0.6), np.ones(173)], True)


def oscillators(lib, scale=1):
    """Eleven coupled phases."""
    draw, xp = Draw(), lib.xp

    def loss(weights, start):
        def turn(phases, t):
            return phases + 0.01 * (weights[0] + (weights[1] * xp.sin(phases - phases[:, None])).sum(1))

        return xp.cos(lib.fold(turn, start, 701 * scale)).sum()

    return Problem(loss, [draw(11), draw(11, 11, centre=0.2, spread=0.1)], [draw(11)], True)


def peaks(lib, scale=1):
    """Seven damped resonances, fitted to 1,237 samples with a robust loss."""
    draw, xp, samples = Draw(), lib.xp, 1237 * scale

    def loss(weights, times, signal):
        heights, decays, frequencies, phases = weights
        waves = heights * xp.exp(-(decays**2) * times[:, None]) * xp.cos(frequencies * times[:, None] + phases)
        return xp.log1p((waves.sum(1) - signal) ** 2).sum()

    return Problem(loss, [draw(7) for _ in range(4)], [np.linspace(0, 9, samples), draw(samples)])


def denoising(lib, scale=1):
    """Total variation of a 401 by 333 colour image."""
    draw = Draw(np.float32)

    def loss(weights, noisy):
        image = weights[0]
        down, across = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
        return lib.xp.sqrt((down**2 + across**2).sum(-1) + 1e-3).mean() + ((image - noisy) ** 2).mean()

    return Problem(loss, [draw(401 * scale, 333, 3)], [draw(401 * scale, 333, 3)])


WORKLOADS = [factorisation, springs, message_passing, hidden_markov, sinkhorn, oscillators, peaks, denoising]
