"""Soft dynamic time warping of a filtered signal, written with Python lists and scalars."""

import math

import numpy as np


def inputs():
    return [0.5, 0.3], np.array([0.1, 0.9, 0.4]), np.array([0.0, 0.7, 0.8])


def soft_minimum(*values):
    values = -np.array(values)
    top = np.max(values)
    return -top - np.log(np.sum(np.exp(values - top)))


def loss(taps, signal, template):
    filtered = [0.0]
    for sample in signal.tolist():
        filtered.append(taps[0] * sample + taps[1] * filtered[-1])
    table = [[math.inf] * (len(template) + 1) for _ in filtered]
    table[0][0] = 0
    for (i, j), cost in np.ndenumerate(np.subtract.outer(filtered[1:], template)):
        table[i + 1][j + 1] = pow(cost, 2) + soft_minimum(table[i][j], table[i][j + 1], table[i + 1][j])
    return table[-1][-1]
