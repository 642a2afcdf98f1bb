"""Sparse derivatives equal dense ones on random programs, at other points than the one that made the pattern."""

import os

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import tidu

N = 12


def branch(x, c):
    if x[c.place] > 0:
        return np.roll(x, 1) * x
    return np.sin(x[::-1])


def indexed_loop(x, c):
    y = np.zeros(N)
    for i in range(1, 3 * N):
        y[i % N] += x[c.index[i % N]] * (x[i // 3] if i % 5 == 0 else 0.5)
    return np.tanh(y)


def loop_while_large(x, c):
    while np.abs(x[c.place]) > 0.3:
        x = np.concatenate([0.5 * np.roll(x[:4], 1), 0.4 * np.sin(x[4:])])
    return x


def ragged_loop(x, c):
    def step(i, y):
        y = y.copy()
        y[i] = tidu.fori_loop(c.starts[i], c.starts[i + 1], lambda k, s: s + np.sin(x[c.index[k]]), 0.0)
        return y

    return tidu.fori_loop(0, len(c.starts) - 1, step, x)


def scanned(x, c):
    last, ys = tidu.scan(lambda before, v: (np.sin(v), before * v), x[c.place], x, reverse=c.place % 2 == 0)
    return ys + last * c.mask


def written(x, c, place):
    y = x.copy()
    y[place] = np.cos(x[: np.size(place)]).reshape(np.shape(place))
    return y


def added(x, c, places):
    y = x * c.mask
    np.add.at(y, places, x**2)
    return y


STEPS = [
    *(branch, indexed_loop, loop_while_large, ragged_loop, scanned),
    lambda x, c: np.sin(x) * x[c.index],
    lambda x, c: np.where(x > 0, x[c.index], 0.5),
    lambda x, c: np.where(c.mask != 0, np.roll(x, 2), x**2),
    lambda x, c: np.maximum(x, np.roll(x, c.place)),
    lambda x, c: np.exp(x / 4) * c.mask,
    lambda x, c: x + c.mask * np.mean(x * x),
    lambda x, c: x * x[np.argmax(x[:3])],
    lambda x, c: np.sort(x.reshape(4, 3), axis=1).ravel(),
    lambda x, c: np.cumsum(x.reshape(3, 4), axis=c.place % 2).ravel(),
    lambda x, c: np.cumprod(np.cos(x).reshape(4, 3)[::-1], axis=1).ravel(),
    lambda x, c: np.repeat(np.max(x.reshape(6, 2), axis=1), 2),
    lambda x, c: np.tanh(c.matrix @ x),
    lambda x, c: np.tanh(x @ c.matrix),
    lambda x, c: np.diag(x) @ np.roll(x, 1),
    lambda x, c: scipy.sparse.csr_array(c.matrix) @ np.sin(x),
    lambda x, c: scipy.sparse.coo_array((x, (c.index, np.arange(N))), (N, N)).tocsr().T @ np.cos(x),
    lambda x, c: (x.reshape(3, 2, 2) @ np.sin(x).reshape(3, 2, 2)).ravel(),
    lambda x, c: np.linalg.solve(np.tanh(x).reshape(3, 2, 2) + 3 * np.eye(2), x.reshape(3, 2, 2)).ravel(),
    lambda x, c: np.convolve(x * x, [0.5, 0, -0.3], "same"),
    lambda x, c: tidu.nn.conv2d(np.sin(x).reshape(1, 2, 3, 2), c.filters, padding=1, groups=2).ravel(),
    lambda x, c: np.pad(np.diff(x, 2), 1) * x,
    lambda x, c: np.concatenate([np.fft.irfft(np.fft.rfft(x[:4]) ** 2), x[4:]]),
    lambda x, c: written(x, c, c.index[:3]),
    lambda x, c: written(x, c, np.argmin(x[:4])),
    lambda x, c: added(x, c, c.index),
    lambda x, c: added(x, c, (x > 0) * c.place),
    lambda x, c: tidu.switch(np.argmax(x[:3]), [np.sin, lambda x: x * c.mask, lambda x: x[c.index] * x], x),
    lambda x, c: tidu.checkpoint(lambda x: x * np.roll(x, -1))(x),
]


SEEDS = range(int(os.environ.get("FUZZ_COUNT", len(STEPS))))


class Constants:
    def __init__(self, generator):
        def thinned(share, *shape):
            return generator.normal(size=shape) * (generator.random(shape) < share)

        self.place, self.index = int(generator.integers(N)), generator.integers(-N, N, N) % N
        self.mask, self.matrix, self.filters = thinned(0.6, N), thinned(0.12, N, N), thinned(0.4, 2, 1, 3, 3)
        self.starts = np.sort(generator.integers(0, N, 5))


def program(seed):
    """Each step is the first of some program, which the seeds take in turn."""
    generator = np.random.default_rng(seed)
    chosen = [seed % len(STEPS), *generator.integers(len(STEPS), size=generator.integers(3))]
    steps = [(STEPS[i], Constants(generator)) for i in chosen]

    def f(x):
        for step, constants in steps:
            x = step(x, constants)
        return x

    return f, generator.normal(size=(3, N))


def assert_equal_elsewhere(sparse, dense, points):
    """The first call fixes the pattern, and is made where many slopes vanish."""
    first = sparse(np.zeros(N))
    for x in points:
        found = sparse(x)
        assert_array_equal(found.indices, first.indices)
        assert_allclose(found.toarray(), dense(x), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sparse_jacobian_is_the_dense_one(seed):
    f, points = program(seed)
    sparse = tidu.jit(tidu.sparse_jacobian(f), backend=tidu.Backend.REFERENCE)
    assert_equal_elsewhere(sparse, tidu.jacfwd(f), points)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_a_sparse_hessian_is_the_dense_one(seed):
    f, points = program(1000 * len(STEPS) + seed)

    def loss(x):
        return np.sum(np.sin(f(x)[2:]))

    assert_equal_elsewhere(tidu.sparse_hessian(loss), tidu.hessian(loss), points[:2])
