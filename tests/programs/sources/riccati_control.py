"""The cost of steering a pendulum with a saturating linear-quadratic regulator."""

import numpy as np


def inputs():
    return np.array([1.0, 0.3, 0.2]), np.array([0.8, -0.1])


def loss(weights, start, dt=0.2):
    *q, r = weights
    a = sum(np.linalg.matrix_power(dt * np.array([[0, 1], [4, 0]]), k) / f for k, f in enumerate([1, 1, 2]))
    b, p, gains = np.array([[0], [dt]]), np.diag(q), []
    for _ in range(3):
        gains.insert(0, np.linalg.pinv(np.atleast_2d(r) + b.T @ p @ b) @ b.T @ p @ a)
        p = np.diag(q) + a.T @ p @ (a - b @ gains[0])
    x, path = np.array(start, dtype=np.float64), []
    for gain in gains:
        torque = np.tanh(-gain @ x).item()
        x += dt * np.hstack((x[1], 4 * np.sin(x[0]) + torque))
        path += [x.copy()]
    return np.linalg.norm(path) + np.abs(np.linalg.eigvals(a - b @ gains[0])).max() + np.linalg.eigvalsh(p)[0]
