"""A natural cubic spline with free knots, solved by the Thomas algorithm."""

import numpy as np


def inputs():
    at = np.linspace(0.03, 0.97, 7)
    return (np.array([0.1, -0.2, 0.3, 0.0]), np.array([0.0, 1, 0.5, -1, 0.2])), at, np.sin(6 * at)


def thomas(lower, diagonal, upper, right):
    b, d = map(np.copy, (diagonal, right))
    for i in range(1, d.size):
        w = lower[i - 1] / b[i - 1]
        b[i] -= w * upper[i - 1]
        d[i] -= w * d[i - 1]
    d[-1] /= b[-1]
    for i in reversed(range(d.size - 1)):
        d[i] = (d[i] - upper[i] * d[i + 1]) / b[i]
    return d


def loss(params, at, wanted):
    gaps, y = params
    knots = np.insert(np.exp(gaps).cumsum(), 0, 0)
    knots /= knots[-1]
    h = np.ediff1d(knots)
    m = np.pad(thomas(h[1:-1], 2 * (h[:-1] + h[1:]), h[1:-1], 6 * np.diff(np.diff(y) / h)), 1)
    i = np.clip(knots.searchsorted(at) - 1, 0, len(h) - 1)
    t = at - knots[i]
    coefficients = [np.diff(m) / 6 / h, m[:-1] / 2, np.diff(y) / h - h * (2 * m[:-1] + m[1:]) / 6, y[:-1]]
    fitted = np.polyval([c[i] for c in coefficients], t)
    return np.square(fitted - wanted).sum() + 1e-4 * np.trapezoid(m**2, knots)
