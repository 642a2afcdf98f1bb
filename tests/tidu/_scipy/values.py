"""Holds a call to SciPy's values alone, which is cheap enough for every mode and edge."""

import numpy as np

import tidu


def drawn(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def same_values(function, *arguments, tolerance=1e-9):
    ours, theirs = tidu.jvp(function, arguments, arguments)[0], function(*arguments)
    for our, their in zip(tidu.tree.leaves(ours), tidu.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(our, their, rtol=tolerance, atol=tolerance, strict=True)
