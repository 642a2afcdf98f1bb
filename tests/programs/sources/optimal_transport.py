"""Sinkhorn's distance between point clouds, iterated until it converges."""

import numpy as np


def inputs():
    rng = np.random.default_rng(6)
    return rng.random((4, 2)), rng.random((3, 2))


def loss(x, y):
    x, y = np.asarray(x, dtype=float), np.atleast_2d(y)
    if not isinstance(x, np.ndarray) or x.ndim != 2 or not np.issubdtype(x.dtype, np.floating):
        raise TypeError("x must be a matrix")
    cost = np.add.outer((x**2).sum(1), (y**2).sum(1)) - 2 * np.inner(x, y)
    plan = np.exp(-cost)
    for _ in range(50):
        plan /= len(x) * plan.sum(1, keepdims=True)
        plan /= len(y) * plan.sum(0)
        if np.allclose(plan.sum(1), 1 / len(x), rtol=1e-4):
            break
    return np.vdot(plan, cost)
