"""Compares a scalar function of a vector under each transform with plain Python, and with differences of that."""

import numpy as np

import tidu

X = np.array([0.7, 0.9, 0.4])


def staged(function, **options):
    return tidu.jit(function, backend=tidu.Backend.REFERENCE, **options)


def number(result):
    return float(getattr(result, "magnitude", result))


def slopes(function, x=X):
    return [(number(function(x + step)) - number(function(x - step))) / 2e-6 for step in 1e-6 * np.eye(len(x))]


def under_each_transform(function):
    return [
        lambda: tidu.grad(function)(X),
        lambda: staged(function)(X),
        lambda: tidu.vmap(function)(np.stack([X, X / 2])),
    ]


def assert_as_plain(function):
    gradient, value, values = (run() for run in under_each_transform(function))
    np.testing.assert_allclose(gradient, slopes(function), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose([value, *values], [number(function(x)) for x in (X, X, X / 2)], rtol=1e-12)
